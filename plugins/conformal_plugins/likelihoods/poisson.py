import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Poisson(cc.Likelihood):
    """Counts with mean `rate`: P(k) = rateᵏ · exp(-rate) / k!. A fit adds half a count."""

    rate: float = cc.number(1.0, above=0)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        from scipy.special import gammaln

        log_mass = values * math.log(self.rate) - self.rate - gammaln(np.abs(values) + 1)
        return np.where(_are_counts(values), log_mass, -np.inf)

    def quantile(self, levels: cc.Floats) -> cc.Floats:
        from scipy.stats import poisson

        return np.asarray(poisson.ppf(levels, self.rate))

    def sample(self, rng: np.random.Generator, size: int) -> cc.Floats:
        return rng.poisson(self.rate, size).astype(np.float64)

    def fit(self, values: cc.Floats) -> Self:
        if not _are_counts(values).all():
            raise cc.ConformalError("it fits whole numbers that are at least 0.")
        return attrs.evolve(self, rate=(float(np.sum(values)) + 0.5) / len(values))


def _are_counts(values: cc.Floats) -> cc.Bools:
    return np.asarray((values >= 0) & (values == np.floor(values)))
