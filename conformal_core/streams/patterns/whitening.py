"""Turn what a forecaster leaves into innovations: cut the spikes, and subtract what persists."""

import math
from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.types import Bools, Floats

SPANS = 3.0 ** np.arange(8)  # of the moving averages, in rows; the last is the stream's level
LAG = 3  # the longest spike, in rows, and so how far past a value is looked before it is used
MOST_GAPS = 2**13  # rows, past which persistence is estimated from a share of them
HUGE = 1e100  # scores are cut to this, so that sums of their squares stay finite


class Rows(NamedTuple):
    """One entry for each observation. From `cleaned` on, entry i is about observation i - LAG."""

    scores: Floats
    categories: Floats
    steps: Floats
    adjusted: Floats  # what the forecaster leaves
    cleaned: Floats  # the same without spikes
    innovations: Floats
    ages: Floats  # rows since the last break
    sizes: Floats  # a running sum of the innovations' magnitudes
    leans: Floats  # a running sum of the distances from the level, each cut to `Filter.bulk`
    totals: Floats  # a running sum of the scores
    calm: Floats  # up to 1, and less where the latest innovations were larger than usual


@helper
def rows_of(table: Floats, size: int) -> Rows:
    """`Rows(*table[:, :size])`, which numba cannot unpack."""
    return Rows(
        table[0, :size],
        table[1, :size],
        table[2, :size],
        table[3, :size],
        table[4, :size],
        table[5, :size],
        table[6, :size],
        table[7, :size],
        table[8, :size],
        table[9, :size],
        table[10, :size],
    )


class Filter(NamedTuple):
    reach: float  # how far a value may lie from the median around it
    bulk: float  # how far most values lie from the level
    weights: Floats  # of the moving averages, in the forecast of a cleaned value


@helper
def median_of_seven(values: Floats, last: int) -> float:
    """Of the values that end at `last`, by a network of comparisons."""
    a, b, c, d = values[last - 6], values[last - 5], values[last - 4], values[last - 3]
    e, f, g = values[last - 2], values[last - 1], values[last]
    a, f = min(a, f), max(a, f)
    a, d = min(a, d), max(a, d)
    b, g = min(b, g), max(b, g)
    c, e = min(c, e), max(c, e)
    b = max(a, b)
    d, f = min(d, f), max(d, f)
    c, g = min(c, g), max(c, g)
    c, d = min(c, d), max(c, d)
    d, e = min(d, g), min(e, f)
    b, e = min(b, e), max(b, e)
    return float(min(max(b, d), e))


@helper
def clean(rows: Rows, start: int, reach: float) -> None:
    """From `start` on, carry a value over any that has no forecast, and cut spikes to `reach`.

    Of a spike far beyond that, nothing is kept.
    """
    adjusted = rows.adjusted
    for i in range(start, len(adjusted)):
        if np.isnan(adjusted[i]) and i:
            adjusted[i] = adjusted[i - 1]
        rows.cleaned[i] = np.nan
        if i >= 2 * LAG and not np.isnan(adjusted[i - 2 * LAG]):
            rows.cleaned[i] = _cut(adjusted[i - LAG], median_of_seven(adjusted, i), reach)


@helper
def _cut(value: float, median: float, reach: float) -> float:
    distance = abs(value - median)
    return median + math.copysign(
        min(distance, reach, max(4 * reach - distance, 0)), value - median
    )


def clean_all(table: Floats, size: int) -> float:
    """`clean`, with a reach that one value in a hundred passes. Returns that."""
    distances, reach = np.empty(size), 0.0
    if count := _distances(table, size, distances):
        distances[:count].partition(place := max(count - 1 - max(count // 100, LAG), 0))
        reach = distances.item(place)
    _cut_spikes(table, size, reach)
    return reach


@helper
def _distances(table: Floats, size: int, distances: Floats) -> int:
    """Of each value from the median around it. Returns how many there are."""
    rows, count = rows_of(table, size), 0
    clean(rows, 0, 0.0)
    for i in range(LAG, size):
        distances[count] = abs(rows.adjusted[i - LAG] - rows.cleaned[i])
        count += not np.isnan(rows.cleaned[i])
    return count


@helper
def _cut_spikes(table: Floats, size: int, reach: float) -> None:
    rows = rows_of(table, size)
    for i in range(LAG, size):
        rows.cleaned[i] = _cut(rows.adjusted[i - LAG], rows.cleaned[i], reach)


def gaps_of(cleaned: Floats, is_break: Bools) -> tuple[Floats, int]:
    """For usable rows, the moving averages and then the value, each less the level.

    Of a long history only some rows are taken. Also returns how many are usable.
    """
    stride = len(cleaned) // MOST_GAPS * 2 + 1
    gaps = np.empty((len(cleaned) // stride + 1, len(SPANS)))
    taken, usable = _fill_gaps(cleaned, is_break, stride, np.zeros(len(SPANS)), gaps)
    return gaps[:taken], usable


@helper
def _fill_gaps(
    cleaned: Floats, is_break: Bools, stride: int, averages: Floats, gaps: Floats
) -> tuple[int, int]:
    taken = usable = age = 0
    for i in range(len(cleaned)):
        if is_break[i] or np.isnan(cleaned[i]):
            age = 0
            continue
        if age and usable == taken * stride:
            for j in range(len(SPANS) - 1):
                gaps[taken, j] = averages[j] - averages[-1]
            gaps[taken, -1], taken = cleaned[i] - averages[-1], taken + 1
        usable, age = usable + (age > 0), age + 1
        _average(averages, cleaned[i], age)
    return taken, usable


@helper
def whiten(rows: Rows, start: int, model: Filter, averages: Floats, is_break: Bools) -> None:
    """Fill in the rest of `rows` from `start` on. The averages start afresh after any break."""
    for i in range(start, len(rows.cleaned)):
        value, age, innovation, lean = rows.cleaned[i], rows.ages[i - 1] if i else 0.0, 0.0, 0.0
        rows.ages[i] = 0.0 if (i < len(is_break) and is_break[i]) or np.isnan(value) else age + 1
        if rows.ages[i] > 1:
            innovation, lean = value, min(max(value - averages[-1], -model.bulk), model.bulk)
            for j in range(len(SPANS)):
                innovation -= model.weights[j] * averages[j]
            innovation *= math.sqrt(age / (age + 1))  # a level from few rows is itself in error
        if rows.ages[i]:
            _average(averages, value, age + 1)
        rows.innovations[i] = innovation
        rows.sizes[i] = abs(innovation) + (rows.sizes[i - 1] if i else 0.0)
        rows.leans[i] = lean + (rows.leans[i - 1] if i else 0.0)
        score = min(max(rows.scores[i - LAG] - rows.scores[0], -HUGE), HUGE) if i >= LAG else 0.0
        rows.totals[i] = score + (rows.totals[i - 1] if i else 0.0)


@helper
def _average(averages: Floats, value: float, age: float) -> None:
    least = 1 / age  # until a span is full, its average is the plain mean
    for j in range(len(SPANS)):
        averages[j] = (
            value if age == 1 else averages[j] + (value - averages[j]) * max(1 / SPANS[j], least)
        )
