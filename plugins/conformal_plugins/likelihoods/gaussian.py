import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Gaussian(cc.Likelihood):
    """The normal law N(mean, sd²)."""

    mean: float = cc.number(0.0)
    sd: float = cc.number(1.0, above=0)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        cells = np.asarray(values, np.float64)
        _log_normal(cells.ravel(), self.mean, self.sd, densities := np.empty(cells.size))
        return densities.reshape(cells.shape)

    def quantile(self, levels: cc.Floats) -> cc.Floats:
        from scipy.special import ndtri

        return np.asarray(self.mean + self.sd * ndtri(levels))

    def sample(self, rng: np.random.Generator, size: int) -> cc.Floats:
        return rng.normal(self.mean, self.sd, size)

    def fit(self, values: cc.Floats) -> Self:
        if np.ptp(values) == 0:
            raise cc.ConformalError("the values never vary, so they have no sd.")
        return attrs.evolve(self, mean=float(np.mean(values)), sd=float(np.std(values)))


@cc.helper
def _log_normal(values: cc.Floats, mean: float, sd: float, densities: cc.Floats) -> None:
    constant = math.log(sd * (2 * math.pi) ** 0.5)
    for i in range(len(values)):
        densities[i] = -0.5 * ((values[i] - mean) / sd) ** 2 - constant
