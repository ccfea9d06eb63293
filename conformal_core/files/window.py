"""Give a classifier each track of an input once, though its rows or its label may come later.

A state keeps the latest tracks' rows, and the classifier as it was before them. When one of those
grows or gets a label, they are run again, which gives what one whole run would have.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np
import polars as pl

from conformal_core.data import reading
from conformal_core.data.batch import Tracks
from conformal_core.data.inputs import as_tags
from conformal_core.data.reading import Given
from conformal_core.data.recent import Recent
from conformal_core.files.checkpoint import settings_in
from conformal_core.files.hashes import codes, numbered
from conformal_core.files.overlap import DOUBT, TELLING, Seen, rows_under_bookmark
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import TrackResult
from conformal_core.types import ConformalError, Floats, Ints

MOST_TRACKS, MOST_CELLS = 5000, 2**19  # in the window
KEY, ROWS, FIRST, LAST, LABEL = range(5)  # what is kept of each track before the window


class Track(NamedTuple):
    values: Floats
    hashes: Ints  # of its rows
    label: str | None
    group: Any
    heard: int  # the number of its last row, among all that have been taken
    times: Floats  # zeros, if there are none

    def select(self, rows: slice | Ints) -> "Track":
        return self._replace(
            values=self.values[rows], hashes=self.hashes[rows], times=self.times[rows]
        )


class Delivery(NamedTuple):
    """An input's tracks."""

    given: Given
    hashes: Ints  # of the rows, laid out as the tracks' values are
    places: Ints  # each row's in the input
    file: str | None  # what stands for its name
    half_line: dict[str, Any] | None
    times: Floats | None


@attrs.define
class News:
    """What an input brought, besides new tracks."""

    labels: dict[str, str] = attrs.Factory(dict)  # late or corrected, by track
    unlearned: list[str] = attrs.Factory(list)  # of those, the ones that came too late for that
    late_rows: int = 0  # of tracks before the window
    dropped: list[str] = attrs.Factory(list)  # tracks that only a half-written line had


class Window:
    def __init__(self, classifier: TrackClassifier, early: bool) -> None:
        saved = classifier.notes.get("window") or {}
        self.classifier, self.early, self.news = classifier, early, News()
        self.base = copy.deepcopy(classifier)
        self.earlier: Ints = saved.get("earlier", np.empty((0, 5), np.int64))
        self.rows, self.spacing = saved.get("rows", 0), saved.get("spacing", 0)
        self.cut: Any = saved.get("cut")
        self.tracks = dict[str, Track]()
        self.first_changed, self.is_stale = 2**62, False
        self.seen = Seen.restored(saved.get("seen"))
        if saved:
            self.base.restore(saved["base"])
            pieces = reading.restored(saved["values"])
            hashes, times = (
                np.split(saved[name], saved["values"]["offsets"][1:-1]) if pieces else []
                for name in ("hashes", "times")
            )
            fields = zip(
                pieces,
                hashes,
                saved["labels"],
                saved["groups"],
                saved["heard"].tolist(),
                times,
                strict=True,
            )
            self.tracks = dict(zip(saved["ids"], (Track(*one) for one in fields), strict=True))

    def take_back_half_line(self) -> None:
        if self.seen.total:
            kept = Recent.of(self.seen.hashes.values[:-1])
            self.seen = self.seen._replace(hashes=kept, total=self.seen.total - 1)
        if (track := self.tracks.get(name := self.cut["track"])) is not None:
            self.first_changed, self.is_stale = list(self.tracks).index(name), True
            self.tracks[name] = track.select(slice(-1))
            if len(track.values) == 1:
                self.news.dropped.append(name)
                del self.tracks[name]

    def number_rows(self, hashes: Ints, file: str | None) -> int:
        """Where each row is a track with no key: the number of the input's first, among all."""
        seen = self.seen.placed(hashes, file)
        self.seen = seen.extended(hashes[seen.total - seen.start :])
        return seen.start

    def adopt_bookmark(self, delivery: Delivery, rows: pl.DataFrame) -> None:
        """A state of format version 1 knows only how many of its last input's rows it took."""
        notes, numbers = (
            self.classifier.notes,
            rows.drop("track", "label", "group", "time", strict=False),
        )
        if not rows_under_bookmark(
            mark := notes["bookmark"],
            numbers.to_numpy(order="c"),
            rows.select("track"),
            delivery.file,
        ):
            return
        pending = set(self.classifier.pending)
        for name, track, places in _tracks_of(delivery):
            if size := int((places < mark["rows"]).sum()):
                label = None if name in pending else track.label
                self.tracks[name] = track.select(slice(size))._replace(
                    label=label,
                    heard=int(places[size - 1]),
                )
        self.rows, last = mark["rows"], self.tracks.pop(notes["last_track"], None)
        self._forget(len(self.tracks))
        if last is not None:
            self.tracks[notes["last_track"]] = last
            self.base.restore(notes["before_last_track"])

    def merge(self, delivery: Delivery) -> None:
        """Take in all that is new in the input."""
        given, known = delivery.given, len(self.tracks)
        order = {name: place for place, name in enumerate(self.tracks)}
        keys = codes(pl.Series(given.ids, dtype=pl.String)).tolist()
        earlier = {key: row for row, key in enumerate(self.earlier[:, KEY].tolist())}
        join = _by_times if delivery.times is not None else self._joiner(delivery)
        spacing, resumed, fresh = self._spacing(delivery), [], 0
        for key, (name, track, places) in zip(keys, _tracks_of(delivery), strict=True):
            track = track._replace(heard=self.rows + int(places[-1]))
            if key in earlier:
                resumed += self._merge_earlier(name, track, self.earlier[earlier[key]])
            elif (old := self.tracks.get(name)) is None:
                self.tracks[name], fresh = track, fresh + 1
            else:
                whole = join(old, track)
                added = len(whole.values) - len(old.values)
                if added and track.label not in (None, old.label) and old.label is not None:
                    raise _reused(name)
                is_vouched = track.label is not None and track.label == old.label
                if added and spacing and not is_vouched and self.rows - old.heard > 8 * spacing + 8:
                    resumed.append((name, added / len(old.values)))
                fresh += bool(added) and not (resumed and resumed[-1][0] == name)
                self._extend(name, order[name], whole)
        if (
            len(resumed) > min(max(fresh, 1), 4)
            and np.median([share for _, share in resumed]) > 0.75
        ):
            raise _reused(resumed[0][0])
        self.first_changed, self.spacing = min(self.first_changed, known), spacing
        self.rows = max([self.rows - 1, *(track.heard for track in self.tracks.values())]) + 1
        self.cut = None
        if delivery.half_line and len(given.tracks):
            last = int(given.tracks.offsets.searchsorted(delivery.places.argmax(), "right")) - 1
            name = (given.ids or [])[last]
            self.cut = delivery.half_line | {"track": name}

    def answer(self, progress: bool, like: Given) -> TrackResult:
        """For the tracks from the first that is new or has grown. The window then moves on."""
        names, sizes = list(self.tracks), [track.values.size for track in self.tracks.values()]
        kept = min(MOST_TRACKS, max(int(np.cumsum(sizes[::-1]).searchsorted(MOST_CELLS)), 1))
        classifier, first, leaving = self.classifier, self.first_changed, max(len(names) - kept, 0)
        if self.is_stale:
            classifier.restore(self.base.saved())
            classifier.answer(self._given(names[:first], like), early=self.early)
        result = classifier.answer(self._given(names[first:], like), progress, self.early)
        self.base.answer(self._given(names[:leaving], like), early=self.early)
        self._forget(leaving)
        tracks = self.tracks.values()
        window = {
            "base": self.base.saved(),
            "earlier": self.earlier,
            "rows": self.rows,
            "spacing": self.spacing,
            "cut": self.cut,
            "seen": self.seen.saved(),
            "ids": list(self.tracks),
            "values": reading.saved([track.values for track in tracks]),
            "hashes": np.concatenate([np.empty(0, np.int64), *(track.hashes for track in tracks)]),
            "times": np.concatenate([np.empty(0), *(track.times for track in tracks)]),
            "labels": [track.label for track in tracks],
            "groups": [track.group for track in tracks],
            "heard": np.array([track.heard for track in tracks], np.int64),
        }
        classifier.notes = settings_in(classifier.notes) | {"window": window}
        return result

    def _spacing(self, delivery: Delivery) -> int:
        """How many rows usually lie between two of one track's, at most; 0 if that is unknown."""
        gaps = np.delete(np.diff(delivery.places), delivery.given.tracks.offsets[1:-1] - 1)
        return int(max(self.spacing, np.quantile(np.abs(gaps), 0.9) if len(gaps) else 0))

    def _joiner(self, delivery: Delivery) -> Callable[[Track, Track], Track]:
        """Rows of a few values are often equal by chance, so all tracks must tell of an overlap."""
        kept = [delivery.hashes, *(track.hashes for track in self.tracks.values())]
        counts = np.unique(np.concatenate(kept), return_counts=True)[1]
        if len(counts) > 0.1 * counts.sum():
            return _by_values
        shared = [
            _overlap(self.tracks[name].hashes, track.hashes)
            for name, track, _ in _tracks_of(delivery)
            if name in self.tracks
        ]
        evidence = -sum(shared) * np.log(np.square(counts / counts.sum()).sum())
        is_overlap = all(shared) and (evidence > TELLING or sum(shared) >= DOUBT)
        return lambda old, new: _joined(old, new, is_overlap * _overlap(old.hashes, new.hashes))

    def _extend(self, name: str, place: int, track: Track) -> None:
        old = self.tracks[name]
        if track.label not in (None, old.label):
            self.news.labels[name], self.is_stale = str(track.label), True
            old = self.tracks[name] = old._replace(label=track.label)
        if not np.array_equal(track.hashes, old.hashes):
            self.tracks[name] = track._replace(label=old.label, group=old.group)
            self.first_changed, self.is_stale = min(self.first_changed, place), True

    def _merge_earlier(self, name: str, track: Track, known: Ints) -> list[tuple[str, float]]:
        ends, added = np.flatnonzero(track.hashes == known[LAST]), len(track.hashes)
        if track.hashes[0] == known[FIRST]:
            added = max(added - int(known[ROWS]), 0)
        elif len(ends):
            added -= int(ends[-1]) + 1
        self.news.late_rows += added
        label = self._number(track.label)
        if label not in (-1, known[LABEL]):
            if added and known[LABEL] >= 0:
                raise _reused(name)
            known[LABEL], self.news.labels[name] = label, str(track.label)
            try:
                self.base.feedback(name, track.label)
                self.is_stale = True
            except ConformalError:
                self.news.unlearned.append(name)
        return [(name, added / known[ROWS])] * bool(added)

    def _number(self, label: str | None) -> int:
        return -1 if label is None else self.classifier.labels.index(label)

    def _forget(self, count: int) -> None:
        names = list(self.tracks)[:count]
        gone = [self.tracks.pop(name) for name in names]
        rows = [
            (len(one.hashes), one.hashes[0], one.hashes[-1], self._number(one.label))
            for one in gone
        ]
        table = np.column_stack(
            [codes(pl.Series(names, dtype=pl.String)), np.array(rows, np.int64).reshape(-1, 4)]
        )
        self.earlier = np.vstack([self.earlier, table])

    def _given(self, names: list[str], like: Given) -> Given:
        own = [self.tracks[name] for name in names]
        tracks: Tracks = reading.join([track.values for track in own], ())
        if own and own[0].group is not None:
            tracks.groups = as_tags([track.group for track in own], len(own), "groups")
        return like._replace(
            tracks=tracks,
            labels=[track.label for track in own],
            ids=names,
            features=like.features if own else None,
        )


def _tracks_of(delivery: Delivery) -> Any:
    given, edges = delivery.given, delivery.given.tracks.offsets.tolist()
    groups = (
        [None] * len(given.labels) if given.tracks.groups is None else given.tracks.groups.tolist()
    )
    times = np.zeros(len(delivery.hashes)) if delivery.times is None else delivery.times
    for name, label, group, start, stop in zip(
        given.ids or [], given.labels, groups, edges, edges[1:], strict=False
    ):
        rows = slice(start, stop)
        yield (
            name,
            Track(given.tracks.values[rows], delivery.hashes[rows], label, group, 0, times[rows]),
            delivery.places[rows],
        )


def _overlap(old: Ints, new: Ints) -> int:
    """How many of a track's delivered rows have been taken. They may start anywhere in it."""
    for start in np.flatnonzero(old == new[0]).tolist():
        if np.array_equal(shared := old[start : start + len(new)], new[: len(shared)]):
            return len(shared)
    return 0


def _reused(name: str) -> ConformalError:
    return ConformalError(
        f"track {name!r} was answered earlier, and seems to come again as another track. If ids "
        "are reused, name each column that tells tracks apart: --track day --track id."
    )


def _joined(old: Track, new: Track, shared: int = 0) -> Track:
    return new._replace(
        values=np.concatenate([old.values, new.values[shared:]]),
        hashes=np.concatenate([old.hashes, new.hashes[shared:]]),
        times=np.concatenate([old.times, new.times[shared:]]),
    )


def _by_values(old: Track, new: Track) -> Track:
    """A delivery that has most of a track's rows, but not in one run, is a corrected copy of it."""
    shared = _overlap(old.hashes, new.hashes)
    is_copy = not shared and 2 * np.isin(old.hashes, new.hashes).sum() >= len(old.hashes) > 1
    return new if is_copy and len(new.hashes) >= len(old.hashes) else _joined(old, new, shared)


def _by_times(old: Track, new: Track) -> Track:
    """The delivered rows replace those of the same times, but may add to their first time's."""
    if np.array_equal(old.hashes, new.hashes):
        return new
    ours, theirs = numbered(old.hashes), numbered(new.hashes)
    is_split = (old.times == old.times[-1]) & (old.times[-1] == new.times[0])
    is_split &= len(np.unique(old.times)) < len(old.times) or len(new.times) == 1
    is_kept = ~np.isin(old.times, new.times) | (is_split & ~np.isin(ours, theirs))
    whole = _joined(old.select(np.flatnonzero(is_kept)), new)
    return whole.select(whole.times.argsort(kind="stable"))
