"""Classify tracks with sets of labels that miss the true one at most ε of the time."""

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from conformal_core.data import inputs, named, reading
from conformal_core.data.batch import Tracks
from conformal_core.data.reading import Given, Layout
from conformal_core.data.schema import Schema
from conformal_core.inference.draws import random_key, uniforms
from conformal_core.interfaces import AnytimeMeasure, Likelihood, NonconformityMeasure, learns
from conformal_core.plugin import specs
from conformal_core.plugin.settings import constructed_from
from conformal_core.progress_bar import pieces
from conformal_core.state.archive import Saveable
from conformal_core.state.validation import count
from conformal_core.streams.results import Alarm
from conformal_core.tracks import births, growing, pending, probabilities, standing, training
from conformal_core.tracks.labelling import SIZES
from conformal_core.tracks.live import Admissions, Labelled
from conformal_core.tracks.pending import PendingTrack
from conformal_core.tracks.predictor import Answers, ConformalPredictor
from conformal_core.tracks.results import Prediction, TrackResult
from conformal_core.tracks.settings import ClassifierSettings
from conformal_core.tracks.standing import Standing, Thresholds
from conformal_core.tracks.state import CalibrationState
from conformal_core.types import Bools, ConformalError, Ints

TRACKS_A_TICK = 2**13  # of a progress bar
CHANCE_GAP = 1e-5  # a run of answers with no audit among them is ordinary if likelier than this


class _Setup(NamedTuple):
    """What the first track settles."""

    config: ClassifierSettings  # its taxonomy may still be open, while the predictor's never is
    predictor: ConformalPredictor
    record: dict[str, Any]  # the settings as plain data
    columns: named.Names  # the label of each feature, if those are probabilities

    @classmethod
    def of(cls, config: ClassifierSettings) -> "_Setup":
        settled = config.for_input(has_groups=False)
        columns = probabilities.labels_of(config.likelihoods)
        return cls(config, ConformalPredictor(settled), specs.record(settled.arguments()), columns)

    def for_groups(self, groups: Any) -> "_Setup":
        if self.config.taxonomy is not None:
            self.config.check_reads(groups=groups)
            return self
        if groups is None:
            return self._replace(config=self.predictor.config)
        return _Setup.of(self.config.for_input(has_groups=True))


class TrackClassifier(Saveable):
    """Answer each track with a set of labels, and learn from whatever labels come back."""

    @constructed_from(ClassifierSettings)
    def __init__(self, config: ClassifierSettings) -> None:
        super().__init__()
        self._setup = _Setup.of(config)
        self._state = self._setup.predictor.start()
        self._count = 0
        self._open: dict[Any, PendingTrack] = {}
        self._pending: collections.OrderedDict[Any, PendingTrack] = collections.OrderedDict()
        self._trained_on: set[Any] = set()
        self._schema: Schema | None = None  # once a table has named the features
        self._is_trained = False
        self._axes: str | None = None  # the layout that training stated
        self._admissions = Admissions()
        self._audit_key = random_key(config.seed, "audit")

    @classmethod
    def train(
        cls,
        tracks: Any,
        labels: Any = None,
        likelihood: Any = None,
        *,
        calibration_share: float = 0.35,
        ids: Any = None,
        groups: Any = None,
        columns: Sequence[Any] | None = None,
        layout: str | None = None,
        **settings: Any,
    ) -> Self:
        """Learn from some of the tracks, and calibrate on about `calibration_share` of them.

        By default it learns from the tracks' prefixes. `likelihood` may instead be a scikit-learn
        or aeon classifier to do that with, or a likelihood to fit to each label's measurements.
        The tracks are given as for `run`, and `settings` are the constructor's.
        """
        given = reading.read(
            tracks,
            Layout(labels, ids, groups, columns, layout),
            settings.get("skip_missing", False),
        )
        settings, rest = training.fit(given, likelihood, calibration_share, settings)
        classifier = cls(**settings)
        classifier.answer(rest)
        classifier._trained_on, classifier._is_trained = set(given.ids or ()), True
        classifier._axes = layout
        return classifier

    @classmethod
    def from_probabilities(
        cls, labels: Any, *, priors: Any = None, prefix: bool = False, **settings: Any
    ) -> Self:
        """For measurements that are your model's probabilities, a column for each of `labels`.

        Each row is from one measurement, or with `prefix` from the track so far. A model of whole
        tracks gives tracks of one row. `priors` are the labels' shares in the model's training.
        """
        return cls(probabilities.laws(labels, priors, prefix), **settings)

    def run(
        self,
        tracks: Any,
        labels: Any = None,
        *,
        ids: Any = None,
        groups: Any = None,
        columns: Sequence[Any] | None = None,
        layout: str | None = None,
        early: bool = False,
        progress: bool = False,
    ) -> TrackResult:
        """Answer each whole track in turn, and then learn its label. None means no feedback.

        `tracks` is a list, a 2-D or 3-D array, or a long table with one row a measurement. For
        a table, `ids`, `labels`, `groups` and `columns` name its columns. An unlabelled track
        with an id can get `feedback` later. After an error none of the batch is taken.

        `layout` is "steps_first" for (tracks, steps, features), "channels_first" for (tracks,
        features, steps), or "rows" for tracks of one measurement. With `early`, each track is
        answered as if it were live. `progress` shows a bar on a terminal or in a notebook.
        """
        given = self._read(tracks, Layout(labels, ids, groups, columns, layout))
        return self.answer(given, progress, early)

    def answer(self, given: Given, progress: bool = False, early: bool = False) -> TrackResult:
        """`run`, for tracks that have been read."""
        with self._lock:
            number, alarms = self._count, len(self._state.drift.alarms)
            truth, answers = self._take(given, progress, early)
            setup, state = self._setup, self._state
            return TrackResult(
                labels=self.labels,
                p_values=answers.p_values,
                sets=answers.p_values > setup.predictor.epsilons,
                scores=answers.scores,
                best_index=answers.kinds // len(SIZES),
                truth=truth,
                measurements=answers.used,
                decided=answers.decided,
                audits=self._audits(number + np.arange(len(truth))),
                ids=given.ids,
                alarms=list(state.drift.alarms[alarms:]),
                caveats=self.caveats,
                settings=setup.record,
                skipped=given.skipped,
                tracks=Tracks(given.tracks.values, given.tracks.offsets, setup.predictor.laws),
                standing=Standing.of(setup.predictor.config, state, early),
                library=given.library,
                is_early=early,
                withheld=self._unseen(),
            )

    def predict(
        self, track_id: Any, track: Any, *, group: Any = None, early: bool = False
    ) -> Prediction:
        """Answer one whole track: from all of it, or with `early` as if it were live."""
        track_id, group = inputs.plain(track_id), inputs.plain(group)
        given = self._read([track], Layout(None, [track_id]))
        with self._lock:
            self._check_new([track_id])
            setup, schema = self._setup.for_groups(group), self._schema_for(given)
            new = PendingTrack(self._count, given.tracks.values, group, setup.predictor.unknown)
            new.birth = self._state.birth
            state, answered = setup.predictor.look(self._state, new, True, early)
            self._setup = setup
            self._state = state
            self._schema = schema
            self._count = new.number + 1
            self._await(track_id, answered)
            return self._prediction(answered)

    def observe(self, track_id: Any, measurements: Any, *, group: Any = None) -> Prediction:
        """Add one or more measurements to a live track, and return its current answer.

        Once that is `decided` it stays as it is. Later measurements still count for calibration.
        """
        track_id, group = inputs.plain(track_id), inputs.plain(group)
        with self._lock:
            setup = self._setup.for_groups(group)
            values, names = reading.read_more(
                measurements, track_id, self._settled(reading.NO_LAYOUT), setup.config.skip_missing
            )
            values, names = probabilities.arranged(values, names, setup.columns)
            if (track := self._open.get(track_id)) is None:
                self._check_new([track_id])
                track = PendingTrack(self._count, values, group, setup.predictor.unknown)
                track.is_live, track.birth = True, self._state.birth
            elif values.shape[1:] != track.values.shape[1:]:
                raise ConformalError(f"track {track_id!r}: its measurements differ in size.")
            elif group not in (None, track.group):
                raise ConformalError(f"track {track_id!r} is in {track.group!r}, not {group!r}.")
            elif len(track.values) < self._worth_keeping(track):
                track = track.extended(values)
            if len(track.values):
                state, track = setup.predictor.look(self._state, track, has_ended=False)
                counted = max(self._count, track.number + 1)
                self._setup, self._state, self._count = setup, state, counted
                self._admissions.hear(track.number, track_id not in self._open)
                self._open[track_id] = track
                self._schema = Schema(names) if names else self._schema
            return self._prediction(track)

    def end(self, track_id: Any) -> Prediction:
        """Close a live track and return its final answer. It then awaits feedback."""
        with self._lock:
            if (track := self._open.get(track_id := inputs.plain(track_id))) is None:
                raise ConformalError(f"track {track_id!r} is not open.")
            state, track = self._setup.predictor.look(self._state, track, has_ended=True)
            self._admit(state, track.number)
            self._await(track_id, track)
            del self._open[track_id]
            return self._prediction(track)

    def forget(self, track_id: Any) -> None:
        """Drop all memory of a track that will get no feedback."""
        with self._lock:
            if track := self._open.get(track_id := inputs.plain(track_id)):
                self._admit(self._state, track.number)
            for tracks in self._open, self._pending:
                tracks.pop(track_id, None)

    def feedback(self, track_id: Any, label: Any) -> Alarm | None:
        """Learn a track's true label, at any time. A live track is closed first.

        Returns an alarm if the tracks have drifted, after which it calibrates afresh.
        """
        track_id = inputs.plain(track_id)
        with self._lock:
            if (track := self._open.get(track_id) or self._pending.get(track_id)) is None:
                raise ConformalError(
                    f"track {track_id!r} awaits no feedback: it is unknown, has had its label, "
                    f"or is older than the latest {self.config.max_pending:,} (max_pending)."
                )
            predictor, earlier = self._setup.predictor, len(self._state.drift.alarms)
            if (truth := predictor.truth([inputs.plain(label)]).item()) < 0:
                return None
            state, track = predictor.look(self._state, track, has_ended=True)
            new = Labelled(track, truth, self._count - 1 - track.number)
            if track.is_live:
                self._admit(state, track.number, new)
            else:
                self._state = predictor.learn(state, *new)
            for tracks in self._open, self._pending:
                tracks.pop(track_id, None)
            return next(iter(self._state.drift.alarms[earlier:]), None)

    def add_label(
        self, label: Any, likelihood: Any = None, *, epsilon: float | None = None
    ) -> None:
        """Add a class. It is in every set until enough of its tracks have had feedback.

        It needs a `likelihood` if the measure uses those. Scores change with a new rival, so the
        other classes calibrate again, on whatever tracks a learning measure has kept.
        """
        with self._lock:
            config, place = growing.with_label(
                self.config, inputs.plain(label), likelihood, epsilon
            )
            setup = _Setup.of(config)
            state = growing.relearned(setup.predictor, self._state, place)
            held = [growing.widened(tracks, place, state) for tracks in (self._open, self._pending)]
            self._admissions.waiting = growing.widened_labels(
                self._admissions.waiting, place, state
            )
            self._setup, self._state = setup, state
            self._open, self._pending = held[0], collections.OrderedDict(held[1])

    @property
    def config(self) -> ClassifierSettings:
        return self._setup.config

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved specs, the seed and the plugins' versions."""
        return self._setup.record

    @property
    def labels(self) -> list[Any]:
        """The labels, in the order of a result's columns."""
        return self._setup.predictor.labels

    @property
    def likelihoods(self) -> dict[Any, Likelihood]:
        """Each label's likelihood."""
        return dict(self.config.likelihoods)

    @property
    def epsilon(self) -> dict[Any, float]:
        """The error rate allowed for each label."""
        return dict(self.config.epsilon)

    @property
    def measure(self) -> NonconformityMeasure:
        """The measure in use, with whatever it has learned."""
        return self._state.refitting.measure

    @property
    def alarms(self) -> list[Alarm]:
        """Each time the tracks drifted, and it calibrated afresh. Positions count tracks."""
        return list(self._state.drift.alarms)

    @property
    def pending(self) -> list[Any]:
        """The ids of the tracks that await feedback, oldest first."""
        with self._lock:
            return list(self._pending)

    @property
    def caveats(self) -> list[str]:
        """Why the guarantee cannot be given, or why training has left the answers poor."""
        lacking = standing.shortfalls(self.needed) if self._is_trained else []
        return self._unseen() + lacking + training.outdated(self.config, self.alarms)

    @property
    def needed(self) -> dict[Any, int]:
        """For each category that cannot yet rule a label out, the labelled tracks it lacks."""
        with self._lock:
            return Standing.of(self.config, self._state).needed

    @property
    def thresholds(self) -> Thresholds | None:
        """The paper's a′ and b′. None unless there are two labels, in one category or one each."""
        with self._lock:
            return Standing.of(self.config, self._state).thresholds

    def __repr__(self) -> str:
        return f"<TrackClassifier: {len(self.labels)} labels, {self._count:,} tracks>"

    def _unseen(self) -> list[str]:
        """The caveats about unlabelled answers, but for gaps that audits leave by chance."""
        state, audit = self._state, self.config.audit
        runs = filter(None, state.labelling.unlabelled_runs().tolist())
        return [
            caveat
            for caveat, run in zip(standing.caveats(state, self.labels), runs, strict=True)
            if not audit or (1 - audit) ** run < CHANCE_GAP
        ]

    def _settled(self, layout: Layout) -> Layout:
        """With what training and earlier tracks have settled."""
        known = named.Known(self._schema.columns if self._schema else (), self._setup.columns)
        return Layout(*layout[:4], layout.axes or self._axes, self._setup.predictor.features, known)

    def _read(self, tracks: Any, layout: Layout) -> Given:
        given = reading.read(tracks, self._settled(layout), self.config.skip_missing)
        given.tracks.values, names = probabilities.arranged(
            given.tracks.values, given.features, self._setup.columns
        )
        return given if names is given.features else given._replace(features=names)

    def _admit(self, state: CalibrationState, closing: int, new: Labelled | None = None) -> None:
        """Store the state, once it has learned all labels that this track's end sets free."""
        predictor, ready = self._setup.predictor, self._admissions.ready(closing, new)
        if new is not None and not any(one is new for one in ready):
            predictor.check(state, new.track)  # or its fault would surface in another's call
        for one in ready:
            state = predictor.learn(state, *one)
        self._state = state
        self._admissions.settle(closing, new, ready)

    def _take(self, given: Given, progress: bool, early: bool) -> tuple[Ints, Answers]:
        tracks, schema, state = given.tracks, self._schema_for(given), self._state
        setup = self._setup.for_groups(tracks.groups) if len(tracks) else self._setup
        truth, tracks.likelihoods = setup.predictor.truth(given.labels), setup.predictor.laws
        self._check_new(given.ids or [])
        parts = []
        for part in pieces(len(tracks), TRACKS_A_TICK, "Classifying", progress):
            piece = tracks.part(part.start, part.stop)
            state, answers = setup.predictor.run(
                state, piece, self._count + part.start, truth[part], early
            )
            parts.append(answers)
        answers = Answers.join(parts, len(self.labels))
        waiting = {} if given.ids is None else self._waiting(given, answers, truth < 0)
        counted = self._count + len(truth)
        self._setup, self._state, self._schema, self._count = setup, state, schema, counted
        for track_id, track in waiting.items():
            self._await(track_id, track)
        return truth, answers

    def _schema_for(self, given: Given) -> Schema | None:
        """The schema, which named features settle. Their values are put in its order."""
        if not given.features:
            return self._schema
        schema = self._schema or Schema.of(given.tracks.values, given.features)
        given.tracks.values = schema.arrange(given.tracks.values, given.features)
        return schema

    def _waiting(
        self, given: Given, answers: Answers, is_unlabelled: Bools
    ) -> dict[Any, PendingTrack]:
        rows = np.flatnonzero(is_unlabelled)[::-1][: self.config.max_pending][::-1]
        if not len(rows):
            return {}
        before = self._state.labelling.counts["answered"]
        places = [np.flatnonzero(answers.kinds == kind) for kind in range(len(before))]
        answered = before + np.transpose([own.searchsorted(rows, "right") for own in places])
        return {
            (given.ids or [])[row]: _pending(given, answers, row, self._count + row, counts.copy())
            for row, counts in zip(rows.tolist(), answered, strict=True)
        }

    def _await(self, track_id: Any, track: PendingTrack) -> None:
        most = min(self._worth_keeping(track), len(track.values))
        self._pending[track_id] = track = track.copy()
        track.values, track.room = track.values[: int(most)].copy(), None
        if len(self._pending) > self.config.max_pending:
            self._pending.popitem(last=False)

    def _worth_keeping(self, track: PendingTrack) -> float:
        """How many of a track's measurements its calibration score can depend on."""
        measure = self.config.measure
        if self._setup.predictor.config.taxonomy.needs_whole_track:
            return math.inf
        if isinstance(measure, AnytimeMeasure):
            return measure.horizon
        is_settled = measure.stops_early and track.decided and not learns(measure)
        return track.used if is_settled else math.inf

    def _prediction(self, track: PendingTrack) -> Prediction:
        return Prediction.of(
            self.labels,
            track.p_values,
            track.p_values > self._setup.predictor.epsilons,
            best=self.labels[track.kind // len(SIZES)],
            measurements=track.used,
            decided=track.decided,
            audit=bool(self.config.audit) and self._audits(np.array([track.number])).item(),
        )

    def _audits(self, numbers: Ints) -> Bools:
        return uniforms(self._audit_key, numbers) <= self.config.audit

    def _check_new(self, ids: list[Any]) -> None:
        earlier = set()
        for track_id in ids:
            if track_id in self._trained_on:
                raise ConformalError(
                    f"track {track_id!r} was used in training, so it cannot be used again."
                )
            if track_id in earlier or track_id in self._open or track_id in self._pending:
                raise ConformalError(
                    f"track {track_id!r} is in use: give feedback on it, or forget it."
                )
            earlier.add(track_id)

    def saved(self) -> dict[str, Any]:
        return self._state.saved() | {
            "tracks": self._count,
            "schema": self._schema and self._schema.saved(),
            "trained_on": sorted(self._trained_on, key=repr),
            "open": pending.saved(self._open),
            "births": births.saved(self._open, self._state),
            "pending": pending.saved(self._pending),
            "admissions": self._admissions.saved(),
            "is_trained": self._is_trained,
            "layout": self._axes,
        }

    def restore(self, saved: dict[str, Any]) -> Self:
        self._state = self._state.restored(saved)
        self._count, self._schema = count(saved["tracks"]), Schema.restored(saved["schema"])
        self._trained_on = set(saved["trained_on"])
        self._is_trained, self._axes = bool(saved["is_trained"]), saved["layout"]
        tracks = pending.restored(saved["open"], len(self.labels))
        self._open = births.restored(tracks, saved["births"], self._state)
        self._admissions = Admissions.restored(saved["admissions"], len(self.labels))
        self._pending = collections.OrderedDict(
            pending.restored(saved["pending"], len(self.labels))
        )
        return self


def _pending(given: Given, answers: Answers, row: int, number: int, answered: Any) -> PendingTrack:
    tracks = given.tracks
    return PendingTrack(
        number=number,
        values=tracks.values[tracks.offsets[row] : tracks.offsets[row + 1]],
        group=None if tracks.groups is None else tracks.groups.item(row),
        p_values=answers.p_values[row].copy(),
        kind=answers.kinds.item(row),
        used=answers.used.item(row),
        decided=answers.decided.item(row),
        answered=answered,
    )
