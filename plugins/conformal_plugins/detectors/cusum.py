import math
from typing import Any

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.detectors.inputs import one_column


@attrs.frozen
class Cusum(study.Detector):
    """Page's two-sided CUSUM: S = max(0, S ± z - k) raises an alarm once it passes `threshold`.

    k is the `allowance`, half the shift that it is best for. z is standardised by the scenario's
    training rows. Without any it is by the `warm_up` rows at the start, and after each alarm.
    """

    threshold: float = cc.number(5.0, above=0)
    allowance: float = cc.number(0.5, at_least=0)
    warm_up: int = cc.integer(50, at_least=2)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        rows, start, alarms = one_column(values), 0, []
        normal = None if context.train is None else one_column(context.train)
        while start < len(rows):
            if context.train is None:
                normal, start = rows[start : start + self.warm_up], start + self.warm_up
            assert normal is not None
            mean, sd = float(np.nanmean(normal)), float(np.nanstd(normal)) or math.ulp(0)
            start += _first_alarm(rows[start:], mean, sd, self.allowance, self.threshold) + 1
            alarms += [start - 1] * (start <= len(rows))
        return alarms


@cc.helper
def _first_alarm(values: cc.Floats, mean: float, sd: float, allowance: float, limit: float) -> int:
    up = down = 0.0
    for i in range(len(values)):
        z = (values[i] - mean) / sd
        up, down = max(up + z - allowance, 0.0), max(down - z - allowance, 0.0)
        if max(up, down) > limit:
            return i
    return len(values)
