"""From tracks and a calibration state, to answers and the next state."""

from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import inputs
from conformal_core.data.batch import Tracks
from conformal_core.data.categories import Categories
from conformal_core.inference.draws import random_key
from conformal_core.interfaces import AnytimeMeasure, NonconformityMeasure, learns
from conformal_core.tracks import scoring, step
from conformal_core.tracks.calibration import ALL, P_VALUES, Calibration, Reference, fewest_tracks
from conformal_core.tracks.drift import EVERY, LABELLED, DriftMonitor, Watched, groups_of
from conformal_core.tracks.labelling import SIZES, Labelling
from conformal_core.tracks.pending import PendingTrack, Progress, Scored
from conformal_core.tracks.refitting import Refitting, calibration_of
from conformal_core.tracks.scoring import Evidence, Looks, OwnScores
from conformal_core.tracks.settings import ClassifierSettings
from conformal_core.tracks.state import CalibrationState
from conformal_core.tracks.tracking import Tracking
from conformal_core.types import Bools, ConformalError, Floats, Ints

KEYS = ("tracks", "watch", "draws", "fitting")  # for random draws
UNLABELLED = OwnScores(np.array([-1]), np.zeros(1), np.zeros(1), np.zeros(1), np.zeros(1, bool))
FIRST_PIECE = 2**13  # tracks. Work past a drift alarm is done again, so pieces start small
MOST_EVIDENCE = 2**20  # measurements times labels in a piece, which bounds the memory


class _Labelled(NamedTuple):
    """A batch whose labelled tracks the step has just learned."""

    tracks: Tracks
    own: OwnScores
    unfitted: OwnScores | None  # under the measure as it was given, if that is at hand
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
        self.features = next(filter(None, (law.features for law in self.laws)), None)
        self.unknown = np.ones(len(self.labels))  # the p-values before any look
        self._columns = {None: -1} | {label: column for column, label in enumerate(self.labels)}
        self._form = P_VALUES.index(config.p_value)
        self._tags = np.asarray(inputs.as_tags(self.labels, len(self.labels), "labels"))[:, None]
        self._keys = {name: random_key(config.seed, name) for name in KEYS}
        self._every = np.arange(len(self.labels))[:, None]
        self._fewest = fewest_tracks(self.epsilons.min())
        self._has_own_rates = len(set(config.epsilon.values())) > 1
        self._is_learning = learns(config.measure)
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
        try:
            return np.fromiter(map(self._columns.__getitem__, labels), np.int64, len(labels))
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
        offsets, most = tracks.offsets, MOST_EVIDENCE // len(self.labels)
        while done < len(tracks):  # in pieces, since each fit or drift changes the calibration
            stop = int(
                labelled.searchsorted(min(labelled[done] + state.refitting.until_fit, len(tracks)))
            )
            room = max(int(offsets.searchsorted(offsets[done] + most)), done + 1)
            stop, size = min(stop, len(tracks), done + size, room), 4 * size
            while True:
                following, part = self._take(
                    state, tracks.part(done, stop), truth[done:stop], is_early
                )
                alarms = following.drift.alarms[len(state.drift.alarms) :]
                if not alarms or alarms[0].index + 1 - number >= stop:
                    break
                stop, size = alarms[0].index + 1 - number, FIRST_PIECE
            parts.append(part)
            state, done = following, stop
        return state, Answers.join(parts, len(self.labels))

    def look(
        self, state: CalibrationState, track: PendingTrack, has_ended: bool, is_early: bool = True
    ) -> tuple[CalibrationState, PendingTrack]:
        """Bring one track's answer up to date. A final answer is counted, once."""
        if track.answered is not None:
            return state, track
        track, progress = track.copy(), None if has_ended else track.progress
        measure, bag, size = track.birth
        if not has_ended and self._may_wait(measure, track):
            track.used = len(track.values)
            return state, track
        tracks = self._batch(track, progress if measure.resumes else None)
        tracks.is_open, is_final = not has_ended, self._is_anytime and not is_early
        evidence = scoring.evidence_of(measure, tracks)
        known = state.categories
        known, categories = (
            (known, progress.categories) if progress else self._categories(state, tracks)
        )
        learner = self._learner(state, known, 0)
        looks = evidence.whole if is_final else evidence.live
        out = self._outcome(looks, track.p_values[None].copy())
        if tracks.earlier and progress and self._is_anytime:
            out.scores[:] = progress.largest
        reference = Reference(learner.final if is_final else bag.arrays, size, self._form)
        query = self._query(tracks, looks, categories, is_final)
        step.answer(reference, learner, query, UNLABELLED, out)
        track.p_values, track.kind = out.p_values[0], out.kinds.item()
        track.used = tracks.earlier + self._used(tracks, looks, out).item()
        decided = looks.decided.item()
        if isinstance(measure, AnytimeMeasure) and not has_ended:
            decided = track.kind % len(SIZES) < 2 or track.used >= measure.horizon
        if not (decided or has_ended):
            memory = tracks.shared.get("memory", {})
            track.progress = Progress(len(track.values), memory, out.scores, categories)
            return state if known is state.categories else state._replace(categories=known), track

        track.decided, track.answered = decided, learner.labelling.counts["answered"].copy()
        track.is_cut = self._is_anytime and not has_ended and track.used == len(track.values)
        track.birth = track.progress = None
        state = CalibrationState(known, state.calibration, learner.labelling, *state[3:])
        if track.is_live and not out.is_selective.item():
            return state, track
        tracks = self._batch(track) if tracks.earlier else tracks
        is_unfitted = measure is state.refitting.original and not progress
        unfitted = evidence if is_unfitted else self._unfitted(state, tracks)
        if not track.is_live:
            ends = [one.ends(self._every) for one in (evidence, unfitted)]
            track.scored = Scored(measure, ends[0], ends[1], looks.decided, categories)
        if out.is_selective.item():
            state = self._watch(state, _by_looks(tracks, unfitted, out.is_selective, track.is_live))
        return state, track

    def _may_wait(self, measure: NonconformityMeasure, track: PendingTrack) -> bool:
        """Whether an open track's latest measurements cannot change its answer."""
        if self.config.taxonomy.needs_whole_track or not measure.stops_early:
            return True
        if track.progress is None:
            return False
        due = track.progress.measurements + 1
        if isinstance(measure, AnytimeMeasure):
            due = min(measure.next_look(due - 1), measure.horizon)
        return len(track.values) < due

    def learn(
        self, state: CalibrationState, track: PendingTrack, label: int, delay: int
    ) -> CalibrationState:
        """Learn the label of a track that has its final answer."""
        assert track.answered is not None
        tracks, truth, scored = self._batch(track), self._every[label], track.scored
        if scored is not None and scored.measure is state.refitting.measure:
            known, categories = state.categories, scored.categories
            own, unfitted = (
                OwnScores(truth, ends[0, label], ends[1, label], ends[2, label], scored.decided)
                for ends in (scored.ends, scored.unfitted)
            )
        else:
            known, categories = self._categories(state, tracks)
            own, unfitted = scoring.evidence_of(state.refitting.measure, tracks).own(truth), None
        if track.number < state.drift.since:
            own = own._replace(decided=np.zeros(1, bool))
        if track.is_live and self._is_anytime and track.kind % len(SIZES) < 2:
            debts, decided, cut = state.tracking
            state = state._replace(tracking=Tracking(debts, decided + 1, cut + track.is_cut))
        learner = self._learner(state, known, 1)
        strata = categories[label] * self.kinds + track.kind
        counts, epsilon = learner.labelling.counts, self.epsilons.item(label)
        np.maximum(counts["offered"], track.answered, out=counts["offered"])
        lesson = step.Lesson(label, strata.item(), track.p_values.item(label) <= epsilon, epsilon)
        acceptance = np.array([step.learn(learner, own, 0, lesson)])
        is_cut_off = track.is_live and state.tracking.is_cut_off
        batch = _Labelled(tracks, own, unfitted, strata, acceptance, delay, is_cut_off)
        return self._update(state, known, learner, batch, [])

    def calibrated_on(
        self, state: CalibrationState, tracks: Tracks, truth: Ints, kinds: Ints
    ) -> CalibrationState:
        """A first state, with these tracks that were given these kinds of answer."""
        assert tracks.numbers is not None
        known, categories = self._categories(state, self._number(tracks, tracks.numbers))
        rows = np.arange(len(tracks))
        strata = categories[truth, rows] * self.kinds + kinds
        refitting = state.refitting.update(tracks, rows, truth, strata)
        refitting, rescored = refitting.refit(tracks, self.kinds, self._fewest)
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
        learner = self._learner(state, known, len(tracks))
        is_final = self._is_anytime and not is_early
        looks, own = evidence.whole if is_final else evidence.live, evidence.own(truth)
        reference = Reference(learner.final if is_final else learner.largest, ALL, self._form)
        out = self._outcome(looks, np.ones((len(tracks), len(self.labels))))
        step.answer(reference, learner, self._query(tracks, looks, categories, is_final), own, out)
        watched = []
        if out.is_selective.any():
            watched = [_by_looks(tracks, self._unfitted(state, tracks), out.is_selective, False)]
        strata = categories[truth, np.arange(len(tracks))] * self.kinds + out.kinds
        batch = _Labelled(tracks, own, None, strata, out.acceptance)
        scores, used = looks.evidence[:, out.stops].T, self._used(tracks, looks, out)
        answers = Answers(out.p_values, scores, out.kinds, used, looks.decided.copy())
        return self._update(state, known, learner, batch, watched), answers

    def _update(
        self,
        state: CalibrationState,
        known: Categories,
        learner: step.Learner,
        batch: _Labelled,
        watched: list[Watched],
    ) -> CalibrationState:
        """The state that holds what the step has learned, after any fit or drift that is due."""
        tracks, own, numbers = batch.tracks, batch.own, batch.tracks.numbers
        calibration, refitting, fits = state.calibration, state.refitting, state.refitting
        assert numbers is not None
        chosen = np.empty((3, len(numbers)), np.int64)
        limits = (state.drift.since, self._keys["watch"])
        labelled, scored, fair = step.choose(
            numbers, own.truth, own.decided, batch.acceptance, limits, chosen
        )
        if labelled:
            largest, final, earlier = calibration
            calibration = Calibration(largest, final, earlier.extended(chosen[1, :scored]))
            refitting = fits.update(tracks, chosen[0, :labelled], own.truth, batch.strata)
            if labelled == fits.until_fit:
                refitting, rescored = refitting.refit(tracks, self.kinds, self._fewest)
                calibration = rescored or calibration
            if fits.measure is not fits.original:
                own = batch.unfitted or self._unfitted(state, tracks).own(own.truth)
            rows = (
                chosen[2, :fair]
                if own is batch.own
                else chosen[2, :fair][own.decided[chosen[2, :fair]]]
            )
            groups = groups_of(batch.strata[rows] // self.kinds, batch.delay, batch.is_cut_off)
            scores = (own.first if batch.is_cut_off else own.final)[rows]
            watched = [Watched(LABELLED, numbers[rows], own.truth[rows], groups, scores), *watched]
        tracking = Tracking(learner.debts.by_category, *state.tracking[1:])
        following = CalibrationState(
            known, calibration, learner.labelling, refitting, state.drift, tracking
        )
        return self._watch(following, *watched)

    def _watch(self, state: CalibrationState, *batches: Watched) -> CalibrationState:
        """After a drift, only the tracks since are calibrated on."""
        drift = state.drift.update(*batches)
        if drift.since == state.drift.since:
            return CalibrationState(*state[:4], drift, state.tracking)
        calibration = state.calibration.since(drift.since)
        refitting = state.refitting.since(drift.since)
        return state._replace(calibration=calibration, refitting=refitting, drift=drift)

    def _unfitted(self, state: CalibrationState, tracks: Tracks) -> Evidence:
        return scoring.evidence_of(state.refitting.original, tracks)

    def _learner(self, state: CalibrationState, categories: Categories, extra: int) -> step.Learner:
        (largest, final, numbers), known = state.calibration, categories.size or 1
        tree = largest.tree(numbers.size, extra, known * self.kinds)
        return step.Learner(
            largest=tree,
            final=final.tree(numbers.size, extra, known * self.kinds) if final else tree,
            has_final=final is not None,
            labelling=state.labelling.copy(),
            debts=state.tracking.for_step(known, self._is_learning, bool(state.drift.alarms)),
        )

    def _query(
        self, tracks: Tracks, looks: Looks, categories: Ints, keeps_best: bool
    ) -> step.Query:
        assert tracks.numbers is not None
        key = self._keys["tracks"] + tracks.numbers.item(0) * len(self.labels)
        return step.Query(looks, categories, self.epsilons, key, keeps_best)

    def _outcome(self, looks: Looks, ceiling: Floats) -> step.Outcome:
        (count, labels), scores = ceiling.shape, np.empty(ceiling.shape)
        scores.fill(-np.inf)
        return step.Outcome(
            p_values=ceiling,
            scores=scores,
            is_beyond=np.zeros(labels, bool),
            stops=looks.offsets[:-1].copy(),
            kinds=np.empty(count, np.int64),
            acceptance=np.zeros(count),
            is_selective=np.zeros(count, bool),
        )

    def _used(self, tracks: Tracks, looks: Looks, out: step.Outcome) -> Ints:
        is_whole = self.config.taxonomy.needs_whole_track
        return tracks.lengths if is_whole else looks.first_used + (out.stops - looks.offsets[:-1])

    def _number(self, tracks: Tracks, numbers: Ints) -> Tracks:
        tracks.numbers, tracks.key = numbers, self._keys["draws"]
        tracks.seed = self._keys["fitting"] % 2**32
        return tracks

    def _batch(self, track: PendingTrack, progress: Progress | None = None) -> Tracks:
        """With `progress`, of the measurements since, and no further than the measure reads."""
        groups = None if track.group is None else inputs.as_tags([track.group], 1, "groups")
        values = track.values
        if progress:
            values = values[progress.measurements : getattr(track.birth.measure, "horizon", None)]
        tracks = Tracks(values, np.array([0, len(values)]), self.laws, None, groups)
        if progress:
            tracks.earlier, tracks.kept = progress.measurements, progress.memory
        return self._number(tracks, np.array([track.number]))

    def _categories(self, state: CalibrationState, tracks: Tracks) -> tuple[Categories, Ints]:
        """The categories with any new ones, and each candidate's, as (labels, tracks)."""
        known, found = state.categories, np.empty((len(self.labels), len(tracks)), np.int64)
        for label, tag in enumerate(self._tags):
            known, found[label] = known.assign(
                self.config.taxonomy, tracks, tag.repeat(len(tracks))
            )
        if self._has_own_rates and (found[1:] == found[0]).any():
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
