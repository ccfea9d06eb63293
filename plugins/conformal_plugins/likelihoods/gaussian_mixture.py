from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods import gaussians
from conformal_plugins.likelihoods.gaussians import fitted

ROUNDS = 50


@attrs.frozen
class GaussianMixture(cc.Likelihood):
    """A weighted sum of normal laws, fitted by expectation-maximisation.

    A fit starts from equal slices along the first principal axis, so it needs no seed.
    """

    components: int = cc.integer(2, at_least=1, at_most=1000)
    shrinkage: float = cc.number(0.05, above=0, at_most=1)
    weights: cc.Floats | None = cc.array()
    means: cc.Floats | None = cc.array()
    covariances: cc.Floats | None = cc.array()

    def __attrs_post_init__(self) -> None:
        gaussians.check_covariance(self.means, self.covariances)
        if self.means is not None:
            weights = np.empty(0) if self.weights is None else self.weights
            if self.means.ndim != 2 or weights.shape != self.means.shape[:1] or weights.min() <= 0:
                raise cc.ConformalError("give one positive weight for each row of means.")

    @classmethod
    def example(cls) -> Self:
        means, covariances = np.array([[-2.0, 0.0], [2.0, 1.0]]), np.stack([np.eye(2)] * 2)
        return cls(weights=np.array([0.3, 0.7]), means=means, covariances=covariances)

    @property
    def features(self) -> int | None:
        return None if self.means is None else int(self.means.shape[1])

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return np.asarray(np.logaddexp.reduce(self._joint(values)))

    def sample(self, rng: np.random.Generator, size: int) -> cc.Floats:
        chosen = rng.choice(len(self._shares), size, p=self._shares)
        lower = np.linalg.cholesky(fitted(self.covariances))[chosen]
        noise = np.einsum("nij,nj->ni", lower, rng.normal(size=lower.shape[:2]))
        return np.asarray(fitted(self.means)[chosen] + noise)

    def fit(self, values: cc.Floats) -> Self:
        rows = gaussians.as_rows(values)
        scaled = (rows - rows.mean(axis=0)) / gaussians.spreads(rows)
        along = scaled @ np.linalg.eigh(scaled.T @ scaled)[1][:, -1]
        slices = along.argsort().argsort() * self.components // len(rows)
        shares = (slices == np.arange(self.components)[:, None]).astype(np.float64)
        mixture = self
        for _ in range(ROUNDS):
            shares += 1e-9  # keeps an abandoned component defined
            parts = [gaussians.mean_and_covariance(rows, self.shrinkage, row) for row in shares]
            means, covariances = map(np.array, zip(*parts, strict=True))
            weights = shares.mean(axis=1)
            mixture = attrs.evolve(self, weights=weights, means=means, covariances=covariances)
            joint = mixture._joint(rows)
            shares = np.exp(joint - np.logaddexp.reduce(joint))
        return mixture

    @property
    def _shares(self) -> cc.Floats:
        return np.asarray(fitted(self.weights) / fitted(self.weights).sum())

    def _joint(self, values: cc.Floats) -> cc.Floats:
        parts = zip(np.log(self._shares), fitted(self.means), fitted(self.covariances), strict=True)
        return np.array([share + gaussians.log_gaussian(values, *law) for share, *law in parts])
