"""The changes in one series that is not exchangeable: those the eye sees, then smaller ones."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from conformal_core.data.series import Change, Series
from conformal_core.interfaces import Forecaster
from conformal_core.offline import partition
from conformal_core.offline.partition import Sums
from conformal_core.streams.describing import figures
from conformal_core.streams.describing.scan import (
    BOTH,
    CONVINCING,
    LEVEL,
    SPREAD,
    Scan,
    is_serial,
    locate,
    normal_scores,
)
from conformal_core.streams.patterns import whitening
from conformal_core.streams.patterns.contrasts import BRIEF
from conformal_core.types import Floats, Ints, blame

PENALTY = 2.5  # for a piece, in units of log(rows) times the variance about one straight line
LEAST_VARIANCE = 0.1  # of a series' own: the eye ignores changes that are small beside its range


class Pieces(NamedTuple):
    """A partition of values that have been scaled to unit variance."""

    values: Floats
    sums: Sums
    penalty: float
    edges: Ints

    @classmethod
    def of(cls, given: Floats, hidden: float = 0.0) -> "Pieces":
        """`hidden` is the sd of a pattern that was taken out, and that the eye would still see."""
        values = figures.standardized(tame := _without_spikes(given))
        values /= values.std() or 1.0
        hidden *= np.ptp(values) / (np.ptp(tame) or 1.0)
        sums, count = Sums.of(values), len(values)
        straight = cls(values, sums, 0.0, np.array([0, count])).residuals()
        penalty = PENALTY * max(straight.var() + hidden**2, LEAST_VARIANCE) * math.log(count)
        pieces = cls(values, sums, penalty, partition.partition(sums, penalty))
        # A series that forgets its past many times over wanders, and each swing is no change.
        if count > 2 * BRIEF * _inflation(straight) and pieces.is_serial(0):
            for _ in range(3):
                larger = penalty * _inflation(pieces.residuals())
                pieces = cls(values, sums, larger, partition.partition(sums, larger))
        return pieces

    def residuals(self) -> Floats:
        left = self.values.copy()
        for start, stop in itertools.pairwise(self.edges.tolist()):
            line = partition.fit(self.sums, start, stop, self.penalty)
            left[start:stop] -= line.mean + line.slope * (np.arange(start, stop) - line.middle)
        return left

    def is_serial(self, key: int) -> bool:
        return _is_serial(self.residuals(), self.edges, key)


def search(series: Series, forecaster: Forecaster | None, key: int) -> list[Change]:
    values, pieces = series.values, Pieces.of(series.values)
    is_plain = np.diff(pieces.edges).min() >= BRIEF and not _is_serial(values, pieces.edges, key)
    if forecaster and not is_plain and (left := _without_pattern(series, forecaster)) is not None:
        values, pieces = left, Pieces.of(left, figures.spread(values - left))
    edges = _supported(values, pieces.edges.tolist(), key)
    stack = list(itertools.pairwise(edges))
    while stack:
        start, stop = stack.pop()
        if cuts := _second_look(values[start:stop], len(values), key):
            stack += itertools.pairwise([start, *(start + cut for cut in cuts), stop])
            edges += [start + cut for cut in cuts]
    edges = sorted(edges)
    triples = zip(edges, edges[1:], edges[2:], strict=False)
    return [_described(values[a:c], b - a, len(values), key).moved(a) for a, b, c in triples]


def _supported(values: Floats, edges: list[int], key: int) -> list[int]:
    """Squared error is misled by heavy tails and rare events, so ranks must bear each cut out."""
    kept = edges[:1]
    for cut, stop in itertools.pairwise(edges[1:]):
        window = values[kept[-1] : stop]
        normal = normal_scores(window, np.zeros(len(window), np.int64), key)
        before = cut - kept[-1]
        evidence = normal[:before].sum() ** 2 / (before * (1 - before / len(window))) / 2
        is_flat = len(window) >= 2 * BRIEF and not is_serial(
            normal, np.array([0, before, len(window)])
        )
        if not is_flat or evidence > PENALTY / 2 * math.log(len(values)):
            kept.append(cut)
    return [*kept, edges[-1]]


def _second_look(values: Floats, total: int, key: int) -> list[int]:
    """Cuts in a long piece that leave it independent: small steps, and changes of spread."""
    if len(values) < 2 * BRIEF or not np.ptp(values):
        return []
    scan = Scan(values, np.zeros(len(values), np.int64), key)
    cut, kind = (change := scan.change()).position, change.sort
    is_evident = scan.evidence(LEVEL, SPREAD, BOTH) > 2 * CONVINCING + math.log(total / len(values))
    if not (is_evident and kind == "spread"):  # squared error needs one variance throughout
        edges = Pieces.of(values).edges
        is_plain = np.diff(edges).min() > 2 * whitening.LAG and not _is_serial(values, edges, key)
        if is_plain and (cuts := _supported(values, edges.tolist(), key)[1:-1]):
            return cuts
    if not is_evident or (kind == "level" and figures.find_ramp(values, np.array([cut]), 0)):
        return []
    # Other changes would pass for dependence, so look for that in short stretches only.
    short = np.union1d(np.arange(0, len(values), 2 * BRIEF), [cut, len(values)])
    return [] if is_serial(scan.normal, short) else [cut]


def _described(values: Floats, cut: int, total: int, key: int) -> Change:
    """The change at `cut`, between two pieces."""
    edges = np.array([0, cut, len(values)])
    if len(values) >= BRIEF and not _is_serial(values, edges, key):
        change = Scan(values, np.zeros(len(values), np.int64), key).change()
        is_ramp = change.sort == "level" and figures.find_ramp(values, edges[1:2], CONVINCING)
        if change.first <= cut <= change.last and not is_ramp:
            return figures.sized(change._replace(position=cut), values)
    scaled = figures.standardized(_without_spikes(values))
    sums = Sums.of(scaled)
    left = Pieces(scaled, sums, 0.0, edges).residuals()
    variance = left.var() * _inflation(left) + 1e-12
    penalty = PENALTY * variance * math.log(total)
    costs = partition.costs(sums, 0, len(values), penalty)
    first = last = cut
    if costs.min() < np.inf:
        _, first, last = locate(np.exp((costs.min() - costs) / (2 * variance)))
    lines = [
        partition.fit(sums, start, stop, penalty)
        for start, stop in itertools.pairwise(edges.tolist())
    ]
    unit = np.ptp(_without_spikes(values)) / (np.ptp(scaled) or 1.0)
    centre = figures.typical(values - unit * scaled)
    before, after = (
        centre + unit * (one.mean + one.slope * (cut - 0.5 - one.middle)) for one in lines
    )
    sort, slopes = "level", [unit * line.slope for line in lines]
    if abs(slopes[1] - slopes[0]) * min(cut, len(values) - cut) / 2 > abs(after - before):
        sort, (before, after) = "trend", slopes
    kind = f"{sort}_{'up' if after > before else 'down'}"
    return Change(cut, min(first, cut), max(last, cut), kind, float(before), float(after))


def _without_pattern(series: Series, forecaster: Forecaster) -> Floats | None:
    """What the forecaster leaves, run forwards and, for the first rows, backwards."""
    backwards = Series(series.values[::-1].copy(), series.steps[-1] - series.steps[::-1])
    try:
        if not forecaster.is_regular(state := forecaster.fit(series)):
            return None
        left, early = (
            forecaster.residuals(one.values.copy(), one.steps, state)[0]
            for one in (series, backwards)
        )
    except Exception as error:
        raise blame(forecaster, error) from error
    left = np.where(np.isnan(left), early[::-1], left)
    return None if np.isnan(left).any() else left


def _without_spikes(values: Floats) -> Floats:
    """In a long series, each value cut to well within the rest's distance from the local median."""
    if len(values) < 2 * BRIEF:
        return values
    padded = np.pad(values, whitening.LAG, mode="reflect")
    medians = np.median(
        np.lib.stride_tricks.sliding_window_view(padded, 2 * whitening.LAG + 1), axis=1
    )
    reach = figures.quantiles(np.abs(values - medians), 0.9).item()
    return np.asarray(values.clip(medians - reach, medians + reach))


def _is_serial(values: Floats, edges: Ints, key: int) -> bool:
    return is_serial(normal_scores(values, np.zeros(len(values), np.int64), key), edges)


def _inflation(residuals: Floats) -> float:
    """How many of these are worth one independent value, by their autocorrelation at two scales."""
    found: list[float] = []
    for size in 1, BRIEF // 4:
        means = residuals[len(residuals) % size :].reshape(-1, size).mean(axis=1)
        if len(means) >= (2 * BRIEF if found else 1) and (total := (means**2).sum()):
            correlation = min(max(float((means[1:] * means[:-1]).sum() / total), 0.0), 0.999)
            found.append(
                size**2 * total / (residuals**2).sum() * (1 + correlation) / (1 - correlation)
            )
    return float(max([1.0, *found]))
