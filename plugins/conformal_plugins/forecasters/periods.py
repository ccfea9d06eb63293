"""Find a series' period: candidates from its autocorrelation, judged by how well they forecast."""

import math
from typing import Any

import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.centring import winsorized, within_pieces
from conformal_plugins.forecasters.cycles import CYCLES

FEWEST_CYCLES = 2.3
CANDIDATES = 3
PARTS = 16  # of a cycle, over which errors are averaged so that noise does not hide its shape
MOST_PARTS = 2048  # the latest, which are enough to judge a period by
CONVINCING = 40.0  # parts forecast, times the log of the share by which their errors fall
CLOSE = 0.03  # a rounder or shorter period is taken if it is worse by no more than this share
PRECISION = 1e-5  # of a correlation, from a transform in single precision
CALENDAR = {"hour": 3600.0, "day": 86_400.0, "week": 7 * 86_400.0, "year": 365.25 * 86_400}


def find_period(series: cc.Series) -> float | None:
    """In steps. Known changes may hide a cycle, or be its edges, so both readings are tried."""
    if len(series.values) < 2 * PARTS or not (values := winsorized(series.values)).any():
        return None
    for changes in [series.changes[:0]] + [series.changes] * bool(len(series.changes)):
        grid = _on_grid(within_pieces(values, changes), series.steps)
        sums, correlations = _sums_and_correlations(grid)
        errors = {one: _error(sums, one) for one in _candidates(correlations, len(grid))}
        found = [one for one, error in errors.items() if _is_convincing(error, one, len(grid))]
        if found:
            least = min(errors[one] for one in found)
            period = next(one for one in found if errors[one] <= least + CLOSE)
            return _rounded(period, correlations, series.seconds)
    return None


def _on_grid(values: cc.Floats, steps: cc.Ints) -> cc.Floats:
    """One value for each recent step. A gap is bridged."""
    first = max(steps.item(0), steps.item(-1) - 4 * len(steps))
    if steps.item(-1) - first + 1 != len(steps) or (steps[1:] == steps[:-1]).any():
        return np.interp(np.arange(first, steps[-1] + 1), steps, values)
    return values


def _sums_and_correlations(grid: cc.Floats) -> tuple[cc.Floats, cc.Floats]:
    """Of the values less a straight line: their running sums, and their autocorrelation by lag.

    Each is between the two parts that overlap, so that a cycle's peak is not skewed.
    """
    lags = int(0.7 * len(grid)) + 1
    size = min(
        base << math.ceil(math.log2(max((len(grid) + lags) / base, 1))) for base in (2, 3, 5)
    )
    padded, sums = np.zeros(size, np.float32), np.empty((2, len(grid) + 1))
    _detrend(grid, padded, sums)
    spectrum, correlations = np.fft.rfft(padded), np.empty(lags)
    _normalise(np.fft.irfft(spectrum * spectrum.conj(), size), sums[1], correlations)
    return sums[0], correlations


@cc.summing_helper
def _detrend(grid: cc.Floats, left: Any, sums: cc.Floats) -> None:
    """`sums` gets the running sums of what is left, and of its squares."""
    count, total, moment = len(grid), 0.0, 0.0
    for i in range(count):
        total += grid[i]
        moment += grid[i] * (i - (count - 1) / 2)
    mean, slope = total / count, moment / max(count * (count**2 - 1.0) / 12, 1e-9)
    total = squares = sums[0, 0] = sums[1, 0] = 0.0
    for i in range(count):
        left[i] = value = grid[i] - mean - slope * (i - (count - 1) / 2)
        total, squares = total + value, squares + value * value
        sums[0, i + 1], sums[1, i + 1] = total, squares


@cc.helper
def _normalise(products: Any, squares: cc.Floats, correlations: cc.Floats) -> None:
    total, backwards = squares[-1], squares[::-1]
    for lag in range(len(correlations)):
        scale = math.sqrt(backwards[lag] * (total - squares[lag]))
        correlations[lag] = products[lag] / (scale + PRECISION * total + 1e-12)


def _candidates(correlations: cc.Floats, length: int) -> list[float]:
    """The first peak, and the last few, that stand higher above a dip than any earlier one."""
    lags = np.zeros(len(correlations), np.int64)
    chosen = lags[: _peaks(correlations, int(length / FEWEST_CYCLES), lags)].tolist()
    return sorted(
        {_refined(correlations, lag) for lag in chosen[:1] + chosen[1:][1 - CANDIDATES :]}
    )


@cc.helper
def _peaks(correlations: cc.Floats, longest: int, lags: cc.Ints) -> int:
    count, lowest, tallest = 0, 1.0, 3 * CLOSE
    for lag in range(1, min(longest + 1, len(correlations) - 1)):
        here, lowest = correlations[lag], min(lowest, correlations[lag])
        if here - lowest > 1.1 * tallest and correlations[lag - 1] <= here > correlations[lag + 1]:
            is_top = True
            for other in range(lag - lag // 4, min(lag + lag // 4 + 1, len(correlations))):
                if correlations[other] > here:
                    is_top = False
                    break
            if is_top:
                lags[count], count, tallest = lag, count + 1, here - lowest
    return count


@cc.helper
def _refined(correlations: cc.Floats, lag: int) -> float:
    """Follow the peak to ever higher multiples, where an error in the period shows more."""
    period, multiple = float(lag), 1
    while multiple <= 64:
        reach = max(int(period / 8), 1)
        top = start = max(round(multiple * period) - reach, 1)
        if start + 2 * reach + 2 > len(correlations):
            break
        for other in range(start, start + 2 * reach + 1):
            top = other if correlations[other] > correlations[top] else top
        left, middle, right = correlations[top - 1], correlations[top], correlations[top + 1]
        bend = left - 2 * middle + right
        shift = min(max(0.5 * (left - right) / bend, -0.5), 0.5) if bend < 0 else 0.0
        period, multiple = (top + shift) / multiple, multiple * 2
    return max(period, 2.0)


@cc.kernel
def _error(sums: cc.Floats, period: float) -> float:
    """The squared swings that a forecast from earlier cycles leaves, as a share of those without.

    A swing is the mean of one part of a cycle, less that of the whole cycle around it.
    """
    parts = min(int(period), PARTS)
    sums = sums[-1 - int(MOST_PARTS * period / parts) :]
    count = int((len(sums) - 1) / period * parts)
    edges = np.empty(count + 1)
    for i in range(count + 1):
        place = i * period / parts
        below = min(int(place), len(sums) - 2)
        edges[i] = sums[below] + (place - below) * (sums[below + 1] - sums[below])
    swings, left, total = np.empty(count), 0.0, 0.0
    for i in range(count):
        first = min(max(i - parts // 2, 0), count - parts)
        swings[i] = edges[i + 1] - edges[i] - (edges[first + parts] - edges[first]) / parts
        earlier = min(i // parts, CYCLES)
        if earlier:
            forecast = 0.0
            for cycle in range(1, earlier + 1):
                forecast += swings[i - cycle * parts] / earlier
            left += (swings[i] - forecast) ** 2
            total += swings[i] ** 2
    return left / total if total > 1e-18 * count else 1.0


def _is_convincing(error: float, period: float, length: int) -> bool:
    parts = (length / period - 1) * min(period, PARTS)
    return error < 1 - 3 * CLOSE and -math.log(max(error, 1e-9)) * parts > CONVINCING


def _rounded(period: float, correlations: cc.Floats, seconds: float | None) -> float:
    """A span of the calendar, or a whole number, if that matches earlier cycles about as well."""
    multiples = np.arange(1, min(int(len(correlations) / period / (1 + CLOSE)), CYCLES) + 1)

    def mismatch(one: float) -> float:
        return 1 - float(
            np.interp(multiples * one, np.arange(len(correlations)), correlations).mean()
        )

    known = [span / seconds for span in CALENDAR.values()] if seconds else []
    for rounder in *known, round(period):
        is_near = rounder >= 2 and abs(rounder - period) <= max(CLOSE * period, 0.5)
        slack = CLOSE * (3 if rounder in known else 1)  # the calendar's are far the likelier
        if is_near and mismatch(rounder) <= mismatch(period) * (1 + slack) + PRECISION:
            return float(rounder)
    return period
