"""What follows when a column's evidence reaches its threshold."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.series import Change
from conformal_core.state.validation import count, require
from conformal_core.streams.clock import Clock
from conformal_core.streams.describing import figures, verdict
from conformal_core.streams.describing.verdict import Verdict
from conformal_core.streams.patterns.pattern import Break, Pattern
from conformal_core.streams.patterns.whitening import LAG
from conformal_core.streams.step import Block, ColumnState, ConformalMartingale, Reference, Scored
from conformal_core.types import Floats

PAST = 2**15  # the most observations that a pattern is learned from
REMEMBERED = 8  # changes, while no pattern is known
NEVER = 2**62


class Past(NamedTuple):
    """What a column has shown since it first crossed."""

    breaks: tuple[Break, ...] = ()
    due: int = NEVER  # the count of observations at which it is next looked at
    pattern: Pattern | None = None
    dispersion: float = 1.0  # how many rows of categories are worth one, where they come in runs


class Moment(NamedTuple):
    stop: int  # how many observations the column has taken
    key: int  # for random draws
    clock: Clock


class Response(NamedTuple):
    column: ColumnState
    change: Change | None = None  # in the data's own terms
    notice: Change | None = None  # of a pattern


class Restart:
    """Every crossing is an alarm, and the martingale starts afresh."""

    def __init__(self, martingale: ConformalMartingale, waits: bool, has_spikes: bool) -> None:
        self.martingale, self.most = martingale, min(PAST, martingale.memory)
        self.waits, self.has_spikes = waits, has_spikes

    def update(
        self, column: ColumnState, block: Block, seen: int, clock: Clock
    ) -> tuple[ColumnState, Floats, bool]:
        """A step, as the martingale takes it. Its last part says whether to `respond`."""
        if column.past is None or column.past.due == NEVER:
            return self.martingale.update(column, block)
        scores = block.scores[: column.past.due - seen]  # until then the threshold does not count
        waiting = attrs.evolve(block, scores=scores, log_threshold=math.inf)
        column, p_values, _ = self.martingale.update(column, waiting)
        return column, p_values, seen + len(p_values) == column.past.due

    def respond(self, column: ColumnState, now: Moment) -> Response:
        history, breaks = column.history(), column.past.breaks if column.past else ()
        is_trained = len(history.scores) > now.stop and not breaks
        judge = verdict.judge_against_training if is_trained else verdict.judge
        found = judge(history, now.stop, breaks, now.key)
        may_be_spike = self.has_spikes and now.stop - found.change.position <= LAG
        if self.waits and (found.is_open or may_be_spike):
            due = now.stop + (1 if may_be_spike else max(min(column.size, now.stop) // 4, 2 * LAG))
            return Response(attrs.evolve(column, past=Past(breaks, due)))
        if self.has_spikes and _is_spike(found.change, history, now.stop):
            over = Change(now.stop, now.stop, now.stop, "other")
            return Response(self._restarted(history, (*breaks, Break(over, now.stop)), now))
        return self._decide(found, history, breaks, now)

    def remeasured(self, column: ColumnState, stop: int) -> tuple[Change, float]:
        """The latest change with `after` from all the rows since, and its standard error."""
        change, settled, _ = column.past.breaks[-1]
        scored = column.history()
        values = figures.without_categories(*scored, len(scored.scores) - (stop - settled))
        return figures.remeasured(change, values[-(stop - settled) :])

    def recent(self, column: ColumnState, count: int) -> Scored:
        """The column's latest scores."""
        return column.history(count)

    def describe(self, column: ColumnState) -> str | None:
        """The column's pattern, if it has one."""
        return None

    def saved(self, column: ColumnState) -> dict[str, Any]:
        past = column.past and {
            "breaks": [
                one._asdict() | {"change": one.change._asdict()} for one in column.past.breaks
            ],
            "due": None if column.past.due == NEVER else column.past.due,
            "dispersion": column.past.dispersion,
        }
        return self.martingale.saved(column) | {"past": past, "pattern": None}

    def restored(self, saved: dict[str, Any], categories: int, clock: Clock) -> ColumnState:
        column, past = self.martingale.restored(saved, categories), saved["past"]
        if past is not None:
            breaks = tuple(_restored_break(one, clock.end) for one in past["breaks"])
            due = NEVER if past["due"] is None else count(past["due"])
            column.past = Past(breaks, due, None, float(past["dispersion"]))
            require(due > clock.end and column.past.dispersion >= 1, "due")
        return column

    def _decide(
        self, found: Verdict, history: Scored, breaks: tuple[Break, ...], now: Moment
    ) -> Response:
        change, settled = found.change, found.change.last
        if found.pattern_from is not None:
            change, settled = change if found.is_change else notice(found.pattern_from), now.stop
            breaks = ()
            history = history.latest(now.stop - change.position if found.is_change else 0)
        return Response(self._restarted(history, (*breaks, Break(change, settled)), now), change)

    def _restarted(self, history: Scored, breaks: tuple[Break, ...], now: Moment) -> ColumnState:
        """No earlier score is ranked against again. They are kept only to learn a pattern from."""
        oldest = breaks[-REMEMBERED - 1].settled if len(breaks) > REMEMBERED else 0
        kept = history.latest(min(self.most, now.stop - oldest))
        fresh = self.martingale.start()
        fresh.reference = Reference(fresh.reference.bag, 0, kept.before(0))
        fresh.past = Past(breaks[-REMEMBERED:])
        return fresh


def notice(start: int) -> Change:
    return Change(start, start, start, "dependence")


def _is_spike(change: Change, history: Scored, stop: int) -> bool:
    """Whether a change that began a few rows ago is already over."""
    if not LAG < (age := stop - change.position) <= 2 * LAG or age >= len(history.scores):
        return False
    before, first, last = np.median(history.scores[:-age]), history.scores[-age], history.scores[-1]
    return bool(abs(last - before) < abs(first - before) / 2)


def _restored_break(saved: dict[str, Any], stop: int) -> Break:
    fields = saved["change"]
    position, first, last = (count(fields[name]) for name in ("position", "first", "last"))
    require(max(position, first, last, count(saved["settled"])) <= stop, "break")
    sizes = float(fields["before"]), float(fields["after"])
    change = Change(position, first, last, str(fields["kind"]), *sizes, fields["subject"])
    return Break(change, saved["settled"], bool(saved["passed_bar"]))
