import itertools

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.autoregression import Autoregression
from conformal_plugins.forecasters.centring import winsorized, within_pieces

BLOCKS = 16  # whose medians must rise or fall steadily
STEADY = 4.0  # the t statistic of those rises that makes a trend
KNOT, HEIGHT, SLOPE = range(3)  # for each span between bends


@attrs.frozen
class Trend(Autoregression):
    """A straight line. Its slope holds across a step, and is fitted afresh after a bend."""

    def fit(self, series: cc.Series) -> cc.State:
        return fit_lines(series, always=True)

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        return _line(steps, state), state

    def describe(self, state: cc.State) -> str:
        slope = state["lines"][SLOPE, -1]
        return f"a trend of {slope:+.3g} a row" if slope else ""

    def interpret(self, change: cc.Change, step: int, state: cc.State) -> cc.Change:
        is_slope = change.kind.startswith("trend")
        removed = state["lines"][SLOPE, -1] if is_slope else _line(np.array([step]), state).item()
        if change.kind.startswith("spread"):
            return change
        return change._replace(before=change.before + removed, after=change.after + removed)


def fit_lines(series: cc.Series, always: bool) -> cc.State:
    """A slope for each span between bends. Unless `always`, there may be none, and so no state."""
    edges = [0, *series.bends.tolist(), len(series.values)]
    lines = np.zeros((3, len(edges) - 1))
    for span, (start, stop) in enumerate(itertools.pairwise(edges)):
        part = series.part(start, stop)
        lines[KNOT, span] = series.steps[start]
        lines[SLOPE, span] = _slope(part) if always or start or _is_steady(part) else 0.0
        if span:
            knot, height, slope = lines[:, span - 1]
            lines[HEIGHT, span] = height + slope * (series.steps[start] - knot)
    return {"lines": lines} if always or lines[SLOPE].any() else {}


def _line(steps: cc.Ints, state: cc.State) -> cc.Floats:
    heights = np.empty(len(steps))
    _follow(steps, state["lines"], heights)
    return heights


@cc.helper
def _follow(steps: cc.Ints, lines: cc.Floats, heights: cc.Floats) -> None:
    span = 0
    for i in range(len(steps)):
        while span + 1 < lines.shape[1] and steps[i] >= lines[KNOT, span + 1]:
            span += 1
        heights[i] = lines[HEIGHT, span] + lines[SLOPE, span] * (steps[i] - lines[KNOT, span])


def _is_steady(series: cc.Series) -> bool:
    """Whether block after block rises, or falls, which a wandering series does not do."""
    size = max(len(series.values) // BLOCKS, 1)
    firsts = np.arange(len(series.values) % size, len(series.values), size)
    totals = np.add.reduceat(winsorized(series.values), firsts)
    rises = totals[1:] - totals[:-1]
    if len(changes := series.changes):
        earlier = changes.searchsorted(firsts[:-1], "right")
        rises = rises[earlier == changes.searchsorted(firsts[1:] + size)]
    if len(rises) < BLOCKS // 2:
        return False
    mean = rises.sum() / len(rises)
    return bool(mean**2 * len(rises) * (len(rises) - 1) > STEADY**2 * ((rises - mean) ** 2).sum())


def _slope(series: cc.Series) -> float:
    """By least squares within the pieces between steps."""
    times, slope = within_pieces(series.steps.astype(np.float64), series.changes), 0.0
    centred, count = within_pieces(series.values, series.changes), len(times)
    squares = np.einsum("i,i", times, times)
    for _ in range(3 if squares else 0):  # each round pulls in the wildest of what is left
        left = centred - slope * times
        sample = np.sort(left[:: count // 4096 * 2 + 1])
        low, middle, high = sample[[len(sample) // 50, len(sample) // 2, -1 - len(sample) // 50]]
        slope += np.einsum("i,i", times, left.clip(2 * low - middle, 2 * high - middle)) / squares
    return float(slope)
