"""How often sets of labels err, how large they are, and how soon they come."""

from typing import Any

import numpy as np

from conformal_core import study


class SetMetric(study.Metric):
    jobs = ("tracks",)


def _mean(values: Any, is_counted: Any) -> float | None:
    return float(np.mean(values[is_counted])) if is_counted.any() else None


class Error(SetMetric):
    """For each true label, the share of its tracks whose set misses it."""

    is_rate = True

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return outcome.by_class(outcome.errors)


class OverallError(Error):
    """The same over all the labelled tracks."""

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return _mean(outcome.errors, outcome.truth >= 0)


class SprtError(Error):
    """For each true label, the share of its tracks that Wald's test alone decides wrongly."""

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return None if outcome.sprt_errors is None else outcome.by_class(outcome.sprt_errors)


class MultiLabel(SetMetric):
    """The share of sets with several labels: in all, and as `multi_label:LABEL` by true label."""

    better = "lower"
    is_rate = True

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return {None: float(np.mean(outcome.sizes > 1))} | outcome.by_class(outcome.sizes > 1)


class Empty(SetMetric):
    """The share of sets with no label, among tracks whose label is not new."""

    is_rate = True

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return _mean(outcome.sizes == 0, ~outcome.is_new)


class Novelty(Empty):
    """The share of empty sets among tracks whose label training lacked."""

    better = "higher"

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return _mean(outcome.sizes == 0, outcome.is_new)


class SetSize(SetMetric):
    """The mean number of labels in a set. An empty set counts as 1, so that it is no gain."""

    better = "lower"

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return float(outcome.sizes.clip(min=1).mean())


class Measurements(SetMetric):
    """The mean number that an answer used."""

    better = "lower"

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return float(outcome.measurements.mean())


class Earliness(Measurements):
    """The mean share of a track's measurements that its answer used."""

    is_rate = True

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return float((outcome.measurements / outcome.lengths).mean())


class Drifts(SetMetric):
    """How often a classifier found that the tracks had drifted."""

    def of(self, outcome: study.TrackOutcome) -> study.Figure:
        return outcome.drifts
