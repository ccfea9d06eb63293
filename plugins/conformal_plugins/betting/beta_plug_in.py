import math

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class BetaPlugIn(cc.BettingFunction):
    """The Beta density with the mean and variance of the earlier p-values.

    The fit starts from `prior` uniform pseudo-observations, which keep the first bets modest.
    """

    prior: float = cc.number(10.0, at_least=0)

    def start(self, setting: cc.Setting) -> cc.State:
        # The count, the mean and the sum of squared deviations.
        return {"moments": np.array([self.prior, 0.5, max(self.prior - 1, 0) / 12])}

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        factors, moments = np.zeros(len(p_values)), state["moments"].copy()
        _plug_in(p_values, moments, factors)
        return factors, {"moments": moments}


@cc.helper
def _plug_in(p_values: cc.Floats, moments: cc.Floats, factors: cc.Floats) -> None:
    for i in range(len(p_values)):
        p, count, mean, squares = min(p_values[i], 1 - 2.0**-53), moments[0], moments[1], moments[2]
        strength = mean * (1 - mean) * (count - 1) / squares - 1
        if 0 < strength < 1e12:
            a, b = mean * strength, (1 - mean) * strength
            constant = math.lgamma(strength) - math.lgamma(a) - math.lgamma(b)
            factors[i] = (a - 1) * math.log(p) + (b - 1) * math.log(1 - p) + constant
        moments[0] = count + 1
        moments[1] = mean + (p - mean) / (count + 1)
        moments[2] = squares + (p - mean) ** 2 * count / (count + 1)
