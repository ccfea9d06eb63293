from typing import Self

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Bernoulli(cc.Likelihood):
    """1 with probability p, and otherwise 0. A fit adds half a count of each."""

    p: float = cc.number(0.5, at_least=0, at_most=1)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log((values == 1) * self.p + (values == 0) * (1 - self.p)))

    def quantile(self, levels: cc.Floats) -> cc.Floats:
        return (levels >= 1 - self.p).astype(np.float64)

    def fit(self, values: cc.Floats) -> Self:
        if not np.isin(values, (0, 1)).all():
            raise cc.ConformalError("it fits values that are 0 or 1.")
        return attrs.evolve(self, p=(float(np.sum(values)) + 0.5) / (len(values) + 1))
