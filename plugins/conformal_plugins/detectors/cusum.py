import math
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.detectors.inputs import columns


@attrs.frozen
class Cusum(study.Detector):
    """Page's two-sided CUSUM: S = max(0, S ± z - k) raises an alarm once it passes `threshold`.

    k is the `allowance`, half the shift that it is best for. z is standardised by the `warm_up`
    rows at the start, and after each alarm. With `trained` it is by the scenario's training rows
    throughout, which is close to the textbook case of a known mean and sd.
    """

    threshold: float = cc.number(5.0, above=0)
    allowance: float = cc.number(0.5, at_least=0)
    warm_up: int = cc.integer(50, at_least=2)
    trained: bool = cc.flag(False)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        if self.trained and context.train is None:
            raise cc.ConformalError("trained needs a scenario with training rows.")
        pairs = zip(
            columns(values), columns(context.train if self.trained else values), strict=True
        )
        return sorted({row for pair in pairs for row in self._alarms(*pair)})

    def _alarms(self, rows: cc.Floats, normal: cc.Floats) -> Iterator[int]:
        start = 0
        while start < len(rows):
            if not self.trained:
                normal, start = rows[start : start + self.warm_up], start + self.warm_up
            mean, sd = float(np.nanmean(normal)), float(np.nanstd(normal)) or math.ulp(0)
            start += _first_alarm(rows[start:], mean, sd, self.allowance, self.threshold) + 1
            if start <= len(rows):
                yield start - 1


@cc.helper
def _first_alarm(values: cc.Floats, mean: float, sd: float, allowance: float, limit: float) -> int:
    up = down = 0.0
    for i in range(len(values)):
        z = (values[i] - mean) / sd
        up, down = max(up + z - allowance, 0.0), max(down - z - allowance, 0.0)
        if max(up, down) > limit:
            return i
    return len(values)
