"""Classify tracks with sets of labels that miss the true one at most ε of the time."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from conformal_core.data import inputs, reading
from conformal_core.inference.ranks import Bag, random_key, uniforms
from conformal_core.interfaces import (
    AnytimeMeasure,
    Likelihood,
    NonconformityMeasure,
    Taxonomy,
    learns,
)
from conformal_core.plugin import specs
from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import Spec, resolve
from conformal_core.state import archive
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.results import Alarm
from conformal_core.tracks import calibration, saving, training
from conformal_core.tracks import labelling as selection
from conformal_core.tracks.labelling import ANSWERED, SIZES
from conformal_core.tracks.predictor import Ranker
from conformal_core.tracks.refitting import Knowledge
from conformal_core.tracks.results import Answers, Held, Prediction, Thresholds, TrackResult
from conformal_core.types import Bools, ConformalError, Ints, unknown

WATCH_LEVEL = 0.001  # its alarm withdraws the guarantee, so a false one should be rare


class TrackClassifier(archive.Saveable):
    """Answer each track with a set of labels, and learn from whatever labels come back.

    Args:
        likelihoods: for each label, the law of one measurement.
        measure: how a track is scored.
        taxonomy: the categories within which the error is bounded.
        epsilon: the error rate allowed; one number, or one for each label.
        seed: selects audits and any smoothing.
        p_value: "finite", which is (1 + count) / (1 + n); "smoothed"; or "paper", count / n.
        labelling: how tracks come to get labels. "blind" if never by their answer, "by_answer"
            if by that alone, or "auto", which is safe for both.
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
        labelling: str = "auto",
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
        if labelling not in selection.LABELLINGS:
            raise unknown("labelling", labelling, selection.LABELLINGS)
        self.p_value, self.labelling = p_value, labelling
        self.audit: float = as_number("audit", audit, at_least=0, at_most=1)
        self.max_pending: int = as_number("max_pending", max_pending, whole=True, at_least=0)
        original = resolve(measure, "measure")
        inputs.check_accepts(original, "tracks")
        watch = Monitor(level=WATCH_LEVEL, seed=self.seed, taxonomy="group", decorrelate=False)
        tallies = selection.new_tallies(len(self.labels), labelling)
        self._known = Knowledge(original, original, Bag(), 0, tallies, 0, [], watch, [])
        self._count = 0
        self._open: dict[Any, Held] = {}
        self._pending: collections.OrderedDict[Any, Held] = collections.OrderedDict()
        self._trained_on: set[Any] = set()
        self._features: list[Any] | None = None  # their names, once a table has given them
        form = calibration.P_VALUES.index(p_value)
        self._ranker = Ranker(self.likelihoods, self.taxonomy, self.epsilon, form, self.seed)
        self._audit_key = random_key(self.seed, "audit")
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
        classifier._trained_on, classifier._features = set(given.ids or ()), given.features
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
        track_id = inputs.plain(track_id)
        values = reading.read_more(measurements, track_id, self._ranker.laws[0].features)
        if (held := self._open.get(track_id)) is None:
            self._check_new([track_id])
            tags = inputs.as_tags(None if group is None else [group], 1, "groups")
            held = Held(
                self._count,
                values,
                None if tags is None else tags.item(0),
                np.ones(len(self.labels)),
            )
        elif values.shape[1:] != held.values.shape[1:]:
            raise ConformalError(f"track {track_id!r}: its measurements differ in size.")
        elif len(held.values) < self._worth_keeping(held):
            held = held._replace(values=np.concatenate([held.values, values]))
        known, held = self._ranker.look(self._known, held, has_ended=False)
        self._known, self._count = known, max(self._count, held.number + 1)
        self._open[track_id] = held
        return self._prediction(held)

    def end(self, track_id: Any) -> Prediction:
        """Close a live track and return its final answer. It then awaits feedback."""
        if (track_id := inputs.plain(track_id)) not in self._open:
            raise ConformalError(f"track {track_id!r} is not open.")
        self._known, held = self._ranker.look(self._known, self._open[track_id], has_ended=True)
        self._await(track_id, held)
        del self._open[track_id]
        return self._prediction(held)

    def forget(self, track_id: Any) -> None:
        """Drop all memory of a track that will get no feedback."""
        for held in self._open, self._pending:
            held.pop(inputs.plain(track_id), None)

    def feedback(self, track_id: Any, label: Any) -> Alarm | None:
        """Learn a track's true label, at any time. A live track is closed first.

        Returns an alarm if the labelled tracks have stopped being exchangeable.
        """
        track_id = inputs.plain(track_id)
        if (held := self._open.get(track_id) or self._pending.get(track_id)) is None:
            raise ConformalError(
                f"track {track_id!r} awaits no feedback: it is unknown, has had its label, or is "
                f"older than the latest {self.max_pending:,} (max_pending)."
            )
        known, truth = self._known, self._ranker.truth([inputs.plain(label)])
        if truth[0] < 0:
            return None
        self._known = self._ranker.learn(known, held, truth)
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
        return self._ranker.caveats(self._known)

    @property
    def needed(self) -> dict[Any, int]:
        """For each category that cannot yet rule a label out, the labelled tracks it lacks."""
        return self._ranker.needed(self._known)

    @property
    def thresholds(self) -> Thresholds | None:
        """The paper's a′ and b′. None unless there are two labels, in one category or one each."""
        return self._ranker.thresholds(self._known)

    def _run(self, given: reading.Given) -> TrackResult:
        tracks, truth, ids = given.tracks, self._ranker.truth(given.labels), given.ids
        tracks.likelihoods = self._ranker.laws
        if given.features and self._features:
            tracks.values = reading.in_order(tracks.values, given.features, self._features)
        self._check_new(ids or [])
        known, answers = self._ranker.run(self._known, tracks, self._count, truth)
        numbers = self._count + np.arange(len(tracks))
        result = TrackResult(
            self.labels, answers.p_values, answers.p_values > self._ranker.rates, answers.scores,
            answers.kinds // len(SIZES), truth, answers.used, answers.decided,
            self._audits(numbers), ids, list(known.alarms[len(self._known.alarms) :]),
        )  # fmt: skip
        waiting = {} if ids is None else self._waiting(given, answers, numbers, truth < 0)
        self._known, self._count = known, self._count + len(tracks)
        self._features = self._features or given.features
        for track_id, held in waiting.items():
            self._await(track_id, held)
        return attrs.evolve(result, caveats=self.caveats, settings=self.settings)

    def _waiting(
        self, given: reading.Given, answers: Answers, numbers: Ints, is_unlabelled: Bools
    ) -> dict[Any, Held]:
        tracks, before = given.tracks, self._known.tallies[ANSWERED]
        rows = np.flatnonzero(is_unlabelled)[::-1][: self.max_pending][::-1]
        if not len(rows):
            return {}
        counts = [np.flatnonzero(answers.kinds == kind) for kind in range(len(before))]
        answered = before + np.transpose([kind.searchsorted(rows, "right") for kind in counts])
        waiting, pieces = {}, reading.split(tracks.select(rows))
        for row, values, tally in zip(rows, pieces, answered, strict=True):
            p_values, _, kind, used, decided = (part[row] for part in answers)
            group = None if tracks.groups is None else tracks.groups.item(row)
            waiting[(given.ids or [])[row]] = Held(
                int(numbers[row]), values, group, p_values.copy(),
                int(kind), int(used), bool(decided), tally.copy(),
            )  # fmt: skip
        return waiting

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
            self.labels, held.p_values, held.p_values > self._ranker.rates, held.kind // len(SIZES),
            held.used, held.decided, is_audited,
        )  # fmt: skip

    def _audits(self, numbers: Ints) -> Bools:
        return uniforms(self._audit_key, numbers) <= self.audit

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

    def arguments(self) -> dict[str, Any]:
        return {
            "likelihoods": self.likelihoods,
            "measure": self._known.original,
            "taxonomy": self.taxonomy,
            "epsilon": self.epsilon,
            "seed": self.seed,
            "p_value": self.p_value,
            "labelling": self.labelling,
            "audit": self.audit,
            "max_pending": self.max_pending,
        }

    def progress(self) -> dict[str, Any]:
        return {
            "tracks": self._count,
            "categories": list(self._ranker.codes),
            "features": self._features,
            "trained_on": sorted(self._trained_on, key=repr),
            "knowledge": saving.pack_knowledge(self._known),
            "open": saving.pack_held(self._open),
            "pending": saving.pack_held(self._pending),
        }

    def resume(self, progress: dict[str, Any]) -> Self:
        self._count = archive.count(progress["tracks"])
        self._ranker.codes = {
            category: code for code, category in enumerate(progress["categories"])
        }
        self._trained_on, self._features = set(progress["trained_on"]), progress["features"]
        self._known = saving.unpack_knowledge(
            progress["knowledge"], self._known, len(self._ranker.codes)
        )
        self._open = saving.unpack_held(progress["open"], len(self.labels))
        self._pending = collections.OrderedDict(
            saving.unpack_held(progress["pending"], len(self.labels))
        )
        return self
