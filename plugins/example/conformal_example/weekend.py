import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Weekend(cc.Forecaster):
    """For daily rows: the two days in a row that differ most from the others, and by how much."""

    def fit(self, series: cc.Series) -> cc.State:
        days, swings = series.steps % 7, series.values - series.values.mean()
        means = np.bincount(days, swings, 7) / np.maximum(np.bincount(days, minlength=7), 1)
        first = np.abs(means + np.roll(means, -1)).argmax()
        is_off = (np.arange(7) - first) % 7 < 2
        return {"profile": np.where(is_off, means[is_off].mean(), means[~is_off].mean())}

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        return state["profile"][steps % 7], state

    def describe(self, state: cc.State) -> str:
        return "weekends"
