"""Give a classifier each track of an input once, though its rows or its label may come later.

A state keeps the latest tracks' rows, and the classifier as it was before them. When one of those
grows or gets a label, they are run again, which gives what one whole run would have.
"""

import copy
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import polars as pl

from conformal_core.data.batch import Tracks
from conformal_core.data.reading import Given
from conformal_core.data.recent import Recent
from conformal_core.files.checkpoint import settings_in
from conformal_core.files.delivery import Batch, Delivery, Track
from conformal_core.files.hashes import count_distinct, name_codes, numbered
from conformal_core.files.ordering import SPLIT
from conformal_core.files.overlap import DOUBT, TELLING, Seen, rows_under_bookmark
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import TrackResult
from conformal_core.types import Bools, ConformalError, Ints, counted

MOST_TRACKS, MOST_CELLS = 5000, 2**19  # in the window
KEY, ROWS, FIRST, LAST, LABEL = range(5)  # what is kept of each track before the window
Resumed = dict[str, float]  # tracks that came back after long, and by what share they grew


@attrs.define
class News:
    """What an input brought, besides new tracks."""

    labels: dict[str, str] = attrs.Factory(dict)  # late or corrected, by track
    unlearned: list[str] = attrs.Factory(list)  # of those, the ones that came too late for that
    late_rows: int = 0  # of tracks before the window
    dropped: list[str] = attrs.Factory(list)  # tracks that only a half-written line had
    doubts: list[str] = attrs.Factory(list)  # of whether rows were new


class Window:
    def __init__(self, classifier: TrackClassifier, early: bool, file: str | None) -> None:
        """`file` stands for the input's name."""
        saved = classifier.notes.get("window") or {}
        self.classifier, self.early, self.file = classifier, early, file
        self.news = News()
        self.base = saved.get("base") or _snapshot(classifier)  # its state before the window
        self.earlier: Ints = saved.get("earlier", np.empty((0, 5), np.int64))
        self.rows, self.spacing = saved.get("rows", 0), saved.get("spacing", 0)
        self.cut: Any = saved.get("cut")
        self.seen = Seen.restored(saved.get("seen"))
        self.tracks = Batch.restored(saved).tracks(range(len(saved["ids"]))) if saved else {}
        self.fresh = Batch.of({})  # the tracks that follow those
        self.feedback: dict[str, str] = {}  # for tracks before the window
        self.first_changed, self.is_stale = 2**62, False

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

    def number_rows(self, delivery: Delivery) -> Delivery:
        """Where each row is a track with no key, its id is its number among all."""
        hashes = delivery.batch.hashes
        seen, self.news.doubts = self.seen.placed(hashes, self.file)
        self.seen = seen.extended(hashes[seen.total - seen.start :])
        ids = [*map(str, range(seen.start, seen.start + len(hashes)))]
        return delivery._replace(batch=delivery.batch._replace(ids=ids))

    def adopt_bookmark(self, delivery: Delivery, rows: pl.DataFrame) -> None:
        """A state of format version 1 knows only how many of its last input's rows it took."""
        notes, batch = self.classifier.notes, delivery.batch
        numbers = rows.drop("track", "label", "group", "time", strict=False).to_numpy(order="c")
        if not rows_under_bookmark(notes["bookmark"], numbers, rows.select("track"), self.file):
            return
        self.rows, pending = notes["bookmark"]["rows"], set(self.classifier.pending)
        tracks = batch.tracks(range(len(batch.ids)))
        places = np.split(delivery.places, batch.offsets[1:-1])
        for (name, track), own in zip(tracks.items(), places, strict=True):
            if size := int((own < self.rows).sum()):
                label = None if name in pending else track.label
                taken = track.select(slice(size))
                self.tracks[name] = taken._replace(label=label, heard=int(own[size - 1]))
        last = self.tracks.pop(notes["last_track"], None)
        self._forget(Batch.of(self.tracks))
        self.tracks = {}
        if last is not None:
            self.tracks[notes["last_track"]] = last
            self.base = notes["before_last_track"]

    def merge(self, delivery: Delivery, half_line: dict[str, Any] | None) -> None:
        """Take in all that is new in the input."""
        batch = delivery.batch._replace(heard=delivery.batch.heard + self.rows)
        self.spacing = max(self.spacing, delivery.spacing)
        places = self._places_before(batch.ids)
        is_earlier = places >= 0
        is_kept = np.fromiter(map(self.tracks.__contains__, batch.ids), bool, len(batch.ids))
        self.fresh = batch.where(~(is_earlier | is_kept))
        resumed = self._merge_earlier(batch, places)
        grown, resumed_kept = self._merge_kept(batch, is_kept & ~is_earlier, delivery.is_timed)
        resumed |= resumed_kept
        is_many = len(resumed) > min(max(len(self.fresh.ids) + grown, 1), 4)
        if is_many and np.median(list(resumed.values())) > 0.75:
            raise _reused(next(name for name in batch.ids if name in resumed))
        self.first_changed = min(self.first_changed, len(self.tracks))
        self.cut = None
        if half_line and batch.ids:
            self.cut = half_line | {"track": batch.ids[batch.heard.argmax()]}

    def answer(self, progress: bool, like: Given) -> TrackResult:
        """For the tracks from the first that is new or has grown. The window then moves on."""
        whole, classifier = Batch.of(self.tracks).followed_by(self.fresh), self.classifier
        cells = whole.lengths[::-1][:MOST_TRACKS].cumsum() * whole.values[:1].size
        leaving = max(len(whole.ids) - max(int(cells.searchsorted(MOST_CELLS)), 1), 0)
        first = self.first_changed

        def run(start: int, stop: int | None, progress: bool = False) -> TrackResult:
            return classifier.answer(whole.part(start, stop).given(like), progress, self.early)

        current = _snapshot(classifier)
        self._learn_feedback()
        run(0, min(first, leaving))
        if leaving < first:
            self.base = _snapshot(classifier)
            if self.is_stale:
                run(leaving, first)
        if not self.is_stale:
            classifier.restore(current)
        results = []
        if leaving >= first:
            results.append(run(first, leaving, progress))
            self.base = _snapshot(classifier)
        results.append(run(max(first, leaving), None))
        self._forget(whole.part(0, leaving))
        window = whole.part(leaving).saved() | {
            "base": self.base,
            "earlier": self.earlier,
            "rows": int(whole.heard.max(initial=self.rows - 1)) + 1,
            "spacing": self.spacing,
            "cut": self.cut,
            "seen": self.seen.saved(),
        }
        classifier.notes = settings_in(classifier.notes) | {"window": window}
        return _as_one(results, whole.part(first).given(like))

    def _learn_feedback(self) -> None:
        """Put the classifier back to before the window, with the labels that came for then."""
        self.classifier.restore(self.base)
        for name, label in self.feedback.items():
            try:
                self.classifier.feedback(name, label)
                self.is_stale = True
            except ConformalError:
                self.news.unlearned.append(name)

    def _places_before(self, ids: list[str]) -> Ints:
        """Each one's row of `earlier`, or -1."""
        if not len(keys := self.earlier[:, KEY]):
            return np.full(len(ids), -1)
        rows = np.arange(len(keys))
        known = pl.DataFrame({"key": keys, "row": rows}).unique("key", keep="last")
        found = pl.DataFrame({"key": name_codes(ids)}).join(
            known, "key", "left", maintain_order="left"
        )
        return found["row"].fill_null(-1).to_numpy()

    def _merge_earlier(self, batch: Batch, places: Ints) -> Resumed:
        """Such tracks can take a label, but no more rows."""
        if not (is_earlier := places >= 0).any():
            return {}
        known, starts = self.earlier[places], batch.offsets[:-1]
        taken = np.zeros(len(places), np.int64)  # how many of each one's first rows
        ends = np.flatnonzero(batch.hashes == known[:, LAST].repeat(batch.lengths))
        owners = starts.searchsorted(ends, "right") - 1
        np.maximum.at(taken, owners, ends - starts[owners] + 1)
        taken = np.where(batch.hashes[starts] == known[:, FIRST], known[:, ROWS], taken)
        added = (batch.lengths - taken).clip(min=0) * is_earlier
        labels = np.where(is_earlier, self._numbers(batch.labels), -1)
        self.news.late_rows += int(added.sum())
        for n in np.flatnonzero((labels >= 0) & (labels != known[:, LABEL])).tolist():
            if added[n] and known[n, LABEL] >= 0:
                raise _reused(batch.ids[n])
            self.earlier[places[n], LABEL] = labels[n]
            self.feedback[batch.ids[n]] = self.news.labels[batch.ids[n]] = batch.labels[n]
        return {batch.ids[n]: added[n] / known[n, ROWS] for n in np.flatnonzero(added).tolist()}

    def _merge_kept(self, batch: Batch, is_kept: Bools, is_timed: bool) -> tuple[int, Resumed]:
        """Also returns how many of them grew without a long silence."""
        grown, resumed = 0, Resumed()
        if not (tracks := batch.tracks(np.flatnonzero(is_kept).tolist())):
            return grown, resumed
        join = _by_times if is_timed else self._joiner(tracks, batch.hashes)
        if is_timed and (split := [x for x in tracks if _may_be_split(self.tracks[x], tracks[x])]):
            self.news.doubts.append(
                f"Rows of {counted(len(split), 'track')} left out, {SPLIT}: {', '.join(split[:3])}."
            )
        order = {name: place for place, name in enumerate(self.tracks)}
        for name, track in tracks.items():
            whole = join(old := self.tracks[name], track)
            if added := len(whole.values) - len(old.values):
                if track.label not in (None, old.label) and old.label is not None:
                    raise _reused(name)
                is_vouched = track.label is not None and track.label == old.label
                if self.spacing and not is_vouched and self.rows - old.heard > 8 * self.spacing + 8:
                    resumed[name] = added / len(old.values)
                else:
                    grown += 1
            self._extend(name, order[name], whole)
        return grown, resumed

    def _joiner(self, tracks: dict[str, Track], hashes: Ints) -> Callable[[Track, Track], Track]:
        """Rows of a few values are often equal by chance, so all tracks must tell of an overlap."""
        rows = np.concatenate([hashes, *(track.hashes for track in self.tracks.values())])
        if count_distinct(rows) > 0.1 * len(rows):
            return _by_values
        shared = [_overlap(self.tracks[name].hashes, one.hashes) for name, one in tracks.items()]
        chance = np.square(np.unique(rows, return_counts=True)[1] / len(rows)).sum()
        is_overlap = all(shared) and (
            -sum(shared) * np.log(chance) > TELLING or sum(shared) >= DOUBT
        )
        if any(shared) and not is_overlap:
            self.news.doubts.append(
                f"{counted(sum(shared), 'row')} taken as new, though equal to earlier rows of the "
                "same track, since the values vary little. With --time there is no doubt."
            )
        return lambda old, new: _joined(old, new, is_overlap * _overlap(old.hashes, new.hashes))

    def _extend(self, name: str, place: int, track: Track) -> None:
        old = self.tracks[name]
        if track.label not in (None, old.label):
            self.news.labels[name], self.is_stale = str(track.label), True
            old = self.tracks[name] = old._replace(label=track.label)
        if not np.array_equal(track.hashes, old.hashes):
            self.tracks[name] = track._replace(label=old.label, group=old.group)
            self.first_changed, self.is_stale = min(self.first_changed, place), True

    def _numbers(self, labels: list[str | None]) -> Ints:
        numbers = {label: n for n, label in enumerate([None, *self.classifier.labels], -1)}
        return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))

    def _forget(self, gone: Batch) -> None:
        ends = gone.hashes[gone.offsets[:-1]], gone.hashes[gone.offsets[1:] - 1]
        columns = name_codes(gone.ids), gone.lengths, *ends, self._numbers(gone.labels)
        self.earlier = np.vstack([self.earlier, np.column_stack(columns)])


def _snapshot(classifier: TrackClassifier) -> dict[str, Any]:
    return copy.deepcopy(classifier.saved())


def _as_one(results: list[TrackResult], given: Given) -> TrackResult:
    """Of consecutive runs, which together had the tracks in `given`."""
    last = results[-1]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(one, name) for one in results])
        for name, value in attrs.asdict(last, recurse=False).items()
        if isinstance(value, np.ndarray)
    }
    tracks = Tracks(given.tracks.values, given.tracks.offsets, last.tracks.likelihoods)
    alarms = [alarm for one in results for alarm in one.alarms]
    return attrs.evolve(last, **arrays, ids=given.ids, alarms=alarms, tracks=tracks)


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


def _may_be_split(old: Track, new: Track) -> bool:
    """Whether a track whose rows share their times goes on with a row like one of its latest."""
    is_at_edge = old.times[0] < old.times[-1] == new.times[0]
    is_equal = np.isin(new.hashes, old.hashes).any()
    return bool(is_at_edge and is_equal and len(np.unique(old.times)) < len(old.times))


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
