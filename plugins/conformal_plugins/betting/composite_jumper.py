import attrs

import conformal_core as cc
from conformal_plugins.betting import jumping


@attrs.frozen
class CompositeJumper(cc.BettingFunction):
    """The mean of one `simple_jumper` for each rate in `jumps`."""

    jumps: tuple[float, ...] = cc.numbers((1e-4, 1e-3, 0.01, 0.1, 1), above=0, at_most=1)
    bets: tuple[float, ...] = cc.numbers((-1, -0.5, 0, 0.5, 1), above=-2, below=2)

    def start(self, setting: cc.Setting) -> cc.State:
        return jumping.open_accounts(self.bets, self.jumps)

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return jumping.bet(p_values - 0.5, state)
