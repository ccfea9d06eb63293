"""The scores of the Numenta Anomaly Benchmark, due to Lavin and Ahmad.

Alarms in the first 15% of a series, or its first 750 rows if those are fewer, are passed over.
"""

import math
from typing import NamedTuple

from conformal_core import study

FALSE_ALARM = 0.11  # its cost under the standard profile, where a miss costs 1


class Tally(NamedTuple):
    windows: int
    hits: int
    outside: int
    raw: float


def _weight(position: float) -> float:
    return 2 / (1 + math.exp(5 * position)) - 1 if position <= 3 else -1.0


def tally(outcome: study.StreamOutcome) -> Tally | None:
    if outcome.stream.windows is None or outcome.alarms is None:
        return None
    windows, start = sorted(outcome.stream.windows), min(0.15 * len(outcome.stream.values), 750)
    earned: dict[int, float] = {}
    outside, cost = 0, 0.0
    for row in outcome.alarms[outcome.alarms >= start].tolist():
        begun = [window for window in windows if window[0] <= row]
        first, last = begun[-1] if begun else (0, -1)
        if row <= last:
            earned.setdefault(first, _weight((row - last - 1) / (last - first + 1)) / _weight(-1))
        else:
            outside += 1
            cost -= FALSE_ALARM * (_weight((row - last) / (last - first + 1)) if begun else -1)
    raw = sum(earned.values()) - (len(windows) - len(earned)) - cost
    return Tally(len(windows), len(earned), outside, raw)


class Nab(study.Metric):
    """NAB's standard profile: 0 for no alarm, and 100 for one at the start of each window alone.

    Over several series it is pooled as NAB does, so false alarms count in those with no window too.
    """

    jobs = ("streams",)
    better = "higher"

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        found = tally(outcome)
        return found and study.Ratio(50 * (found.raw + found.windows), found.windows)


class WindowsHit(study.Metric):
    """How many of the windows hold an alarm."""

    jobs = ("streams",)
    overall = "sum"

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        return None if (found := tally(outcome)) is None else found.hits


class AlarmsOutside(WindowsHit):
    """How many alarms are in no window."""

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        return None if (found := tally(outcome)) is None else found.outside
