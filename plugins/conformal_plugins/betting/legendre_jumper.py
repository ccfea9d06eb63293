import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting import jumping


@attrs.frozen
class LegendreJumper(cc.BettingFunction):
    """A jumper whose accounts bet 1 + e · Pₖ(2p - 1), for the Legendre polynomial of `order` k.

    Order 1 looks for a change of level, 2 for one of spread, and 3 for one of skew.
    """

    order: int = cc.integer(2, at_least=1, at_most=100)
    jump: float = cc.number(0.01, above=0, at_most=1)
    bets: tuple[float, ...] = cc.numbers((-0.5, -0.25, 0, 0.25, 0.5), above=-1, below=1)

    def start(self, setting: cc.Setting) -> cc.State:
        return jumping.open_accounts(self.bets, [self.jump])

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        signals = np.polynomial.legendre.legval(2 * p_values - 1, [0] * self.order + [1])
        return jumping.bet(np.asarray(signals, np.float64), state)
