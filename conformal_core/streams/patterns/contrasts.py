"""Evidence of a change in a stream with a pattern, calibrated on that stream's own past.

A contrast sets the last w rows against those before, for w = 1, 2, 4, ... It is evidence once it
passes its bar, which is set by its own earlier values: by their spread, and by their record.

    MATCHED  the innovations, against those that a step w rows ago would cause
    BULK     the mean of the values cut to their bulk, which bursts do not disturb
    PLAIN    the mean of the scores as they came, whose past holds every spike and change
    SPREAD   the size of the innovations

The numbers here were set on the benchmarks `patterns` and `nab`.
"""

import math
from typing import NamedTuple

import numpy as np

from conformal_core.compiled import POSITIVE, helper, summing_helper
from conformal_core.streams.patterns.whitening import LAG, SPANS, Rows
from conformal_core.types import Floats, Ints

WINDOWS = 2 ** np.arange(11)
BRIEF = 32  # rows. Less than this is too short for a regime, or to know a spread from
MATCHED, BULK, PLAIN, SPREAD = range(4)
# A channel's row: its bar, the count at which that was set, and three blocks of contrasts. The last
# two wait, so that a change under way is not calibrated on.
BAR, PRICED, CALIBRATION, LAST, CURRENT, WIDTH = 0, 1, 2, 5, 8, 11
COUNT, SQUARES, RECORD = range(3)  # places in a block
JUMP = 2.5  # usual sizes. A MATCHED window that starts with such an innovation is never skipped
STALE = 1 + 1 / 16  # the growth of a calibration that, like a new record, sets its bar again
DECAYS = (1 - 1 / SPANS) ** np.arange(WINDOWS[-1])[:, None]


class Bars(NamedTuple):
    """What a fit settles about the contrasts and their bars."""

    response: Floats  # the innovations after a step of 1
    surprise: float  # a normal contrast passes its bar with a chance of about exp(-surprise) a row
    heaviness: float  # of the tails, from 1 for normal data
    alarms: int  # that lasted, in the history. A stream that keeps changing must change by more
    bulk: float  # as in the filter
    usual: float  # the mean size of an innovation
    move: float  # the mean distance between one adjusted value and the next
    floor: float  # below which a difference is rounding error
    fresh: int  # a window that starts before this row has been reported on


def _channels() -> Ints:
    """Each one's kind and window, and the rows between two of its contrasts."""
    rows = [(MATCHED, w, max(w // 8, 1)) for w in WINDOWS]
    for kind, least in (BULK, BRIEF), (PLAIN, LAG + 1), (SPREAD, BRIEF):
        rows += [(kind, w, max(w // 8, 2)) for w in WINDOWS[least <= WINDOWS]]
    return np.array(rows).T.copy()


KIND_OF, WINDOW_OF, STRIDE_OF = _channels()
UNCALIBRATED = np.tile([np.inf, *[0.0] * (WIDTH - 1)], (len(KIND_OF), 1))


@helper
def weigh(rows: Rows, first: int, bars: Bars, channels: Floats, ratios: Floats) -> tuple[int, int]:
    """Take the rows from `first` on, and calibrate on them.

    Unless `ratios` is empty, each gets there its largest ratio of contrast to bar. Returns how
    many rows it took, which is up to the first ratio above 1, and that one's channel or -1.
    """
    end, crossed, is_tested = len(rows.cleaned), -1, len(ratios) > 0
    for i in range(first, end):  # in a restless spell, a contrast counts for less
        recent = (rows.sizes[i] - rows.sizes[i - min(int(rows.ages[i]), BRIEF, i)]) / BRIEF
        rows.calm[i] = 1 / max(recent / (bars.usual + bars.floor) - 0.2, 1.0)
    jump = JUMP * bars.usual
    for number in range(len(channels)):
        channel, kind, window = channels[number], KIND_OF[number], WINDOW_OF[number]
        stride, block = STRIDE_OF[number], float(max(window, 8))
        caution = math.sqrt(1 + bars.alarms) if window >= BRIEF // 2 and kind != PLAIN else 1.0
        bar, current = caution * channel[BAR], channel[CURRENT:]
        count, squares, record = current[COUNT], current[SQUARES], current[RECORD]
        step = 1 if kind == MATCHED and window <= 8 * BRIEF else stride
        for i in range(first + step - 1 & -step, end, step):
            weight = 0 if i & stride - 1 else stride
            if not weight and (
                i < window or abs(rows.innovations[(i - window + 1) & POSITIVE]) <= jump
            ):
                continue
            if i >= end:
                break
            contrast = _contrast(rows, bars, kind, window, i)
            size = abs(contrast)
            if np.isnan(size):
                continue
            if is_tested and size > ratios[i - first] * bar and i - window >= bars.fresh:
                ratio = size / bar
                if ratio > 1 and (kind == MATCHED or window < BRIEF // 2):
                    ratio = ratio / _roughness(rows, bars, window, i)
                if ratio > ratios[i - first] and (
                    kind != PLAIN or _counts(rows, bars, window, channel[BAR], i, contrast)
                ):
                    ratios[i - first] = ratio
                    if ratio > 1:  # later rows will be taken again, under a new fit
                        end, crossed = i + 1, number
            count, squares, record = count + weight, squares + weight * size**2, max(record, size)
            if count >= block:
                _calibrate(channel, number, bars, (count, squares, record))
                bar, count, squares, record = caution * channel[BAR], 0.0, 0.0, 0.0
        current[COUNT], current[SQUARES], current[RECORD] = count, squares, record
    return end - first, crossed


@helper
def _contrast(rows: Rows, bars: Bars, kind: int, window: int, i: int) -> float:
    """NaN if there are too few rows for it."""
    age = int(rows.ages[i & POSITIVE])
    start = (i - window) & POSITIVE
    if kind == MATCHED:
        if age <= window:
            return np.nan
        matched = _matched(rows.innovations[start + 1 :], bars.response, window)
        return float(matched * rows.calm[start])
    sums = rows.sizes if kind == SPREAD else rows.leans if kind == BULK else rows.totals
    earlier = min((i - 2 * LAG if kind == PLAIN else age) - window, 4 * window + BRIEF)
    if earlier < max(window, BRIEF // 2):
        return np.nan
    recent, share = sums[i & POSITIVE] - sums[start], window / earlier
    usual = (sums[start] - sums[(start - earlier) & POSITIVE]) * share
    difference = recent - usual
    if kind == SPREAD:  # the cube root of a mean size is nearly normal
        difference = np.cbrt((recent + bars.floor * window) / (usual + bars.floor * window)) - 1
    return float(difference / math.sqrt(1 + share))


@helper
def _roughness(rows: Rows, bars: Bars, window: int, i: int) -> float:
    """How much more than usual the window moves. As in Welch's test, its own noise counts."""
    count, moves = window + LAG - 1, 0.0
    for j in range(i - count + 1, i + 1):
        moves += abs(rows.adjusted[j] - rows.adjusted[j - 1])
    return max(moves / count / (bars.move + bars.floor), 1.0)


@summing_helper
def _matched(innovations: Floats, response: Floats, window: int) -> float:
    total = 0.0
    for j in range(window):
        total += innovations[j] * response[j]
    return total


@helper
def _counts(rows: Rows, bars: Bars, window: int, bar: float, i: int, contrast: float) -> bool:
    """Whether a PLAIN contrast is a change: the bulk of the rows must move, not a few spikes."""
    if rows.ages[i] <= 3 * window + BRIEF // 2:  # the last change has not raised its bar yet
        return False
    lean = _contrast(rows, bars, BULK, window, i) * np.sign(contrast)
    if not lean > bars.bulk * math.sqrt(window):
        return False
    moved = 0.0  # what is left of it without the pattern and the spikes
    for j in range(window):
        moved += (
            rows.cleaned[i - j]
            - (rows.cleaned[i - window - j] + rows.cleaned[i - 2 * window - j]) / 2
        )
    return bool(moved * np.sign(contrast) > bar / 4)


@helper
def student(surprise: float, freedom: float) -> float:
    """About what Student's t passes with a chance of exp(-`surprise`)."""
    return math.sqrt(freedom * math.expm1(min(2 * surprise / freedom, 50.0)))


@helper
def _calibrate(channel: Floats, number: int, bars: Bars, block: tuple[float, float, float]) -> None:
    """The block before last joins the calibration."""
    known, last = channel[CALIBRATION:], channel[LAST:]
    is_record = last[RECORD] > known[RECORD]
    known[COUNT] += last[COUNT]
    known[SQUARES] += last[SQUARES]
    known[RECORD] = max(known[RECORD], last[RECORD])
    last[COUNT], last[SQUARES], last[RECORD] = block
    if is_record or known[COUNT] > STALE * channel[PRICED]:
        channel[BAR] = _bar(known, KIND_OF[number], WINDOW_OF[number], bars)
        channel[PRICED] = known[COUNT]


@helper
def _bar(known: Floats, kind: int, window: int, bars: Bars) -> float:
    count = known[COUNT]
    # A long history gives the channels more tries, and a long window gives fewer.
    # The shortest SPREAD has heavier tails than Student's t, so it keeps the difference.
    tries = max(count / WINDOWS[-1], 1.0) / (1 if kind == SPREAD and window == BRIEF else window)
    surprise = max(bars.surprise + math.log(tries), 2.0)
    freedom = (3 if kind == MATCHED else 1) * count / window
    variance = known[SQUARES] / count
    if window >= (8 * BRIEF if kind == MATCHED else 4 * BRIEF if kind == SPREAD else np.inf):
        # A history holds few such windows. White innovations say what more of them would give.
        white = (math.pi / 2 - 1) / 9 / window if kind == SPREAD else 0.0
        for j in range(window if kind == MATCHED else 0):
            white += math.pi / 2 * (bars.usual * bars.response[j]) ** 2
        variance += max(white - variance, 0.0) * BRIEF / (freedom + BRIEF)
        freedom += BRIEF * min(white / (variance + 1e-300), 1.0) ** 2
    by_spread = student(surprise, freedom) * math.sqrt(variance)
    margin = 1 + bars.surprise / 50  # 1.3 at the default level
    margin *= 1.0 if kind == BULK else bars.heaviness
    if kind == PLAIN:  # a short history has had few chances to show its records
        margin = (1 + bars.surprise / 19) * math.sqrt(1 + 10 * BRIEF / count)
    floor = 1e-3 if kind == SPREAD else bars.floor * window
    return float(max(by_spread, margin * known[RECORD], floor))
