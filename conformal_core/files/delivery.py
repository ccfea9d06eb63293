"""Tracks with what tells their rows apart, as an input brings them or a state keeps them."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from conformal_core.data import frames, reading
from conformal_core.data.batch import Tracks
from conformal_core.data.inputs import as_tags
from conformal_core.data.reading import Given
from conformal_core.files.hashes import mixed, row_hashes
from conformal_core.files.ordering import bits_of
from conformal_core.types import Floats, Ints


class Track(NamedTuple):
    values: Floats
    hashes: Ints  # of its rows
    times: Floats  # zeros, if there are none
    label: str | None
    group: Any
    heard: int  # the number of its last row, among all that have been taken

    def select(self, rows: slice | Ints) -> "Track":
        return self._replace(
            values=self.values[rows], hashes=self.hashes[rows], times=self.times[rows]
        )


class Batch(NamedTuple):
    """Many a `Track`, laid end to end."""

    values: Floats
    hashes: Ints
    times: Floats
    labels: list[Any]
    groups: list[Any]
    heard: Ints
    ids: list[str]
    lengths: Ints

    @classmethod
    def of(cls, tracks: Mapping[str, Track]) -> "Batch":
        own = tracks.values()
        return cls(
            _joined((track.values for track in own), float),
            _joined((track.hashes for track in own), np.int64),
            _joined((track.times for track in own), float),
            [track.label for track in own],
            [track.group for track in own],
            np.array([track.heard for track in own], np.int64),
            list(tracks),
            np.array([len(track.values) for track in own], np.int64),
        )

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Batch":
        pieces = reading.restored(saved["values"])
        lengths = np.array([*map(len, pieces)], np.int64)
        plain = {name: saved[name] for name in cls._fields[1:-1]}
        return cls(_joined(pieces, float), lengths=lengths, **plain)

    def saved(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in self._fields[1:-1]}
        return plain | {"values": {"values": self.values, "offsets": self.offsets}}

    @property
    def offsets(self) -> Ints:
        return np.concatenate([[0], self.lengths.cumsum()])

    def tracks(self, chosen: Iterable[int]) -> dict[str, Track]:
        offsets, found = self.offsets, {}
        for n in chosen:
            rows = slice(offsets[n], offsets[n + 1])
            cells = self.values[rows], self.hashes[rows], self.times[rows]
            found[self.ids[n]] = Track(*cells, self.labels[n], self.groups[n], int(self.heard[n]))
        return found

    def part(self, start: int, stop: int | None = None) -> "Batch":
        """Shares this one's arrays."""
        rows = slice(self.lengths[:start].sum(), self.lengths[:stop].sum())
        return Batch._make([*(x[rows] for x in self[:3]), *(x[start:stop] for x in self[3:])])

    def where(self, is_chosen: Any) -> "Batch":
        if is_chosen.all():
            return self
        rows, flags = is_chosen.repeat(self.lengths), is_chosen.tolist()
        rest = (
            list(itertools.compress(x, flags)) if isinstance(x, list) else x[is_chosen]
            for x in self[3:]
        )
        return Batch._make([*(x[rows] for x in self[:3]), *rest])

    def followed_by(self, other: "Batch") -> "Batch":
        if not (self.ids and other.ids):
            return self if self.ids else other
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return Batch._make(
            a + b if isinstance(a, list) else np.concatenate([a, b]) for a, b in pairs
        )

    def given(self, like: Given) -> Given:
        tracks = Tracks(self.values if self.ids else np.empty(0), self.offsets)
        if self.ids and self.groups[0] is not None:
            tracks.groups = as_tags(self.groups, len(self.ids), "groups")
        features = like.features if self.ids else None
        return like._replace(tracks=tracks, labels=self.labels, ids=self.ids, features=features)


class Delivery(NamedTuple):
    """An input's tracks. Their `heard` counts from its first row."""

    batch: Batch
    places: Ints  # each row's in the input
    is_timed: bool

    @classmethod
    def of(cls, rows: pl.DataFrame, given: Given) -> "Delivery":
        """`given` holds the tracks of these rows."""
        tracks, is_timed = given.tracks, "time" in rows.columns
        places = frames.grouped(
            frames.factorize(rows["track"], len(rows), "ids")[0], tracks.lengths
        )
        hashes = row_hashes(tracks.values.reshape(len(rows), len(given.features or ())), [])
        times = np.zeros(len(rows))
        if is_timed:
            times = rows["time"].to_physical().cast(pl.Float64).to_numpy()[places]
            hashes = mixed(hashes, bits_of(times))
        groups = [None] * len(tracks) if tracks.groups is None else tracks.groups.tolist()
        heard, ids = places[tracks.offsets[1:] - 1], given.ids or []
        batch = Batch(
            tracks.values, hashes, times, given.labels, groups, heard, ids, tracks.lengths
        )
        return cls(batch, places, is_timed)

    @property
    def spacing(self) -> int:
        """How many rows usually lie between two of one track's, at most; 0 if that is unknown."""
        gaps = np.delete(np.diff(self.places), self.batch.offsets[1:-1] - 1)
        return int(np.quantile(gaps, 0.9, overwrite_input=True)) if len(gaps) else 0


def _joined(pieces: Iterable[Any], kind: type) -> Any:
    return np.concatenate(list(pieces) or [np.empty(0, kind)])
