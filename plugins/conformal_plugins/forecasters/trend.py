import itertools

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.autoregression import Autoregression, winsorized, within_pieces

BLOCKS = 16  # whose medians must rise or fall steadily
STEADY = 4.0  # the t statistic of those rises that makes a trend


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
        return f"a trend of {state['slopes'][-1]:+.3g} a row" if state["slopes"][-1] else ""

    def interpret(self, change: cc.Change, step: int, state: cc.State) -> cc.Change:
        is_slope = change.kind.startswith("trend")
        removed = state["slopes"][-1] if is_slope else _line(np.array([step]), state).item()
        if change.kind.startswith("spread"):
            return change
        return change._replace(before=change.before + removed, after=change.after + removed)


def fit_lines(series: cc.Series, always: bool) -> cc.State:
    """A slope for each span between bends. Unless `always`, only a steady one is kept."""
    edges = np.array([0, *series.bends, len(series.values)])
    slopes = []
    for start, stop in itertools.pairwise(edges.tolist()):
        part = series.part(start, stop)
        slopes.append(_slope(part) if always or start or _is_steady(part) else 0.0)
    knots = series.steps[edges[:-1]].astype(np.float64)
    heights = np.concatenate([[0], np.cumsum(np.diff(knots) * slopes[:-1])])
    return {"knots": knots, "heights": heights, "slopes": np.array(slopes)}


def _line(steps: cc.Ints, state: cc.State) -> cc.Floats:
    span = state["knots"][1:].searchsorted(steps, "right")
    return np.asarray(
        state["heights"][span] + state["slopes"][span] * (steps - state["knots"][span])
    )


def _is_steady(series: cc.Series) -> bool:
    """Whether block after block rises, or falls, which a wandering series does not do."""
    size = max(len(series.values) // BLOCKS, 1)
    firsts = np.arange(len(series.values) % size, len(series.values), size)
    pieces = (
        series.changes.searchsorted(firsts[:-1], "right"),
        series.changes.searchsorted(firsts[1:] + size),
    )
    rises = np.diff(np.add.reduceat(winsorized(series.values), firsts))[pieces[0] == pieces[1]]
    return len(rises) >= BLOCKS // 2 and bool(
        abs(rises.mean()) * np.sqrt(len(rises) - 1) > STEADY * rises.std()
    )


def _slope(series: cc.Series) -> float:
    """By least squares within the pieces between steps."""
    values, steps = series.values, series.steps.astype(np.float64)
    times, slope = within_pieces(steps, series.changes), 0.0
    ends = [len(values) // 50, len(values) // 2, -1 - len(values) // 50]
    for _ in range(3 if times.any() else 0):  # each round pulls in the wildest of what is left
        left = within_pieces(values - slope * steps, series.changes)
        low, middle, high = np.partition(left, ends)[ends]
        slope += (times * left.clip(2 * low - middle, 2 * high - middle)).sum() / (times**2).sum()
    return float(slope)
