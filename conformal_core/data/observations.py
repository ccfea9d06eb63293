"""A batch of a stream's rows, from any container, with the columns that have other roles."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data import frames
from conformal_core.data.batch import width_of
from conformal_core.data.inputs import as_floats, as_list, as_tags
from conformal_core.data.times import Times, as_times, is_time
from conformal_core.types import Bools, ConformalError, Floats, Ints


class Roles(NamedTuple):
    """Each is one item a row, the name of a table's column, or None."""

    labels: Any = None
    groups: Any = None
    times: Any = None
    by: Any = None  # may also be several names


class Keys(NamedTuple):
    places: Ints  # each row's, among `distinct`
    distinct: list[Any]


class Observations(NamedTuple):
    values: Floats  # NaN where missing
    columns: tuple[Any, ...] | None
    labels: NDArray[Any] | None
    groups: NDArray[Any] | None
    times: Times | None
    keys: Keys | None
    missing: dict[Any, Bools]  # for each column that lacks any value, the rows that do

    @property
    def is_skipped(self) -> Bools:
        return any_of(self.missing.values(), len(self.values))


def any_of(flags: Iterable[Bools], count: int) -> Bools:
    return functools.reduce(operator.or_, flags, np.zeros(count, bool))


def read_observations(table: Any, roles: Roles, columns: Any, skip_missing: bool) -> Observations:
    names, key_names = frames.names_in(table), _key_names(table, roles.by)
    named = [role for role in (roles.labels, roles.groups, roles.times) if isinstance(role, str)]
    if named and not names:
        raise ConformalError(f'"{named[0]}" can name a column only in a data frame.')
    labels, groups, times = (
        frames.column_of(table, role) if isinstance(role, str) else role
        for role in (roles.labels, roles.groups, roles.times)
    )
    columns = [columns] if isinstance(columns, str) else columns
    if names:
        free = [name for name in names if name not in (*named, *key_names)]
        dated = _dated(table, free)
        if times is None and len(dated) > 1:
            raise ConformalError(f"Which of {dated} is the time? Name it with times=.")
        times = table[dated[0]] if times is None and dated else times
        columns = [name for name in free if name not in dated] if columns is None else list(columns)
        cells = _select(table, columns)
    else:
        cells, name = table, getattr(table, "name", None)
        columns = [name] if columns is None and name not in (None, "") else columns
    if times is None and frames.library_of(table) == "pandas":
        index = getattr(table, "index", None)
        times = index if index is not None and _is_time_index(index) else None
    values = as_floats(cells, names=columns if names else None, allow_missing=skip_missing)
    count, width = len(values), width_of(values)
    if columns is not None:
        columns = tuple(as_list(columns, width, "column names")) if count else None
    missing = _missing_values(values, columns) if skip_missing else {}
    keys = None
    if roles.by is not None:
        parts = {name: frames.column_of(table, name) for name in key_names}
        parts = parts or {name: roles.by[name] for name in frames.names_in(roles.by)}
        parts = parts or {"by": roles.by}
        keys = _keys(parts, count, missing if skip_missing else None)

    def tags(items: Any, role: Any, what: str) -> NDArray[Any] | None:
        if items is not None and skip_missing:
            items = _filled(
                as_list(items, count, what), role if isinstance(role, str) else what, missing
            )
        return as_tags(items, count, what)

    return Observations(
        values=values,
        columns=columns,
        labels=tags(labels, roles.labels, "labels"),
        groups=tags(groups, roles.groups, "groups"),
        times=None if times is None else as_times(times, count),
        keys=keys,
        missing=missing,
    )


def _key_names(table: Any, by: Any) -> list[Any]:
    if isinstance(by, str):
        return [by]
    if not isinstance(by, list | tuple) or not (names := frames.names_in(table)):
        return []
    is_short = len(by) != len(table[names[0]])
    return list(by) if is_short or all(name in names for name in by) else []


def _dated(table: Any, names: list[Any]) -> list[Any]:
    if not isinstance(table, dict):  # a wide frame's types are far quicker to read than its columns
        kinds = dict(zip(table.columns, getattr(table, "dtypes", ()), strict=False))
        numeric = {kind for kind in set(kinds.values()) if str(kind)[0].lower() in "fiub"}
        names = [name for name in names if kinds.get(name) not in numeric]
    return [name for name in names if is_time(table[name])]


def _is_time_index(index: Any) -> bool:
    return index.dtype.kind == "m" or is_time(index)


def _select(table: Any, columns: list[Any]) -> Any:
    if not columns:
        raise ConformalError("The table has no column to watch.")
    if not isinstance(table, dict) and columns == frames.names_in(table):
        return table
    chosen = [frames.column_of(table, name) for name in columns]
    return list(zip(*chosen, strict=True)) if isinstance(table, dict) else table[columns]


def _missing_values(values: Floats, columns: tuple[Any, ...] | None) -> dict[Any, Bools]:
    is_missing = np.isnan(values).reshape(len(values), width_of(values))
    lacking = np.flatnonzero(is_missing.any(axis=0)).tolist()
    return {columns[place] if columns else place: is_missing[:, place] for place in lacking}


def _filled(items: list[Any], name: Any, missing: dict[Any, Bools]) -> list[Any]:
    """The items, with any present one standing in for those in rows that will be left out."""
    if None not in items:
        return items
    missing[name] = np.array([item is None for item in items])
    present = next((item for item in items if item is not None), 0)
    return [present if item is None else item for item in items]


def _keys(parts: dict[Any, Any], count: int, missing: dict[Any, Bools] | None) -> Keys:
    joint, found = np.zeros(count, np.int64), []
    for name, items in parts.items():
        places, distinct = frames.factorize(items, count, "keys")
        if None in distinct:
            is_missing = places == distinct.index(None)
            if missing is None:
                raise ConformalError(f'position {is_missing.argmax()}: "{name}" is missing.')
            missing[name] = is_missing
        if len(parts) == 1:
            return Keys(places, distinct)
        found.append(Keys(places, distinct))
        _, firsts, joint = np.unique(joint * len(distinct) + places, True, True)
    columns = ([part.distinct[place] for place in part.places[firsts].tolist()] for part in found)
    return Keys(joint, list(zip(*columns, strict=True)))
