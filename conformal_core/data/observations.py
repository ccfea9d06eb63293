"""A batch of a stream's rows, from any container, with the columns that have other roles."""

import contextlib
import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data import frames
from conformal_core.data.batch import width_of
from conformal_core.data.cells import Cells, Levels, Types, read_cells
from conformal_core.data.inputs import as_floats, as_list, as_tags, plain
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
    levels: dict[Any, Levels]  # for each categorical column
    is_unplaced: Bools | None = None  # rows that lack a key, a group or a label to be ranked by
    is_labelled: Bools | None = None  # where only some rows have their labels yet

    @property
    def names(self) -> tuple[Any, ...]:
        return self.columns or tuple(range(width_of(self.values)))

    def cells(self, name: Any) -> NDArray[Any]:
        """One column, with any categories by name."""
        column = self.values if self.values.ndim == 1 else self.values[:, self.names.index(name)]
        if name not in self.levels:
            return column
        return np.fromiter(map(self.levels[name].get, column.tolist()), object, len(column))

    @property
    def is_skipped(self) -> Bools:
        """The rows of which no value can be used."""
        is_blank = np.isnan(np.atleast_2d(self.values.T)).all(axis=0)
        return np.asarray(is_blank if self.is_unplaced is None else is_blank | self.is_unplaced)


class Reading(NamedTuple):
    skip_missing: bool = False
    types: Types | None = None  # None if every column must be numeric
    late_labels: bool = False


def any_of(flags: Iterable[Bools], count: int) -> Bools:
    return functools.reduce(operator.or_, flags, np.zeros(count, bool))


def read_observations(table: Any, roles: Roles, columns: Any, reading: Reading) -> Observations:
    names, key_names = frames.names_in(table), key_names_in(table, roles.by)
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
        settled = {*reading.types.categorical, *reading.types.numeric} if reading.types else ()
        dated = dated_columns(table, [name for name in free if name not in settled])
        if times is None and len(dated) > 1:
            raise ConformalError(f"Which of {dated} is the time? Name it with times=.")
        times = table[dated[0]] if times is None and dated else times
        columns = [name for name in free if name not in dated] if columns is None else list(columns)
        if stray := [name for name in columns if name in dated]:
            raise ConformalError(f"Expected numbers, not dates, in {stray}. Pass those as times.")
        cells = _select(table, columns)
    else:
        cells, name = _sized(table), getattr(table, "name", None)
        columns = [name] if columns is None and name not in (None, "") else columns
    if times is None and frames.library_of(table) == "pandas":
        index = getattr(table, "index", None)
        times = index if index is not None and _is_time_index(index) else None
    values, levels = _cells(cells, columns, reading)
    count, lacking = len(values), dict[Any, Bools]()
    columns = tuple(map(plain, columns)) if columns is not None and count else None
    keys = None
    if roles.by is not None:
        parts = {name: frames.column_of(table, name) for name in key_names}
        parts = parts or {name: roles.by[name] for name in frames.names_in(roles.by)}
        keys = keys_of(parts or {"by": roles.by}, count, lacking if reading.skip_missing else None)
    awaited: dict[Any, Bools] = {}
    left_out = lacking if reading.skip_missing else None
    labels = _tags(
        labels, roles.labels, "labels", count, awaited if reading.late_labels else left_out
    )
    groups = _tags(groups, roles.groups, "groups", count, left_out)
    return Observations(
        values=values,
        columns=columns,
        labels=labels,
        groups=groups,
        times=None if times is None else as_times(times, count),
        keys=keys,
        missing=(_missing_values(values, columns) if reading.skip_missing else {}) | lacking,
        levels=levels,
        is_unplaced=any_of(lacking.values(), count) if lacking else None,
        is_labelled=~any_of(awaited.values(), count) if awaited else None,
    )


def _sized(cells: Any) -> Any:
    """Plain numbers as an array, so that they need not be looked through for text."""
    if hasattr(cells, "dtype") or not isinstance(cells, Iterable):
        return cells
    cells = cells if hasattr(cells, "__len__") else list(cells)
    with contextlib.suppress(TypeError, ValueError):
        if (array := np.asarray(cells)).dtype.kind in "biuf":
            return array
    return cells


def _cells(cells: Any, columns: Any, reading: Reading) -> Cells:
    if columns is not None and len(shape := np.shape(cells[:1])) in (1, 2) and shape[0]:
        as_list(columns, 1 if len(shape) == 1 else shape[1], "column names")
    names = list(columns) if columns is not None else None
    if reading.types is None:
        return Cells(as_floats(cells, names=names, allow_missing=reading.skip_missing), {})
    return read_cells(cells, names, reading.types, reading.skip_missing)


def _tags(
    items: Any, role: Any, what: str, count: int, missing: dict[Any, Bools] | None
) -> NDArray[Any] | None:
    if items is not None and missing is not None:
        name = role if isinstance(role, str) else what
        items = _filled(as_list(items, count, what), name, missing)
    return as_tags(items, count, what)


def key_names_in(table: Any, by: Any) -> list[Any]:
    if isinstance(by, str):
        return [by]
    if not isinstance(by, list | tuple) or not (names := frames.names_in(table)):
        return []
    is_short = len(by) != len(table[names[0]])
    return list(by) if is_short or all(name in names for name in by) else []


def dated_columns(table: Any, names: list[Any]) -> list[Any]:
    if not isinstance(table, dict):  # a wide frame's types are far quicker to read than its columns
        kinds = dict(zip(table.columns, getattr(table, "dtypes", ()), strict=False))
        numeric = {kind for kind in set(kinds.values()) if frames.is_numeric(kind)}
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
    return _sized(list(zip(*chosen, strict=True))) if isinstance(table, dict) else table[columns]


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


def keys_of(parts: dict[Any, Any], count: int, missing: dict[Any, Bools] | None) -> Keys:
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
