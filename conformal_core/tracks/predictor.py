"""From tracks and a calibration state, to answers and the next state.

State is never changed. Each call returns a new one, so abandoned work leaves no mark.
"""

from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import inputs
from conformal_core.data.batch import Tracks
from conformal_core.data.categories import Categories
from conformal_core.inference.draws import random_key, uniforms
from conformal_core.inference.ranks import Bag
from conformal_core.interfaces import AnytimeMeasure, NonconformityMeasure, learns
from conformal_core.tracks import scoring, step
from conformal_core.tracks.calibration import ALL, P_VALUES, Calibration, Reference, fewest_tracks
from conformal_core.tracks.drift import EVERY, LABELLED, DriftMonitor, Watched, groups_of
from conformal_core.tracks.labelling import SIZES, Labelling
from conformal_core.tracks.pending import PendingTrack
from conformal_core.tracks.refitting import Refitting, calibration_of
from conformal_core.tracks.scoring import Evidence, Looks, OwnScores
from conformal_core.tracks.settings import ClassifierSettings
from conformal_core.tracks.tracking import Tracking
from conformal_core.types import Bools, ConformalError, Floats, Ints

KEYS = ("tracks", "watch", "draws", "fitting")  # for random draws
NO_LABEL = np.array([-1])
FIRST_PIECE = 2**11  # tracks. Work past a drift alarm is done again, so pieces start small


class Birth(NamedTuple):
    """A live track is answered with the measure and the calibration that it opened under."""

    measure: NonconformityMeasure
    bag: Bag
    size: int


class CalibrationState(NamedTuple):
    """All that a classifier has learned."""

    categories: Categories
    calibration: Calibration
    labelling: Labelling
    refitting: Refitting
    drift: DriftMonitor
    tracking: Tracking

    @property
    def birth(self) -> Birth:
        return Birth(self.refitting.measure, self.calibration.largest, self.calibration.size)

    def saved(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).saved() for name in self._fields[1:]}
        return {"categories": self.categories.names} | parts

    def restored(self, saved: dict[str, Any]) -> "CalibrationState":
        categories, kinds = Categories.of(saved["categories"]), len(self.labelling.counts)
        strata = categories.size * kinds
        return CalibrationState(
            categories=categories,
            calibration=self.calibration.restored(saved["calibration"], strata),
            labelling=self.labelling.restored(saved["labelling"]),
            refitting=self.refitting.restored(saved["refitting"], kinds // len(SIZES), strata),
            drift=self.drift.restored(saved["drift"]),
            tracking=Tracking.restored(saved["tracking"], categories.size),
        )


class _Labelled(NamedTuple):
    """A batch whose labelled tracks the step has just learned."""

    tracks: Tracks
    own: OwnScores
    strata: Ints
    acceptance: Floats  # the chance of keeping each that would undo selective labelling
    delay: int = 0
    is_cut_off: bool = False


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
        self._keys = {name: random_key(config.seed, name) for name in KEYS}
        self._is_anytime = isinstance(config.measure, AnytimeMeasure)

    def start(self) -> CalibrationState:
        nothing, no_tracks = np.empty(0), np.empty(0, np.int64)
        return CalibrationState(
            categories=Categories.of(),
            calibration=Calibration.of(
                nothing, nothing if self._is_anytime else None, no_tracks, no_tracks
            ),
            labelling=Labelling.start(len(self.labels), self.config.labelling),
            refitting=Refitting(self.config.measure, self.config.measure, 0, []),
            drift=DriftMonitor(self.config.seed, len(self.labels), {}),
            tracking=Tracking(),
        )

    def truth(self, labels: list[Any]) -> Ints:
        """Each label's column, or -1 for None."""
        columns = {None: -1} | {label: column for column, label in enumerate(self.labels)}
        try:
            return np.fromiter(map(columns.__getitem__, labels), np.int64, len(labels))
        except KeyError as error:
            label = error.args[0]
            raise ConformalError(
                f"position {labels.index(label)}: the label {label!r} is not one of {self.labels}. "
                "If it is a new class, call add_label first."
            ) from None

    def run(
        self, state: CalibrationState, tracks: Tracks, number: int, truth: Ints, is_early: bool
    ) -> tuple[CalibrationState, Answers]:
        """Answer and learn each track in turn. The first is the classifier's `number`th."""
        self._number(tracks, number + np.arange(len(tracks)))
        labelled, parts, done, size = np.append(0, np.cumsum(truth >= 0)), [], 0, FIRST_PIECE
        while done < len(tracks):  # in pieces, since each fit or drift changes the calibration
            due = labelled[done] + state.refitting.until_fit
            stop, size = min(int(labelled.searchsorted(due)), len(tracks), done + size), 4 * size
            while True:
                piece = (
                    tracks if stop - done == len(tracks) else tracks.select(np.arange(done, stop))
                )
                following, part = self._take(state, piece, truth[done:stop], is_early)
                alarms = following.drift.alarms[len(state.drift.alarms) :]
                if not alarms or alarms[0].index + 1 - number >= stop:
                    break
                stop, size = alarms[0].index + 1 - number, FIRST_PIECE
            parts.append(part)
            state, done = following, stop
        return state, Answers.join(parts, len(self.labels))

    def look(
        self, state: CalibrationState, track: PendingTrack, has_ended: bool
    ) -> tuple[CalibrationState, PendingTrack]:
        """Bring a live track's answer up to date. A final answer is counted, once."""
        if track.answered is not None:
            return state, track
        measure, bag, size = track.birth
        if not has_ended and (self.config.taxonomy.needs_whole_track or not measure.stops_early):
            return state, track._replace(used=len(track.values))
        tracks = self._batch(track)
        evidence, (known, categories) = (
            scoring.evidence_of(measure, tracks),
            self._categories(state, tracks),
        )
        state = state._replace(categories=known)
        learner, query = (
            self._learner(state, 0),
            self._query(tracks, evidence.live, categories, False),
        )
        out = self._outcome(evidence.live, track.p_values[None].copy())
        reference = Reference(bag.arrays, size, self._form)
        step.answer(reference, learner, query, evidence.own(NO_LABEL), out)
        answers = self._answers(tracks, evidence.live, out)
        p_values, used, decided = answers.p_values[0], answers.used.item(), answers.decided.item()
        track = track._replace(p_values=p_values, kind=answers.kinds.item(), used=used)
        if isinstance(measure, AnytimeMeasure) and not has_ended:
            decided = bool((p_values > self.epsilons).sum() <= 1 or used >= measure.horizon)
        if not (decided or has_ended):
            return state, track
        answered, is_cut = (
            learner.labelling.counts["answered"].copy(),
            self._is_anytime and not has_ended,
        )
        track = track._replace(
            decided=decided,
            answered=answered,
            is_cut=is_cut and used == len(track.values),
            birth=None,
        )
        state = state._replace(labelling=learner.labelling)
        if out.is_selective[0]:
            first = self._unfitted(state, tracks)
            state = self._watch(state, _by_looks(tracks, first, out.is_selective, True))
        return state, track

    def learn(
        self, state: CalibrationState, track: PendingTrack, label: int, delay: int
    ) -> CalibrationState:
        """Learn the label of a track that has its final answer."""
        assert track.answered is not None
        tracks, truth = self._batch(track), np.array([label])
        known, categories = self._categories(state, tracks)
        own = scoring.evidence_of(state.refitting.measure, tracks).own(truth)
        own = own._replace(decided=own.decided & (track.number >= state.drift.since))
        tracking = state.tracking
        if track.is_live and self._is_anytime and (track.p_values > self.epsilons).sum() <= 1:
            tracking = tracking._replace(
                decided=tracking.decided + 1, cut=tracking.cut + track.is_cut
            )
        state = state._replace(categories=known, tracking=tracking)
        learner, strata = self._learner(state, 1), categories[label] * self.kinds + track.kind
        counts, epsilon = learner.labelling.counts, self.epsilons.item(label)
        counts["offered"] = np.maximum(counts["offered"], track.answered)
        lesson = step.Lesson(label, strata.item(), bool(track.p_values[label] <= epsilon), epsilon)
        acceptance = np.array([step.learn(learner, own, 0, lesson)])
        batch = _Labelled(
            tracks, own, strata, acceptance, delay, track.is_live and tracking.is_cut_off
        )
        return self._update(state, learner, batch, [])

    def calibrated_on(
        self, state: CalibrationState, tracks: Tracks, truth: Ints, kinds: Ints
    ) -> CalibrationState:
        """A first state, with these tracks that were given these kinds of answer."""
        assert tracks.numbers is not None
        rows, (known, categories) = (
            np.arange(len(tracks)),
            self._categories(state, self._number(tracks, tracks.numbers)),
        )
        strata = categories[truth, rows] * self.kinds + kinds
        refitting = state.refitting.update(tracks, rows, truth, strata)
        refitting, rescored = refitting.refit(
            tracks, self.kinds, fewest_tracks(self.epsilons.min())
        )
        calibration = rescored or calibration_of(refitting.measure, tracks, truth, strata)
        return state._replace(categories=known, calibration=calibration, refitting=refitting)

    def check(self, state: CalibrationState, track: PendingTrack) -> None:
        """Raise if the track cannot be scored."""
        scoring.evidence_of(state.refitting.measure, self._batch(track))

    def _take(
        self, state: CalibrationState, tracks: Tracks, truth: Ints, is_early: bool
    ) -> tuple[CalibrationState, Answers]:
        """Answer and learn under one fit of the measure."""
        evidence = scoring.evidence_of(state.refitting.measure, tracks)
        known, categories = self._categories(state, tracks)
        state, is_final = state._replace(categories=known), self._is_anytime and not is_early
        learner, looks = (
            self._learner(state, len(tracks)),
            evidence.whole if is_final else evidence.live,
        )
        reference = Reference(learner.final if is_final else learner.largest, ALL, self._form)
        own, out = (
            evidence.own(truth),
            self._outcome(looks, np.ones((len(tracks), len(self.labels)))),
        )
        step.answer(reference, learner, self._query(tracks, looks, categories, is_final), own, out)
        watched = []
        if out.is_selective.any():
            watched.append(
                _by_looks(tracks, self._unfitted(state, tracks), out.is_selective, False)
            )
        strata = categories[truth, np.arange(len(tracks))] * self.kinds + out.kinds
        state = self._update(
            state, learner, _Labelled(tracks, own, strata, out.acceptance), watched
        )
        return state, self._answers(tracks, looks, out)

    def _update(
        self,
        state: CalibrationState,
        learner: step.Learner,
        batch: _Labelled,
        watched: list[Watched],
    ) -> CalibrationState:
        tracks, own, fits = batch.tracks, batch.own, state.refitting
        tracking = state.tracking._replace(debts=learner.debts.by_category)
        state = state._replace(labelling=learner.labelling, tracking=tracking)
        assert tracks.numbers is not None
        if not len(
            rows := np.flatnonzero((own.truth >= 0) & (tracks.numbers >= state.drift.since))
        ):
            return self._watch(state, *watched)
        numbers = state.calibration.numbers.extended(tracks.numbers[rows[own.decided[rows]]])
        calibration = state.calibration._replace(numbers=numbers)
        refitting = fits.update(tracks, rows, own.truth, batch.strata)
        if len(rows) == fits.until_fit:
            refitting, rescored = refitting.refit(
                tracks, self.kinds, fewest_tracks(self.epsilons.min())
            )
            calibration = rescored or calibration
        if fits.measure is not fits.original:
            own = self._unfitted(state, tracks).own(own.truth)
        draws = uniforms(self._keys["watch"], tracks.numbers[rows])
        fair = rows[(draws <= batch.acceptance[rows]) & own.decided[rows]]
        groups = groups_of(batch.strata[fair] // self.kinds, batch.delay, batch.is_cut_off)
        scores = (own.first if batch.is_cut_off else own.final)[fair]
        labelled = Watched(LABELLED, tracks.numbers[fair], own.truth[fair], groups, scores)
        return self._watch(
            state._replace(calibration=calibration, refitting=refitting), labelled, *watched
        )

    def _watch(self, state: CalibrationState, *batches: Watched) -> CalibrationState:
        """After a drift, only the tracks since are calibrated on."""
        drift = state.drift.update(*batches)
        if drift.since == state.drift.since:
            return state._replace(drift=drift)
        calibration, refitting = (
            state.calibration.since(drift.since),
            state.refitting.since(drift.since),
        )
        return state._replace(calibration=calibration, refitting=refitting, drift=drift)

    def _unfitted(self, state: CalibrationState, tracks: Tracks) -> Evidence:
        return scoring.evidence_of(state.refitting.original, tracks)

    def _learner(self, state: CalibrationState, extra: int) -> step.Learner:
        (largest, final, numbers), known = state.calibration, state.categories.size or 1
        tree = largest.tree(numbers.size, extra, known * self.kinds)
        is_learning, has_drifted = learns(state.refitting.original), bool(state.drift.alarms)
        return step.Learner(
            largest=tree,
            final=final.tree(numbers.size, extra, known * self.kinds) if final else tree,
            has_final=final is not None,
            labelling=state.labelling.copy(),
            debts=state.tracking.for_step(known, is_learning, has_drifted),
        )

    def _query(
        self, tracks: Tracks, looks: Looks, categories: Ints, keeps_best: bool
    ) -> step.Query:
        assert tracks.numbers is not None
        key = self._keys["tracks"] + tracks.numbers.item(0) * len(self.labels)
        return step.Query(looks, categories, self.epsilons, key, keeps_best)

    def _outcome(self, looks: Looks, ceiling: Floats) -> step.Outcome:
        count, labels = ceiling.shape
        return step.Outcome(
            p_values=ceiling,
            scores=np.zeros(ceiling.shape),
            is_beyond=np.zeros(labels, bool),
            stops=looks.offsets[:-1].copy(),
            kinds=np.empty(count, np.int64),
            acceptance=np.zeros(count),
            is_selective=np.zeros(count, bool),
        )

    def _answers(self, tracks: Tracks, looks: Looks, out: step.Outcome) -> Answers:
        is_whole = self.config.taxonomy.needs_whole_track
        used = tracks.lengths if is_whole else looks.first_used + out.stops - looks.offsets[:-1]
        return Answers(out.p_values, looks.evidence[:, out.stops].T, out.kinds, used, looks.decided)

    def _number(self, tracks: Tracks, numbers: Ints) -> Tracks:
        tracks.numbers, tracks.key, tracks.seed = (
            numbers,
            self._keys["draws"],
            self._keys["fitting"] % 2**32,
        )
        return tracks

    def _batch(self, track: PendingTrack) -> Tracks:
        groups = None if track.group is None else inputs.as_tags([track.group], 1, "groups")
        tracks = Tracks(track.values, np.array([0, len(track.values)]), self.laws, None, groups)
        return self._number(tracks, np.array([track.number]))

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


def _by_looks(tracks: Tracks, evidence: Evidence, is_chosen: Bools, is_live: bool) -> Watched:
    """Each track by the label that it looks most like. Of a live one only the start is sure."""
    assert tracks.numbers is not None
    table = (
        evidence.live.evidence[:, evidence.live.offsets[:-1]]
        if is_live
        else evidence.whole.evidence
    )
    table = table[:, is_chosen := is_chosen & evidence.live.decided]
    best = table.argmin(axis=0)
    return Watched(
        EVERY, tracks.numbers[is_chosen], best, groups_of(best, 0, is_live), table.min(axis=0)
    )
