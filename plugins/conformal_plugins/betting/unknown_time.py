import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting import accounts, known_change

OLD_SHARES = np.array([1.0, 0.85, 0.65, 0.4])
STAKES = np.array([0.7, 0.15, 0.1, 0.05])
CELLS = 256


@attrs.frozen
class UnknownTime(cc.BettingFunction):
    """Bets on a known change that may come at any time.

    The main account bets the upper p-quantile of d₂/d₁ under d₁, as in the conformal CUSUM of
    Vovk, Nouretdinov and Gammerman. Three more allow for new scores diluting the ranks. After n
    steps, sqrt(patience / (n + patience)) of the capital is still unspent.
    """

    patience: float = cc.number(100.0, at_least=1)

    def start(self, setting: cc.Setting) -> cc.State:
        table, wait = _table(setting), 2 * self.patience
        return accounts.open_accounts(table, STAKES, wait, 2, setting.renewing, setting.goal)

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return accounts.bet(p_values, state, False)


@known_change.remembered
def _table(setting: cc.Setting) -> cc.Floats:
    return known_change.densities(setting, OLD_SHARES, CELLS).T[None].copy()
