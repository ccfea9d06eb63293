import attrs
import numpy as np
import pytest
from scipy import special, stats

import conformal_core as cc

LAWS = {
    "gaussian(1, 2)": stats.norm(1, 2).logpdf,
    "exponential(0.7)": stats.expon(scale=1 / 0.7).logpdf,
    "almost_uniform(0.7)": stats.beta(0.7, 1).logpdf,
    "almost_uniform(0.7, reflected=True)": stats.beta(1, 0.7).logpdf,
    "bernoulli(0.3)": stats.bernoulli(0.3).logpmf,
    "poisson(2.5)": stats.poisson(2.5).logpmf,
    "scipy('t', [4], 1, 2)": stats.t(4, 1, 2).logpdf,
    "multivariate_gaussian([1], [[4]])": stats.norm(1, 2).logpdf,
}


@pytest.mark.parametrize("spec", LAWS)
def test_the_density_is_scipys(rng, spec):
    values = np.append(cc.resolve(spec).sample(rng, 50), [-1.5, 0.5, 7.5])
    np.testing.assert_allclose(cc.resolve(spec).log_density(values), LAWS[spec](values))


@pytest.mark.parametrize("spec", LAWS)
def test_a_fit_recovers_the_parameters(rng, spec):
    law = cc.resolve(spec)
    fitted = law.fit(law.sample(rng, 20_000))
    for found, true in zip(attrs.astuple(fitted), attrs.astuple(law), strict=True):
        assert found == true if isinstance(true, str | bool) else np.allclose(found, true, rtol=0.1)


def test_a_mixture_finds_its_components(rng):
    true = cc.resolve(
        "gaussian_mixture(weights=[1, 3], means=[[-4, 0], [3, 1]], covariances=[[[1, 0], [0, 1]], [[1, 0], [0, 2]]])"
    )
    fitted = cc.resolve("gaussian_mixture(shrinkage=0.001)").fit(values := true.sample(rng, 3000))
    assert abs(fitted.log_density(values) - true.log_density(values)).mean() < 0.1


def test_the_kernel_density_is_a_mean_of_normals(rng):
    points, rows = rng.normal(size=(30, 2)) * [1, 9], rng.normal(size=(5, 2)) * 40
    terms = stats.norm.logpdf(rows[:, None], points, points.std(axis=0) * 30 ** (-1 / 6)).sum(
        axis=2
    )
    found = cc.resolve("kernel_density").fit(points).log_density(rows)
    np.testing.assert_allclose(found, special.logsumexp(terms, axis=1) - np.log(30))


def test_a_classifiers_scores_are_log_ratios_free_of_the_prior(rng):
    labels = (rng.random(40_000) < 0.2).astype(int)
    first, second = cc.resolve("classifier").fit_classes(cc.Tracks(rng.normal(labels)), labels)
    x = np.linspace(-1, 2, 5)
    np.testing.assert_allclose(second.log_density(x) - first.log_density(x), x - 0.5, atol=0.15)


def test_values_that_never_vary_are_named():
    with pytest.raises(cc.ConformalError, match="never vary"):
        cc.resolve("gaussian").fit(np.full(9, 0.1))
