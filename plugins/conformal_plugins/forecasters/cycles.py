"""Forecast a cycle by the median of the same phase in earlier cycles."""

import math

import numpy as np

import conformal_core as cc

CYCLES = 6  # earlier ones that a forecast looks at
# The state is one array. It has these, and then two rings, which are indexed by step.
PERIOD, SECONDS, SHORT, FIRST, LAST, TOTAL, FORECAST, RINGS = range(8)


def start(period: float, seconds: float = 0.0) -> cc.Floats:
    """FIRST and LAST are steps, TOTAL is a cycle's sum, and SHORT is the first ring's length."""
    short, long = (2 ** math.ceil(math.log2(cycles * period + 2)) for cycles in (1, CYCLES))
    cycle = np.zeros(RINGS + short + long)
    cycle[:RINGS] = period, seconds, short, np.nan, np.nan, 0.0, np.nan
    return cycle


def forecast(values: cc.Floats, steps: cc.Ints, cycle: cc.Floats) -> tuple[cc.Floats, cc.Floats]:
    """NaN in the first cycle.

    An earlier value's shape is itself less the mean of the cycle that it starts. So a step or a
    trend is not forecast, and stays in what is left.
    """
    forecasts, cycle = np.empty(len(values)), cycle.copy()
    _forecast(values, steps, cycle, forecasts)
    return forecasts, cycle


Rings = tuple[cc.Floats, cc.Floats, cc.Floats]


@cc.helper
def _forecast(values: cc.Floats, steps: cc.Ints, clock: cc.Floats, forecasts: cc.Floats) -> None:
    period, edge = clock[PERIOD], RINGS + int(clock[SHORT])
    latest, shapes = clock[RINGS:edge], clock[edge:]
    rings = clock, latest, shapes
    for i in range(len(values)):
        step, forecasts[i] = steps[i], np.nan
        if np.isnan(values[i]):
            continue
        if np.isnan(clock[FIRST]) or step - clock[LAST] > len(shapes):  # nothing known is of use
            clock[FIRST], clock[LAST], clock[TOTAL], clock[FORECAST] = step, step - 1, 0.0, np.nan
            latest[:], shapes[:] = 0.0, np.nan
        for slot in range(int(clock[LAST]) + 1, step + 1):
            _advance(rings, period, slot, values[i] if slot == step else np.nan)
        clock[LAST] = step
        found = _median_shape(shapes, period, step, clock[FIRST])
        if not np.isnan(found):
            clock[FORECAST] = found
        forecasts[i] = clock[FORECAST]


@cc.helper
def _advance(rings: Rings, period: float, slot: int, value: float) -> None:
    """Take the value of the next step, which is NaN in a gap."""
    clock, latest, shapes = rings
    whole, short, long, age = int(period), len(latest) - 1, len(shapes) - 1, slot - clock[FIRST]
    earlier = latest[(slot - whole) & short]
    if age >= period:  # the cycle that started `whole` steps ago is complete
        mean = (clock[TOTAL] + (period - whole) * latest[(slot - whole - 1) & short]) / period
        shapes[(slot - whole) & long] += earlier - mean  # until now 0 if it was seen, or else NaN
    shapes[slot & long] = 0.0 if not np.isnan(value) and age + whole >= period else np.nan
    if np.isnan(value):  # for the mean, a gap is filled from the cycle before, or the step before
        value = earlier if age >= whole else latest[(slot - 1) & short]
    latest[slot & short] = value
    clock[TOTAL] += value - earlier
    if not slot & long:  # or rounding, after one wild value, would stay for ever
        clock[TOTAL] = 0.0
        for back in range(whole):
            clock[TOTAL] += latest[(slot - back) & short]


@cc.helper
def _median_shape(shapes: cc.Floats, period: float, step: int, first: float) -> float:
    """Only the four smallest of up to six are needed, and they are kept in order."""
    a = b = c = d = np.inf
    count, long = 0, len(shapes) - 1
    for cycle in range(1, CYCLES + 1):
        then = step - cycle * period
        below = int(then)
        shape = shapes[below & long]
        if then > below:
            shape += (then - below) * (shapes[(below + 1) & long] - shape)
        if then >= first and not np.isnan(shape):
            d = min(d, max(c, shape))
            c = min(c, max(b, shape))
            b = min(b, max(a, shape))
            a = min(a, shape)
            count += 1
    return float((np.nan, a, (a + b) / 2, b, (b + c) / 2, c, (c + d) / 2)[count])
