"""For rows with times: put them in order, and tell which of them have been taken."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data import frames
from conformal_core.files.hashes import count_distinct, mixed, name_codes, numbered, occurrences
from conformal_core.streams.monitor import Monitor
from conformal_core.types import Bools, ConformalError, Ints

LONG = 10  # a gap is long at this many of the usual spacings, and half as many of the longer ones
SPLIT = "as taken already, though equal events of one time may have been split between inputs"


class Timed(NamedTuple):
    """Rows in the file's order."""

    times: NDArray[Any]
    streams: Ints  # each row's place among `keys`
    keys: list[Any]
    hashes: Ints  # of the stream, the time and the values
    values: Ints  # hashes of those alone

    def counts(self, rows: Ints) -> dict[Any, int]:
        """How many of these rows each stream has, if any."""
        sizes = np.bincount(self.streams[rows], minlength=len(self.keys)).tolist()
        return {key: size for key, size in zip(self.keys, sizes, strict=True) if size}

    def by_stream(self, rows: Ints) -> dict[Any, Ints]:
        parts = frames.rows_by_place(rows, self.streams[rows], len(self.keys))
        return {key: own for key, own in zip(self.keys, parts, strict=True) if len(own)}


class Sorted(NamedTuple):
    """Each is rows of the file."""

    new: Ints  # in time order
    repeated: Ints  # left out, as copies of others
    alike: int  # how many others equal an earlier one, among rows that share their times anyway
    late: Ints  # left out, as older than rows that had been taken
    old: Ints  # left out, since their times have been taken
    unsure: Ints  # those of the old that may instead be further events of the latest time


def in_order(rows: Timed, monitor: Monitor, edge: Ints, going_on: Collection[Any]) -> Sorted:
    """`edge` has the hashes of the rows that were taken at each stream's latest time.

    The streams in `going_on` have had new rows from this very input, so this is no replay.
    """
    order = np.arange(len(rows.times))
    if (rows.times[1:] < rows.times[:-1]).any():
        order = rows.times.argsort(kind="stable")
    streams = rows.by_stream(order) if monitor.rows else {}
    taken = {key: times for key in streams if len(times := monitor.times(key))}
    has_ties = any((own[-1000:][1:] == own[-1000:][:-1]).any() for own in taken.values())
    is_repeat, alike = _repeats(rows, has_ties)
    is_old, is_late, is_at_edge = np.zeros((3, len(is_repeat)), bool)
    for key, times in taken.items():
        own = streams[key][~is_repeat[streams[key]]]
        if key in going_on:
            is_late[own] = rows.times[own] < times[-1]
            if not has_ties and len(times) > 20:
                is_repeat[own] = np.isin(rows.hashes[own], edge)
        elif len(own):
            is_old[own], is_late[own] = _against(rows.times[own], rows.hashes[own], times, edge)
            is_at_edge[own] = rows.times[own] == times[-1]
    repeated, late, old = map(np.flatnonzero, (is_repeat, is_late, is_old))
    is_unsure = has_ties and is_at_edge[old].all()  # an older row would prove the overlap
    new = order[~(is_old | is_late | is_repeat)[order]]
    return Sorted(new, repeated, alike, late, old, old if is_unsure else old[:0])


def edge_after(rows: Timed, new: Ints, edge: Ints, owners: Ints) -> tuple[Ints, Ints]:
    """The edge once these rows are taken, and hashes of each of its rows' stream and time."""
    latest = np.zeros(len(rows.keys), np.int64)
    latest[rows.streams[new]] = new
    last = new[rows.times[new] == rows.times[latest[rows.streams[new]]]]
    streams = _stream_codes(rows)[rows.streams[last]]
    moments = mixed(streams, bits_of(rows.times[last]))
    is_kept = ~np.isin(owners[:, 0], streams) | np.isin(owners[:, 1], moments)
    owners = np.vstack([owners[is_kept], np.column_stack([streams, moments])])
    return np.append(edge[is_kept], rows.hashes[last]), owners


def _stream_codes(rows: Timed) -> Ints:
    return name_codes([*map(repr, rows.keys)])


def _moments(rows: Timed) -> Ints:
    return mixed(_stream_codes(rows)[rows.streams], bits_of(rows.times))


def bits_of(times: NDArray[Any]) -> Ints:
    """The same for one time, whether its column holds whole numbers or not."""
    return (times if times.dtype.kind == "M" else times.astype(np.float64)).view(np.int64)


def _repeats(rows: Timed, has_ties: bool) -> tuple[Bools, int]:
    """Which rows are copies, and how many others equal an earlier one."""
    none = np.zeros(len(rows.times), bool)
    if len(rows.keys) == 1 and (rows.times[1:] > rows.times[:-1]).all():
        return none, 0
    if (distinct := count_distinct(rows.hashes)) == len(none):
        return none, 0
    values = count_distinct(rows.values)
    if not has_ties and are_copies(len(none), distinct, count_distinct(_moments(rows)), values):
        return occurrences(rows.hashes) > 0, 0
    times = np.gcd.reduce(np.unique(rows.hashes, return_counts=True)[1])
    if distinct >= 20 and values > len(rows.keys) and times in (2, 3):
        raise ConformalError(
            f"every row is repeated {times} times, with its time. Remove the repeats."
        )
    return none, len(none) - distinct


def are_copies(rows: int, distinct: int, moments: int, values: int) -> bool:
    """Where rows have times of their own, an equal one is a copy. Elsewhere it may be an event.

    Events of a few values, several at a time, are often all equal, so many repeats tell of them.
    """
    return moments >= 0.99 * distinct and (distinct > 0.8 * rows or values > min(distinct / 2, 20))


def _against(
    times: NDArray[Any], hashes: Ints, taken: NDArray[Any], edge: Ints
) -> tuple[Bools, Bools]:
    """Which of one stream's rows, in order, have been taken, and which are late."""
    if (times.dtype.kind == "M") != (taken.dtype.kind == "M") or taken.dtype == object:
        raise ConformalError("its times are of another kind than those in the state.")
    taken = np.sort(taken[~np.isnan(taken)])
    counts = taken.searchsorted(times, "right") - taken.searchsorted(times, "left")
    is_old = np.arange(len(times)) - times.searchsorted(times) < counts
    is_old |= (times < taken[0]) & (len(taken) >= 2**17)
    at_edge = np.flatnonzero(times == taken[-1])
    if len(edge) and len(at_edge):  # only their cells tell rows of one time apart
        is_known = np.isin(numbered(hashes[at_edge]), numbered(edge))
        is_whole = times[0] < taken[-1]  # it has all rows of that time, perhaps corrected
        if not is_whole or is_known.sum() == counts[at_edge[0]]:
            is_old[at_edge] = is_known
    return is_old, ~is_old & (times < taken[-1])


class Gap(NamedTuple):
    stream: Any
    start: Any
    stop: Any  # None if the stream has not come back


def gaps(monitor: Monitor, new: dict[Any, int]) -> list[Gap]:
    """The long gaps before each stream's `new` latest rows, and the streams that are silent."""
    times = {key: monitor.times(key) for key in monitor.streams or [None]}
    times = {key: own for key, own in times.items() if len(own) > 3 and own.dtype != object}
    found, now = [], max((own[-1] for own in times.values()), default=0)
    for key, own in times.items():
        own = own[-new.get(key, 0) - 1000 :]
        spans = np.diff(np.append(own, now)).astype(np.float64)
        if len(usual := np.sort(spans[:-1][spans[:-1] > 0])) > 2:
            longest = LONG * max(usual[len(usual) // 2], usual[len(usual) * 9 // 10 - 1] / 2)
            for place in np.flatnonzero(spans > longest).tolist():
                if place >= len(own) - 1 - new.get(key, 0):
                    stop = own[place + 1].item() if place + 1 < len(own) else None
                    found.append(Gap(key, own[place].item(), stop))
    return found
