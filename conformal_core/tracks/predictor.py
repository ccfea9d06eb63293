"""From tracks and a calibration state, to answers and the next state.

State is never changed. Each call returns a new one, so abandoned work leaves no mark.
"""

from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import inputs
from conformal_core.data.batch import Tracks
from conformal_core.data.categories import Categories
from conformal_core.inference.draws import random_key
from conformal_core.inference.ranks import Bag, Tree
from conformal_core.interfaces import AnytimeMeasure
from conformal_core.tracks import scoring, step
from conformal_core.tracks.calibration import P_VALUES, Calibration, fewest_tracks
from conformal_core.tracks.drift import DriftMonitor, LabelledBatch
from conformal_core.tracks.labelling import SIZES, Labelling
from conformal_core.tracks.pending import PendingTrack
from conformal_core.tracks.refitting import Refitting
from conformal_core.tracks.settings import ClassifierSettings
from conformal_core.types import Bools, ConformalError, Floats, Ints


class CalibrationState(NamedTuple):
    """All that a classifier has learned."""

    categories: Categories
    calibration: Calibration
    labelling: Labelling
    refitting: Refitting
    drift: DriftMonitor

    def saved(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).saved() for name in self._fields[1:]}
        return {"categories": self.categories.names} | parts

    def restored(self, saved: dict[str, Any]) -> "CalibrationState":
        categories, kinds = Categories.of(saved["categories"]), len(self.labelling.counts)
        strata = categories.size * kinds
        return CalibrationState(
            categories=categories,
            calibration=Calibration.restored(saved["calibration"], strata),
            labelling=self.labelling.restored(saved["labelling"]),
            refitting=self.refitting.restored(saved["refitting"], kinds // len(SIZES), strata),
            drift=self.drift.restored(saved["drift"]),
        )


class Answers(NamedTuple):
    """One row a track."""

    p_values: Floats
    scores: Floats
    kinds: Ints
    used: Ints
    decided: Bools

    @classmethod
    def join(cls, parts: list["Answers"], labels: int) -> "Answers":
        if len(parts) == 1:
            return parts[0]
        table, column = np.empty((0, labels)), np.empty(0, np.int64)
        nothing = cls(table, table, column, column, np.empty(0, bool))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class ConformalPredictor:
    """The rules for one classifier. All that changes is in a `CalibrationState`."""

    def __init__(self, config: ClassifierSettings) -> None:
        self.config = config
        self.labels, self.laws = list(config.likelihoods), tuple(config.likelihoods.values())
        self.epsilons = np.array([config.epsilon[label] for label in self.labels])
        self.kinds = len(SIZES) * len(self.labels)
        self._form = P_VALUES.index(config.p_value)
        self._tags = np.asarray(inputs.as_tags(self.labels, len(self.labels), "labels"))[:, None]
        self._key = random_key(config.seed, "tracks")

    def start(self) -> CalibrationState:
        return CalibrationState(
            categories=Categories.of(),
            calibration=Calibration(Bag(), 0),
            labelling=Labelling.start(len(self.labels), self.config.labelling),
            refitting=Refitting(self.config.measure, self.config.measure, 0, []),
            drift=DriftMonitor.start(self.config.seed),
        )

    def truth(self, labels: list[Any]) -> Ints:
        """Each label's column, or -1 for None."""
        columns = {None: -1} | {label: column for column, label in enumerate(self.labels)}
        try:
            return np.fromiter(map(columns.__getitem__, labels), np.int64, len(labels))
        except KeyError as error:
            label = error.args[0]
            raise ConformalError(
                f"position {labels.index(label)}: the label {label!r} is not one of {self.labels}."
            ) from None

    def run(
        self, state: CalibrationState, tracks: Tracks, number: int, truth: Ints
    ) -> tuple[CalibrationState, Answers]:
        """Answer and learn each track in turn. The first is the classifier's `number`th."""
        labelled, parts, done = state.refitting.labelled + np.cumsum(truth >= 0), [], 0
        while done < len(tracks):  # in pieces, since a learning measure changes at each fit
            due = state.refitting.labelled + state.refitting.until_fit
            stop = min(int(labelled.searchsorted(due)) + 1, len(tracks))
            piece = tracks if stop - done == len(tracks) else tracks.select(np.arange(done, stop))
            ceiling = np.ones((len(piece), len(self.labels)))
            state, part = self._answer(state, piece, number + done, truth[done:stop], ceiling)
            parts.append(part)
            done = stop
        return state, Answers.join(parts, len(self.labels))

    def look(
        self, state: CalibrationState, track: PendingTrack, has_ended: bool
    ) -> tuple[CalibrationState, PendingTrack]:
        """Bring a live track's answer up to date. A final answer is counted, once."""
        measure = state.refitting.measure
        if track.answered is not None:
            return state, track
        if not has_ended and (self.config.taxonomy.needs_whole_track or not measure.stops_early):
            return state, track._replace(used=len(track.values))
        ceiling, unlabelled = track.p_values[None].copy(), np.array([-1])
        counted, answers = self._answer(
            state, self._batch(track), track.number, unlabelled, ceiling
        )
        p_values, used, decided = answers.p_values[0], answers.used.item(), answers.decided.item()
        track = track._replace(p_values=p_values, kind=answers.kinds.item(), used=used)
        if isinstance(measure, AnytimeMeasure) and not has_ended:
            decided = bool((p_values > self.epsilons).sum() <= 1 or used >= measure.horizon)
        if not (decided or has_ended):
            return state._replace(categories=counted.categories), track
        answered = counted.labelling.counts["answered"].copy()
        return counted, track._replace(decided=decided, answered=answered)

    def learn(self, state: CalibrationState, track: PendingTrack, truth: Ints) -> CalibrationState:
        """Learn the label of a track that was answered earlier."""
        state, track = self.look(state, track, has_ended=True)
        assert track.answered is not None
        tracks, labelling = self._batch(track), state.labelling.copy()
        known, categories = self._categories(state, tracks)
        strata = categories[truth[0]] * self.kinds + track.kind
        scores, decided = scoring.true_scores(state.refitting.measure, tracks, truth)
        labelling.counts["offered"] = np.maximum(labelling.counts["offered"], track.answered)
        tree = self._tree(state, known, 1)
        acceptance = np.array([step.learn(tree, labelling, scores[0], strata[0], decided[0])])
        batch = LabelledBatch(np.array([track.number]), truth, strata, scores, decided, acceptance)
        return self._update(state._replace(categories=known, labelling=labelling), tracks, batch)

    def _answer(
        self, state: CalibrationState, tracks: Tracks, number: int, truth: Ints, ceiling: Floats
    ) -> tuple[CalibrationState, Answers]:
        """Answer and learn under one fit of the measure. No p-value rises above `ceiling`."""
        count, labelling = len(tracks), state.labelling.copy()
        looks = scoring.looks(state.refitting.measure, tracks)
        known, categories = self._categories(state, tracks)
        firsts, key = looks.offsets[:-1], self._key + number * len(self.labels)
        query = step.Query(categories, truth, self.epsilons, self._form, key)
        out = step.Outcome(
            p_values=ceiling,
            scores=np.zeros(ceiling.shape),
            stops=firsts.copy(),
            kinds=np.empty(count, np.int64),
            acceptance=np.zeros(count),
        )
        step.answer(self._tree(state, known, count), labelling, looks, query, out)
        is_whole = self.config.taxonomy.needs_whole_track
        used = tracks.lengths if is_whole else looks.first_used + out.stops - firsts
        evidence = looks.evidence[:, out.stops].T
        answers = Answers(out.p_values, evidence, out.kinds, used, looks.decided)
        state = state._replace(categories=known, labelling=labelling)
        if truth.max() < 0:
            return state, answers
        rows = np.arange(count)
        batch = LabelledBatch(
            numbers=number + rows,
            truth=truth,
            strata=categories[truth, rows] * self.kinds + out.kinds,
            scores=np.maximum.reduceat(looks.evidence, firsts, axis=1)[truth, rows],
            decided=looks.decided,
            acceptance=out.acceptance,
        )
        return self._update(state, tracks, batch), answers

    def _update(
        self, state: CalibrationState, tracks: Tracks, batch: LabelledBatch
    ) -> CalibrationState:
        """Take note of a batch whose labelled tracks the step has just added to the bag."""
        rows, (bag, size), fits = (
            np.flatnonzero(batch.truth >= 0),
            state.calibration,
            state.refitting,
        )
        calibration = Calibration(bag, size + int(batch.decided[rows].sum()))
        if fits.measure is not fits.original:  # each fit moves the scores, so watch unfitted ones
            scores, decided = scoring.true_scores(fits.original, tracks, batch.truth)
            batch = batch._replace(scores=scores, decided=decided)
        drift = state.drift.update(batch, rows, self.kinds)
        refitting = fits.update(tracks, rows, batch.truth, batch.strata)
        if len(rows) == fits.until_fit:
            fewest = fewest_tracks(self.epsilons.min())
            refitting, rescored = refitting.refit(self.laws, self.kinds, fewest)
            calibration = rescored or calibration
        return CalibrationState(state.categories, calibration, state.labelling, refitting, drift)

    def _batch(self, track: PendingTrack) -> Tracks:
        groups = None if track.group is None else inputs.as_tags([track.group], 1, "groups")
        return Tracks(track.values, np.array([0, len(track.values)]), self.laws, None, groups)

    def _categories(self, state: CalibrationState, tracks: Tracks) -> tuple[Categories, Ints]:
        """The categories with any new ones, and each candidate's, as (labels, tracks)."""
        known, found = state.categories, np.empty((len(self.labels), len(tracks)), np.int64)
        for label, tag in enumerate(self._tags):
            known, found[label] = known.assign(
                self.config.taxonomy, tracks, tag.repeat(len(tracks))
            )
        if len(set(self.config.epsilon.values())) > 1 and (found[1:] == found[0]).any():
            raise ConformalError(
                "A rate for each class needs a taxonomy that separates the labels."
            )
        return known, found

    def _tree(self, state: CalibrationState, known: Categories, extra: int) -> Tree:
        bag, size = state.calibration
        return bag.tree(size, extra, (known.size or 1) * self.kinds)
