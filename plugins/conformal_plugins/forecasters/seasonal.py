import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters import cycles
from conformal_plugins.forecasters.autoregression import Autoregression
from conformal_plugins.forecasters.periods import CALENDAR, find_period


@attrs.frozen
class Seasonal(Autoregression):
    """A cycle of `period` rows, which need not be a whole number. By default it is searched for.

    The forecast is the median of the same phase in up to six earlier cycles. Where rows have
    times, a row is their usual spacing, so a gap does not shift the phase.
    """

    period: float | None = cc.number(None, at_least=2, at_most=100_000)

    def fit(self, series: cc.Series) -> cc.State:
        period = self.period or find_period(series)
        return {} if period is None else {"cycle": cycles.start(period, series.seconds or 0.0)}

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        if not state:
            return np.zeros(len(values)), state
        forecasts, cycle = cycles.forecast(values, steps, state["cycle"])
        return forecasts, {"cycle": cycle}

    def describe(self, state: cc.State) -> str:
        if not state:
            return ""
        period, seconds = state["cycle"][[cycles.PERIOD, cycles.SECONDS]].tolist()
        named = [
            f" (one {name})"
            for name, span in CALENDAR.items()
            if abs(period * seconds / span - 1) < 0.01
        ]
        return f"a cycle of {round(period, 1 if period < 100 else 0):g} rows{''.join(named)}"
