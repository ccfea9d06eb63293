import functools

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting import accounts, cells

CELLS = 128
EDGES = cells.edges(CELLS)
RATES = (0.0005, 0.002, 0.005, 0.012, 0.025, 0.05, 0.09, 0.15, 0.25, 0.4)


@attrs.frozen
class Rates(cc.BettingFunction):
    """Bets that a rate changes: that the lowest or highest p-values gain or lose a share.

    It suits data of two values, and a monitor uses it on whether each cell is missing.
    """

    def start(self, setting: cc.Setting) -> cc.State:
        return accounts.open_accounts(*_accounts(), 1, setting.renewing, setting.goal)

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return accounts.bet(p_values, state, False)


def new_shares(share: float) -> list[float]:
    """What a share may become: a rise that is just worth finding, a leap, and a fall."""
    odds = share / (1 - share)
    factors = [1.6 + 0.1 / share**0.6, 4 + 0.4 / share**0.6] + [0.4] * (share > 0.02)
    return [factor * odds / (1 + factor * odds) for factor in factors]


def wait_for(share: float, new: float) -> float:
    """Capital wakes over the span of rows in which this change can be told from chance."""
    divergence = new * np.log(new / share) + (1 - new) * np.log((1 - new) / (1 - share))
    return float(np.clip(30 / divergence, 100, 3000))


@functools.cache
def _accounts() -> tuple[cc.Floats, int, cc.Floats]:
    pairs = [(rate, new) for rate in RATES for new in new_shares(rate)]
    laws = np.array([np.interp(EDGES, [0, rate, 1], [0, new, 1]) for rate, new in pairs])
    table = cells.densities(np.vstack([laws, 1 - laws[:, ::-1]]), 1e-3)
    return table.T[None].copy(), 1, np.array([wait_for(*pair) for pair in pairs] * 2)
