import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting import accounts


def step_pairs(grid: int) -> tuple[cc.Floats, cc.Floats]:
    """Every pair (a, b) from 1/grid, 2/grid, ..., 1 - 1/grid."""
    points = np.arange(1, grid) / grid
    return np.repeat(points, grid - 1), np.tile(points, grid - 1)


@attrs.frozen
class SleeperStayer(cc.BettingFunction):
    """For each pair (a, b) on a grid, an account that bets b/a if p ≤ a, else (1 - b)/(1 - a).

    Each step wakes a share `rate` of the sleeping capital. Due to Vovk.
    """

    rate: float = cc.number(0.001, above=0, below=1)
    grid: int = cc.integer(10, at_least=3, at_most=100)

    def start(self, setting: cc.Setting) -> cc.State:
        a, b = step_pairs(self.grid)
        middles = (np.arange(self.grid)[:, None] + 0.5) / self.grid
        table = np.where(middles <= a, b / a, (1 - b) / (1 - a))
        return accounts.open_accounts(table[None], 1, 1 / self.rate, 0, setting.renewing)

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return accounts.bet(p_values, state, True)
