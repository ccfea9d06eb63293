"""Checks of a nonconformity measure, on each kind of input that it accepts."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from conformal_core.checks.common import (
    COUNT,
    agree,
    expect,
    expect_independence,
    expect_resumption,
    sample,
)
from conformal_core.data.batch import Tracks
from conformal_core.data.reading import split
from conformal_core.interfaces import AnytimeMeasure, FullMeasure, NonconformityMeasure, learns
from conformal_core.streams.monitor import Monitor
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.scoring import scores
from conformal_core.types import Floats, Ints, State

SHAPES = ("values", "vectors", "tracks")


def _cases(measure: NonconformityMeasure) -> Iterator[tuple[NonconformityMeasure, Tracks, int]]:
    expect(
        measure.accepts and set(measure.accepts) <= set(SHAPES),
        f"accepts must list some of {SHAPES}.",
    )
    for shape in measure.accepts:
        versions = [measure.fit(*sample(shape, seed=1))] if learns(measure) else []
        versions += (
            [measure] if shape == "tracks" or not versions else []
        )  # a classifier starts unfitted
        for version in versions:
            for label in range(2 if shape == "tracks" else 1):
                yield version, sample(shape)[0], label


def _score(measure: NonconformityMeasure, tracks: Tracks, label: int, chosen: Ints) -> Floats:
    return scores(measure, tracks.select(chosen), label).values


def leaves_its_inputs_alone(measure: NonconformityMeasure) -> None:
    for version, tracks, label in _cases(measure):
        values, densities = tracks.values.copy(), tracks.log_densities.copy()
        scores(version, tracks, label)
        is_same = np.array_equal(values, tracks.values) and np.array_equal(
            densities, tracks.log_densities
        )
        expect(is_same, "It changes the tracks that it is given.")


def ignores_its_batch(measure: NonconformityMeasure) -> None:
    for case in _cases(measure):
        expect_independence(functools.partial(_score, *case), COUNT, "score")


def is_symmetric(measure: NonconformityMeasure) -> None:
    order = np.random.default_rng(1).permutation(COUNT)
    for case in _cases(measure):
        expect(
            agree(_score(*case, order), _score(*case, np.arange(COUNT))[order]),
            "A score depends on the order of the bag.",
        )


def rescores_as_it_scores(measure: FullMeasure) -> None:
    for _, tracks, _ in _cases(measure):
        state: State = {}
        for size in [*range(1, 30), 60, COUNT]:
            bag, earlier, copied = tracks.select(np.arange(size)), state, copy.deepcopy(state)
            found, state = measure.rescore(bag, state)
            expect(agree(found, measure.score(bag, 0)), f"They differ on a bag of {size}.")
            is_same = all(np.array_equal(earlier[name], copied[name]) for name in copied)
            expect(is_same, "It changes the state that it is given.")


def does_not_peek(measure: NonconformityMeasure) -> None:
    """What is answered early must not change as the track goes on."""
    for version, tracks, label in _cases(measure):
        head = tracks.head(6)
        if isinstance(version, AnytimeMeasure):
            early = version.evidence(tracks, label)[
                tracks.accumulate(np.ones(len(tracks.values))) <= 6
            ]
            expect(
                agree(version.evidence(head, label), early),
                "Evidence depends on later measurements.",
            )
        elif version.stops_early:
            values, _, decided = scores(version, head, label)
            final = scores(version, tracks, label).values
            expect(
                agree(values[decided], final[decided]),
                "A decided score changes as the track goes on.",
            )


def resumes_where_it_left_off(measure: NonconformityMeasure) -> None:
    """A live track must get the same answer a measurement at a time as all at once."""
    if "tracks" not in measure.accepts or not measure.stops_early:
        return
    (tracks, labels), later = sample("tracks"), sample("tracks", seed=2)[0]
    classifier = TrackClassifier(dict(enumerate(tracks.likelihoods)), measure, epsilon=0.01)
    classifier.run(tracks, labels)
    for number, track in enumerate(split(later)[:10]):
        *_, stepwise = (classifier.observe((number, 1), value) for value in track)
        whole = classifier.observe((number, 2), track)
        is_same = agree([*stepwise.p_values.values()], [*whole.p_values.values()])
        expect(is_same, "Its answer depends on how a live track's measurements are sent.")


def survives_saving(measure: NonconformityMeasure) -> None:
    for shape in measure.accepts:
        (first, labels), (second, later) = sample(shape), sample(shape, seed=2)
        if shape == "tracks":
            classifier = TrackClassifier(dict(enumerate(first.likelihoods)), measure)
            _classify(first, labels, classifier)
            expect_resumption(classifier, functools.partial(_classify, second, later))
        else:
            train = sample(shape, seed=1)[0].values if learns(measure) else None
            laws = first.likelihoods if "likelihoods" in measure.reads else None
            monitor = Monitor(measure, likelihoods=laws, train=train)
            _watch(first, monitor)
            expect_resumption(monitor, functools.partial(_watch, second))


def _classify(tracks: Tracks, labels: Ints, classifier: TrackClassifier) -> Any:
    return classifier.run(tracks, labels, groups=tracks.groups).p_values


def _watch(stream: Tracks, monitor: Monitor) -> Any:
    return monitor.run(stream.values, stream.labels, groups=stream.groups).p_values


CHECKS = [
    leaves_its_inputs_alone,
    ignores_its_batch,
    does_not_peek,
    resumes_where_it_left_off,
    survives_saving,
]
FULL_CHECKS: list[Callable[[Any], None]] = [
    leaves_its_inputs_alone,
    is_symmetric,
    rescores_as_it_scores,
    survives_saving,
]
