"""river's drift detectors, with river's own defaults."""

from typing import Any

import attrs

import conformal_core as cc
from conformal_core import study
from conformal_plugins.detectors.inputs import columns, library


@attrs.frozen
class Adwin(study.Detector):
    """river's ADWIN, which cuts its window once two parts of it differ in mean."""

    delta: float = cc.number(0.002, above=0)
    clock: int = cc.integer(32, at_least=1)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        return _alarms(library("river.drift").ADWIN(**attrs.asdict(self)), values)


@attrs.frozen
class PageHinkley(study.Detector):
    """river's Page-Hinkley test. `threshold` and `delta` are in the data's units."""

    threshold: float = cc.number(50.0, above=0)
    delta: float = cc.number(0.005, at_least=0)
    min_instances: int = cc.integer(30, at_least=1)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        return _alarms(library("river.drift").PageHinkley(**attrs.asdict(self)), values)


@attrs.frozen
class Kswin(study.Detector):
    """river's KSWIN, a Kolmogorov-Smirnov test of the latest values against a sample of earlier."""

    alpha: float = cc.number(0.005, above=0, below=1)
    window_size: int = cc.integer(100, at_least=2)
    stat_size: int = cc.integer(30, at_least=1)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        test = library("river.drift").KSWIN(**attrs.asdict(self), seed=context.seed)
        return _alarms(test, values)


def _alarms(first: Any, values: Any) -> list[int]:
    rows = set()
    for column in columns(values):
        test = first.clone()
        for row, value in enumerate(column.tolist()):
            test.update(value)
            if test.drift_detected:
                rows.add(row)
    return sorted(rows)
