"""What a classifier returns."""

import itertools
import json
from typing import Any

import attrs
import numpy as np

from conformal_core.data import frames
from conformal_core.data.batch import Tracks
from conformal_core.streams.results import Alarm
from conformal_core.tracks.standing import Standing
from conformal_core.tracks.summary import ClassSummary, by_class, document
from conformal_core.types import Bools, Floats, Ints, counted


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
    def of(cls, labels: list[Any], p_values: Floats, kept: Bools, **rest: Any) -> "Prediction":
        listed = p_values.tolist()
        *_, second, largest = sorted(listed)
        return cls(
            labels=frozenset(itertools.compress(labels, kept)),
            p_values=dict(zip(labels, listed, strict=True)),
            confidence=1 - second,
            credibility=largest,
            **rest,
        )


@attrs.frozen(eq=False, repr=False)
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
        alarms: each drift that these tracks showed, after which it calibrated afresh.
        caveats: why the guarantee cannot be given, or why training left sets full.
        settings: the resolved specs, the seed and the plugins' versions.
        skipped: how many measurements were left out for a missing value.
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
    ids: list[Any] | None
    alarms: list[Alarm]
    caveats: list[str]
    settings: dict[str, Any]
    skipped: int
    tracks: Tracks
    standing: Standing  # the calibration after the last of these tracks
    library: str | None
    is_early: bool
    withheld: list[str]  # those of the caveats that are against the guarantee

    @property
    def sizes(self) -> Ints:
        """How many labels each set holds."""
        return np.asarray(self.sets.sum(axis=1))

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
            self.labels,
            self.p_values[track],
            self.sets[track],
            best=self.labels[self.best_index[track]],
            measurements=int(self.measurements[track]),
            decided=bool(self.decided[track]),
            audit=bool(self.audits[track]),
        )

    def __repr__(self) -> str:
        parts = [counted(len(self), "track")]
        if (is_labelled := self.truth >= 0).any():
            parts.append(f"{self.errors[is_labelled].mean():.1%} error")
        if len(self):
            parts.append(f"{self.sizes.mean():.2f} of {len(self.labels)} labels a set")
        parts += [counted(len(self.caveats), "caveat")] * bool(self.caveats)
        return f"<TrackResult: {', '.join(parts)}>"

    def by_class(self, start: int = 0) -> dict[Any, ClassSummary]:
        """For each true label, its `tracks` from `start` on, and their rates with 95% intervals.

        The rates are `error`, `multi_label`, `empty`, and `sprt_error` for Wald's test alone.
        """
        return by_class(self, start)

    def summary(self) -> dict[str, Any]:
        """All the figures that `conformal classify --json` prints."""
        return document(self)

    def columns(self) -> dict[str, Any]:
        """The columns of `to_frame`, by name."""
        names = np.fromiter([*self.labels, None], object)
        places = np.zeros(len(self), np.int64)
        for byte in np.packbits(self.sets, axis=1).T:  # numbers sort far quicker than rows do
            _, firsts, places = np.unique(256 * places + byte, True, True)
        sets = [
            json.dumps([*names[:-1][kept]], ensure_ascii=False, default=str)
            for kept in self.sets[firsts]
        ]
        return {
            "track": list(range(len(self))) if self.ids is None else self.ids,
            "label": names[self.truth].tolist(),
            "set": np.array(sets, object)[places].tolist(),
            "best": names[self.best_index].tolist(),
            **{f"p_{label}": p for label, p in zip(self.labels, self.p_values.T, strict=True)},
            "confidence": self.confidence,
            "credibility": self.credibility,
            "measurements": self.measurements,
            "decided": self.decided,
            "audit": self.audits,
        }

    def to_frame(self, library: str | None = None) -> Any:
        """One row a track, as `conformal classify --output` writes it.

        `library` is "pandas" or "polars": by default that of the input, or else polars.
        """
        return frames.make_frame(self.columns(), library or self.library or "polars")

    def plot(self, path: Any = None) -> Any:
        """A matplotlib figure of the scores and the rates over time, also saved to any `path`."""
        from conformal_core.plots.tracks import draw_tracks

        return draw_tracks(self, path)
