"""Checks of a likelihood."""

import itertools

import numpy as np

from conformal_core.checks.common import COUNT, expect, expect_independence, expect_resumption, laws
from conformal_core.interfaces import Likelihood
from conformal_core.streams.monitor import Monitor
from conformal_core.types import Floats

DRAWS = 40_000
SIGMAS = 5


def _draw(likelihood: Likelihood, size: int) -> Floats | None:
    try:
        return likelihood.sample(np.random.default_rng(0), size)
    except NotImplementedError:
        return None


def _values(likelihood: Likelihood) -> Floats:
    """Its own draws and some that may be far outside its support."""
    others = np.random.default_rng(1).normal(0, 3, (COUNT, likelihood.features or 1)).squeeze()
    own = _draw(likelihood, COUNT // 2)
    return (
        others
        if own is None
        else np.concatenate([own.reshape(-1, *others.shape[1:]), others[len(own) :]])
    )


def is_defined_everywhere(likelihood: Likelihood) -> None:
    values = _values(likelihood)
    with np.errstate(all="ignore"):
        logs = likelihood.log_density(values)
    expect(not np.isnan(logs).any(), "It returns NaN. Where the density is zero, return -inf.")
    expect(
        np.array_equal(values, _values(likelihood)),
        "It changes its input, or samples without `rng`.",
    )


def ignores_its_batch(likelihood: Likelihood) -> None:
    values = _values(likelihood)
    with np.errstate(divide="ignore"):
        expect_independence(lambda chosen: likelihood.log_density(values[chosen]), COUNT, "density")


def agrees_with_its_sampler(likelihood: Likelihood) -> None:
    if (draws := _draw(likelihood, DRAWS)) is None:
        return
    rows = draws.reshape(DRAWS, -1)
    atoms, counts = np.unique(draws, axis=0, return_counts=True)
    if len(atoms) < DRAWS // 4:
        for atom, mass, count in zip(
            atoms, np.exp(likelihood.log_density(atoms)), counts, strict=True
        ):
            _compare(mass, 0.0, count, f"the value {atom}")
        return
    rng = np.random.default_rng(2)
    bulk = np.quantile(rows, [0.01, 0.99], axis=0)
    for feature in range(rows.shape[1]):
        cuts = np.quantile(rows[:, feature], np.linspace(0.01, 0.99, 9))
        for slab in itertools.pairwise(cuts):
            box = bulk.copy()
            box[:, feature] = slab
            points = rng.uniform(box[0], box[1], (DRAWS // 4, rows.shape[1]))
            densities = np.exp(likelihood.log_density(points.reshape(-1, *draws.shape[1:])))
            masses = densities * np.prod(box[1] - box[0])
            inside = ((rows >= box[0]) & (rows <= box[1])).all(axis=1).sum()
            _compare(
                masses.mean(), masses.var() / len(masses), inside, f"{slab[0]:.3g} to {slab[1]:.3g}"
            )


def _compare(mass: float, variance: float, count: int, where: str) -> None:
    expect(
        abs(mass - count / DRAWS) <= SIGMAS * np.sqrt(variance + (count + 4) / DRAWS**2),
        f"Its density gives {mass:.4f} to {where}, where {count / DRAWS:.4f} of its draws fall.",
    )


def survives_saving(likelihood: Likelihood) -> None:
    values = _values(likelihood)
    pair = likelihood, laws(likelihood.features or 1)[0]
    monitor = Monitor("conformal_core.likelihood_ratio", likelihoods=pair)
    monitor.run(values[::2])
    expect_resumption(monitor, lambda twin: twin.run(values[1::2]).p_values)


CHECKS = [is_defined_everywhere, ignores_its_batch, agrees_with_its_sampler, survives_saving]
