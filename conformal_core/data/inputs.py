"""Validate what users pass in, once, and make a private copy of it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformal_core.interfaces import NonconformityMeasure
from conformal_core.types import ConformalError, Floats, name_of


def as_floats(
    values: Any,
    place: Callable[[int], str] = "position {}".format,
    names: Sequence[Any] | None = None,
    allow_missing: bool = False,
) -> Floats:
    """Finite numbers as (n,) or (n, features), or NaN where allowed. One column becomes (n,)."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        given = np.asarray(values if hasattr(values, "__len__") else list(values))
    except (TypeError, ValueError) as error:
        raise ConformalError(f"Expected numbers, or rows of equal length: {error}") from error
    if given.ndim not in (1, 2) or (given.ndim == 2 and given.shape[1] == 0 < len(given)):
        raise ConformalError(f"Expected numbers, or rows of numbers, not shape {given.shape}.")
    if given.dtype.kind == "M":
        raise ConformalError("Expected numbers, not dates. Pass those as times.")
    if given.dtype.kind not in "biuf":
        cells = np.asarray(values if given.dtype.kind in "US" else given, object)
        given = np.vectorize(_float_or_infinity, otypes=[float])(cells)
    else:
        cells = given
    floats = np.array(given, np.float64, order="C")
    is_good = ~np.isinf(floats) if allow_missing else np.isfinite(floats)
    if np.count_nonzero(is_good) < is_good.size:
        where = tuple(np.argwhere(~is_good)[0].tolist())
        column = "" if len(where) < 2 else f", column {names[where[1]] if names else where[1]!r}"
        raise ConformalError(f"{place(where[0])}{column}: {cells[where]} is not a finite number.")
    return floats[:, 0] if floats.shape[1:] == (1,) else floats


def _float_or_infinity(cell: Any) -> float:
    """NaN for a missing value, and infinity for anything else that is no number."""
    if cell is None or type(cell).__name__ == "NAType":
        return np.nan
    try:
        return np.inf if isinstance(cell, str | bytes | complex) else float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.inf


def as_list(items: Any, count: int, what: str) -> list[Any]:
    """`count` plain Python objects, with None for each kind of missing value."""
    if isinstance(items, str) or not hasattr(items, "__iter__"):
        raise ConformalError(f"Expected a list of {what}, not {items!r:.80}.")
    listed = items.tolist() if hasattr(items, "tolist") else list(items)
    if len(listed) != count:
        raise ConformalError(f"Expected {count} {what}, but got {len(listed)}.")
    if set(map(type, listed)) <= {int, str, type(None)}:
        return listed
    return [plain(item) for item in listed]


def plain(item: Any) -> Any:
    """A numpy scalar as a Python one, and NaN or pandas' NA as None."""
    if type(item) in (int, str) or item is None:
        return item
    item = item.item() if isinstance(item, np.generic) else item
    if not isinstance(item, Hashable):
        raise ConformalError(f"{item!r:.80} cannot be a label, a group or an id.")
    return None if type(item).__name__ == "NAType" or item != item else item


def as_tags(items: Any, count: int, what: str) -> NDArray[Any] | None:
    """Labels or groups for a plugin, none of them missing."""
    if items is None:
        return None
    if isinstance(items, np.ndarray) and items.dtype.kind in "iub" and items.shape == (count,):
        return np.array(items)
    listed = as_list(items, count, what)
    if None in listed:
        raise ConformalError(f"position {listed.index(None)}: one of the {what} is missing.")
    is_numeric = set(map(type, listed)) <= {int, float, bool}
    return np.array(listed) if is_numeric else np.fromiter(listed, object, count)


def check_accepts(measure: NonconformityMeasure, *inputs: str) -> None:
    if not set(inputs) & set(measure.accepts):
        job = "classifier" if "values" in inputs else "monitor"
        raise ConformalError(
            f'The measure "{name_of(type(measure))}" takes {" or ".join(measure.accepts)}, '
            f"not {' or '.join(inputs)}. It is for a {job}."
        )
