"""Tracks in any of the shapes that users hold them in."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data.batch import Tracks, width_of
from conformal_core.data.inputs import as_floats, as_list, as_tags
from conformal_core.types import ConformalError, Floats, unknown


class Given(NamedTuple):
    tracks: Tracks
    labels: list[Any]
    ids: list[Any] | None
    features: list[Any] | None = None  # the names of a table's columns, if there are several


def read(
    tracks: Any,
    labels: Any = None,
    ids: Any = None,
    groups: Any = None,
    columns: Sequence[Any] | None = None,
) -> Given:
    """Validate a list of tracks, a 2-D or 3-D array, or a long table."""
    names = list(tracks) if isinstance(tracks, dict) else list(getattr(tracks, "columns", ()))
    if names and (isinstance(ids, str) or isinstance(tracks, dict) or "track" in names):
        return _read_table(tracks, names, labels, ids, groups, columns)
    if isinstance(labels, str) or columns is not None:
        raise ConformalError('A long table needs a column "track", or ids="its name".')
    tracks = list(tracks) if isinstance(tracks, Iterator) else tracks
    ids = None if ids is None else as_list(ids, len(tracks), "ids")
    if isinstance(tracks, Tracks):
        batch = Tracks(as_floats(tracks.values), offsets := np.array(tracks.offsets, np.int64))
        if offsets[0] != 0 or offsets[-1] != len(batch.values) or (batch.lengths < 1).any():
            raise ConformalError(
                "A batch's offsets must rise from 0 to its number of measurements."
            )
    else:
        batch = _read_tracks(np.asarray(tracks) if names else tracks, ids)
    count = len(batch)
    batch.groups = as_tags(groups, count, "groups")
    return Given(batch, [None] * count if labels is None else as_list(labels, count, "labels"), ids)


def _read_tracks(tracks: Any, ids: list[Any] | None) -> Tracks:
    def name(number: int) -> str:
        return f"track {number if ids is None else ids[number]!r}"

    if isinstance(tracks, np.ndarray) and tracks.ndim > 1:
        lengths = np.full(len(tracks), tracks.shape[1])
        joined = tracks.reshape(lengths.sum(), *tracks.shape[2:])
    else:
        try:
            tracks = list(tracks)
            lengths = np.fromiter(map(len, tracks), np.int64, len(tracks))
            is_masked = np.ma.MaskedArray in set(map(type, tracks))
            join: Any = np.ma.concatenate if is_masked else np.concatenate
            joined = join(tracks) if len(tracks) and lengths.all() else np.empty(0)
        except (TypeError, ValueError) as error:
            raise ConformalError(
                f"Expected tracks, each a run of measurements of the same size: {error}"
            ) from error
        if joined.dtype.kind in "US":  # one piece of text has turned every number into text
            joined = np.concatenate([np.asarray(track, object) for track in tracks])
    if not lengths.all():
        raise ConformalError(f"{name(int(lengths.argmin()))} has no measurements.")
    offsets = np.concatenate([[0], np.cumsum(lengths)])

    def place(row: int) -> str:
        number = int(np.searchsorted(offsets, row, side="right")) - 1
        return f"{name(number)}, position {row - offsets[number]}"

    return Tracks(as_floats(joined, place), offsets)


def _read_table(
    table: Any, names: list[Any], labels: Any, ids: Any, groups: Any, columns: Sequence[Any] | None
) -> Given:
    """One row a measurement. Tracks come in the order of their first rows, and may interleave."""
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
    owners = as_list(table[ids], rows, "ids")
    if None in owners:
        raise ConformalError(f'row {owners.index(None)}, column "{ids}": the id is missing.')
    numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
    track_of = np.fromiter(map(numbers.__getitem__, owners), np.int64, rows)

    def one_each(role: Any, what: str) -> Any:
        if not isinstance(role, str):
            return None if role is None else as_list(role, len(numbers), what)
        found: dict[Any, Any] = dict.fromkeys(numbers)
        for owner, tag in dict.fromkeys(zip(owners, as_list(table[role], rows, what), strict=True)):
            if found[owner] is None:
                found[owner] = tag
            elif tag is not None:
                raise ConformalError(f"track {owner!r} has two {what}: {found[owner]!r}, {tag!r}.")
        return list(found.values())

    def column(name: Any) -> Any:
        return as_floats(table[name], lambda row: f'row {row}, column "{name}"')

    values = [column(name) for name in features]
    joined = values[0] if len(values) == 1 else np.column_stack(values)
    offsets = np.concatenate([[0], np.cumsum(np.bincount(track_of))])
    tags = as_tags(one_each(groups, "groups"), len(numbers), "groups")
    batch = Tracks(joined[np.argsort(track_of, kind="stable")], offsets, groups=tags)
    truth = one_each(labels, "labels") or [None] * len(numbers)
    return Given(batch, truth, list(numbers), features if len(features) > 1 else None)


def read_more(measurements: Any, track_id: Any, features: int | None) -> Floats:
    """One measurement of a live track, or several."""
    is_sized = hasattr(measurements, "__len__") and getattr(measurements, "ndim", 1) > 0
    values = read([measurements if is_sized else [measurements]], ids=[track_id]).tracks.values
    values = values[None] if values.ndim == 1 and features not in (1, None) else values
    if features not in (None, width := width_of(values)):
        raise ConformalError(f"track {track_id!r}: expected {features} features, not {width}.")
    return values


def in_order(values: Floats, names: list[Any], expected: list[Any]) -> Floats:
    """The columns of `values`, in the order in which they first came."""
    if sorted(names, key=str) != sorted(expected, key=str):
        raise ConformalError(f"Expected the feature columns {expected}, not {names}.")
    return np.ascontiguousarray(values[:, [names.index(name) for name in expected]])


def join(pieces: Sequence[Any], likelihoods: tuple[Any, ...]) -> Tracks:
    """Arrays of measurements that are already checked, as one batch."""
    offsets = np.cumsum([0, *map(len, pieces)])
    return Tracks(np.concatenate(pieces) if pieces else np.empty(0), offsets, likelihoods)


def split(tracks: Tracks) -> list[Any]:
    bounds = tracks.offsets.tolist()
    return [tracks.values[start:stop] for start, stop in itertools.pairwise(bounds)]
