"""The crossing policy that learns a stream's pattern, and then watches for what breaks it."""

import math
from typing import Any

import attrs

from conformal_core.compiled import helper
from conformal_core.data.series import Change
from conformal_core.inference.martingale import LOG10_E, Capital
from conformal_core.state.validation import count, require
from conformal_core.streams.clock import Clock
from conformal_core.streams.crossing import Moment, Past, Response, Restart, notice
from conformal_core.streams.describing import figures, verdict
from conformal_core.streams.describing.verdict import Verdict
from conformal_core.streams.patterns.contrasts import BRIEF
from conformal_core.streams.patterns.pattern import Break, Pattern, PatternModel, given
from conformal_core.streams.patterns.whitening import LAG, Rows
from conformal_core.streams.step import Block, ColumnState, ConformalMartingale, Scored
from conformal_core.types import Floats

GROWTH = 0.5  # of the history, between two fits
SETTLED = 8192  # rows of history, by which that share has doubled. It stops at 2
INNOVATIONS = Rows._fields.index("innovations")
Breaks = tuple[Break, ...]


class LearnPattern(Restart):
    """Nothing here acts until the exact martingale has crossed, so `level` holds until then."""

    def __init__(
        self, martingale: ConformalMartingale, has_spikes: bool, model: PatternModel
    ) -> None:
        super().__init__(martingale, True, has_spikes)
        self.model = model

    def update(
        self, column: ColumnState, block: Block, seen: int, clock: Clock
    ) -> tuple[ColumnState, Floats, bool]:
        if (past := column.past) is None or past.pattern is None:
            return super().update(column, block, seen, clock)
        scores, categories, start = block.scores, block.categories, past.pattern.history.size
        if len(scores) > (room := min(past.due - seen, self.martingale.room(column))):
            scores, categories = scores[:room], categories[:room]
        pattern, ratios = self.model.update(past.pattern, scores, categories, clock)
        evidence = _as_capital(ratios, block.log_threshold, block.path)
        innovations = pattern.history.buffer[INNOVATIONS, start : pattern.history.size]
        column, p_values = self.martingale.rank(column, innovations, block)
        column.capital = Capital(column.capital.bets, evidence, evidence)
        column.past = Past(past.breaks, past.due, pattern)
        return column, p_values, pattern.crossed >= 0 or seen + len(ratios) == past.due

    def respond(self, column: ColumnState, now: Moment) -> Response:
        if column.past is None or (pattern := column.past.pattern) is None:
            return super().respond(column, now)
        breaks, scored, fit = column.past.breaks, pattern.scored, pattern.fit
        if pattern.crossed < 0:
            return Response(self._fitted(column, scored, breaks, now))
        change = self._described(pattern, breaks, now)
        if change.first - fit.stop > GROWTH / 4 * (
            fit.stop - fit.start
        ):  # a newer fit may expect it
            retested = self._retested(scored, change.first, breaks, now)
            if retested.crossed < 0:
                return Response(_holding(column, retested, breaks))
        return self._changed(column, scored, breaks, now, change, pattern)

    def remeasured(self, column: ColumnState, stop: int) -> tuple[Change, float]:
        if (pattern := column.past.pattern) is None:
            return super().remeasured(column, stop)
        change, settled, _ = column.past.breaks[-1]
        change, error = figures.remeasured(change, pattern.rows.adjusted[-(stop - settled) :])
        return self.model.interpret(pattern, change), error

    def recent(self, column: ColumnState, count: int) -> Scored:
        if column.past is None or column.past.pattern is None:
            return super().recent(column, count)
        scored: Scored = column.past.pattern.scored
        return scored.latest(count)

    def describe(self, column: ColumnState) -> str | None:
        if column.past is None or column.past.pattern is None:
            return None
        found = self.model.forecaster.describe(column.past.pattern.fit.state)
        return found or "values, or their sizes, that follow earlier ones"

    def saved(self, column: ColumnState) -> dict[str, Any]:
        if column.past is None or (pattern := column.past.pattern) is None:
            return super().saved(column)
        history = pattern.scored._asdict() | {"fitted": pattern.fit.stop - pattern.fit.start}
        return super().saved(column) | {"pattern": history}

    def restored(self, saved: dict[str, Any], categories: int, clock: Clock) -> ColumnState:
        column = super().restored(saved, categories, clock)
        if saved["pattern"] is not None:
            scored = Scored.restored(saved["pattern"], categories)
            fitted = saved["pattern"]["fitted"]
            require(0 < count(fitted) <= len(scored.scores) <= clock.end, "pattern")
            now, breaks = Moment(clock.end, 0, clock), column.past.breaks
            pattern = self._replayed(scored, len(scored.scores) - fitted, breaks, now)
            # Another release, or machine, may find a crossing among these rows.
            is_same = pattern.crossed < 0
            pattern = pattern if is_same else self.model.fit(scored, clock.end, breaks, clock)
            column.past = column.past._replace(pattern=pattern)
        return column

    def _decide(self, found: Verdict, history: Scored, breaks: Breaks, now: Moment) -> Response:
        change, is_change, start, _ = found
        if start is None:
            if not self._is_regular(history, breaks, change, now):
                return super()._decide(found, history, breaks, now)
            is_change, start = False, now.stop - len(history.scores)
        history = history.latest(min(self.most, max(now.stop - start, 2)))
        column = self.martingale.start()
        announced = notice(max(start, now.stop - len(history.scores)))
        if is_change:
            column = self._fitted(column, history, _with(breaks, change, now.stop), now)
            return Response(column, change, announced)
        if change.kind.startswith("trend"):  # the steps on it were no changes
            breaks = _with(breaks, change, now.stop)[:-1]
        pattern = self._retested(history, change.first, breaks, now)
        if pattern.crossed < 0:
            return Response(_holding(column, pattern, breaks), None, announced)
        change = self._described(pattern, breaks, now)
        return self._changed(column, history, breaks, now, change, pattern)._replace(
            notice=announced
        )

    def _is_regular(self, history: Scored, breaks: Breaks, change: Change, now: Moment) -> bool:
        """Whether a run of changes is really bursts, a cycle or a trend."""
        if verdict.has_bursts(breaks, now.stop):
            return True
        if len(breaks) < 3:  # a cycle has shown four edges by the time it can be known
            return False
        found = (*breaks, Break(change, change.last))
        series = given(history.latest(self.most), now.stop, found, now.clock).series
        return self.model.foresees_changes(series)

    def _described(self, pattern: Pattern, breaks: Breaks, now: Moment) -> Change:
        return verdict.describe_contrast(pattern, breaks, now.key, self.model.is_sloped(pattern))

    def _retested(self, scored: Scored, until: int, breaks: Breaks, now: Moment) -> Pattern:
        """A fit to the scores before observation `until`, tested on the others."""
        return self._replayed(scored, min(now.stop - until, len(scored.scores) // 2), breaks, now)

    def _replayed(self, scored: Scored, later: int, breaks: Breaks, now: Moment) -> Pattern:
        earlier = scored.before(later).latest(self.most)
        pattern = self.model.fit(earlier, now.stop - later, breaks, now.clock)
        return self.model.update(pattern, *scored.latest(later), now.clock)[0] if later else pattern

    def _changed(
        self,
        column: ColumnState,
        scored: Scored,
        breaks: Breaks,
        now: Moment,
        change: Change,
        pattern: Pattern,
    ) -> Response:
        if breaks and (corrected := verdict.corrected_ramp(breaks[-1], change, now.stop)):
            return Response(self._fitted(column, scored, (*breaks[:-1], corrected), now))
        column = self._fitted(column, scored, _with(breaks, change, now.stop), now)
        is_aftermath = bool(breaks) and verdict.is_aftermath(breaks[-1].change, change)
        return Response(column, None if is_aftermath else self.model.interpret(pattern, change))

    def _fitted(
        self, column: ColumnState, scored: Scored, breaks: Breaks, now: Moment
    ) -> ColumnState:
        pattern = self.model.fit(scored.latest(self.most), now.stop, breaks, now.clock)
        return _holding(column, pattern, breaks)


@helper
def _as_capital(ratios: Floats, log_threshold: float, path: Floats) -> float:
    """Write evidence that reaches the threshold as a contrast does its bar. Returns the last."""
    for i in range(len(ratios)):
        path[i] = min(ratios[i], 1.0) ** 2 * log_threshold * LOG10_E
    return float(min(ratios[-1], 1.0) ** 2 * log_threshold)


def _with(breaks: Breaks, change: Change, stop: int) -> Breaks:
    """A change takes the place of any later ones, as a slope does of the steps on it."""
    kept = tuple(one for one in breaks if one.change.position < change.first)
    settled = max(change.last + 1, (change.position + stop) // 2)
    settled = min(settled if change.kind.startswith("level") else stop, stop - LAG)
    return (*kept, Break(change, max(settled, 0), passed_bar=True))


def _holding(column: ColumnState, pattern: Pattern, breaks: Breaks) -> ColumnState:
    """The column with this pattern, and with the time of its next fit."""
    fit = pattern.fit
    breaks = tuple(one for one in breaks if one.settled > fit.start)
    bends = (one.change.position for one in breaks if one.change.kind.startswith("trend"))
    since = max([fit.start, *bends])  # a new slope is known only roughly at first
    growth = min(GROWTH * (1 + (fit.stop - since) / SETTLED), 2.0)
    due = max(fit.stop + math.ceil(growth * (fit.stop - since)), pattern.stop + BRIEF // 2)
    if breaks and breaks[-1].settled + BRIEF > fit.stop:  # by then it is known whether it lasted
        due = max(min(due, breaks[-1].settled + BRIEF), pattern.stop + 1)
    return attrs.evolve(column, past=Past(breaks, due, pattern))
