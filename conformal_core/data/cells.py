"""A table's cells as one array of floats, in which a category is a hash of its name.

A hash depends on nothing but the name, so ranking by it is exact for any number of categories.
"""

import hashlib
import numbers
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import frames
from conformal_core.data.inputs import as_floats
from conformal_core.types import ConformalError, Floats

NUMBER = re.compile(r"\s*[-+−]?[$€£¥]?\s?(\d[\d.,' \u00a0]*|[.,]\d+)(e[-+]?\d+)?\s*", re.I)
QUANTITY = re.compile(NUMBER.pattern + r"([^\d\s]{1,4})?\s*", re.I)  # with any unit
WHOLE = re.compile(r"^(-?\d+)\.0+$")
FEW = 20  # so few distinct quantities, such as "8 GB", are categories
Levels = dict[float, Any]  # each category's name by its code, with the commonest last


class Types(NamedTuple):
    """What is settled of the columns, by name. Any other's type is read from its cells."""

    categorical: Collection[Any] = ()
    numeric: Collection[Any] = ()


class Cells(NamedTuple):
    values: Floats  # NaN where missing
    levels: dict[Any, Levels]  # for each categorical column


def code_of(name: Any) -> float:
    """A number in [0, 1). 7, 7.0, "7" and "7.0" are one category."""
    text = WHOLE.sub(r"\1", str(name))
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


def hold_numbers(texts: Sequence[str], counts: Any) -> bool:
    """Whether a column with so many of each of these texts is meant to be numeric."""
    pattern = NUMBER if len(texts) <= FEW else QUANTITY
    is_number = [pattern.fullmatch(text) is not None for text in texts]
    return bool(2 * np.dot(is_number, counts) >= np.sum(counts))


def read_cells(cells: Any, names: Sequence[Any] | None, types: Types, skip_missing: bool) -> Cells:
    """`names` are the columns', or else they go by their places."""
    columns, is_table = _columns_to_look_at(cells, names, types)
    coded = {}
    for place, column in columns.items():
        name = place if names is None else names[place]
        if name not in types.numeric and (found := _coded(column, name, types, skip_missing)):
            coded[place] = name, *found
    if not coded:
        return Cells(as_floats(cells, names=names, allow_missing=skip_missing), {})
    width = len(frames.names_in(cells)) or len(columns)
    values = np.empty((len(next(iter(columns.values()))), width))
    for place, (_, codes, _) in coded.items():
        values[:, place] = codes
    if rest := [place for place in range(width) if place not in coded]:
        named = rest if names is None else [names[place] for place in rest]
        table = cells[named] if is_table else np.column_stack([columns[n] for n in rest])
        floats = as_floats(table, names=named, allow_missing=skip_missing)
        values[:, rest] = floats.reshape(len(values), len(rest))
    levels = {name: own for name, _, own in coded.values()}
    return Cells(values[:, 0] if width == 1 else values, levels)


def _columns_to_look_at(
    cells: Any, names: Sequence[Any] | None, types: Types
) -> tuple[dict[int, Any], bool]:
    """Those that may be categorical, by place, and whether they are a frame's."""
    if frames.library_of(cells) and frames.names_in(cells):
        kinds = enumerate(zip(cells.columns, cells.dtypes, strict=True))
        return {
            place: cells[name]
            for place, (name, kind) in kinds
            if name in types.categorical or not frames.is_numeric(kind)
        }, True
    if not types.categorical and frames.is_numeric(getattr(cells, "dtype", object)):
        return {}, False
    if frames.library_of(cells):
        return {0: cells}, False
    table = np.asarray(cells, object)
    if table.ndim not in (1, 2) or not table.size or isinstance(table.flat[0], list | np.ndarray):
        return {}, False
    columns = dict(enumerate(table.reshape(len(table), -1).T))
    return columns if names is None or len(names) == len(columns) else {}, False


def _coded(
    column: Any, name: Any, types: Types, skip_missing: bool
) -> tuple[Floats, Levels] | None:
    """A column's codes and their names, or None if it holds numbers."""
    kind = str(getattr(column, "dtype", "")).lower()
    is_stated = name in types.categorical or kind.startswith(("categor", "enum", "dictionary"))
    if not is_stated and isinstance(next(iter(column), 0), int | float) and not _has_text(column):
        return None
    places, distinct = frames.factorize(column, len(column), "values")
    counts = np.bincount(places, minlength=len(distinct))
    present = [place for place in counts.argsort().tolist() if distinct[place] is not None]
    if not is_stated and not _are_categories([distinct[n] for n in present], counts[present], name):
        return None
    if None in distinct and not skip_missing:
        where = (places == distinct.index(None)).argmax()
        raise ConformalError(
            f"position {where}, column {name!r}: the value is missing. "
            "Pass skip_missing=True to leave such cells out."
        )
    codes = np.array([np.nan if one is None else code_of(one) for one in distinct], np.float64)
    return codes[places], {codes.item(place): distinct[place] for place in present}


def _has_text(column: Any) -> bool:
    return any(issubclass(kind, str) for kind in set(map(type, column)))


def _are_categories(distinct: list[Any], counts: Any, name: Any) -> bool:
    if not distinct or any(isinstance(one, numbers.Number) for one in distinct):
        return False
    texts = [*map(str, distinct)]
    if all(text.isdigit() for text in texts) or not hold_numbers(texts, counts):
        return True
    odd = next((text for text in texts if not NUMBER.fullmatch(text)), None)
    cause = f"{odd!r:.60} is not a number" if odd else f"{texts[0]!r:.60} is a number as text"
    raise ConformalError(
        f"column {name!r}: {cause}. Convert the column to numbers, or name it in categorical=."
    )
