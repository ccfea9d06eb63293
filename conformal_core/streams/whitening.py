"""Turn what a forecaster leaves into innovations: cut the spikes, and subtract what persists."""

import math
from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper, kernel
from conformal_core.types import Bools, Floats

SPANS = 3.0 ** np.arange(8)  # of the moving averages, in rows; the last is the stream's level
LAG = 3  # the longest spike, in rows, and so how far past a value is looked before it is used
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
            median = median_of_seven(adjusted, i)
            distance = adjusted[i - LAG] - median
            kept = min(abs(distance), reach, max(4 * reach - abs(distance), 0.0))
            rows.cleaned[i] = median + math.copysign(kept, distance)


def clean_all(rows: Rows) -> float:
    """`clean`, with a reach that one value in a hundred passes. Returns that."""
    clean(rows, 0, 0.0)
    medians, values = rows.cleaned[LAG:], rows.adjusted[:-LAG]
    distances = np.abs(values - medians)[~np.isnan(medians)]
    place = max(len(distances) - 1 - max(len(distances) // 100, LAG), 0)
    reach = float(np.partition(distances, place)[place]) if len(distances) else 0.0
    clean(rows, 0, reach)
    return reach


@kernel
def gaps_of(cleaned: Floats, is_break: Bools) -> Floats:
    """For each usable row, its moving averages and then its value, each less the level."""
    gaps, averages = np.empty((len(cleaned), len(SPANS))), np.zeros(len(SPANS))
    count = age = 0
    for i in range(len(cleaned)):
        if is_break[i] or np.isnan(cleaned[i]):
            age = 0
            continue
        for j in range(len(SPANS) - 1):
            gaps[count, j] = averages[j] - averages[-1]
        gaps[count, -1] = cleaned[i] - averages[-1]
        count, age = count + (age > 0), age + 1
        _average(averages, cleaned[i], age)
    return gaps[:count]


@helper
def whiten(rows: Rows, start: int, model: Filter, averages: Floats, is_break: Bools) -> None:
    """Fill in the rest of `rows` from `start` on. The averages start afresh after a break."""
    for i in range(start, len(rows.cleaned)):
        value, age, innovation, lean = rows.cleaned[i], rows.ages[i - 1] if i else 0.0, 0.0, 0.0
        rows.ages[i] = 0.0 if is_break[i - start] or np.isnan(value) else age + 1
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
