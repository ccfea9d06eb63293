"""Divide a batch's rows among its streams, leaving out those that cannot be placed."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from conformal_core.data import frames
from conformal_core.data.observations import Observations
from conformal_core.inference.draws import random_key
from conformal_core.types import Floats, Ints


def seed_of(seed: int, key: Any) -> int:
    """A seed for each stream, so that ties are not broken alike in all."""
    if key is None:
        return seed
    name = json.dumps([*map(str, key)]) if isinstance(key, tuple) else key
    return random_key(seed, f"stream/{name}")


def split(batch: Observations, part: slice) -> Iterator[tuple[Any, Ints | slice]]:
    """The key of each stream that has rows in this part of the batch, and those rows."""
    if batch.keys is None and batch.is_unplaced is None:
        yield None, part
        return
    rows = np.arange(part.start, part.stop)
    if batch.is_unplaced is not None:
        rows = rows[~batch.is_unplaced[rows]]
    if not len(rows):
        return
    if batch.keys is None:
        yield None, rows
        return
    places, distinct = batch.keys
    parts = frames.rows_by_place(rows, places[rows], len(distinct))
    yield from ((key, own) for key, own in zip(distinct, parts, strict=True) if len(own))


def gather(parts: list[tuple[Ints | slice, Floats]], rows: int, columns: int) -> Floats:
    """The streams' results, each (columns, its rows), as (rows,) or (rows, columns)."""
    if len(parts) == 1 and parts[0][1].shape[1] == rows:
        (_, table), *_ = parts
    else:
        table = np.full((columns, rows), np.nan)
        for own, results in parts:
            table[:, own] = results
    return table[0] if columns == 1 else table.T
