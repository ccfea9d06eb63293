import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc

EDGE = 2.0**-53  # the density may be infinite at an end, so an end counts as just inside


@attrs.frozen
class AlmostUniform(cc.Likelihood):
    """The law on [0, 1] with distribution function yᶜ, or 1 - (1 - y)ᶜ if reflected."""

    c: float = cc.number(0.9, above=0)
    reflected: bool = cc.flag(False)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        inside = (values >= 0) & (values <= 1)
        return np.where(inside, math.log(self.c) + (self.c - 1) * self._log(values), -np.inf)

    def quantile(self, levels: cc.Floats) -> cc.Floats:
        return 1 - (1 - levels) ** (1 / self.c) if self.reflected else levels ** (1 / self.c)

    def fit(self, values: cc.Floats) -> Self:
        if np.min(values) < 0 or np.max(values) > 1 or not self._log(values).any():
            raise cc.ConformalError("it fits values between 0 and 1, not all at one end.")
        return attrs.evolve(self, c=-1 / float(np.mean(self._log(values))))

    def _log(self, values: cc.Floats) -> cc.Floats:
        distances = 1 - values if self.reflected else values
        return np.log(np.where(distances > 0, distances, EDGE))
