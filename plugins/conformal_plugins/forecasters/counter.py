import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.autoregression import Autoregression, autocorrelation

FEWEST_RISES = 10


@attrs.frozen
class Counter(Autoregression):
    """A running total, such as requests served. What is watched is its rise in each row.

    A fall is a reset, and is passed over. A change in the rate is `trend_up` or `trend_down`.
    """

    def fit(self, series: cc.Series) -> cc.State:
        return {"value": np.array([np.nan]), "step": np.zeros(1, np.int64)}

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        earlier = np.concatenate([state["value"], values[:-1]])
        is_next = np.diff(steps, prepend=state["step"]) <= 1  # a gap holds many rows' rise
        following = {"value": values[-1:].copy(), "step": steps[-1:].copy()}
        return np.where(is_next, earlier, np.nan), state | following

    def residuals(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        rises, state = super().residuals(values, steps, state)
        return np.where(rises < 0, np.nan, rises), state

    def describe(self, state: cc.State) -> str:
        return "a running total"

    def interpret(self, change: cc.Change, step: int, state: cc.State) -> cc.Change:
        return change._replace(kind=change.kind.replace("level", "trend"))


def is_counter(series: cc.Series) -> bool:
    """Whether it only rises, but for resets, and by chance amounts that it never takes back."""
    values, rises = series.values, np.diff(series.values)
    falls = rises < 0
    if (rises > 0).sum() < FEWEST_RISES * (1 + falls.sum()) or values.min() < 0:
        return False
    if (values[1:][falls] > values[:-1][falls] / 2).any():
        return False
    rises = rises[~falls]
    if np.ptp(rises) <= 1e-9 * values.max():
        return False
    # Noise about a steep line is taken back in the next row, which gives about -1/2.
    return autocorrelation(series._replace(values=rises)) > -0.3
