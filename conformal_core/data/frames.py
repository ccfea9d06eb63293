"""pandas and polars frames, and dicts of columns, without importing either library first."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformal_core.compiled import helper
from conformal_core.data.inputs import as_list
from conformal_core.types import ConformalError, Ints, unknown

LIBRARIES = ("pandas", "polars")
NUMERIC = ("float", "double", "int", "uint", "bool", "decimal", "duration")


def library_of(container: Any) -> str | None:
    name = type(container).__module__.partition(".")[0]
    return name if name in LIBRARIES else None


def names_in(table: Any) -> list[Any]:
    """A table's column names, or none for anything else."""
    return list(table) if isinstance(table, dict) else list(getattr(table, "columns", ()))


def is_numeric(dtype: Any) -> bool:
    """Whether a numpy, pandas or polars type is for numbers or booleans."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biuf"
    return str(dtype).lower().startswith(NUMERIC) and not str(dtype).startswith("interval")


def column_of(table: Any, name: Any) -> Any:
    if name not in (names := names_in(table)):
        raise unknown("column", name, names)
    return table[name]


def from_records(table: Any) -> Any:
    """A list of dicts as a dict of columns. Anything else is left as it is."""
    if not (isinstance(table, list) and table and all(isinstance(row, dict) for row in table)):
        return table
    return {
        name: [row.get(name) for row in table] for name in {key: 0 for row in table for key in row}
    }


def without(table: Any, name: Any) -> Any:
    rest = [other for other in names_in(table) if other != name]
    return {other: table[other] for other in rest} if isinstance(table, dict) else table[rest]


def factorize(items: Any, count: int, what: str) -> tuple[Ints, list[Any]]:
    """Each item's place among the distinct ones, and those, in the order in which they came."""
    if library_of(items) == "polars" and 0 < len(items) == count and _has_codes(items.dtype):
        places, firsts = _renumbered(_codes(items))
        return places, items.gather(firsts).to_list()
    if _are_codes(items, count):
        places, firsts = _renumbered(np.array(items, np.int64))
        return places, np.asarray(items)[firsts].tolist()
    listed = as_list(items, count, what)
    numbers = {item: number for number, item in enumerate(dict.fromkeys(listed))}
    return np.fromiter(map(numbers.__getitem__, listed), np.int64, count), list(numbers)


def _has_codes(dtype: Any) -> bool:
    return bool(dtype.is_integer()) or str(dtype).startswith(("String", "Categorical", "Enum"))


def _are_codes(items: Any, count: int) -> bool:
    """Whether these are numpy's integers, and small enough to index a table."""
    if not isinstance(dtype := getattr(items, "dtype", None), np.dtype) or dtype.kind not in "iu":
        return False
    is_plain = items.shape == (count,) and count > 0 and not np.ma.isMaskedArray(items)
    return bool(is_plain and items.min() >= 0 and items.max() <= count)


def _codes(items: Any) -> Ints:
    """polars gives each category a small number, so only the distinct ones become objects."""
    import polars as pl

    coded = items
    if items.dtype not in (pl.Categorical, pl.Enum):
        coded = items.cast(pl.String).cast(pl.Categorical(pl.Categories.random()))
    codes = coded.to_physical()
    missing = (codes.max() or 0) + 1
    parts = [part.cast(pl.UInt32).fill_null(missing).to_numpy() for part in codes.get_chunks()]
    return np.concatenate(parts, dtype=np.int64)


def _renumbered(codes: Ints) -> tuple[Ints, Ints]:
    """The codes, changed to count in the order in which they come, and each one's first row."""
    numbers = np.zeros(codes.max() + 1, np.int64)
    firsts = np.empty(min(len(numbers), len(codes)), np.int64)
    return codes, firsts[: _renumber(codes, numbers, firsts)]


@helper
def _renumber(codes: Ints, numbers: Ints, firsts: Ints) -> int:
    distinct = 0
    for row in range(len(codes)):
        if not numbers[codes[row]]:
            firsts[distinct] = row
            distinct += 1
            numbers[codes[row]] = distinct
        codes[row] = numbers[codes[row]] - 1
    return distinct


def grouped(places: Ints, sizes: Ints) -> Ints:
    """The rows of place 0 in their order, then those of place 1, and so on. `sizes` counts them."""
    order = np.empty(len(places), np.int64)
    _counting_sort(places, np.cumsum(sizes) - sizes, order)
    return order


def rows_by_place(rows: Ints, places: Ints, count: int) -> list[Ints]:
    """For each of `count` places, those of the rows that have it, in their order."""
    sizes = np.bincount(places, minlength=count)
    return np.split(rows[grouped(places, sizes)], sizes.cumsum()[:-1])


@helper
def _counting_sort(places: Ints, starts: Ints, order: Ints) -> None:
    for row in range(len(places)):
        order[starts[places[row]]] = row
        starts[places[row]] += 1


def make_frame(columns: Mapping[str, Any], library: str) -> Any:
    """A frame of arrays and lists. In polars, objects that it has no type for become text."""
    if library not in LIBRARIES:
        raise unknown("library", library, LIBRARIES)
    try:
        module = importlib.import_module(library)
    except ImportError as error:
        raise ConformalError(f"That needs {library}: pip install {library}.") from error
    if library == "pandas":
        return module.DataFrame(columns)
    return module.DataFrame([_series(module, name, cells) for name, cells in columns.items()])


def _series(polars: Any, name: str, cells: Any) -> Any:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "mM":
        unit = np.datetime_data(cells.dtype)[0]  # polars has no seconds, minutes or months
        cells = (
            cells if unit in ("D", "ms", "us", "ns") else cells.astype(f"{cells.dtype.kind}8[us]")
        )
    cells = cells.tolist() if getattr(cells, "dtype", None) == object else cells  # noqa: E721
    try:
        series = polars.Series(name, cells, nan_to_null=True)
        if series.dtype != polars.Object:
            return series
    except (TypeError, ValueError, OverflowError):
        pass
    return polars.Series(name, [None if cell is None else str(cell) for cell in cells])
