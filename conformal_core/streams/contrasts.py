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
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.compiled import helper, summing_helper
from conformal_core.streams.whitening import LAG, SPANS, Rows
from conformal_core.types import Floats

WINDOWS = 2 ** np.arange(11)
BRIEF = 32  # rows. Less than this is too short for a regime, or to know a spread from
MATCHED, BULK, PLAIN, SPREAD = range(4)
BLOCK = np.dtype([("count", np.float64), ("squares", np.float64), ("record", np.float64)])
CHANNEL = np.dtype(
    [
        ("kind", np.int64),
        ("window", np.int64),
        ("stride", np.int64),  # rows between two of its contrasts
        ("bar", np.float64),
        ("calibration", BLOCK),
        ("last", BLOCK),  # these two wait, so that a change under way is not calibrated on
        ("current", BLOCK),
    ]
)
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


def _channels() -> NDArray[Any]:
    rows = [(MATCHED, w, 1 if w <= 256 else w // 8) for w in WINDOWS]
    rows += [
        (kind, w, max(w // 8, 1))
        for kind, least in ((BULK, BRIEF), (PLAIN, LAG + 1))
        for w in WINDOWS[least <= WINDOWS]
    ]
    rows += [(SPREAD, w, w // 8) for w in WINDOWS[WINDOWS >= BRIEF]]
    channels = np.zeros(len(rows), CHANNEL)
    channels["kind"], channels["window"], channels["stride"] = zip(*rows, strict=True)
    channels["bar"] = np.inf
    return channels


UNCALIBRATED = _channels()


@helper
def weigh(rows: Rows, bars: Bars, channels: NDArray[Any], ratios: Floats, strongest: Any) -> None:
    """Take the last `len(ratios)` rows, and calibrate on them.

    Each gets its largest ratio of contrast to bar, and that channel, unless `ratios` starts as NaN.
    """
    first = len(rows.cleaned) - len(ratios)
    for number in range(len(channels)):
        channel = channels[number]
        kind, window, stride = channel["kind"], channel["window"], channel["stride"]
        caution = math.sqrt(1 + bars.alarms) if window >= BRIEF // 2 and kind != PLAIN else 1.0
        current, bar = channel["current"], caution * channel["bar"]
        for i in range((first + stride - 1) // stride * stride, len(rows.cleaned), stride):
            contrast = _contrast(rows, bars, kind, window, i)
            if np.isnan(contrast):
                continue
            size = abs(contrast)
            if size > ratios[i - first] * bar and i - window >= bars.fresh:
                ratio = size / bar
                if ratio > 1 and (kind == MATCHED or window < BRIEF // 2):
                    ratio = ratio / _roughness(rows, bars, window, i)
                is_stronger = ratio > ratios[i - first]
                if is_stronger and (kind != PLAIN or _counts(rows, bars, channel, i, contrast)):
                    ratios[i - first], strongest[i - first] = ratio, number
            current["count"] += stride
            current["squares"] += stride * size * size
            current["record"] = max(current["record"], size)
            if current["count"] >= max(window, 8):
                _calibrate(channel, bars)
                bar = caution * channel["bar"]


@helper
def _contrast(rows: Rows, bars: Bars, kind: int, window: int, i: int) -> float:
    """NaN if there are too few rows for it."""
    age = int(rows.ages[i])
    if kind == MATCHED:
        if age <= window:
            return np.nan
        # In a restless spell it counts for less.
        earlier = min(age - window, BRIEF)
        recent = (rows.sizes[i - window] - rows.sizes[i - window - earlier]) / BRIEF
        restless = max(recent / (bars.usual + bars.floor) - 0.2, 1.0)
        return _matched(rows.innovations, bars.response, i + 1 - window, window) / restless
    sums = rows.sizes if kind == SPREAD else rows.leans if kind == BULK else rows.totals
    earlier = min((i - 2 * LAG if kind == PLAIN else age) - window, 4 * window + BRIEF)
    if earlier < max(window, BRIEF // 2):
        return np.nan
    recent = (sums[i] - sums[i - window]) / window
    usual = (sums[i - window] - sums[i - window - earlier]) / earlier
    difference = (recent - usual) * window
    if kind == SPREAD:  # the cube root of a mean size is nearly normal
        difference = np.cbrt((recent + bars.floor) / (usual + bars.floor)) - 1
    return float(difference / math.sqrt(1 + window / earlier))


@helper
def _roughness(rows: Rows, bars: Bars, window: int, i: int) -> float:
    """How much more than usual the window moves. As in Welch's test, its own noise counts."""
    count, moves = window + LAG - 1, 0.0
    for j in range(i - count + 1, i + 1):
        moves += abs(rows.adjusted[j] - rows.adjusted[j - 1])
    return max(moves / count / (bars.move + bars.floor), 1.0)


@summing_helper
def _matched(innovations: Floats, response: Floats, start: int, window: int) -> float:
    total, part = 0.0, innovations[start : start + window]
    for j in range(window):
        total += part[j] * response[j]
    return total


@helper
def _counts(rows: Rows, bars: Bars, channel: Any, i: int, contrast: float) -> bool:
    """Whether a PLAIN contrast is a change: the bulk of the rows must move, not a few spikes."""
    window = channel["window"]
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
    return bool(moved * np.sign(contrast) > channel["bar"] / 4)


@helper
def student(surprise: float, freedom: float) -> float:
    """About what Student's t passes with a chance of exp(-`surprise`)."""
    return math.sqrt(freedom * math.expm1(min(2 * surprise / freedom, 50.0)))


@helper
def _calibrate(channel: Any, bars: Bars) -> None:
    """The block before last joins the calibration."""
    known, last, current = channel["calibration"], channel["last"], channel["current"]
    known["count"] += last["count"]
    known["squares"] += last["squares"]
    known["record"] = max(known["record"], last["record"])
    last["count"], last["squares"], last["record"] = (
        current["count"],
        current["squares"],
        current["record"],
    )
    current["count"] = current["squares"] = current["record"] = 0.0
    if not known["count"]:
        return
    kind, window, count = channel["kind"], channel["window"], known["count"]
    # A long history gives the channels more tries, and a long window gives fewer.
    # The shortest SPREAD has heavier tails than Student's t, so it keeps the difference.
    tries = max(count / WINDOWS[-1], 1.0) / (1 if kind == SPREAD and window == BRIEF else window)
    surprise = max(bars.surprise + math.log(tries), 2.0)
    freedom = (3 if kind == MATCHED else 1) * count / window
    variance = known["squares"] / count
    if kind == MATCHED and window >= 8 * BRIEF:
        # A history holds few such windows. White innovations say what more of them would give.
        white = 0.0
        for j in range(window):
            white += math.pi / 2 * (bars.usual * bars.response[j]) ** 2
        variance += max(white - variance, 0.0) * BRIEF / (freedom + BRIEF)
        freedom += BRIEF * min(white / (variance + 1e-300), 1.0) ** 2
    by_spread = student(surprise, freedom) * math.sqrt(variance)
    margin = 1 + bars.surprise / 50  # 1.3 at the default level
    margin *= 1.0 if kind == BULK else bars.heaviness
    if kind == PLAIN:  # a short history has had few chances to show its records
        margin = (1 + bars.surprise / 19) * math.sqrt(1 + 10 * BRIEF / count)
    floor = 1e-3 if kind == SPREAD else bars.floor * window
    channel["bar"] = max(by_spread, margin * known["record"], floor)
