"""Add a label to a classifier that is in use."""

from typing import Any

import attrs
import numpy as np

from conformal_core.data import reading
from conformal_core.plugin.specs import resolve
from conformal_core.tracks import probabilities
from conformal_core.tracks.labelling import SIZES
from conformal_core.tracks.live import Labelled
from conformal_core.tracks.pending import PendingTrack
from conformal_core.tracks.predictor import ConformalPredictor
from conformal_core.tracks.settings import ClassifierSettings, ordered
from conformal_core.tracks.state import CalibrationState
from conformal_core.types import ConformalError


def with_label(
    config: ClassifierSettings, label: Any, likelihood: Any, epsilon: float | None
) -> tuple[ClassifierSettings, int]:
    """The settings, and the new label's place among the others."""
    if label is None or label in config.likelihoods:
        raise ConformalError(f"{label!r} cannot be added to the labels {list(config.likelihoods)}.")
    columns = len(probabilities.labels_of(config.likelihoods))
    if columns and (
        likelihood is None or resolve(likelihood, "likelihood").features not in (None, columns)
    ):
        raise ConformalError(
            f"The probabilities have no column for {label!r}, and a model that gives one must be "
            "calibrated afresh. Call from_probabilities again with all the labels."
        )
    if likelihood is None and "likelihoods" in config.measure.reads:
        raise ConformalError(f"The label {label!r} needs a likelihood, as the others have.")
    laws = config.likelihoods | {label: likelihood or "conformal_core.impossible"}
    rates = config.epsilon | {label: min(config.epsilon.values()) if epsilon is None else epsilon}
    place = ordered(laws).index(label)
    measure = config.measure.with_label(place)
    return attrs.evolve(config, likelihoods=laws, epsilon=rates, measure=measure), place


def relearned(predictor: ConformalPredictor, old: CalibrationState, place: int) -> CalibrationState:
    """A state that has learned the tracks which the old one kept, with their kinds of answer."""
    state, kinds = predictor.start(), len(old.labelling.counts)
    labelling = old.labelling.with_label(place)
    state = state._replace(
        drift=state.drift._replace(alarms=old.drift.alarms, since=old.drift.since)
    )
    examples = old.refitting.examples[: old.refitting.labelled]
    if not examples or "groups" in predictor.config.taxonomy.reads:  # groups are not kept
        return state._replace(labelling=labelling)
    tracks = reading.join([one.values for one in examples], predictor.laws)
    tracks.numbers = np.array([one.number for one in examples])
    truth = np.array([one.label + (one.label >= place) for one in examples])
    answers = np.array([_moved(one.stratum % kinds, place) for one in examples])
    return predictor.calibrated_on(state._replace(labelling=labelling), tracks, truth, answers)


def widened(
    tracks: dict[Any, PendingTrack], place: int, state: CalibrationState
) -> dict[Any, PendingTrack]:
    return {name: _widened(track, place, state) for name, track in tracks.items()}


def widened_labels(
    waiting: dict[int, Labelled], place: int, state: CalibrationState
) -> dict[int, Labelled]:
    return {
        number: Labelled(_widened(track, place, state), label + (label >= place), delay)
        for number, (track, label, delay) in waiting.items()
    }


def _widened(track: PendingTrack, place: int, state: CalibrationState) -> PendingTrack:
    is_open = track.answered is None
    return attrs.evolve(
        track,
        progress=None,
        scored=None,
        p_values=np.insert(track.p_values, place, float(is_open)),
        kind=_moved(track.kind, place),
        answered=None
        if track.answered is None
        else np.insert(track.answered, place * len(SIZES), [0] * len(SIZES)),
        birth=state.birth if is_open else None,
    )


def _moved(kind: int, place: int) -> int:
    return kind + len(SIZES) * (kind >= place * len(SIZES))
