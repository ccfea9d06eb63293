from collections.abc import Iterator

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.autoregression import Autoregression
from conformal_plugins.forecasters.counter import Counter, is_counter
from conformal_plugins.forecasters.seasonal import Seasonal
from conformal_plugins.forecasters.trend import Trend, fit_lines

STAGES: dict[str, cc.Forecaster] = {
    "counter": Counter(),
    "cycle": Seasonal(),
    "second_cycle": Seasonal(),
    "trend": Trend(),
    "rest": Autoregression(),
}


@attrs.frozen
class Auto(Autoregression):
    """Whatever the stream shows of these, in turn: a counter, up to two cycles, and a trend."""

    def fit(self, series: cc.Series) -> cc.State:
        state: cc.State = {}
        for name, stage in STAGES.items():
            if len(series.values) < 3 or (name == "second_cycle" and "cycle/period" not in state):
                continue
            if name == "counter" and not is_counter(series):
                continue
            own = fit_lines(series, always=False) if name == "trend" else stage.fit(series)
            if own and (name != "trend" or own["slopes"].any()):
                state |= {f"{name}/{key}": part for key, part in own.items()}
                left = stage.residuals(series.values, series.steps, own)[0]
                series = series._replace(values=left).where(~np.isnan(left))
            if name == "counter":  # its changes of slope are now steps
                series = series._replace(bends=series.bends[:0])
        return state

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        left, state = self.residuals(values, steps, state)
        return values - left, state

    def residuals(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        following = dict(state)
        for name, stage, own in _stages(state):
            if name != "rest":
                values, own = stage.residuals(values, steps, own)
                following |= {f"{name}/{key}": part for key, part in own.items()}
        return values, following

    def describe(self, state: cc.State) -> str:
        found = {name: stage.describe(own) for name, stage, own in _stages(state)}
        rest = found.pop("rest", "")
        return " and ".join(filter(None, found.values())) or rest

    def is_regular(self, state: cc.State) -> bool:
        return any(name != "rest" for name, _, _ in _stages(state))

    def interpret(self, change: cc.Change, step: int, state: cc.State) -> cc.Change:
        for _, stage, own in reversed(list(_stages(state))):
            change = stage.interpret(change, step, own)
        return change


def _stages(state: cc.State) -> Iterator[tuple[str, cc.Forecaster, cc.State]]:
    parts: dict[str, cc.State] = {}
    for key, part in state.items():
        name, _, own = key.partition("/")
        parts.setdefault(name, {})[own] = part
    return ((name, STAGES[name], own) for name, own in parts.items())
