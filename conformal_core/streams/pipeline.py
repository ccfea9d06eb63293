"""One stream, from its rows to its alarms: score them, and step each column on its own."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.categories import Categories
from conformal_core.data.series import Change
from conformal_core.data.times import Times
from conformal_core.inference.draws import random_key
from conformal_core.inference.martingale import Martingale
from conformal_core.state.validation import count, require
from conformal_core.streams.clock import Clock
from conformal_core.streams.crossing import NEVER, Moment, Restart
from conformal_core.streams.learning import LearnPattern
from conformal_core.streams.pattern import PatternModel
from conformal_core.streams.reporting import Reporter, Unreported
from conformal_core.streams.results import Alarm
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.step import Block, ColumnState, ConformalMartingale
from conformal_core.streams.timeline import Timeline
from conformal_core.types import Floats, Ints, blame, checked

SMALLEST_BLOCK, LARGEST_BLOCK = 256, 2**13
COLUMN_KEYS = 2**44  # each column draws its smoothing from a range of keys this long
ONE_CATEGORY = np.zeros(1, np.int64)
UNREAD = np.empty(1)  # receives the path of a single update


@attrs.define(eq=False)
class StreamState:
    key: int  # for its random draws
    observations: int
    columns: list[ColumnState]
    log_threshold: float  # infinite once a monitor that does not restart has raised its alarm
    categories: Categories
    timeline: Timeline
    unreported: list[Unreported]  # for each column
    has_own_rows: bool  # false if other streams share the count of rows

    def then(
        self,
        observations: int,
        columns: list[ColumnState],
        categories: Categories,
        timeline: Timeline,
    ) -> "StreamState":
        rest = categories, timeline, self.unreported, self.has_own_rows
        return StreamState(self.key, observations, columns, self.log_threshold, *rest)


class Run(NamedTuple):
    stream: StreamState
    alarms: list[Alarm]
    p_values: Floats  # (columns, observations)
    path: Floats  # the log10 capital, in the same shape


class _Batch(NamedTuple):
    """A stream's scored rows, and the arrays that receive their results."""

    scores: list[Floats]
    categories: Ints
    known: int  # how many categories there are
    clock: Clock
    p_values: Floats
    path: Floats


class _Advance(NamedTuple):
    column: ColumnState
    unreported: Unreported
    found: list[tuple[int, Change]]  # each with the observation at which it was found


class Pipeline:
    """The rules for every stream of one monitor. All that changes is in a `StreamState`."""

    def __init__(self, config: MonitorSettings, columns: tuple[Any, ...] = (None,)) -> None:
        self.config = config
        self.names = columns if len(columns) > 1 else (None,)
        martingale = Martingale(config.betting, config.for_bet(len(columns)), config.rule)
        self.martingale = ConformalMartingale(martingale, config.memory)
        self.policy = Restart(self.martingale, config.restart, config.spikes)
        if config.learns_patterns:
            model = PatternModel(config.forecaster, config.surprise(len(columns)))
            self.policy = LearnPattern(self.martingale, config.spikes, model)
        self.reporter = Reporter(config, len(columns), self.policy)
        self.reports_all = not (config.spikes or config.min_change or config.direction != "both")

    def start(self, seed: int, has_own_rows: bool = True) -> StreamState:
        return StreamState(
            key=random_key(seed, "stream"),
            observations=0,
            columns=[self.martingale.start() for _ in self.names],
            log_threshold=math.log(self.config.threshold(len(self.names))),
            categories=Categories.of(),
            timeline=Timeline(),
            unreported=[self.reporter.initial] * len(self.names),
            has_own_rows=has_own_rows,
        )

    def run(
        self, stream: StreamState, tracks: Tracks, rows: Ints | range, times: Times | None = None
    ) -> Run:
        """Take at least one observation. `rows` and `times` are what alarms will call them."""
        known, scores, categories = self._score(stream, tracks)
        shape = len(scores), len(tracks)
        clock = _clock(stream, rows, times)
        batch = _Batch(scores, categories, known.size or 1, clock, np.empty(shape), np.empty(shape))
        advances = [self._advance(stream, number, batch) for number in range(len(scores))]
        stream, alarms = self._settle(stream, known, advances, clock)
        return Run(stream, alarms, batch.p_values, batch.path)

    def update(
        self, stream: StreamState, track: Tracks, row: int, time: Times | None
    ) -> tuple[StreamState, list[Alarm]]:
        """Take one observation. A column with nothing due needs only the martingale's step."""
        seen, threshold, timeline = stream.observations, stream.log_threshold, stream.timeline
        is_plain = self.reports_all
        for column in stream.columns:
            is_plain = is_plain and (column.past is None or column.past.due == NEVER)
        if is_plain:
            known, scores, categories = self._score(stream, track)
            key = stream.key + seen
            columns: list[ColumnState] = []
            for column in stream.columns:
                block = Block(
                    scores[len(columns)], categories, known.size or 1, key, threshold, UNREAD
                )
                column, _, has_crossed = self.martingale.update(column, block)
                if has_crossed:
                    break
                columns.append(column)
                key += COLUMN_KEYS
            else:
                if time or timeline.rows or timeline.times or row != seen:
                    timeline = timeline.extended(seen, range(row, row + 1), time).trimmed()
                return stream.then(seen + 1, columns, known, timeline), []
        stream, alarms, _, _ = self.run(stream, track, range(row, row + 1), time)
        return stream, alarms

    def _score(self, stream: StreamState, tracks: Tracks) -> tuple[Categories, list[Floats], Ints]:
        measure, taxonomy, count = self.config.measure, self.config.taxonomy, len(tracks.values)
        try:
            if len(self.names) == 1:
                scores = [checked(measure.score(tracks, 0), count)]
            else:
                shared = None, tracks.likelihoods, tracks.labels, tracks.groups
                columns = (Tracks(values, *shared) for values in tracks.values.T)
                scores = [checked(measure.score(column, 0), count) for column in columns]
        except Exception as error:
            raise blame(measure, error) from error
        if taxonomy is None:
            return stream.categories, scores, ONE_CATEGORY if count == 1 else np.zeros(count, int)
        known, categories = stream.categories.assign(taxonomy, tracks, tracks.labels)
        return known, scores, categories

    def _advance(self, stream: StreamState, number: int, batch: _Batch) -> _Advance:
        """Step one column over a batch."""
        column, unreported = stream.columns[number], stream.unreported[number]
        scores, threshold, found = batch.scores[number], stream.log_threshold, []
        done, size = 0, SMALLEST_BLOCK
        while done < len(scores):
            seen = stream.observations + done
            stop = done + min(size, unreported.due - seen)
            block = Block(
                scores=scores[done:stop],
                categories=batch.categories[done:stop],
                known=batch.known,
                key=stream.key + number * COLUMN_KEYS + seen,
                log_threshold=threshold,
                path=batch.path[number, done:stop],
                expected=min(len(scores) - done, self.config.memory - column.size),
            )
            column, p_values, is_due = self.policy.update(column, block, seen, batch.clock)
            batch.p_values[number, done : (stop := done + len(p_values))] = p_values
            unreported, spikes = self.reporter.spikes(unreported, scores[done:stop], seen)
            found += spikes
            done, seen, size = stop, seen + len(p_values), min(2 * size, LARGEST_BLOCK)
            change = notice = None
            if is_due:
                now = Moment(seen, stream.key - seen + 1, batch.clock)
                following, change, notice = self.policy.respond(column, now)
                column, threshold = (
                    (following, threshold) if self.config.restart else (column, math.inf)
                )
            if change:
                size = SMALLEST_BLOCK  # work past a crossing is wasted, so blocks start small
                kind = self.config.measure.interpret(change.kind, self.config.likelihoods)
                unreported, change = self.reporter.changed(
                    unreported, column, change._replace(kind=kind), seen
                )
            elif seen == unreported.due:
                unreported, change = self.reporter.reviewed(unreported, column, seen)
            found += [(seen - 1, one) for one in (notice, change) if one]
        return _Advance(column, unreported, found)

    def _settle(
        self, stream: StreamState, known: Categories, advances: list[_Advance], clock: Clock
    ) -> tuple[StreamState, list[Alarm]]:
        """The next state, and the alarms in order, with their rows and times."""
        alarms = [
            clock.timeline.place(self._alarm(index, change, name, advance.column), clock.end)
            for name, advance in zip(self.names, advances, strict=True)
            for index, change in advance.found
        ]
        alarms.sort(key=lambda alarm: alarm.index)
        columns = [advance.column for advance in advances]
        stream = stream.then(clock.end, columns, known, clock.timeline.trimmed())
        stream.unreported = [advance.unreported for advance in advances]
        if alarms and not self.config.restart:
            alarms, stream.log_threshold = alarms[:1], math.inf
        return stream, alarms

    def _alarm(self, index: int, change: Change, name: Any, column: ColumnState) -> Alarm:
        return Alarm(
            index=index,
            change=change.position,
            interval=(change.first, change.last),
            kind=change.kind,
            column=name,
            before=None if math.isnan(change.before) else float(change.before),
            after=None if math.isnan(change.after) else float(change.after),
            pattern=self.policy.describe(column) if change.kind == "dependence" else None,
        )

    def saved(self, stream: StreamState) -> dict[str, Any]:
        return {
            "observations": stream.observations,
            "columns": [self.policy.saved(column) for column in stream.columns],
            "unreported": None
            if self.reports_all
            else [*map(self.reporter.saved, stream.unreported)],
            "has_ended": stream.log_threshold == math.inf,
            "categories": stream.categories.names,
            "timeline": stream.timeline.saved(),
        }

    def restored(self, saved: dict[str, Any], seed: int, has_own_rows: bool = True) -> StreamState:
        first, known = self.start(seed, has_own_rows), Categories.of(saved["categories"])
        clock = Clock(
            Timeline.restored(saved["timeline"]), count(saved["observations"]), has_own_rows
        )
        columns = [self.policy.restored(one, known.size or 1, clock) for one in saved["columns"]]
        stream = first.then(clock.end, columns, known, clock.timeline)
        stream.log_threshold = math.inf if saved["has_ended"] else first.log_threshold
        if not self.reports_all:
            stream.unreported = [*map(self.reporter.restored, saved["unreported"])]
        require(len(columns) == len(stream.unreported) == len(self.names), "columns")
        require(all(one.due > clock.end for one in stream.unreported), "due")
        return stream


def _clock(stream: StreamState, rows: Ints | range, times: Times | None) -> Clock:
    timeline = stream.timeline.extended(stream.observations, rows, times)
    return Clock(timeline, stream.observations + len(rows), stream.has_own_rows)
