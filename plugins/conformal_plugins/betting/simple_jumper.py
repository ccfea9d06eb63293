import attrs

import conformal_core as cc
from conformal_plugins.betting import jumping


@attrs.frozen
class SimpleJumper(cc.BettingFunction):
    """An account for each e in `bets`, which bets 1 + e · (p - ½).

    Before each bet a share `jump` of the capital is spread evenly among them. Due to Vovk.
    """

    jump: float = cc.number(0.01, above=0, at_most=1)
    bets: tuple[float, ...] = cc.numbers((-1, -0.5, 0, 0.5, 1), above=-2, below=2)

    def start(self, setting: cc.Setting) -> cc.State:
        return jumping.open_accounts(self.bets, [self.jump])

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return jumping.bet(p_values - 0.5, state)
