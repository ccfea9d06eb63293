"""Figures over seeds, with their 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A mean over seeds, and half the width of its 95% interval. One seed gives no margin."""

    mean: float
    margin: float | None


def of_mean(values: Sequence[float], confidence: float = 0.95) -> Estimate:
    from scipy.special import stdtrit

    if len(values) < 2:
        return Estimate(float(values[0]), None)
    spread = np.std(values, ddof=1) / math.sqrt(len(values))
    return Estimate(
        float(np.mean(values)), float(stdtrit(len(values) - 1, (1 + confidence) / 2) * spread)
    )


def of_median(values: Sequence[float]) -> Estimate:
    """The interval is between two order statistics."""
    ordered, outside = np.sort(values), math.floor(len(values) / 2 - 0.98 * len(values) ** 0.5)
    margin = float(ordered[-outside] - ordered[outside - 1]) / 2 if outside > 0 else None
    return Estimate(float(np.median(ordered)), margin)


def of_ratio(pairs: Sequence[Sequence[float]]) -> Estimate | None:
    """The sum of the totals over that of the events, with an interval by the delta method."""
    totals, events = np.transpose(pairs)
    if not events.any():
        return None
    ratio = float(totals.sum() / events.sum())
    return Estimate(ratio, of_mean((totals - ratio * events) / events.mean()).margin)


def lower_bound(pairs: Sequence[Sequence[float]]) -> Estimate:
    """For a ratio with no event at all, by the rule of three."""
    return Estimate(sum(total for total, _ in pairs) / 3, None)


AVERAGES = {"mean": of_mean, "median": of_median}
