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
        return {"last": np.array([np.nan, 0.0])}  # value and step

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        forecasts, last = np.empty(len(values)), state["last"].copy()
        _repeat(values, steps, last, forecasts)
        return forecasts, {"last": last}

    def residuals(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        rises, state = super().residuals(values, steps, state)
        rises[rises < 0] = np.nan
        return rises, state

    def describe(self, state: cc.State) -> str:
        return "a running total"

    def interpret(self, change: cc.Change, step: int, state: cc.State) -> cc.Change:
        return change._replace(kind=change.kind.replace("level", "trend"))


@cc.helper
def _repeat(values: cc.Floats, steps: cc.Ints, last: cc.Floats, forecasts: cc.Floats) -> None:
    for i in range(len(values)):  # a gap holds many rows' rise, so has no forecast
        forecasts[i] = last[0] if steps[i] - last[1] <= 1 else np.nan
        last[0], last[1] = values[i], steps[i]


def is_counter(series: cc.Series) -> bool:
    """Whether it only rises, but for resets, and by chance amounts that it never takes back."""
    values = series.values
    falls = (rises := values[1:] - values[:-1]) < 0
    if (
        np.count_nonzero(rises > 0) < FEWEST_RISES * (1 + np.count_nonzero(falls))
        or values.min() < 0
    ):
        return False
    if (values[1:][falls] > values[:-1][falls] / 2).any():
        return False
    rises = rises[~falls]
    if np.ptp(rises) <= 1e-9 * values.max():
        return False
    # Noise about a steep line is taken back in the next row, which gives about -1/2.
    return autocorrelation(series._replace(values=rises)) > -0.3
