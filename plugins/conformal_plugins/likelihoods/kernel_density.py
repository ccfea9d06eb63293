import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods import gaussians
from conformal_plugins.likelihoods.gaussians import fitted


@attrs.frozen
class KernelDensity(cc.Likelihood):
    """A normal kernel on each of at most `most` training points, evenly spaced among them.

    Each feature's width is `bandwidth` times Scott's rule, sd · n^(-1 / (features + 4)).
    """

    bandwidth: float = cc.number(1.0, above=0)
    most: int = cc.integer(2000, at_least=1)
    points: cc.Floats | None = cc.array()

    @classmethod
    def example(cls) -> Self:
        return cls().fit(np.random.default_rng(0).normal(size=(50, 2)))

    @property
    def features(self) -> int | None:
        return None if self.points is None else int(self._centres.shape[1])

    def log_density(self, values: cc.Floats) -> cc.Floats:
        rows, widths = gaussians.as_rows(values), self._widths
        if rows.shape[1] != len(widths):
            raise cc.ConformalError(f"it takes {len(widths)} features, not {rows.shape[1]}.")
        constant = float(np.log(widths * math.tau**0.5).sum()) + math.log(len(self._centres))
        return _log_kernel_sums(rows / widths, (self._centres / widths).T.copy()) - constant

    def sample(self, rng: np.random.Generator, size: int) -> cc.Floats:
        return np.asarray(rng.normal(rng.choice(self._centres, size), self._widths))

    def fit(self, values: cc.Floats) -> Self:
        chosen = np.linspace(0, len(values) - 1, min(len(values), self.most)).astype(np.int64)
        return attrs.evolve(self, points=values[chosen])

    @property
    def _centres(self) -> cc.Floats:
        return gaussians.as_rows(fitted(self.points))

    @property
    def _widths(self) -> cc.Floats:
        count, features = self._centres.shape
        return np.asarray(
            self.bandwidth * gaussians.spreads(self._centres) * count ** (-1 / (features + 4))
        )


@cc.kernel
def _log_kernel_sums(rows: cc.Floats, centres: cc.Floats) -> cc.Floats:
    """`centres` is (features, points)."""
    sums = np.empty(len(rows))
    for i in range(len(rows)):
        squares = np.zeros(centres.shape[1])
        for feature in range(len(centres)):
            for j in range(len(squares)):
                squares[j] += (rows[i, feature] - centres[feature, j]) ** 2
        nearest, total = min(squares.min(), 1e300), 0.0
        for square in squares:
            total += math.exp(0.5 * (nearest - square))
        sums[i] = math.log(total) - 0.5 * nearest
    return sums
