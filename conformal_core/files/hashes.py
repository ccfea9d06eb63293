"""A number for each row that depends on its cells alone, in every release and on every machine."""

import numpy as np
import polars as pl

from conformal_core.data.cells import code_of
from conformal_core.types import Floats, Ints


def row_hashes(numbers: Floats, texts: list[pl.Series]) -> Ints:
    """`numbers` is (rows, columns)."""
    found = np.zeros(len(numbers), np.int64)
    for column in np.where(np.isnan(numbers), np.inf, numbers + 0.0).T:
        found = mixed(found, np.ascontiguousarray(column).view(np.int64))
    for cells in texts:
        found = mixed(found, codes(cells))
    return found


def codes(cells: pl.Series) -> Ints:
    cells = cells.cast(pl.String).fill_null("")
    distinct = cells.unique()
    known = [int(code_of(f"'{name}'") * 2**48) for name in distinct]  # quoted, so "1" is not "1.0"
    return (
        cells.replace_strict(distinct, known, return_dtype=pl.Int64).to_numpy()
        if len(cells)
        else np.zeros(0, np.int64)
    )


def mixed(first: Ints, second: Ints) -> Ints:
    """By SplitMix64's finaliser."""
    bits = (
        first.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        + second.astype(np.uint64)
        + np.uint64(1)
    )
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray((bits ^ (bits >> np.uint64(31))).view(np.int64))


def numbered(hashes: Ints) -> Ints:
    """Hashes that tell equal rows apart, by how many of them came before."""
    return mixed(hashes, occurrences(hashes))


def occurrences(hashes: Ints) -> Ints:
    """For each, how many equal ones came before it."""
    order = hashes.argsort(kind="stable")
    ordered, places, found = hashes[order], np.arange(len(hashes)), np.empty(len(hashes), np.int64)
    is_first = np.append(True, ordered[1:] != ordered[:-1])[: len(hashes)]
    found[order] = places - np.maximum.accumulate(places * is_first)
    return found
