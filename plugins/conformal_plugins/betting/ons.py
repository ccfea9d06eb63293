import math

import attrs
import numpy as np

import conformal_core as cc

RATE = 2 / (2 - math.log(3))
STAKE, CURVATURE = range(2)


@attrs.frozen
class Ons(cc.BettingFunction):
    """Bets 1 + λ · (1 - 2p), and moves λ by the online Newton step on the log capital.

    With z = (1 - 2p) / (1 + λ · (1 - 2p)), λ gains 2 / (2 - log 3) · z / (1 + Σz²), and is kept
    within ±`limit`. Due to Cutkosky and Orabona. Its steps shrink, so it is slow on a late change.
    """

    limit: float = cc.number(0.5, above=0, below=1)

    def start(self, setting: cc.Setting) -> cc.State:
        return {"newton": np.array([0.0, 1.0])}

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        factors, newton = np.empty(len(p_values)), state["newton"].copy()
        _step(p_values, self.limit, newton, factors)
        return factors, {"newton": newton}


@cc.helper
def _step(p_values: cc.Floats, limit: float, newton: cc.Floats, factors: cc.Floats) -> None:
    for i in range(len(p_values)):
        payoff = 1 - 2 * p_values[i]
        factor = 1 + newton[STAKE] * payoff
        gradient = payoff / factor
        newton[CURVATURE] += gradient * gradient
        stake = newton[STAKE] + RATE * gradient / newton[CURVATURE]
        newton[STAKE], factors[i] = min(max(stake, -limit), limit), math.log(factor)
