"""Cut a series into flat or sloped pieces, at the least cost in squared error and penalties."""

import math
from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper, kernel
from conformal_core.types import Floats, Ints

SHORTEST = 3  # rows in a piece
GRID = 1024  # evenly spaced places at which a long series may be cut, besides its steps


class Sums(NamedTuple):
    """Running sums, from which any piece's fit follows at once."""

    values: Floats
    squares: Floats
    moments: Floats  # of position times value

    @classmethod
    def of(cls, values: Floats) -> "Sums":
        terms = values, values**2, np.arange(len(values)) * values
        return cls(*(np.append(0.0, part.cumsum()) for part in terms))


class Line(NamedTuple):
    """One piece's fit. Its slope is 0 unless one is worth half a penalty."""

    middle: float
    mean: float
    slope: float
    cost: float


@helper
def fit(sums: Sums, start: int, stop: int, penalty: float) -> Line:
    count, middle = float(stop - start), (start + stop - 1) / 2
    total = sums.values[stop] - sums.values[start]
    flat = sums.squares[stop] - sums.squares[start] - total * total / count
    matched = sums.moments[stop] - sums.moments[start] - middle * total
    slope = matched / max(count * (count * count - 1) / 12, 1.0)
    gain = slope * matched - penalty / 2
    return Line(middle, total / count, slope if gain > 0 else 0.0, flat - max(gain, 0.0))


def partition(sums: Sums, penalty: float) -> Ints:
    """The edges of the best pieces, from 0 to the length."""
    count = len(sums.values) - 1
    is_candidate = np.zeros(count + 1, bool)
    is_candidate[:: max(count // GRID, 1)] = is_candidate[count] = True
    if count >= 2 * GRID:
        _mark_steps(sums.values, penalty, is_candidate)
    edges = _best_edges(sums, np.flatnonzero(is_candidate), penalty)
    for place in range(1, len(edges) - 1):  # a cut at a place of the grid is only near the best
        edges[place] = (
            edges[place - 1] + costs(sums, edges[place - 1], edges[place + 1], penalty).argmin()
        )
    return edges


@kernel
def costs(sums: Sums, start: int, stop: int, penalty: float) -> Floats:
    """Of two pieces from `start` to `stop`, by how far along they meet."""
    found = np.full(stop - start, np.inf)
    for cut in range(start + SHORTEST, stop - SHORTEST + 1):
        found[cut - start] = (
            fit(sums, start, cut, penalty).cost + fit(sums, cut, stop, penalty).cost
        )
    return found


@helper
def _mark_steps(totals: Floats, penalty: float, is_candidate: np.ndarray) -> None:
    """At each scale, mark the best cut of any stretch that gains half a penalty from it."""
    count, width = len(totals) - 1, SHORTEST
    while 2 * width <= count:
        for first in range(width, count - width + 1, width):
            best, largest = 0, math.sqrt(penalty * width)
            for cut in range(first, min(first + width, count - width + 1)):
                contrast = abs(totals[cut + width] - 2 * totals[cut] + totals[cut - width])
                if contrast > largest:
                    best, largest = cut, contrast
            is_candidate[best] = True
        width *= 2


@kernel
def _best_edges(sums: Sums, candidates: Ints, penalty: float) -> Ints:
    """Optimal partitioning, which drops a start once it can no longer be the best (PELT)."""
    best, previous = np.full(len(candidates), np.inf), np.zeros(len(candidates), np.int64)
    alive, totals, count = np.zeros(len(candidates), np.int64), np.empty(len(candidates)), 1
    best[0] = 0.0
    for end in range(1, len(candidates)):
        for place in range(count):
            start, totals[place] = alive[place], -np.inf
            if candidates[end] - candidates[start] >= SHORTEST:
                totals[place] = (
                    best[start] + fit(sums, candidates[start], candidates[end], penalty).cost
                )
                if totals[place] + penalty < best[end]:
                    best[end], previous[end] = totals[place] + penalty, start
        kept = 0
        for place in range(count):
            if totals[place] <= best[end] + penalty:
                alive[kept], kept = alive[place], kept + 1
        alive[kept], count = end, kept + 1
    path = [len(candidates) - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    edges: Ints = candidates[np.array(path[::-1])]
    return edges
