import math

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Power(cc.BettingFunction):
    """The fixed bet e · p^(e - 1), which gains when p-values are small."""

    exponent: float = cc.number(0.92, above=0, at_most=1)

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return math.log(self.exponent) + (self.exponent - 1) * np.log(p_values), state
