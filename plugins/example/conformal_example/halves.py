import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Halves(cc.BettingFunction):
    """Bets on each half of [0, 1] by how often earlier p-values fell in it."""

    prior: float = cc.number(10.0, above=0)

    def start(self, setting: cc.Setting) -> cc.State:
        return {"seen": np.zeros(1, np.int64), "low": np.zeros(1, np.int64)}

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        is_low = p_values <= 0.5
        seen = state["seen"] + np.arange(len(p_values))
        low = state["low"] + np.cumsum(is_low) - is_low  # before each p-value, so no peeking
        share = (low + self.prior) / (seen + 2 * self.prior)
        following = {"seen": state["seen"] + len(p_values), "low": state["low"] + is_low.sum()}
        return np.log(2 * np.where(is_low, share, 1 - share)), following
