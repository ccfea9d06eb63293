"""Classify tracks with sets of labels that miss the true one at most ε of the time."""

import bisect
import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from conformal_core import inputs, specs, storage
from conformal_core.batch import Tracks
from conformal_core.interfaces import (
    AnytimeMeasure,
    Likelihood,
    NonconformityMeasure,
    Taxonomy,
    learns,
)
from conformal_core.parameters import as_number
from conformal_core.ranks import Bag, Tree, random_key, uniforms
from conformal_core.specs import Spec, resolve
from conformal_core.streams.monitor import Alarm, Monitor
from conformal_core.tracks import calibration, reading, saving, scoring, training
from conformal_core.tracks.calibration import ANSWERED, LABELLED, OFFERED, SIZES, WEIGHT
from conformal_core.tracks.learning import Knowledge, Lesson
from conformal_core.tracks.results import Answers, Held, Prediction, Thresholds, TrackResult
from conformal_core.types import Bools, ConformalError, Floats, Ints, unknown

WATCH_LEVEL = 0.001  # its alarm withdraws the guarantee, so a false one should be rare
UNHEARD = 40  # answers of one kind, none labelled, before the guarantee is withdrawn


class TrackClassifier(storage.Saveable):
    """Answer each track with a set of labels, and learn from whatever labels come back.

    Args:
        likelihoods: for each label, the law of one measurement.
        measure: how a track is scored.
        taxonomy: the categories within which the error is bounded.
        epsilon: the error rate allowed; one number, or one for each label.
        seed: selects audits and any smoothing.
        p_value: "finite", which is (1 + count) / (1 + n); "smoothed"; or "paper", count / n.
        audit: the share of tracks to pick at random for labelling.
        max_pending: the most tracks that may await feedback. Past it the oldest is forgotten.
    """

    def __init__(
        self,
        likelihoods: Mapping[Any, Spec],
        measure: Spec = "adaptive",
        taxonomy: Spec = "label",
        epsilon: float | Mapping[Any, float] = 0.05,
        seed: int = 0,
        *,
        p_value: str = "finite",
        audit: float = 0.0,
        max_pending: int = 100_000,
    ) -> None:
        if not isinstance(likelihoods, Mapping) or len(likelihoods) < 2 or None in likelihoods:
            raise ConformalError("likelihoods must map at least two labels to their likelihoods.")
        self.labels = training.ordered(likelihoods)
        self.likelihoods: dict[Any, Likelihood] = {
            label: resolve(likelihoods[label], "likelihood") for label in self.labels
        }
        self.taxonomy: Taxonomy = resolve(taxonomy, "taxonomy")
        rates = epsilon if isinstance(epsilon, Mapping) else dict.fromkeys(self.labels, epsilon)
        if set(rates) != set(self.labels):
            raise ConformalError(
                f"epsilon must have a rate for each of {self.labels}, and no more."
            )
        self.epsilon = {y: as_number("epsilon", rates[y], above=1e-9, below=1) for y in self.labels}
        self.seed: int = as_number("seed", seed, whole=True)
        if p_value not in calibration.P_VALUES:
            raise unknown("p_value", p_value, calibration.P_VALUES)
        self.p_value = p_value
        self.audit: float = as_number("audit", audit, at_least=0, at_most=1)
        self.max_pending: int = as_number("max_pending", max_pending, whole=True, at_least=0)
        original = resolve(measure, "measure")
        inputs.check_accepts(original, "tracks")
        watch = Monitor(level=WATCH_LEVEL, seed=self.seed, taxonomy="group", decorrelate=False)
        tallies = calibration.new_tallies(len(self.labels))
        self._known = Knowledge(original, original, Bag(), 0, tallies, 0, [], watch, [])
        self._count = 0
        self._codes: dict[Any, int] = {}
        self._open: dict[Any, Held] = {}
        self._pending: collections.OrderedDict[Any, Held] = collections.OrderedDict()
        self._trained_on: set[Any] = set()
        self._laws = tuple(self.likelihoods.values())
        self._tags = np.asarray(inputs.as_tags(self.labels, len(self.labels), "labels"))[:, None]
        self._ones = np.ones(len(self.labels))
        self._rates = np.array(list(self.epsilon.values()))
        self._keys = random_key(self.seed, "tracks"), random_key(self.seed, "audit")
        self.settings = specs.record(self.arguments())

    @classmethod
    def train(
        cls,
        tracks: Any,
        labels: Any = None,
        likelihood: Spec = "multivariate_gaussian",
        *,
        calibration_share: float = 0.35,
        ids: Any = None,
        groups: Any = None,
        columns: Sequence[Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Fit a likelihood to each label on some of the tracks, and calibrate on the rest.

        The tracks are given as for `run`, and `settings` are the constructor's.
        """
        given = reading.read(tracks, labels, ids, groups, columns)
        laws, rest = training.fit(given, likelihood, calibration_share, settings.get("seed", 0))
        classifier = cls(laws, **settings)
        classifier._run(rest)
        classifier._trained_on = set(given.ids or ())
        return classifier

    def run(
        self,
        tracks: Any,
        labels: Any = None,
        *,
        ids: Any = None,
        groups: Any = None,
        columns: Sequence[Any] | None = None,
    ) -> TrackResult:
        """Answer each whole track in turn, and then learn its label. None means no feedback.

        `tracks` is a list, a 2-D or 3-D array, or a long table with one row a measurement. For
        a table, `ids`, `labels`, `groups` and `columns` name its columns. An unlabelled track
        with an id can get `feedback` later. After an error none of the batch is taken.
        """
        return self._run(reading.read(tracks, labels, ids, groups, columns))

    def predict(self, track_id: Any, track: Any, *, group: Any = None) -> Prediction:
        """Answer one whole track."""
        return self.run([track], ids=[track_id], groups=None if group is None else [group])[0]

    def observe(self, track_id: Any, measurements: Any, *, group: Any = None) -> Prediction:
        """Add one or more measurements to a live track, and return its current answer.

        Once that is `decided` it stays as it is. Later measurements still count for calibration.
        """
        is_flat = not hasattr(measurements, "__len__") or (
            np.ndim(measurements) == 1 and self._laws[0].features not in (1, None)
        )
        values = reading.read([[measurements] if is_flat else measurements], ids=[track_id])[
            0
        ].values
        if (held := self._open.get(track_id)) is None:
            self._check_new([track_id])
            tags = inputs.as_tags(None if group is None else [group], 1, "groups")
            held = Held(self._count, values, None if tags is None else tags.item(0), self._ones)
        elif values.shape[1:] != held.values.shape[1:]:
            raise ConformalError(f"track {track_id!r}: its measurements differ in size.")
        elif len(held.values) < self._worth_keeping(held):
            held = held._replace(values=np.concatenate([held.values, values]))
        known, held = self._look(self._known, held, has_ended=False)
        self._known, self._count = known, max(self._count, held.number + 1)
        self._open[track_id] = held
        return self._prediction(held)

    def end(self, track_id: Any) -> Prediction:
        """Close a live track and return its final answer. It then awaits feedback."""
        if track_id not in self._open:
            raise ConformalError(f"track {track_id!r} is not open.")
        self._known, held = self._look(self._known, self._open[track_id], has_ended=True)
        self._await(track_id, held)
        del self._open[track_id]
        return self._prediction(held)

    def forget(self, track_id: Any) -> None:
        """Drop all memory of a track that will get no feedback."""
        self._open.pop(track_id, None)
        self._pending.pop(track_id, None)

    def feedback(self, track_id: Any, label: Any) -> Alarm | None:
        """Learn a track's true label, at any time. A live track is closed first.

        Returns an alarm if the labelled tracks have stopped being exchangeable.
        """
        if (held := self._open.get(track_id) or self._pending.get(track_id)) is None:
            raise ConformalError(
                f"track {track_id!r} awaits no feedback: it is unknown, has had its label, or is "
                f"older than the latest {self.max_pending:,} (max_pending)."
            )
        truth = self._truth([inputs.plain(label)])
        if truth[0] < 0:
            return None
        known, held = self._look(self._known, held, has_ended=True)
        tracks, tallies = self._batch(held), known.tallies.copy()
        shelves = self._categories(tracks)[truth[0]] * tallies.shape[1] + held.kind
        scores, decided = scoring.true_scores(known.measure, tracks, truth)
        tallies[OFFERED] = np.maximum(tallies[OFFERED], held.answered)
        typical = calibration.learn(
            *self._tree(known, 1), tallies, scores[0], shelves[0], decided[0]
        )
        lesson = Lesson(
            np.array([held.number]), truth, shelves, scores, decided, np.array([typical])
        )
        self._known = known.absorb(tracks, lesson, tallies, self._enough(self._rates.min()))
        self.forget(track_id)
        return self._known.alarms[-1] if len(self._known.alarms) > len(known.alarms) else None

    @property
    def measure(self) -> NonconformityMeasure:
        """The measure in use, with whatever it has learned."""
        return self._known.measure

    @property
    def alarms(self) -> list[Alarm]:
        """Each time the labelled tracks stopped being exchangeable. Positions count tracks."""
        return list(self._known.alarms)

    @property
    def pending(self) -> list[Any]:
        """The ids of the tracks that await feedback, oldest first."""
        return list(self._pending)

    @property
    def caveats(self) -> list[str]:
        """Why the guarantee cannot be given. Empty while it can."""
        tallies = self._known.tallies
        is_unheard = (tallies[OFFERED] >= UNHEARD) & (tallies[LABELLED] == 0)
        return [
            f"None of the {tallies[OFFERED, kind]:.0f} {SIZES[kind % len(SIZES)]} answers with the "
            f"best label {self.labels[kind // len(SIZES)]!r} was labelled, so their errors are "
            "unseen. Label a random share of all tracks (see audit)."
            for kind in np.flatnonzero(is_unheard & (tallies[WEIGHT] > 1))
        ] + [
            f"The labelled tracks changed at about track {alarm.change}, so the calibration is "
            "out of date. Start a new classifier on the tracks since."
            for alarm in self._known.alarms
        ]

    @property
    def needed(self) -> dict[Any, int]:
        """For each category that cannot yet rule a label out, the labelled tracks it lacks."""
        shelves = self._known.bag.contents(self._known.size)[1]
        sizes = np.bincount(shelves // self._known.tallies.shape[1], minlength=len(self._codes))
        lacking = {
            category: self._enough(self.epsilon.get(category, self._rates.min())) - int(sizes[code])
            for category, code in self._codes.items()
        }
        return {category: count for category, count in lacking.items() if count > 0}

    @property
    def thresholds(self) -> Thresholds | None:
        """The paper's a′ and b′. None unless there are two labels, in one category or one each."""
        if len(self.labels) != 2 or (len(self._codes) > 1 and set(self._codes) != set(self.labels)):
            return None
        known, form = self._known, calibration.P_VALUES.index(self.p_value)
        _, _, nodes, roots = self._tree(known, 0)
        scores = [-math.inf, *np.sort(known.bag.contents(known.size)[0]).tolist(), math.inf]

        def limit(label: Any) -> float:
            code = self._codes.get(label, 0)

            def is_ruled_out(score: float) -> bool:
                p = calibration.p_value(nodes, roots, known.tallies, score, code, form, 1.0)
                return p <= self.epsilon[label]

            return float(scores[bisect.bisect(scores, False, key=is_ruled_out) - 1])

        return Thresholds(limit(self.labels[0]), -limit(self.labels[1]))

    def _run(self, given: reading.Given) -> TrackResult:
        tracks, truth, ids = given.tracks, self._truth(given.labels), given.ids
        tracks.likelihoods = self._laws
        self._check_new(ids or [])
        known, parts, done = self._known, [], 0
        labelled = np.cumsum(truth >= 0)
        while done < len(tracks):  # in pieces, since a learning measure changes at each fit
            due = known.labelled - self._known.labelled + known.until_fit
            stop = min(int(np.searchsorted(labelled, due)) + 1, len(tracks))
            piece = tracks if stop - done == len(tracks) else tracks.select(np.arange(done, stop))
            floor = np.ones((len(piece), len(self.labels)))
            known, part = self._answer(known, piece, self._count + done, truth[done:stop], floor)
            parts.append(part)
            done = stop
        answers = Answers.join(parts, len(self.labels))
        numbers = self._count + np.arange(len(tracks))
        result = TrackResult(
            self.labels, answers.p_values, answers.p_values > self._rates, answers.scores,
            answers.kinds // len(SIZES), truth, answers.used, answers.decided,
            self._audits(numbers), ids, list(known.alarms[len(self._known.alarms) :]),
        )  # fmt: skip
        waiting = {} if ids is None else self._waiting(given, answers, numbers, truth < 0)
        self._known, self._count = known, self._count + len(tracks)
        for track_id, held in waiting.items():
            self._await(track_id, held)
        return attrs.evolve(result, caveats=self.caveats, settings=self.settings)

    def _answer(
        self, known: Knowledge, tracks: Tracks, number: int, truth: Ints, p_values: Floats
    ) -> tuple[Knowledge, Answers]:
        """Answer and learn under one fit of the measure. No p-value rises above `p_values`."""
        count, tallies = len(tracks), known.tallies.copy()
        evidence, offsets, first_used, decided = scoring.looks(known.measure, tracks)
        categories = self._categories(tracks)
        scores, typical = np.zeros_like(p_values), np.zeros(count)
        stops, kinds = offsets[:-1].copy(), np.empty(count, np.int64)
        calibration.answer(
            *self._tree(known, count), tallies, evidence, offsets, decided, categories, truth,
            self._rates, calibration.P_VALUES.index(self.p_value),
            self._keys[0] + number * len(self.labels), p_values, scores, stops, kinds, typical,
        )  # fmt: skip
        rows = np.arange(count)
        lesson = Lesson(
            number + rows, truth, categories[truth, rows] * tallies.shape[1] + kinds,
            np.maximum.reduceat(evidence, offsets[:-1], axis=1)[truth, rows], decided, typical,
        )  # fmt: skip
        used = (
            tracks.lengths if self.taxonomy.needs_whole_track else first_used + stops - offsets[:-1]
        )
        answers = Answers(p_values, evidence[:, stops].T, kinds, used, decided)
        return known.absorb(tracks, lesson, tallies, self._enough(self._rates.min())), answers

    def _look(self, known: Knowledge, held: Held, has_ended: bool) -> tuple[Knowledge, Held]:
        """Bring a live track's answer up to date. A final answer is tallied, once."""
        if held.answered is not None:
            return known, held
        if not has_ended and (self.taxonomy.needs_whole_track or not known.measure.stops_early):
            return known, held._replace(used=len(held.values))
        floor, unlabelled = held.p_values[None].copy(), np.array([-1])
        tallied, answers = self._answer(known, self._batch(held), held.number, unlabelled, floor)
        p_values, _, kind, used, decided = (part[0] for part in answers)
        held = held._replace(p_values=p_values, kind=int(kind), used=int(used))
        if isinstance(known.measure, AnytimeMeasure) and not has_ended:
            decided = (p_values > self._rates).sum() <= 1 or used >= known.measure.horizon
        if not (decided or has_ended):
            return known, held
        return tallied, held._replace(decided=bool(decided), answered=tallied.tallies[ANSWERED])

    def _waiting(
        self, given: reading.Given, answers: Answers, numbers: Ints, is_unlabelled: Bools
    ) -> dict[Any, Held]:
        tracks, before = given.tracks, self._known.tallies[ANSWERED]
        rows = np.flatnonzero(is_unlabelled)[::-1][: self.max_pending][::-1]
        if not len(rows):
            return {}
        counts = [np.flatnonzero(answers.kinds == kind) for kind in range(len(before))]
        answered = before + np.transpose([kind.searchsorted(rows, "right") for kind in counts])
        return {
            (given.ids or [])[row]: Held(
                int(numbers[row]), values, None if tracks.groups is None else tracks.groups.item(row),
                answers.p_values[row].copy(), int(answers.kinds[row]), int(answers.used[row]),
                bool(answers.decided[row]), tally.copy(),
            )
            for row, values, tally in zip(rows, reading.split(tracks.select(rows)), answered, strict=True)
        }  # fmt: skip

    def _await(self, track_id: Any, held: Held) -> None:
        most = min(self._worth_keeping(held), len(held.values))
        self._pending[track_id] = held._replace(values=held.values[: int(most)].copy())
        if len(self._pending) > self.max_pending:
            self._pending.popitem(last=False)

    def _worth_keeping(self, held: Held) -> float:
        """How many of a track's measurements its calibration score can depend on."""
        measure = self._known.original
        if self.taxonomy.needs_whole_track:
            return math.inf
        if isinstance(measure, AnytimeMeasure):
            return measure.horizon
        return (
            held.used if measure.stops_early and held.decided and not learns(measure) else math.inf
        )

    def _prediction(self, held: Held) -> Prediction:
        is_audited = bool(self._audits(np.array([held.number]))[0])
        return Prediction.of(
            self.labels, held.p_values, held.p_values > self._rates, held.kind // len(SIZES),
            held.used, held.decided, is_audited,
        )  # fmt: skip

    def _audits(self, numbers: Ints) -> Bools:
        return uniforms(self._keys[1], numbers) <= self.audit

    def _batch(self, held: Held) -> Tracks:
        groups = None if held.group is None else inputs.as_tags([held.group], 1, "groups")
        return Tracks(held.values, np.array([0, len(held.values)]), self._laws, None, groups)

    def _categories(self, tracks: Tracks) -> Ints:
        """(labels, tracks)."""
        found = np.array([
            inputs.categorize(self.taxonomy, tracks, tag.repeat(len(tracks)), self._codes)
            for tag in self._tags
        ])  # fmt: skip
        if len(set(self.epsilon.values())) > 1 and (found[0] == found[1]).any():
            raise ConformalError(
                "A rate for each class needs a taxonomy that separates the labels."
            )
        return found

    def _tree(self, known: Knowledge, extra: int) -> Tree:
        return known.bag.tree(known.size, extra, (len(self._codes) or 1) * known.tallies.shape[1])

    def _truth(self, labels: list[Any]) -> Ints:
        columns = {None: -1} | {label: column for column, label in enumerate(self.labels)}
        try:
            return np.fromiter(map(columns.__getitem__, labels), np.int64, len(labels))
        except KeyError as error:
            label = error.args[0]
            raise ConformalError(
                f"position {labels.index(label)}: the label {label!r} is not one of {self.labels}."
            ) from None

    def _check_new(self, ids: list[Any]) -> None:
        earlier = set()
        for track_id in map(inputs.plain, ids):
            if track_id in self._trained_on:
                raise ConformalError(
                    f"track {track_id!r} was used in training, so it cannot be used again."
                )
            if track_id in earlier or track_id in self._open or track_id in self._pending:
                raise ConformalError(
                    f"track {track_id!r} is in use: give feedback on it, or forget it."
                )
            earlier.add(track_id)

    @staticmethod
    def _enough(epsilon: float) -> int:
        """The fewest calibration tracks with which a p-value can be as low as `epsilon`."""
        return math.ceil(1 / epsilon - 1e-9) - 1

    def arguments(self) -> dict[str, Any]:
        return {
            "likelihoods": self.likelihoods,
            "measure": self._known.original,
            "taxonomy": self.taxonomy,
            "epsilon": self.epsilon,
            "seed": self.seed,
            "p_value": self.p_value,
            "audit": self.audit,
            "max_pending": self.max_pending,
        }

    def progress(self) -> dict[str, Any]:
        return {
            "tracks": self._count,
            "categories": list(self._codes),
            "trained_on": sorted(self._trained_on, key=repr),
            "knowledge": saving.pack_knowledge(self._known),
            "open": saving.pack_held(self._open),
            "pending": saving.pack_held(self._pending),
        }

    def resume(self, progress: dict[str, Any]) -> Self:
        self._count = storage.count(progress["tracks"])
        self._codes = {category: code for code, category in enumerate(progress["categories"])}
        self._trained_on = set(progress["trained_on"])
        self._known = saving.unpack_knowledge(progress["knowledge"], self._known, len(self._codes))
        self._open = saving.unpack_held(progress["open"], len(self.labels))
        self._pending = collections.OrderedDict(
            saving.unpack_held(progress["pending"], len(self.labels))
        )
        return self
