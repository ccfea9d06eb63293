import math

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting.accounts import FLOOR
from conformal_plugins.betting.sleeper_stayer import step_pairs

NEGLIGIBLE = 1e-15
MOST_ACCOUNTS = 10**7


@attrs.frozen
class SleeperDrifter(cc.BettingFunction):
    """Sleeper/Stayer's bets, with each step's edge drifting from a to b as the change recedes.

    Every `period` steps a share rate · period of the sleeping capital wakes, until less than
    10⁻¹⁵ sleeps. A batch woken at step t has its edge at (t/n) · a + (1 - t/n) · b at step n.
    Due to Vovk.
    """

    rate: float = cc.number(0.001, above=0, below=1)
    grid: int = cc.integer(10, at_least=2, at_most=100)
    period: int = cc.integer(100, at_least=1, at_most=10**9)

    def __attrs_post_init__(self) -> None:
        if not 1e-9 < self.rate * self.period < 1 or self._batches * self.grid**2 > MOST_ACCOUNTS:
            raise cc.ConformalError(
                f"rate · period must be below 1, and need at most {MOST_ACCOUNTS:,} accounts."
            )

    @property
    def _batches(self) -> int:
        return math.ceil(math.log(NEGLIGIBLE) / math.log1p(-self.rate * self.period))

    def start(self, setting: cc.Setting) -> cc.State:
        pairs = np.array(step_pairs(self.grid))
        awake = np.zeros((self._batches, pairs.shape[1]))
        return {"pairs": pairs, "awake": awake, "clock": np.array([0.0, 1.0, 1.0])}

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        awake, clock = state["awake"].copy(), state["clock"].copy()
        factors, share = np.empty(len(p_values)), self.rate * self.period
        _drift(p_values, state["pairs"], share, self.period, awake, clock, factors)
        return factors, {**state, "awake": awake, "clock": clock}


@cc.summing_helper
def _drift(
    p_values: cc.Floats,
    pairs: cc.Floats,
    share: float,
    period: int,
    awake: cc.Floats,
    clock: cc.Floats,
    factors: cc.Floats,
) -> None:
    """`clock` holds the step, the sleeping capital and the total, in units of the last total."""
    for i in range(len(p_values)):
        p, step, scale = p_values[i], max(int(clock[0]), 0) + 1, 1 / clock[2]
        total = asleep = clock[1] * scale + FLOOR
        for batch in range(min((step - 1) // period, len(awake))):
            near = (batch + 1) * period / step
            for j in range(awake.shape[1]):
                b = pairs[1, j]
                edge = near * pairs[0, j] + (1 - near) * b
                bet = (b if p <= edge else 1 - b) / (edge if p <= edge else 1 - edge)
                awake[batch, j] = awake[batch, j] * scale * bet + FLOOR
                total += awake[batch, j]
        if step % period == 0 and step // period <= len(awake):
            for j in range(awake.shape[1]):
                awake[step // period - 1, j] = asleep * share / awake.shape[1]
            asleep *= 1 - share
        clock[0], clock[1], clock[2] = step, asleep, total
        factors[i] = math.log(total)
