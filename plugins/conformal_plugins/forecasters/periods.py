"""Find a series' period: candidates from its autocorrelation, judged by how well they forecast."""

import math

import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.autoregression import winsorized, within_pieces
from conformal_plugins.forecasters.cycles import CYCLES

FEWEST_CYCLES = 2.3
CANDIDATES = 3
PARTS = 16  # of a cycle, over which errors are averaged so that noise does not hide its shape
CONVINCING = 40.0  # parts forecast, times the log of the share by which their errors fall
CLOSE = 0.03  # a rounder or shorter period is taken if it is worse by no more than this share
CALENDAR = {"hour": 3600.0, "day": 86_400.0, "week": 7 * 86_400.0, "year": 365.25 * 86_400}


def find_period(series: cc.Series) -> float | None:
    """In steps. Known changes may hide a cycle, or be its edges, so both readings are tried."""
    if len(series.values) < 2 * PARTS or not (values := winsorized(series.values)).any():
        return None
    for changes in [series.changes[:0]] + [series.changes] * bool(len(series.changes)):
        grid = _on_grid(within_pieces(values, changes), series.steps)
        correlations, sums = _autocorrelations(grid), np.append(0.0, grid.cumsum())
        errors = {one: _error(sums, one) for one in _candidates(correlations, len(grid))}
        found = [one for one, error in errors.items() if _is_convincing(error, one, len(grid))]
        if found:
            least = min(errors[one] for one in found)
            period = next(one for one in found if errors[one] <= least + CLOSE)
            return _rounded(period, correlations, series.seconds)
    return None


def _on_grid(values: cc.Floats, steps: cc.Ints) -> cc.Floats:
    """One value for each recent step, less a straight line. A gap is bridged."""
    first = max(steps[0], steps[-1] - 4 * len(steps))
    if steps[-1] - first + 1 != len(steps) or not np.diff(steps).all():
        values = np.interp(np.arange(first, steps[-1] + 1), steps, values)
    times = np.arange(len(values)) - (len(values) - 1) / 2
    return np.asarray(
        values - values.mean() - times * (times * values).sum() / ((times**2).sum() or 1)
    )


def _autocorrelations(grid: cc.Floats) -> cc.Floats:
    """By lag, each between the two parts that overlap, so that a cycle's peak is not skewed."""
    lags = int(0.7 * len(grid)) + 1
    size = min(
        base << math.ceil(math.log2(max((len(grid) + lags) / base, 1))) for base in (2, 3, 5)
    )
    spectrum = np.fft.rfft(grid, size)
    sums, energy = (
        np.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:lags],
        (grid**2).cumsum(),
    )
    tails = energy[-1] - np.append(0.0, energy[: lags - 1])
    return np.asarray(sums / (np.sqrt(energy[::-1][:lags] * tails) + 1e-12))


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
        if is_near and mismatch(rounder) <= mismatch(period) * (1 + CLOSE) + 1e-9:
            return float(rounder)
    return period
