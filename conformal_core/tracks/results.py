"""What a classifier returns."""

import itertools
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.streams.results import Alarm
from conformal_core.types import Bools, Floats, Ints


class Thresholds(NamedTuple):
    """The first label is in the set if its score is at most a, and the second if minus its
    score is at least b. For the paper's measures, both of those are S."""

    a: float
    b: float


@attrs.frozen
class Prediction:
    """The answer for one track.

    Attributes:
        labels: the set of labels that cannot be ruled out.
        p_values: by label.
        best: the most plausible label.
        confidence: one less the second largest p-value.
        credibility: the largest p-value. A low one means that the track fits no class.
        measurements: how many were used.
        decided: False while the measure needs more measurements.
        audit: True if the track was picked at random for labelling.
    """

    labels: frozenset[Any]
    p_values: dict[Any, float]
    best: Any
    confidence: float
    credibility: float
    measurements: int
    decided: bool
    audit: bool

    @classmethod
    def of(
        cls, labels: list[Any], p_values: Floats, kept: Bools, best: int, *rest: Any
    ) -> "Prediction":
        listed = p_values.tolist()
        *_, second, largest = sorted(listed)
        chosen = frozenset(itertools.compress(labels, kept))
        return cls(
            chosen, dict(zip(labels, listed, strict=True)), labels[best], 1 - second, largest, *rest
        )


@attrs.frozen(eq=False)
class TrackResult:
    """The answers for a batch. `result[i]` is track i's `Prediction`.

    Attributes:
        labels: the order of the columns.
        p_values: (tracks, labels).
        sets: (tracks, labels), True where the label is in the set.
        scores: (tracks, labels), the evidence against each label when the answer was given.
        best_index: (tracks,), the column of the most plausible label.
        truth: (tracks,), the column of the true label, or -1.
        measurements: (tracks,), how many were used.
        decided: (tracks,), False for a track too short for its measure, which gets every label.
        audits: (tracks,), True for a track picked at random for labelling.
        ids: the tracks' ids, where they have any.
        alarms: those that these tracks raised about the calibration.
        caveats: the reasons, if any, why the guarantee cannot be given.
        settings: the resolved specs, the seed and the plugins' versions.
    """

    labels: list[Any]
    p_values: Floats
    sets: Bools
    scores: Floats
    best_index: Ints
    truth: Ints
    measurements: Ints
    decided: Bools
    audits: Bools
    ids: list[Any] | None = None
    alarms: list[Alarm] = attrs.Factory(list)
    caveats: list[str] = attrs.Factory(list)
    settings: dict[str, Any] = attrs.Factory(dict)

    @property
    def best(self) -> list[Any]:
        """Each track's most plausible label."""
        return [self.labels[column] for column in self.best_index.tolist()]

    @property
    def confidence(self) -> Floats:
        """One less each track's second largest p-value."""
        return 1 - np.sort(self.p_values, axis=1)[:, -2]

    @property
    def credibility(self) -> Floats:
        """Each track's largest p-value."""
        return np.asarray(self.p_values.max(axis=1))

    @property
    def errors(self) -> Bools:
        """True for each labelled track whose set misses its label."""
        return (self.truth >= 0) & ~self.sets[np.arange(len(self)), self.truth]

    def __len__(self) -> int:
        return len(self.sets)

    def __getitem__(self, track: int) -> Prediction:
        return Prediction.of(
            self.labels, self.p_values[track], self.sets[track], self.best_index[track],
            int(self.measurements[track]), bool(self.decided[track]), bool(self.audits[track]),
        )  # fmt: skip


class Answers(NamedTuple):
    """The calibration kernel's output, one row a track."""

    p_values: Floats
    scores: Floats
    kinds: Ints
    used: Ints
    decided: Bools

    @classmethod
    def join(cls, parts: list["Answers"], labels: int) -> "Answers":
        table, column = np.empty((0, labels)), np.empty(0, np.int64)
        nothing = cls(table, table, column, column, np.empty(0, bool))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class Held(NamedTuple):
    """A track that is open or awaits feedback, and its answer so far."""

    number: int
    values: Floats
    group: Any
    p_values: Floats
    kind: int = 0
    used: int = 0
    decided: bool = False
    answered: Floats | None = None  # once the answer is final: the tally of answers up to it
