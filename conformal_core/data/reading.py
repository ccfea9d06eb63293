"""Tracks in any of the shapes that users hold them in."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.data import axes, frames, named
from conformal_core.data.batch import Tracks, width_of
from conformal_core.data.inputs import as_floats, as_list, as_tags
from conformal_core.state.validation import floats, indices, require
from conformal_core.types import Bools, ConformalError, Floats, Ints, unknown


class Given(NamedTuple):
    tracks: Tracks
    labels: list[Any]
    ids: list[Any] | None
    features: tuple[Any, ...] | None = None  # the names of a table's columns
    skipped: int = 0  # measurements left out for a missing value
    library: str | None = None


class Layout(NamedTuple):
    """Each is one item a track, the name of a long table's column, or None."""

    labels: Any = None
    ids: Any = None
    groups: Any = None
    columns: Sequence[Any] | None = None  # a table's features
    axes: str | None = None
    features: int | None = None  # how many a measurement has, if that is known
    known: named.Known = named.Known()


NO_LAYOUT = Layout()


def read(tracks: Any, layout: Layout = NO_LAYOUT, skip_missing: bool = False) -> Given:
    """Validate a list of tracks, a 2-D or 3-D array, or a long table."""
    labels, ids, groups, columns, *_ = layout
    names, library = frames.names_in(tracks), frames.library_of(tracks)
    is_long = isinstance(ids, str) or "track" in names
    if names and not is_long and layout.axes == axes.ROWS:
        table = {name: tracks[name] for name in names} | {"track": np.arange(len(tracks[names[0]]))}
        given = _read_table(table, list(table), layout._replace(ids=None), skip_missing)
        own = None if ids is None else as_list(ids, len(table["track"]), "ids")
        return given._replace(ids=own and [own[row] for row in given.ids or ()], library=library)
    if (
        not names
        and ids is None
        and "track" in frames.names_in(records := frames.from_records(tracks))
    ):
        return read(records, layout, skip_missing)  # or each row would pass for a track
    if names and (is_long or isinstance(tracks, dict)):
        return _read_table(tracks, names, layout, skip_missing)._replace(library=library)
    if isinstance(labels, str) or columns is not None:
        raise ConformalError(
            'A long table needs a column "track", or ids="its name". '
            'If each row is a track of its own, pass layout="rows".'
        )
    tracks = list(tracks) if isinstance(tracks, Iterator) else tracks
    features = None
    if not isinstance(tracks, Tracks):
        tracks, features = named.in_order(tracks, layout.known, layout.axes, layout.features)
    ids = None if ids is None else as_list(ids, len(tracks), "ids")
    if isinstance(tracks, Tracks):
        batch = Tracks(
            as_floats(tracks.values, allow_missing=skip_missing),
            offsets := np.array(tracks.offsets, np.int64),
        )
        if offsets[0] != 0 or offsets[-1] != len(batch.values) or (batch.lengths < 1).any():
            raise ConformalError(
                "A batch's offsets must rise from 0 to its number of measurements."
            )
    else:
        batch = _read_tracks(tracks, ids, skip_missing)
    count, size = len(batch), len(batch.values)
    batch = _without_missing(batch, ids) if skip_missing else batch
    batch.groups = as_tags(groups, count, "groups")
    truth = [None] * count if labels is None else as_list(labels, count, "labels")
    return Given(batch, truth, ids, features, size - len(batch.values), library)


def _is_whole(values: Floats) -> Bools:
    return np.asarray(~np.isnan(values).reshape(len(values), width_of(values)).any(axis=1))


def _without_missing(tracks: Tracks, ids: list[Any] | None) -> Tracks:
    kept = np.flatnonzero(_is_whole(tracks.values))
    shorter = Tracks(tracks.values[kept], kept.searchsorted(tracks.offsets))
    if not shorter.lengths.all():
        number = int(shorter.lengths.argmin())
        raise ConformalError(f"track {ids[number] if ids else number!r} has only missing values.")
    return shorter


def _read_tracks(tracks: Any, ids: list[Any] | None, allow_missing: bool) -> Tracks:
    def name(number: int) -> str:
        return f"track {number if ids is None else ids[number]!r}"

    if isinstance(tracks, np.ndarray) and tracks.ndim > 1:
        lengths = np.full(len(tracks), tracks.shape[1])
        joined = tracks.reshape(lengths.sum(), *tracks.shape[2:])
    else:
        try:
            tracks = list(tracks)
            lengths = np.fromiter(map(len, tracks), np.int64, len(tracks))
            joined = (
                np.concatenate(tracks)
                if tracks and np.count_nonzero(lengths) == len(tracks)
                else np.empty(0)
            )
            if type(joined) is not np.ndarray:  # it has lost any masks
                joined = np.ma.concatenate(tracks)  # type: ignore[no-untyped-call]
        except (TypeError, ValueError) as error:
            raise ConformalError(
                f"Expected tracks, each a run of measurements of the same size: {error}"
            ) from error
        if joined.dtype.kind in "US":  # one piece of text has turned every number into text
            joined = np.concatenate([np.asarray(track, object) for track in tracks])
    if np.count_nonzero(lengths) < len(lengths):
        raise ConformalError(f"{name(int(lengths.argmin()))} has no measurements.")
    lengths.cumsum(out=(offsets := np.zeros(len(lengths) + 1, np.int64))[1:])

    def place(row: int) -> str:
        number = int(np.searchsorted(offsets, row, side="right")) - 1
        return f"{name(number)}, position {row - offsets[number]}"

    return Tracks(as_floats(joined, place, None, allow_missing), offsets)


def _read_table(table: Any, names: list[Any], layout: Layout, skip_missing: bool) -> Given:
    """One row a measurement. Tracks come in the order of their first rows, and may interleave."""
    labels, ids, groups, columns, *_ = layout
    ids = "track" if ids is None else ids
    labels = "label" if labels is None and "label" in names else labels
    roles = [role for role in (ids, labels, groups) if isinstance(role, str)]
    columns = [columns] if isinstance(columns, str) else [] if columns is None else list(columns)
    features = list(columns or [name for name in names if name not in [*roles, "label"]])
    for name in roles + features:
        if name not in names:
            raise unknown("column", name, names)
    if not features:
        raise ConformalError("The table has no column of measurements.")
    rows = len(table[ids])
    track_of, owners = frames.factorize(table[ids], rows, "ids")
    values = _measurements(table, features, skip_missing)
    is_kept = _is_whole(values) if skip_missing else np.ones(rows, bool)
    orphans = owners.index(None) if None in owners else None
    if orphans is not None:
        is_orphan = track_of == orphans
        if not skip_missing:
            raise ConformalError(f'row {is_orphan.argmax()}, column "{ids}": the id is missing.')
        is_kept &= ~is_orphan
    kept = slice(None) if is_kept.all() else is_kept
    lengths = np.bincount(track_of[kept], minlength=len(owners))
    is_present = lengths > 0  # a track with only missing values is left out

    def present(items: list[Any]) -> list[Any]:
        return list(itertools.compress(items, is_present.tolist()))

    def one_each(role: Any, what: str) -> Any:
        if role is None:
            return None
        if not isinstance(role, str):
            found = as_list(role, len(owners) - (orphans is not None), what)
            return present(found if orphans is None else [*found[:orphans], None, *found[orphans:]])
        tag_of, tags = frames.factorize(table[role], rows, what)
        blank = tags.index(None) if None in tags else len(tags)
        own = np.full(len(owners), blank)
        if (row := _first_conflict(track_of, is_present, tag_of, blank, own)) >= 0:
            both = f"{tags[own[track_of[row]]]!r}, {tags[tag_of[row]]!r}"
            raise ConformalError(f"track {owners[track_of[row]]!r} has two {what}: {both}.")
        return np.fromiter([*tags, None], object)[own[is_present]].tolist()

    track_ids = present(owners)
    tags = as_tags(one_each(groups, "groups"), len(track_ids), "groups")
    truth = one_each(labels, "labels") or [None] * len(track_ids)
    values, track_of = values[kept], track_of[kept]
    if (track_of[1:] < track_of[:-1]).any():
        values = values[frames.grouped(track_of, lengths)]
    batch = Tracks(values, np.concatenate([[0], np.cumsum(lengths[is_present])]), groups=tags)
    return Given(batch, truth, track_ids, tuple(features), rows - len(values))


def _measurements(table: Any, features: list[Any], allow_missing: bool) -> Floats:
    def column(name: Any) -> Floats:
        return as_floats(table[name], lambda n: f'row {n}, column "{name}"', None, allow_missing)

    columns = [column(name) for name in features]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


@helper
def _first_conflict(track_of: Ints, is_present: Bools, tag_of: Ints, blank: int, own: Ints) -> int:
    """Give each track its first tag in `own`. Returns the first row with another, or -1."""
    for row in range(len(track_of)):
        track, tag = track_of[row], tag_of[row]
        if tag != blank and tag != own[track] and is_present[track]:
            if own[track] != blank:
                return row
            own[track] = tag
    return -1


def read_more(
    measurements: Any, track_id: Any, layout: Layout, skip_missing: bool
) -> tuple[Floats, named.Names | None]:
    """One measurement of a live track or several, less any missing, and any names that are new."""
    features = layout.features
    rows, names = named.rows_of(measurements, layout.known, layout.axes, features)
    if rows is not None:
        measurements = rows
    elif (features or layout.axes) and layout.axes != axes.ROWS and axes.is_matrix(measurements):
        measurements = axes.in_order([measurements], layout.axes, features)[0]
    is_sized = hasattr(measurements, "__len__") and getattr(measurements, "ndim", 1) > 0
    run = measurements if is_sized else [measurements]
    values = _read_tracks([run], [track_id], skip_missing).values
    values = values[None] if values.ndim == 1 and features not in (1, None) else values
    if features not in (None, width := width_of(values)):
        raise ConformalError(f"track {track_id!r}: expected {features} features, not {width}.")
    return values[_is_whole(values)] if skip_missing else values, names


def join(pieces: Sequence[Any], likelihoods: tuple[Any, ...]) -> Tracks:
    """Arrays of measurements that are already checked, as one batch."""
    offsets = np.cumsum([0, *map(len, pieces)])
    return Tracks(np.concatenate(pieces) if pieces else np.empty(0), offsets, likelihoods)


def split(tracks: Tracks) -> list[Any]:
    bounds = tracks.offsets.tolist()
    return [tracks.values[start:stop] for start, stop in itertools.pairwise(bounds)]


def saved(pieces: Sequence[Floats]) -> dict[str, Any]:
    tracks = join(pieces, ())
    return {"values": tracks.values, "offsets": tracks.offsets}


def restored(saved: dict[str, Any]) -> list[Floats]:
    values = floats(saved["values"], min(max(saved["values"].ndim, 1), 2))
    offsets = indices(saved["offsets"], len(saved["offsets"]), len(values) + 1)
    require((np.diff(offsets) > 0).all(), "tracks")
    return split(Tracks(values, offsets))
