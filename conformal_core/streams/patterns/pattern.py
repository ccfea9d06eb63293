"""A column with a pattern: its forecaster's fit, and the contrasts calibrated on its past.

All of it follows from the column's history and its breaks, so only those are saved.
"""

from statistics import NormalDist
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.compiled import helper
from conformal_core.data.recent import Recent
from conformal_core.data.series import Change, Series
from conformal_core.interfaces import Forecaster
from conformal_core.streams.clock import Clock, Grid
from conformal_core.streams.describing.figures import category_offsets, quantiles
from conformal_core.streams.patterns import contrasts, whitening
from conformal_core.streams.patterns.contrasts import BRIEF, Bars, weigh
from conformal_core.streams.patterns.whitening import (
    HUGE,
    LAG,
    Filter,
    Rows,
    clean,
    rows_of,
    whiten,
)
from conformal_core.streams.step import Scored
from conformal_core.types import FLOAT, Bools, ConformalError, Floats, Ints, State, blame, checked

NOTHING, NO_BREAKS = np.empty(0), np.empty(0, bool)


class Break(NamedTuple):
    """A change that was found. Positions count the stream's observations."""

    change: Change
    settled: int  # by here the new regime had surely begun
    passed_bar: bool = False  # whether a contrast found it, and not the martingale


class Given(NamedTuple):
    """A column's scores as a forecaster is given them."""

    series: Series
    grid: Grid
    offsets: Floats  # by category


class Fit(NamedTuple):
    start: int  # the first observation of the history
    stop: int  # it was fitted to those before this one
    grid: Grid
    offsets: Floats
    state: State  # the forecaster's, before the first observation
    filter: Filter
    bars: Bars


@attrs.define(eq=False)
class Pattern:
    fit: Fit
    history: Recent  # holds `Rows`
    state: State
    averages: Floats
    channels: Floats
    crossed: int = -1  # the channel that passed its bar, after which it must be fitted afresh

    @property
    def stop(self) -> int:
        return self.fit.start + self.history.size

    @property
    def rows(self) -> Rows:
        return Rows(*self.history.values)

    @property
    def scored(self) -> Scored:
        rows = self.rows
        return Scored(rows.scores, rows.categories.astype(np.int64))


class PatternModel(NamedTuple):
    forecaster: Forecaster
    surprise: float

    def fit(self, scored: Scored, stop: int, breaks: tuple[Break, ...], clock: Clock) -> Pattern:
        """Fit the forecaster to the scores that end at `stop`, and calibrate on them."""
        series, grid, offsets = given(scored, stop, breaks, clock)
        first, count = self.fit_forecaster(series), len(series.values)
        history = Recent(np.empty((len(Rows._fields), 2 * count + BRIEF)), count)
        table, rows = history.buffer, Rows(*history.values)
        rows.scores[:], rows.categories[:], rows.steps[:] = *scored, series.steps
        left, state = self._residuals(series.values.copy(), series.steps, first)
        _bound(left, rows.adjusted)
        reach = whitening.clean_all(table, count)
        recent = [one for one in breaks if one.settled > stop - count]
        is_break, fresh, lasting = _breaks_in(rows.adjusted, stop - count, recent)
        gaps, usable = whitening.gaps_of(rows.cleaned, is_break)
        distances = np.abs(gaps[:, -1] - quantiles(gaps[:, -1], 0.5))
        share = min(max(1 - BRIEF / 2 / (usable + 1), 0.75), 0.99)
        middle, quartile, far = quantiles(distances, 0.5, 0.75, share).tolist()
        normal = NormalDist(0, quartile / 1.15 or np.inf).inv_cdf(0.5 + share / 2)
        model = Filter(reach, 3 * middle, self._persistence(gaps))
        averages, channels = np.zeros(len(whitening.SPANS)), contrasts.UNCALIBRATED.copy()
        moves = _whiten_all(table, count, model[:], averages, is_break)
        bars = Bars(
            response=contrasts.DECAYS @ model.weights,
            surprise=self.surprise,
            heaviness=max(far / normal, 1.0),
            alarms=sum(one.passed_bar for one in lasting),
            bulk=model.bulk,
            usual=rows.sizes.item(-1) / (usable + 1),
            move=moves / (usable + 1),
            floor=1e-9 * quantiles(np.abs(series.values[-BRIEF:]), 0.5).item() + 1e-300,
            fresh=fresh,
        )
        _weigh(table, 0, count, bars[:], channels, NOTHING)
        fit = Fit(stop - count, stop, grid, offsets, first, model, bars)
        return Pattern(fit, history, state, averages, channels)

    def update(
        self, pattern: Pattern, scores: Floats, categories: Ints, clock: Clock
    ) -> tuple[Pattern, Floats]:
        """Take the scores, up to any at which a contrast passes its bar.

        Returns the next state, and for each score taken its largest ratio of contrast to bar.
        """
        fit, size, count = pattern.fit, pattern.history.size, len(scores)
        table, stop = pattern.history.room(count), fit.start + size
        values, steps = np.empty(count), fit.grid.strides(clock, stop, stop + count)
        _enter(table, size, (scores, categories, fit.offsets), values, steps)
        left, state = self._residuals(values, steps, pattern.state)
        averages = pattern.averages.copy()
        channels = pattern.channels.copy()
        ratios = np.zeros(count)
        _whiten_more(table, size, left, fit.filter[:], averages)
        taken, crossed = _weigh(table, size, size + count, fit.bars[:], channels, ratios)
        ratios = ratios if crossed < 0 else ratios[:taken]
        history = Recent(table, size + taken)
        return Pattern(fit, history, state, averages, channels, crossed), ratios

    def fit_forecaster(self, series: Series) -> State:
        try:
            return self.forecaster.fit(series._replace(values=series.values.copy()))
        except Exception as error:
            raise blame(self.forecaster, error) from error

    def foresees_changes(self, series: Series) -> bool:
        """Whether the forecaster finds a pattern that leaves no more than the changes do."""
        if not self.forecaster.is_regular(state := self.fit_forecaster(series)):
            return False
        left = self._residuals(series.values.copy(), series.steps, state)[0].clip(-HUGE, HUGE)
        pieces = [piece - np.median(piece) for piece in np.split(series.values, series.changes)]
        parts = np.array([left, np.concatenate(pieces), series.values])[:, ~np.isnan(left)]
        if np.isfinite(left[series.changes[:-1]]).sum() < 2:  # it has foreseen too few of them
            return False
        by_pattern, by_changes, by_neither = np.abs(parts.T - np.median(parts, axis=1)).mean(axis=0)
        return bool(by_pattern < by_changes + (by_neither - by_changes) / 3)

    def interpret(self, pattern: Pattern, change: Change) -> Change:
        step = pattern.rows.steps[max(change.position - pattern.fit.start, 0)]
        return self.forecaster.interpret(change, int(step), pattern.fit.state)

    def is_sloped(self, pattern: Pattern) -> bool:
        return self.interpret(pattern, Change(pattern.stop - 1, 0, 0, "trend_up", 0, 0)).before != 0

    def _residuals(self, values: Floats, steps: Ints, state: State) -> tuple[Floats, State]:
        try:
            left, state = self.forecaster.residuals(values, steps, state)
            if (left := np.ascontiguousarray(left, FLOAT)).shape != values.shape:
                raise ConformalError(f"it returned shape {left.shape}, not {values.shape}.")
        except Exception as error:
            raise blame(self.forecaster, error) from error
        return left, state

    def _persistence(self, gaps: Floats) -> Floats:
        """A weight for each moving average. They add up to 1, so the level makes no difference."""
        try:
            weights = checked(self.forecaster.persistence(gaps), gaps.shape[1] - 1)
        except Exception as error:
            raise blame(self.forecaster, error) from error
        return np.append(weights, 1 - weights.sum())


# These take a table and plain tuples, which numba reads far more quickly than named ones.
@helper
def _bound(values: Floats, bounded: Floats) -> None:
    for i in range(len(values)):
        bounded[i] = HUGE if values[i] > HUGE else -HUGE if values[i] < -HUGE else values[i]


@helper
def _enter(table: Floats, size: int, new: Any, values: Floats, steps: Ints) -> None:
    """Add rows. `values` become those for the forecaster, and the strides in `steps` their sums."""
    (scores, categories, offsets), rows = new, rows_of(table, size + len(values))
    _bound(scores, values)
    for i in range(len(values)):
        values[i] -= offsets[categories[i]] if categories[i] < len(offsets) else np.nan
        steps[i] += int(rows.steps[size + i - 1])
        rows.scores[size + i], rows.categories[size + i] = scores[i], categories[i]
        rows.steps[size + i] = steps[i]


@helper
def _whiten_all(table: Floats, size: int, model: Any, averages: Floats, is_break: Bools) -> float:
    """Returns the sum of the distances between one adjusted value and the next."""
    rows, moves = rows_of(table, size), 0.0
    whiten(rows, 0, Filter(*model), averages, is_break)
    for i in range(1, size):
        move = abs(rows.adjusted[i] - rows.adjusted[i - 1])
        moves += 0.0 if np.isnan(move) else move
    return moves


@helper
def _whiten_more(table: Floats, size: int, left: Floats, model: Any, averages: Floats) -> None:
    rows = rows_of(table, size + len(left))
    _bound(left, rows.adjusted[size:])
    clean(rows, size, Filter(*model).reach)
    whiten(rows, size, Filter(*model), averages, NO_BREAKS)


@helper
def _weigh(
    table: Floats, first: int, size: int, bars: Any, channels: Floats, ratios: Floats
) -> tuple[int, int]:
    return weigh(rows_of(table, size), first, Bars(*bars), channels, ratios)


def given(scored: Scored, stop: int, breaks: tuple[Break, ...], clock: Clock) -> Given:
    start, values, offsets = stop - len(scored.scores), scored.scores.clip(-HUGE, HUGE), np.zeros(1)
    if scored.categories.any():
        offsets = category_offsets(values, scored.categories, scored.categories.max() + 1)
        values = values - offsets[scored.categories]
    grid = Grid.of(clock, start, stop)
    found = [one.change for one in breaks if start < one.change.position < stop]
    changes, bends = (
        np.array(sorted({one.position - start for one in chosen}), np.int64)
        for chosen in (found, [one for one in found if one.sort == "trend"])
    )
    steps = grid.strides(clock, start, stop).cumsum()
    return Given(Series(values, steps - steps[0], changes, bends, grid.seconds), grid, offsets)


def _breaks_in(values: Floats, start: int, breaks: list[Break]) -> tuple[Bools, int, list[Break]]:
    """The rows to leave out of the calibration, the row after the last excursion, and what lasted.

    A step that lasts must not raise the bar, but an excursion that returns should.
    """
    is_break, fresh, lasting = np.zeros(len(values), bool), 0, list(breaks)
    for found in breaks:
        change, settled = found.change.moved(-start), found.settled - start
        first = max(change.first, 0)
        before, after = values[max(first - BRIEF, 0) : first], values[settled : settled + BRIEF]
        if change.kind.startswith("spread"):
            fresh = settled
        elif (
            change.kind.startswith("level")
            and first
            and len(after) == BRIEF
            and _is_undone(change, before, after)
        ):
            fresh = settled + BRIEF
            lasting.remove(found)
        else:
            is_break[first : settled + LAG] = True
    return is_break, fresh, lasting


def _is_undone(change: Change, before: Floats, after: Floats) -> bool:
    left = quantiles(after, 0.5).item() - quantiles(before, 0.5).item()
    return bool(left / (change.after - change.before or 1) < 0.5)
