"""Checks of the kinds of plugin that only studies use."""

from typing import Any

import numpy as np

from conformal_core.checks.common import expect, laws, sample
from conformal_core.study import runs, stream_runs, track_runs
from conformal_core.study.cache import digest_of
from conformal_core.study.delivery import Delivery
from conformal_core.study.interfaces import (
    Context,
    Detector,
    Metric,
    Predictor,
    Scenario,
    Stream,
    TrackSet,
)


def _stream() -> Stream:
    rng = np.random.default_rng(0)
    values = rng.normal(size=1100) + 2 * (np.arange(1100) >= 550)
    return Stream(values, [550], rng.normal(size=200), laws())


def _tracks() -> TrackSet:
    tracks, labels = sample("tracks")
    return TrackSet(tracks, labels.tolist(), dict(enumerate(laws())))


def _detected(detector: Detector, values: Any) -> list[int]:
    return list(detector.detect(values, Context(0, _stream().train, laws())))


def depends_on_its_generator_alone(scenario: Scenario) -> None:
    first, _, again = (digest_of(runs.draw(scenario, seed)) for seed in (0, 1, 0))
    expect(first == again, "The same seed gives other data, so methods would not meet the same.")


def is_repeatable(detector: Detector) -> None:
    first, again = (stream_runs.run(_stream(), {"detector": detector}, 0)[0] for _ in range(2))
    expect(np.array_equal(first.changes, again.changes), "The same seed gives other alarms.")


def does_not_peek(detector: Detector) -> None:
    whole = [] if detector.is_offline else _detected(detector, _stream().values)
    for stop in [] if detector.is_offline else [540, *(row + 1 for row in whole[:2])]:
        expect(
            _detected(detector, _stream().values[:stop]) == [row for row in whole if row < stop],
            "An alarm depends on later values. If that is meant, set is_offline.",
        )


def gives_the_same_sets_again(predictor: Predictor) -> None:
    first, again = (
        track_runs.run(_tracks(), Delivery(train=0.7), {"predictor": predictor}, 0)[0]
        for _ in range(2)
    )
    expect(np.array_equal(first.sets, again.sets), "The same seed gives other sets.")


def gives_figures(metric: Metric) -> None:
    """Also for a rival's outcome, which lacks much of a monitor's."""
    outcomes: list[Any] = []
    if "streams" in metric.jobs:
        found = stream_runs.run(_stream(), {}, 0)[0]
        rival = found._replace(details=None, notices=None, log10_capital=None)
        outcomes += [found, rival, rival._replace(alarms=None)]
    if "tracks" in metric.jobs:
        outcomes.append(track_runs.run(_tracks(), Delivery(), {}, 0)[0])
    expect(outcomes, 'jobs must hold "streams", "tracks" or both.')
    for outcome in outcomes:
        runs.figures_of({"figure": metric}, outcome)


CHECKS: dict[str, Any] = {
    "scenario": [depends_on_its_generator_alone],
    "detector": [is_repeatable, does_not_peek],
    "predictor": [gives_the_same_sets_again],
    "metric": [gives_figures],
}
