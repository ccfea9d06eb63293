"""One stream, from its rows to its alarms: each channel takes the rows that it can score."""

import copy
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core import threads
from conformal_core.data.batch import Tracks
from conformal_core.data.categories import Categories
from conformal_core.data.recent import Recent
from conformal_core.data.schema import Schema
from conformal_core.data.times import Times
from conformal_core.inference.draws import random_key
from conformal_core.interfaces import learns
from conformal_core.state.validation import count, require
from conformal_core.streams import keyed
from conformal_core.streams.channels import (
    CATEGORY,
    JOINT,
    MISSING,
    PREDICTION,
    VALUE,
    WEIGHTS,
    Channel,
    channels_of,
    share_of,
)
from conformal_core.streams.clock import Clock
from conformal_core.streams.crossing import NEVER
from conformal_core.streams.full import FullWatcher
from conformal_core.streams.nominal import CategoryWatcher, MissingWatcher
from conformal_core.streams.patterns.contrasts import BRIEF
from conformal_core.streams.results import Alarm
from conformal_core.streams.rules import Rules
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.step import HISTORY, Block, ColumnState
from conformal_core.streams.timeline import UNTIMED, Timeline
from conformal_core.streams.training import Training
from conformal_core.streams.vectors import JointWatcher, VectorWatcher
from conformal_core.streams.watcher import Finding, Given, Progress, Watcher
from conformal_core.types import Bools, Floats, Ints

COLUMN_KEYS = 2**44  # each channel draws its smoothing from a range of keys this long
ZEROS = np.zeros(2**20, np.int64)  # never written, so it takes no memory
ONE_CATEGORY = ZEROS[:1]
ONE_COLUMN = Schema((0,))
UNREAD = np.empty(1)  # receives the path of a single update
WATCHERS = {CATEGORY: CategoryWatcher, MISSING: MissingWatcher, JOINT: JointWatcher}


class Standing(NamedTuple):
    """What seldom changes in a stream."""

    key: int  # for its random draws
    tier: int | None  # None for the only stream
    has_ended: bool = False  # a monitor that does not restart has raised its alarm
    blank: int = 0  # rows without any value
    first_unlabelled: int = NEVER  # until then the errors tell more than the predictions


@attrs.define(eq=False)
class StreamState:
    observations: int
    columns: list[ColumnState]  # for each channel
    progress: list[Progress]  # the same
    categories: Categories
    timeline: Timeline
    standing: Standing

    @property
    def clock(self) -> Clock:
        return Clock(self.timeline, self.observations, self.standing.tier is None)


class Run(NamedTuple):
    stream: StreamState
    alarms: list[Alarm]  # an alarm's `category` is still its code
    p_values: Floats  # (primary channels, observations)
    path: Floats  # the log10 capital, in the same shape


class _Batch(NamedTuple):
    tracks: Tracks
    categories: Ints
    positions: Ints | range  # among the stream's observations
    is_labelled: Bools | None


class Pipeline:
    """The rules for the streams of one tier. All that changes is in a `StreamState`."""

    def __init__(
        self,
        config: MonitorSettings,
        schema: Schema = ONE_COLUMN,
        training: Training | None = None,
        tier: int | None = None,
    ) -> None:
        self.config, self.schema, self.training, self.tier = config, schema, training, tier
        channels = channels_of(config, schema, bool(training and len(training.values) >= BRIEF))
        total = sum(WEIGHTS[channel.role] for channel in channels)
        self.shares = {one.role: share_of(tier) * WEIGHTS[one.role] / total for one in channels}
        rules = {role: Rules.of(config, role, share) for role, share in self.shares.items()}
        self.watchers = [self._watcher(one, rules[one.role]) for one in channels]
        self.names = [channel.name for channel in channels if channel.is_primary]
        self.is_plain = all(one.is_plain and one.reporter.keeps_nothing for one in self.watchers)

    def for_schema(self, schema: Schema | None) -> "Pipeline":
        """The same, for a single column of another name."""
        twin = copy.copy(self)
        twin.schema = schema or self.schema
        return twin

    def _watcher(self, channel: Channel, rules: Rules) -> Watcher:
        measure, kind = self.config.measure, WATCHERS.get(channel.role, Watcher)
        is_fitted = learns(measure) and "vectors" in measure.accepts and not measure.nominal
        if channel.role == VALUE and is_fitted and not self.config.has_late_labels:
            kind = VectorWatcher
        if channel.role == VALUE and self.config.is_full:
            kind = FullWatcher
        return kind(channel, rules, self.config, self.training)

    def start(self, seed: int, key: Any = None) -> StreamState:
        known, starts = Categories.of(), []
        for watcher in self.watchers:
            known, start = self._started(watcher, key, known)
            starts.append(start)
        standing = Standing(random_key(keyed.seed_of(seed, key), "stream"), self.tier)
        columns, progress = map(list, zip(*starts, strict=True))
        return StreamState(0, columns, progress, known, UNTIMED, standing)

    def _started(
        self, watcher: Watcher, key: Any, known: Categories
    ) -> tuple[Categories, tuple[ColumnState, Progress]]:
        """With this stream's training rows, but for those that the score was fitted to."""
        if self.training is None:
            return known, watcher.start()
        rows = self.training.rows_of(key)
        rows = rows[rows >= watcher.set_apart(len(self.training.values))]
        if not len(rows) or (self._awaits_labels(watcher) and self.training.labels is None):
            return known, watcher.start()
        tracks = self.training.tracks(rows[: self.config.memory // 2], self.config)
        known, categories = self._categories(known, tracks)
        own, is_usable = watcher.usable(watcher.own(tracks))
        if not is_usable.any():
            return known, watcher.start()
        return known, watcher.start_with(_subset(own, is_usable), categories[is_usable])

    def run(
        self,
        stream: StreamState,
        tracks: Tracks,
        rows: Ints | range,
        times: Times | None = None,
        is_labelled: Bools | None = None,
    ) -> Run:
        """Take at least one observation. `rows` and `times` are what alarms will call them."""
        seen, standing, size = stream.observations, stream.standing, len(tracks)
        known, categories = self._categories(stream.categories, tracks)
        if self.config.has_late_labels and tracks.labels is None:
            is_labelled = np.zeros(size, bool)
        if is_labelled is not None and not is_labelled.all():
            first = min(standing.first_unlabelled, seen + int(is_labelled.argmin()))
            standing = standing._replace(first_unlabelled=first)
        if self.config.skip_missing:
            is_blank = np.isnan(tracks.values).reshape(size, -1).all(axis=1)
            standing = standing._replace(blank=standing.blank + int(is_blank.sum()))
        progress = [one._replace(lag=one.lag + size) for one in stream.progress]
        timeline = stream.timeline.extended(seen, rows, times)
        stream = StreamState(seen + size, list(stream.columns), progress, known, timeline, standing)
        batch = _Batch(tracks, categories, range(seen, seen + size), is_labelled)
        return self._take(stream, batch, range(len(self.watchers)))

    def feedback(self, stream: StreamState, tracks: Tracks, positions: Ints) -> Run:
        """Take the labels of earlier observations, which have these positions."""
        known, categories = self._categories(stream.categories, tracks)
        lists = {"columns": list(stream.columns), "progress": list(stream.progress)}
        stream = attrs.evolve(stream, categories=known, **lists)  # type: ignore[arg-type]
        numbers = [n for n, watcher in enumerate(self.watchers) if self._awaits_labels(watcher)]
        return self._take(stream, _Batch(tracks, categories, positions, None), numbers)

    def update(
        self, stream: StreamState, track: Tracks, row: int, time: Times | None
    ) -> tuple[StreamState, list[Alarm]]:
        """Take one whole row. A channel with nothing due needs only its policy's step."""
        seen, standing, timeline = stream.observations, stream.standing, stream.timeline
        if self.is_plain and not standing.has_ended:
            known, categories, progress = stream.categories, ONE_CATEGORY, stream.progress
            if self.config.taxonomy is not None:
                known, categories = self._categories(known, track)
            if time or row != seen or timeline is not UNTIMED:
                timeline = timeline.extended(seen, range(row, row + 1), time).trimmed()
            is_whole = track.values.ndim == 1 and track.labels is None
            key, columns, number = standing.key + seen, stream.columns.copy(), 0
            for watcher in self.watchers:
                column, kept = columns[number], progress[number]
                if kept.positions is not None:
                    progress = progress.copy() if progress is stream.progress else progress
                    lagging = kept._replace(lag=kept.lag + 1)
                    progress[number] = _placed(lagging, range(seen, seen + 1), seen + 1)
                scores = watcher.score(track if is_whole else watcher.own(track))
                limit = watcher.log_threshold
                block = Block(scores, categories, known.size or 1, key - kept.lag, limit, UNREAD)
                if column.past is None:
                    columns[number], _, is_due = watcher.policy.martingale.update(column, block)
                else:
                    own, positions = seen - kept.lag, progress[number].positions
                    clock = Clock(timeline, own + 1, self.tier is None, kept.lag, positions)
                    columns[number], _, is_due = watcher.policy.update(column, block, own, clock)
                    is_due = is_due or kept.due == own + 1
                if is_due:
                    break
                key, number = key + COLUMN_KEYS, number + 1
            else:
                return StreamState(seen + 1, columns, progress, known, timeline, standing), []
        stream, alarms, _, _ = self.run(stream, track, range(row, row + 1), time)
        return stream, alarms

    def _categories(self, known: Categories, tracks: Tracks) -> tuple[Categories, Ints]:
        if (taxonomy := self.config.taxonomy) is None:
            size = len(tracks)
            return known, ZEROS[:size] if size <= len(ZEROS) else np.zeros(size, int)
        return known.assign(taxonomy, tracks, tracks.labels)

    def _awaits_labels(self, watcher: Watcher) -> bool:
        return watcher.channel.role == VALUE and self.config.has_late_labels

    def _take(self, stream: StreamState, batch: _Batch, numbers: Any) -> Run:
        """Step these channels over the batch. `stream` is a new state, which is filled in."""
        shape, earlier = (len(self.names), len(batch.tracks)), list(stream.progress)
        p_values, path = np.empty(shape), np.empty(shape)
        values = (n for n, one in enumerate(self.watchers) if one.channel.role == VALUE)
        found: list[tuple[int, Alarm]] = []

        def advance(number: int) -> tuple[Bools | slice, Given | None, list[Alarm]]:
            is_shown = number < len(self.names)
            return self._advance(
                stream, number, batch, (p_values[number], path[number]) if is_shown else None
            )

        with threads.results(advance, numbers, shape[1]) as results:
            for number, (rows, given, alarms) in zip(numbers, results, strict=True):
                found += [(number, alarm) for alarm in alarms]
                if self.watchers[number].channel.role == PREDICTION:
                    shown = next(values)  # a row without its label shows its prediction's results
                    for table, own in (
                        ((p_values, given.p_values), (path, given.path)) if given else ()
                    ):
                        known = table[shown, rows]
                        table[shown, rows] = np.where(np.isnan(known), own, known)
        found.sort(key=lambda pair: pair[1].index)
        stream.timeline = stream.timeline.trimmed()
        if found and not self.config.restart:
            found, stream.standing = found[:1], stream.standing._replace(has_ended=True)
            for number, kept in enumerate(stream.progress):
                if number != found[0][0]:
                    stream.progress[number] = kept._replace(drift=earlier[number].drift)
        return Run(stream, [alarm for _, alarm in found], p_values, path)

    def _advance(
        self, stream: StreamState, number: int, batch: _Batch, shown: tuple[Floats, Floats] | None
    ) -> tuple[Bools | slice, Given | None, list[Alarm]]:
        """Step one channel, and write its p-values and capital to `shown`.

        Returns the rows that it took, what it was given, and its alarms.
        """
        watcher, standing, positions = self.watchers[number], stream.standing, batch.positions
        own, is_taken = watcher.own(batch.tracks), None
        if self.config.skip_missing:
            own, is_taken = watcher.usable(own)
        if batch.is_labelled is not None and self._awaits_labels(watcher):
            is_taken = batch.is_labelled if is_taken is None else is_taken & batch.is_labelled
        rows: Bools | slice = slice(None)
        if is_taken is not None and not is_taken.all():
            rows, own, positions = is_taken, _subset(own, is_taken), np.asarray(positions)[is_taken]
        progress = stream.progress[number] = _placed(
            stream.progress[number], positions, stream.observations
        )
        size, is_whole = len(positions), isinstance(rows, slice)
        for table in shown if shown and not is_whole else ():
            table.fill(np.nan)
        if not size:
            return rows, None, []
        p_values, path = shown if shown and is_whole else (np.empty(size), np.empty(size))
        given = Given(
            tracks=own,
            scores=watcher.score(own),
            categories=batch.categories[rows],
            known=stream.categories.size or 1,
            clock=stream.clock.of_channel(progress.lag, progress.positions),
            keys=(standing.key + number * COLUMN_KEYS, standing.key),
            has_ended=standing.has_ended,
            p_values=p_values,
            path=path,
        )
        state = watcher.advance(stream.columns[number], progress, given)
        stream.columns[number], stream.progress[number] = state.column, state.progress
        if shown and not is_whole:
            shown[0][rows], shown[1][rows] = p_values, path
        if watcher.channel.role == PREDICTION:
            first = standing.first_unlabelled
            state.found = [
                one for one in state.found if given.clock.position(one.observation) >= first
            ]
        return (
            rows,
            given,
            [self._alarm(one, watcher, state.column, given.clock) for one in state.found],
        )

    def _alarm(self, found: Finding, watcher: Watcher, column: ColumnState, clock: Clock) -> Alarm:
        change, is_pair = found.change, found.change.kind == "correlation"
        first, last = sorted(map(clock.position, (change.first, change.last)))
        alarm = Alarm(
            index=clock.position(found.observation),
            change=clock.position(change.position),
            interval=(first, last),
            kind=change.kind,
            column=watcher.channel.name,
            before=None if np.isnan(change.before) else float(change.before),
            after=None if np.isnan(change.after) else float(change.after),
            pattern=watcher.policy.describe(column) if change.kind == "dependence" else None,
            category=change.subject if change.kind == "category" else None,
            columns=tuple(self.schema.columns[one] for one in change.subject) if is_pair else None,
            watched=watcher.aspect
            if change.kind == "dependence" or watcher.channel.role == PREDICTION
            else None,
            drifted=None if change.kind == "dependence" else found.drifted,
        )
        return clock.timeline.place(alarm, clock.total)

    def saved(self, stream: StreamState) -> dict[str, Any]:
        standing, parts = stream.standing, (self.watchers, stream.columns, stream.progress)
        return {
            "observations": stream.observations,
            "columns": [one.saved(column, kept) for one, column, kept in zip(*parts, strict=True)],
            "has_ended": standing.has_ended,
            "blank": standing.blank,
            "first_unlabelled": min(standing.first_unlabelled, stream.observations),
            "categories": stream.categories.names,
            "timeline": stream.timeline.saved(),
        }

    def restored(self, saved: dict[str, Any], seed: int, key: Any = None) -> StreamState:
        seen, first = count(saved["observations"]), count(saved["first_unlabelled"])
        standing = Standing(
            key=random_key(keyed.seed_of(seed, key), "stream"),
            tier=self.tier,
            has_ended=bool(saved["has_ended"]),
            blank=count(saved["blank"]),
            first_unlabelled=first if first < seen else NEVER,
        )
        known, timeline = Categories.of(saved["categories"]), Timeline.restored(saved["timeline"])
        stream = StreamState(seen, [], [], known, timeline, standing)
        by_role = {
            role: iter([one for one in saved["columns"] if one["role"] == role]) for role in WEIGHTS
        }
        for watcher in self.watchers:
            if own := next(by_role[watcher.channel.role], None):
                column, progress = watcher.restored(own, known.size or 1, stream.clock)
            else:  # skip_missing, or labels that may come late, are new to this state
                require(not watcher.channel.is_primary, "columns")
                stream.categories, start = self._started(watcher, key, stream.categories)
                column, progress = start
                progress = progress._replace(lag=seen, positions=Recent.of(ONE_CATEGORY[:0]))
            stream.columns.append(column)
            stream.progress.append(progress)
        require(not any(next(by_role[role], None) for role in (VALUE, CATEGORY)), "columns")
        return stream


def _subset(tracks: Tracks, rows: Bools) -> Tracks:
    tags = (None if tags is None else tags[rows] for tags in (tracks.labels, tracks.groups))
    return Tracks(tracks.values[rows], None, tracks.likelihoods, *tags)


def _placed(progress: Progress, positions: Ints | range, total: int) -> Progress:
    """Once a channel has taken these of a stream's `total` observations."""
    known, lag = progress.positions, progress.lag - len(positions)
    if known is None and (lag or not isinstance(positions, range)):
        seen = total - progress.lag
        known = Recent.of(np.arange(max(seen - HISTORY, 0), seen))
    known = known and known.trimmed(HISTORY).extended(positions)
    return Progress(progress.unreported, lag, known, progress.drift, progress.rows)
