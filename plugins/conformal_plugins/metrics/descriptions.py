"""How well an alarm describes its change."""

import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.metrics.alarms import AlarmMetric, first_alarms, mean


def described(outcome: study.StreamOutcome) -> list[tuple[int, cc.Alarm]]:
    """Each change that has a `delay` and was not missed, with a monitor's alarm for it."""
    if outcome.details is None:
        return []
    regimes = first_alarms(outcome, False)
    return [(start, outcome.details[place]) for start, _, place in regimes if place is not None]


class PositionError(AlarmMetric):
    """Rows between a change and a monitor's estimate of it, or an offline method's nearest."""

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        if outcome.alarms is None and len(outcome.changes):
            return mean([np.abs(outcome.changes - one).min() for one in outcome.stream.changes])
        return mean([abs(alarm.change - change) for change, alarm in described(outcome)])


class IntervalCovers(AlarmMetric):
    """The share of a monitor's alarms whose interval holds the change."""

    better = "higher"
    is_rate = True

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        return mean([a.interval[0] <= change <= a.interval[1] for change, a in described(outcome)])


class RightKind(AlarmMetric):
    """Whether a monitor's first alarm has the kind that the two laws' quartiles show."""

    better = "higher"
    is_rate = True

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        laws, found = outcome.stream.likelihoods, dict(described(outcome))
        if len(laws) != 2 or (alarm := found.get(outcome.stream.quiet or 0)) is None:
            return None
        low, middle, high = np.subtract(
            *(law.quantile(np.array([0.25, 0.5, 0.75])) for law in laws[::-1])
        )
        sort, size = (
            ("level", middle) if abs(middle) >= abs(high - low) / 2 else ("spread", high - low)
        )
        return bool(alarm.kind == f"{sort}_{'up' if size > 0 else 'down'}")
