import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Exponential(cc.Likelihood):
    """The law of waiting times, with density rate · exp(-rate · x) for x ≥ 0."""

    rate: float = cc.number(1.0, above=0)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return np.where(values >= 0, math.log(self.rate) - self.rate * values, -np.inf)

    def quantile(self, levels: cc.Floats) -> cc.Floats:
        return -np.log1p(-levels) / self.rate

    def fit(self, values: cc.Floats) -> Self:
        if np.min(values) < 0 or np.max(values) == 0:
            raise cc.ConformalError("it fits values that are at least 0, and not all 0.")
        return attrs.evolve(self, rate=1 / float(np.mean(values)))
