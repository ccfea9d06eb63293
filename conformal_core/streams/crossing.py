"""What follows when a column's capital reaches its threshold."""

from typing import Any, NamedTuple

from conformal_core.streams.heuristics.diagnosis import Finding, diagnose
from conformal_core.streams.step import Block, ColumnState, ConformalMartingale, Scored
from conformal_core.types import Floats


class Response(NamedTuple):
    column: ColumnState
    finding: Finding | None  # what to report. Its positions count back from 0, the latest score
    is_change: bool  # whether the stream must start afresh


class CrossingPolicy:
    """Every crossing is a change. A subclass may find a pattern in its place, and handle that."""

    def __init__(self, martingale: ConformalMartingale) -> None:
        self.martingale = martingale

    def update(self, column: ColumnState, block: Block) -> tuple[ColumnState, Floats, bool]:
        """The step of a column that has a pattern."""
        return self.martingale.update(column, block)

    def respond(self, column: ColumnState, key: int, index: int) -> Response:
        """`key` is the stream's, and `index` the observation that crossed."""
        return Response(column, describe(column.history(), key - index, column.restarted), True)

    def restart(self, column: ColumnState) -> ColumnState:
        return self.martingale.start(restarted=True)

    def saved(self, column: ColumnState) -> dict[str, Any]:
        return self.martingale.saved(column)

    def restored(self, saved: dict[str, Any], categories: int) -> ColumnState:
        return self.martingale.restored(saved, categories)


def describe(history: Scored, key: int, changed: bool, wanders: bool = False) -> Finding:
    change, first, last, kind = diagnose(*history, key, changed, wanders)
    latest = len(history.scores) - 1
    return Finding(change - latest, first - latest, last - latest, kind)
