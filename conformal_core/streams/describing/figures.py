"""The typical value, spread or slope on each side of a change."""

import math

import numpy as np

from conformal_core.data.series import Change
from conformal_core.streams.describing.scan import locate
from conformal_core.types import Floats, Ints


def quantiles(values: Floats, *shares: float) -> Floats:
    """The values at these shares of the way through the sorted ones; 0 if there are none."""
    places = [int(share * (len(values) - 1) + 0.5) for share in shares]
    (ordered := values.copy()).sort()
    return ordered.take(places) if len(values) else np.zeros(len(shares))


def winsorized(values: Floats) -> Floats:
    """The values, with any that lie far beyond nine tenths of the others pulled in."""
    middle = quantiles(values, 0.5).item()
    reach = 4 * quantiles(np.abs(values - middle), 0.9).item()
    return values.clip(middle - reach, middle + reach) if reach else values


def typical(values: Floats) -> float:
    return float((winsorized(values) / len(values)).sum())


def spread(values: Floats) -> float:
    centred = winsorized(values) - typical(values)
    scale = np.abs(centred).max() or 1.0  # or their squares could overflow
    return float(scale * math.sqrt(((centred / scale) ** 2).mean()))


def standardized(values: Floats) -> Floats:
    """Centred, and scaled to at most 1 in size."""
    centred = values - (values / len(values)).sum()
    return np.asarray(centred / (np.abs(centred).max() or 1.0))


def without_categories(values: Floats, categories: Ints, until: int) -> Floats:
    """Each value less how far its category lay from the others, before position `until`."""
    if not categories.any():
        return values
    offsets = category_offsets(values[:until], categories[:until], categories.max() + 1)
    return np.asarray(values - np.nan_to_num(offsets)[categories])


def category_offsets(values: Floats, categories: Ints, count: int) -> Floats:
    """Each category's median less the mean of those, or NaN for one that has not occurred."""
    sizes = np.bincount(categories, minlength=count)
    ordered, starts = values[np.lexsort((values, categories))], sizes.cumsum() - sizes
    halves = (ordered.take(starts + (sizes - side) // 2, mode="clip") / 2 for side in (0, 1))
    medians = np.where(sizes > 0, sum(halves), np.nan)
    return np.asarray(medians - medians[categories].mean())


def sized(change: Change, values: Floats) -> Change:
    """The change with its `before` and `after`, from values that hold no other change."""
    if not 0 < change.position < len(values):
        return change
    measure = spread if change.kind.startswith("spread") else typical
    before, after = measure(values[: change.position]), measure(values[change.position :])
    return change._replace(before=before, after=after)


def remeasured(change: Change, since: Floats) -> tuple[Change, float]:
    """The change with its `after` from these later values, and the standard error of that."""
    since = since[~np.isnan(since)]
    if change.sort == "trend" or len(since) < 2:  # a forecaster has fitted the slope since
        return change._replace(after=0.0), 0.0 if change.sort == "trend" else math.inf
    after = spread(since) if change.sort == "spread" else typical(since)
    return change._replace(after=after), spread(since) / math.sqrt(len(since) - 1)


def find_ramp(values: Floats, steps: Ints, needed: float) -> Change | None:
    """A level that turns into a slope, if that fits clearly better than changes at `steps`."""
    count, scaled = len(values), standardized(values)
    lengths = np.arange(count, 0, -1.0)  # of the ramp that starts at each position
    matched = scaled[::-1].cumsum().cumsum()[::-1]
    sums = lengths * (lengths + 1) / 2
    information = sums * (2 * lengths + 1) / 3 - sums**2 / count
    left = np.maximum((scaled**2).sum() - matched**2 / information, 1e-12)
    starts = np.union1d(0, steps)
    sizes = np.diff(starts, append=count)
    stairs = scaled - (np.add.reduceat(scaled, starts) / sizes).repeat(sizes)
    best, left_by_steps = int(left.argmin()), (stairs**2).sum()
    if left[best] >= left_by_steps:
        return None
    slope = matched[best] / information[best]
    rest = scaled - slope * (np.maximum(np.arange(count) - best + 1, 0) - sums[best] / count)
    correlation = min(max((rest[1:] * rest[:-1]).sum() / left[best], 0.0), 0.99)
    independent = count * (1 - correlation) / (1 + correlation)
    independent *= min(left[best] / count / ((rest[best:] ** 2).mean() + 1e-300), 1.0)  # if noisier
    if independent / 2 * math.log(left_by_steps / left[best]) < needed:
        return None
    position, first, last = locate((left[best] / left) ** (independent / 2))
    slope *= np.ptp(values) / np.ptp(scaled)
    return Change(
        position, first, last, "trend_up" if slope > 0 else "trend_down", 0.0, float(slope)
    )
