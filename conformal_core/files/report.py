"""What a monitor found in a file, and what was odd about that file."""

import collections
import hashlib
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import polars as pl

from conformal_core.files import ordering
from conformal_core.files.ordering import Gap
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.results import Alarm, Trace
from conformal_core.types import Ints, counted

NAMED = 3  # examples of each oddity


@attrs.frozen(repr=False)
class FileAlarm(Alarm):
    """Its `id` is the same however the rows were delivered, and however often it is printed."""

    id: str = ""

    @staticmethod
    def id_of(alarm: Alarm) -> str:
        moment = alarm.index if alarm.time is None else alarm.time
        parts = alarm.stream, alarm.column, alarm.watched, alarm.kind, moment, alarm.after
        return "a" + hashlib.sha256(repr(parts).encode()).hexdigest()[:15]


@attrs.define
class LeftOut:
    count: int = 0
    first: list[str] = attrs.Factory(list)

    def add(self, rows: Ints, start: int, times: pl.Series) -> None:
        self.count += len(rows)
        named = rows[: NAMED - len(self.first)].tolist()
        self.first += [f"{start + row} ({times[row]})" for row in named]

    def sentence(self, noun: str, cause: str) -> Iterator[str]:
        if self.count:
            rows = ", ".join(self.first) + ", ..." * (self.count > len(self.first))
            yield f"{counted(self.count, noun)} left out, {cause}: {rows}."


@attrs.define(repr=False)
class FileReport:
    """Alarms name their column, even if it is the only one."""

    name: str
    monitor: Monitor
    columns: list[str]
    is_live: bool
    rows: int = 0  # the file's rows of data
    new_rows: int = 0  # those taken in this run
    first_row: int = 0  # the number that alarms give to the file's first row
    skipped: int = 0
    missing: collections.Counter[str] = attrs.Factory(collections.Counter)
    alarms: list[FileAlarm] = attrs.Factory(list)
    traces: list[Trace] = attrs.Factory(list)  # kept only for a plot
    repeated: LeftOut = attrs.Factory(LeftOut)
    late: LeftOut = attrs.Factory(LeftOut)
    changed: LeftOut = attrs.Factory(LeftOut)
    unsure: LeftOut = attrs.Factory(LeftOut)
    alike: int = 0
    late_labels: int = 0
    was_sorted: bool = False
    taken: collections.Counter[Any] = attrs.Factory(collections.Counter)  # timed rows, by stream
    gaps: list[Gap] = attrs.Factory(list)  # the longest first
    silent: list[Gap] = attrs.Factory(list)
    remarks: list[str] = attrs.Factory(list)  # from reading it

    @property
    def changes(self) -> list[FileAlarm]:
        """The alarms, without the notices of a pattern."""
        return [alarm for alarm in self.alarms if alarm.kind != "dependence"]

    def note_gaps(self, spell: Callable[[Any], Any]) -> None:
        found = ordering.gaps(self.monitor, self.taken)
        closed = sorted(
            (gap for gap in found if gap.stop is not None), key=lambda gap: gap.start - gap.stop
        )
        self.gaps = [Gap(key, spell(start), spell(stop)) for key, start, stop in closed[:1000]]
        self.silent = [Gap(key, spell(start), None) for key, start, stop in found if stop is None]

    @property
    def notes(self) -> list[str]:
        """A sentence on each oddity."""
        return [*self.doubts, *self._sentences()]

    @property
    def doubts(self) -> list[str]:
        """The notes on what may not have been read as it was meant."""
        spellings = collections.defaultdict(list)
        for key in self.monitor.streams:
            spellings[unicodedata.normalize("NFKC", str(key)).casefold().strip(".,;")].append(key)
        alike = [" and ".join(map(repr, keys)) for keys in spellings.values() if len(keys) > 1]
        said = [f"{keys} look alike, but are separate streams." for keys in alike[:NAMED]]
        return [*self.remarks, *self.unsure.sentence("row", ordering.SPLIT), *said]

    def _sentences(self) -> Iterator[str]:
        def of(gap: Gap) -> str:
            return "" if gap.stream is None else f" in {gap.stream!r}"

        if self.was_sorted:
            yield "The rows were not in time order, and were taken in it."
        yield from self.repeated.sentence("repeated row", "as copies of others")
        if self.alike:
            yield f"{counted(self.alike, 'row')} repeat another's time and values, and were kept."
        yield from self.late.sentence("late row", "as older than rows already taken")
        yield from self.changed.sentence("row", "as their times were taken with other values")
        if self.late_labels:
            yield f"{counted(self.late_labels, 'label')} came for earlier rows."
        if named := [f"{gap.start} to {gap.stop}{of(gap)}" for gap in self.gaps[:NAMED]]:
            yield f"{counted(len(self.gaps), 'long gap')}, the longest first: {'; '.join(named)}."
        if named := [f"{gap.stream!r} since {gap.start}" for gap in self.silent[:NAMED]]:
            yield f"{counted(len(self.silent), 'stream')} gone silent: {'; '.join(named)}."

    def __repr__(self) -> str:
        return f"<FileReport: {self.name}, {self.rows:,} rows, {len(self.alarms):,} alarms>"
