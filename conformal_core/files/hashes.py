"""A number for each row that depends on its cells alone, in every release and on every machine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from conformal_core.data import frames
from conformal_core.data.cells import code_of
from conformal_core.types import Floats, Ints

AT_ONCE = 2**13  # rows, so that the steps of a hash stay in the cache


def row_hashes(numbers: Floats, texts: list[pl.Series]) -> Ints:
    """`numbers` is (rows, columns)."""
    found = np.zeros(len(numbers), np.int64)
    for column in numbers.T:
        plain = column + 0.0  # which has no negative zero
        plain[np.isnan(plain)] = np.inf
        found = mixed(found, plain.view(np.int64))
    for cells in texts:
        found = mixed(found, codes(cells))
    return found


def codes(cells: pl.Series) -> Ints:
    places, names = frames.factorize(cells, len(cells), "names")
    return name_codes(names)[places]


def name_codes(names: Sequence[str | None]) -> Ints:
    quoted = (f"'{name or ''}'" for name in names)  # so that "1" is not "1.0"
    return np.asarray(np.fromiter(map(code_of, quoted), float, len(names)) * 2**48, np.int64)


def mixed(first: Ints, second: Ints) -> Ints:
    """By SplitMix64's finaliser."""
    found = np.empty(len(first), np.int64)
    for start in range(0, len(first), AT_ONCE):
        rows = slice(start, start + AT_ONCE)
        bits = first[rows].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits += second[rows].astype(np.uint64) + np.uint64(1)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        found[rows] = (bits ^ (bits >> np.uint64(31))).view(np.int64)
    return found


def count_distinct(hashes: NDArray[Any]) -> int:
    """By sorting, which takes less time and memory than a table of them would."""
    ordered = np.sort(hashes)
    return len(ordered) - int(np.count_nonzero(ordered[1:] == ordered[:-1]))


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
