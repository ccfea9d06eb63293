"""How soon, and how often falsely, alarms come on a stream whose changes are known."""

import itertools
from typing import ClassVar

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study


class AlarmMetric(study.Metric):
    jobs = ("streams",)
    better: ClassVar[str | None] = "lower"


def false_rows(outcome: study.StreamOutcome) -> cc.Ints | None:
    """The alarms before the first change. An offline method has those only if there is none."""
    quiet, rows = outcome.stream.quiet, outcome.alarms
    rows = outcome.changes if rows is None and not outcome.stream.changes else rows
    return None if quiet is None or rows is None else rows[rows < quiet]


def first_alarms(
    outcome: study.StreamOutcome, after_false: bool
) -> list[tuple[int, int, int | None]]:
    """For each regime after a change: its start, its stop, and the place of its first alarm."""
    stream, rows = outcome.stream, outcome.alarms
    if rows is None:
        return []
    found = []
    for start, stop in itertools.pairwise([*stream.changes, len(stream.values)]):
        place = int(rows.searchsorted(start))
        if after_false or not place or start != stream.changes[0]:
            found.append((start, stop, place if place < len(rows) and rows[place] < stop else None))
    return found


def mean(values: list[float]) -> float | None:
    return sum(values) / len(values) if len(values) > 1 else next(iter(values), None)


class Delay(AlarmMetric):
    """Rows from a change to its alarm, counting both, as a mean over the changes.

    A miss counts as the rest of its regime, so leaving out hard runs cannot help. After a false
    alarm, the first change has no delay.
    """

    overall = "geometric"
    after_false = False

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        rows = [] if outcome.alarms is None else outcome.alarms.tolist()
        regimes = first_alarms(outcome, self.after_false)
        return mean([(stop if n is None else rows[n] + 1) - start for start, stop, n in regimes])


class MedianDelay(Delay):
    """`delay`, with its median over seeds."""

    average = "median"


class StationaryDelay(Delay):
    """`delay` in every run: a method that raised a false alarm goes on, as it would in use."""

    after_false = True


class Missed(AlarmMetric):
    """The share of changes that get no alarm, of those that have a `delay`."""

    is_rate = True

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        return mean([place is None for _, _, place in first_alarms(outcome, False)])


@attrs.frozen
class Found(AlarmMetric):
    """The share of changes that get an alarm `within` so many rows."""

    better = "higher"
    is_rate = True
    within: int = cc.integer(300, at_least=1)

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        rows = [] if outcome.alarms is None else outcome.alarms.tolist()
        regimes = first_alarms(outcome, True)
        return mean([n is not None and rows[n] < start + self.within for start, _, n in regimes])


class FalseAlarm(AlarmMetric):
    """Whether any alarm comes before the first change. A `dependence` notice is not one."""

    is_rate = True

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        return None if (rows := false_rows(outcome)) is None else len(rows) > 0


@attrs.frozen
class FalseAlarms(AlarmMetric):
    """How many alarms come from row `start` up to the first change."""

    start: int = cc.integer(0, at_least=0)

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        return None if (rows := false_rows(outcome)) is None else int((rows >= self.start).sum())


class RunLength(AlarmMetric):
    """The average run length: rows watched until the first false alarm.

    A run that reaches a change, or its end, is censored there. So this is all the rows watched,
    over the runs that had a false alarm, which is right if those come at a steady rate.
    """

    better = "higher"
    overall = "geometric"
    is_censored = True

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        if outcome.alarms is None or (rows := false_rows(outcome)) is None:
            return None
        return (
            study.Ratio(rows[0] + 1, 1) if len(rows) else study.Ratio(outcome.stream.quiet or 0, 0)
        )


class Alarms(AlarmMetric):
    """How many alarms there are, or changes from an offline method."""

    better = None

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        return len(outcome.changes if outcome.alarms is None else outcome.alarms)


class Notice(AlarmMetric):
    """Whether a monitor gives its `dependence` notice before the first change."""

    better = None
    is_rate = True

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        rows, quiet = outcome.notices, outcome.stream.quiet or np.inf
        return None if rows is None else bool((rows < quiet).any())
