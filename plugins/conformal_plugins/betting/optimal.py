import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting import known_change
from conformal_plugins.betting.cells import cell_of

SHARES, CELLS = 129, 1024


@attrs.frozen
class Optimal(cc.BettingFunction):
    """The density of the p-values after a known change at a known time, by calculation.

    `change` is the number of observations before the change; until then the bet is 1. At step n,
    with w = change / n and r = d₂/d₁ at the score whose p-value is p, it is r / (w + (1 - w) · r).
    """

    change: int = cc.integer(at_least=1, at_most=10**15)

    @classmethod
    def example(cls) -> Self:
        return cls(20)

    def start(self, setting: cc.Setting) -> cc.State:
        return {"table": _table(setting), "step": np.zeros(1, np.int64)}

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        factors = np.zeros(len(p_values))
        _look_up(p_values, state["table"], self.change, state["step"][0], factors)
        return factors, {**state, "step": state["step"] + len(p_values)}


@known_change.remembered
def _table(setting: cc.Setting) -> cc.Floats:
    # Rows crowd towards w = 1, where the first few new scores move the top ranks most.
    return known_change.densities(setting, 1 - np.linspace(0, 1, SHARES) ** 2, CELLS)


@cc.helper
def _look_up(
    p_values: cc.Floats, table: cc.Floats, change: int, seen: int, factors: cc.Floats
) -> None:
    for i in range(len(p_values)):
        if seen + i >= change:
            position = math.sqrt(1 - change / (seen + i + 1)) * (SHARES - 1)
            row, cell = min(int(position), SHARES - 2), cell_of(p_values[i], CELLS)
            slope = table[row + 1, cell] - table[row, cell]
            factors[i] = math.log(table[row, cell] + (position - row) * slope)
