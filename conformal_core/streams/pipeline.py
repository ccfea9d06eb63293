"""One stream, from its rows to its alarms: score, step each column, and restart after a change."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.categories import Categories
from conformal_core.data.times import Times
from conformal_core.inference.draws import random_key
from conformal_core.inference.martingale import Martingale
from conformal_core.state.validation import count, require
from conformal_core.streams.crossing import CrossingPolicy
from conformal_core.streams.heuristics.decorrelation import Decorrelation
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
    p_values: Floats
    path: Floats


class _Advance(NamedTuple):
    column: ColumnState
    stop: int  # the row of the batch that it reached
    notices: list[Alarm]
    change: Alarm | None


class Pipeline:
    """The rules for every stream of one monitor. All that changes is in a `StreamState`."""

    def __init__(self, config: MonitorSettings, columns: tuple[Any, ...] = (None,)) -> None:
        self.config = config
        self.names = columns if len(columns) > 1 else (None,)
        martingale = Martingale(config.betting, config.for_bet(len(columns)), config.rule)
        self.martingale = ConformalMartingale(martingale, config.memory)
        policy = Decorrelation if config.decorrelate and config.restart else CrossingPolicy
        self.policy = policy(self.martingale)

    def start(self, seed: int) -> StreamState:
        return StreamState(
            key=random_key(seed, "stream"),
            observations=0,
            columns=[self.martingale.start() for _ in self.names],
            log_threshold=math.log(self.config.threshold(len(self.names))),
            categories=Categories.of(),
            timeline=Timeline(),
        )

    def run(
        self, stream: StreamState, tracks: Tracks, rows: Ints | range, times: Times | None = None
    ) -> Run:
        """Take at least one observation. `rows` and `times` are what alarms will call them."""
        known, scores, categories = self._score(stream, tracks)
        shape = len(scores), len(tracks)
        batch = _Batch(scores, categories, known.size or 1, np.empty(shape), np.empty(shape))
        alarms: list[Alarm] = []
        done, size = 0, SMALLEST_BLOCK
        while done < len(tracks):
            # A change in one column ends the block for all, so blocks start small and double.
            stop = min(done + size, len(tracks)) if len(scores) > 1 else len(tracks)
            advances = [self._advance(stream, n, batch, done, stop) for n in range(len(scores))]
            stop = min([advance.stop for advance in advances])
            for n, advance in enumerate(advances):
                if advance.stop != stop:
                    advances[n] = self._advance(stream, n, batch, done, stop)
            stream, raised = self._settle(stream, known, advances)
            alarms += raised
            done, size = stop, SMALLEST_BLOCK if any(a.change for a in advances) else 2 * size
        stream, alarms = _recorded(stream, alarms, rows, times)
        return Run(stream, alarms, batch.p_values, batch.path)

    def update(
        self, stream: StreamState, track: Tracks, row: int, time: Times | None
    ) -> tuple[StreamState, list[Alarm]]:
        """Take one observation, which needs no blocks."""
        known, scores, categories = self._score(stream, track)
        seen, threshold, timeline = stream.observations, stream.log_threshold, stream.timeline
        key, columns, crossed = stream.key + seen, [], []
        for number, column in enumerate(stream.columns):
            block = Block(scores[number], categories, known.size or 1, key, threshold, UNREAD)
            step = self.martingale if column.pattern is None else self.policy
            column, _, has_crossed = step.update(column, block)
            columns.append(column)
            key += COLUMN_KEYS
            if has_crossed:
                crossed.append(number)
        if not crossed and row == seen and not (time or timeline.rows or timeline.times):
            return StreamState(stream.key, seen + 1, columns, threshold, known, timeline), []
        advances = [
            self._respond(stream, column, n, 1) if n in crossed else _Advance(column, 1, [], None)
            for n, column in enumerate(columns)
        ]
        stream, alarms = self._settle(stream, known, advances)
        return _recorded(stream, alarms, range(row, row + 1), time)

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

    def _advance(
        self, stream: StreamState, number: int, batch: _Batch, done: int, last: int
    ) -> _Advance:
        """Step one column over the batch's rows from `done` to `last`, or to its first change."""
        column, scores, size = stream.columns[number], batch.scores[number], SMALLEST_BLOCK
        notices: list[Alarm] = []
        while done < last:
            stop = min(last, done + size)  # work past a crossing is wasted, so blocks start small
            block = Block(
                scores=scores[done:stop],
                categories=batch.categories[done:stop],
                known=batch.known,
                key=stream.key + number * COLUMN_KEYS + stream.observations + done,
                log_threshold=stream.log_threshold,
                path=batch.path[number, done:stop],
                expected=min(len(scores) - done, self.config.memory - column.size),
            )
            step = self.martingale if column.pattern is None else self.policy
            column, p_values, crossed = step.update(column, block)
            batch.p_values[number, done : done + len(p_values)] = p_values
            done, size = done + len(p_values), min(2 * size, LARGEST_BLOCK)
            if crossed:
                column, _, raised, change = self._respond(stream, column, number, done)
                notices, size = notices + raised, SMALLEST_BLOCK
                if change:
                    return _Advance(column, done, notices, change)
        return _Advance(column, done, notices, None)

    def _respond(
        self, stream: StreamState, column: ColumnState, number: int, stop: int
    ) -> _Advance:
        index = stream.observations + stop - 1
        column, finding, is_change = self.policy.respond(column, stream.key, index)
        if finding is None:
            return _Advance(column, stop, [], None)
        alarm = Alarm(
            index=index,
            change=index + finding.change,
            interval=(index + finding.first, index + finding.last),
            kind=self.config.measure.interpret(finding.kind, self.config.likelihoods),
            column=self.names[number],
        )
        return _Advance(column, stop, [] if is_change else [alarm], alarm if is_change else None)

    def _settle(
        self, stream: StreamState, known: Categories, advances: list[_Advance]
    ) -> tuple[StreamState, list[Alarm]]:
        """Restart every column if one found a change. The strongest gives the only alarm for it."""
        columns, threshold = [advance.column for advance in advances], stream.log_threshold
        alarms = sorted((n for one in advances for n in one.notices), key=lambda n: n.index)
        if changed := [(one.column, one.change) for one in advances if one.change]:
            _, strongest = max(changed, key=lambda pair: pair[0].capital.log_statistic)
            alarms.append(strongest)
            if self.config.restart:
                columns = [self.policy.restart(column) for column in columns]
            else:
                threshold = math.inf
        seen, timeline = stream.observations, stream.timeline
        return StreamState(stream.key, seen, columns, threshold, known, timeline), alarms

    def saved(self, stream: StreamState) -> dict[str, Any]:
        return {
            "observations": stream.observations,
            "columns": [self.policy.saved(column) for column in stream.columns],
            "has_ended": stream.log_threshold == math.inf,
            "categories": stream.categories.names,
            "timeline": stream.timeline.saved(),
        }

    def restored(self, saved: dict[str, Any], seed: int) -> StreamState:
        stream, categories = self.start(seed), Categories.of(saved["categories"])
        require(len(saved["columns"]) == len(self.names), "columns")
        timeline = Timeline.restored(saved["timeline"])
        return StreamState(
            key=stream.key,
            observations=count(saved["observations"]),
            columns=[self.policy.restored(one, categories.size or 1) for one in saved["columns"]],
            log_threshold=math.inf if saved["has_ended"] else stream.log_threshold,
            categories=categories,
            timeline=timeline,
        )


def _recorded(
    stream: StreamState, alarms: list[Alarm], rows: Ints | range, times: Times | None
) -> tuple[StreamState, list[Alarm]]:
    """Count the observations into a state not yet stored, and give its alarms rows and times."""
    timeline = stream.timeline.extended(stream.observations, rows, times)
    seen = stream.observations + len(rows)
    placed = [timeline.place(alarm, seen) for alarm in alarms]
    stream.observations, stream.timeline = seen, timeline.trimmed()
    return stream, placed
