import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.autoregression import Autoregression
from conformal_plugins.forecasters.counter import Counter, is_counter
from conformal_plugins.forecasters.seasonal import Seasonal
from conformal_plugins.forecasters.trend import Trend, fit_lines

# Each stage's state is one array, which is kept under the stage's name in place of its own.
STAGES: dict[str, tuple[cc.Forecaster, str]] = {
    "counter": (Counter(), "last"),
    "cycle": (Seasonal(), "cycle"),
    "second_cycle": (Seasonal(), "cycle"),
    "trend": (Trend(), "lines"),
}
DESCRIBED = 4096  # of the latest rows, whose autocorrelation is named if nothing else is


@attrs.frozen
class Auto(Autoregression):
    """Whatever the stream shows of these, in turn: a counter, up to two cycles, and a trend."""

    def fit(self, series: cc.Series) -> cc.State:
        state: cc.State = {}
        for name, (stage, key) in STAGES.items():
            if len(series.values) < 3 or (name == "second_cycle" and "cycle" not in state):
                continue
            if name == "counter" and not is_counter(series):
                continue
            if own := fit_lines(series, always=False) if name == "trend" else stage.fit(series):
                state[name], left = own[key], stage.residuals(series.values, series.steps, own)[0]
                series = series._replace(values=left).where(~np.isnan(left))
            if name == "counter":  # its changes of slope are now steps
                series = series._replace(bends=series.bends[:0])
        if (count := len(series.values)) < 3 or self.describe(state):
            return state
        return state | super().fit(series.part(max(count - DESCRIBED, 0), count))

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        left, state = self.residuals(values, steps, state)
        return values - left, state

    def residuals(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        following = dict(state)
        for name, part in state.items():
            if name in STAGES:
                stage, key = STAGES[name]
                values, own = stage.residuals(values, steps, {key: part})
                following[name] = own[key]
        return values, following

    def describe(self, state: cc.State) -> str:
        if "autocorrelation" in state:
            return super().describe(state)
        return " and ".join(filter(None, (stage.describe(own) for stage, own in _stages(state))))

    def is_regular(self, state: cc.State) -> bool:
        return bool(_stages(state))

    def interpret(self, change: cc.Change, step: int, state: cc.State) -> cc.Change:
        for stage, own in reversed(_stages(state)):
            change = stage.interpret(change, step, own)
        return change


def _stages(state: cc.State) -> list[tuple[cc.Forecaster, cc.State]]:
    return [(stage, {key: state[name]}) for name, (stage, key) in STAGES.items() if name in state]
