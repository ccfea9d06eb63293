"""Feed a file to a monitor, chunk by chunk, as `conformal monitor` does."""

import collections
import copy
import itertools
import time as clock
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from conformal_core.files.layout import fold
from conformal_core.files.resuming import Bookmark, half_line, resumed, take_back_half_line
from conformal_core.files.signals import uninterrupted
from conformal_core.files.table import Chunk, Options, Table, read_numbers
from conformal_core.files.writing import check_outputs
from conformal_core.plugin import specs
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.results import Alarm, Trace
from conformal_core.types import ConformalError

SAVE_EVERY = 60.0  # seconds, on a live stream


class Columns(NamedTuple):
    """The names of a file's columns, by role."""

    values: Sequence[str] = ()  # by default, the only column that has no other role
    time: str | None = None
    by: Sequence[str] = ()
    group: str | None = None
    label: str | None = None

    def roles(self) -> dict[str, str]:
        named = {"time": self.time, **{f"by {n}": key for n, key in enumerate(self.by)}}
        named |= {"group": self.group, "label": self.label}
        return {role: name for role, name in named.items() if name}


@attrs.define(repr=False)
class FileReport:
    """What a monitor found in a file. Alarms name their column, even if it is the only one."""

    name: str
    monitor: Monitor
    columns: list[str]
    is_live: bool
    rows: int = 0  # the file's rows of data
    new_rows: int = 0  # those taken in this run
    first_row: int = 0  # the number that alarms give to the file's first row
    skipped: int = 0
    missing: collections.Counter[str] = attrs.Factory(collections.Counter)
    alarms: list[Alarm] = attrs.Factory(list)
    traces: list[Trace] = attrs.Factory(list)  # kept only for a plot

    @property
    def changes(self) -> list[Alarm]:
        """The alarms, without the notices of a pattern."""
        return [alarm for alarm in self.alarms if alarm.pattern is None]

    def __repr__(self) -> str:
        return f"<FileReport: {self.name}, {self.rows:,} rows, {len(self.alarms):,} alarms>"


def monitor_file(
    file: str | Path,
    columns: Columns = Columns(),
    *,
    reading: Options = Options(),
    train: str | Path | None = None,
    state: str | Path | None = None,
    plot: str | Path | None = None,
    show: Callable[[FileReport, list[Alarm] | None], None] | None = None,
    **settings: Any,
) -> FileReport:
    """Watch columns of a file, or of standard input for "-". `settings` are `Monitor`'s.

    With `state`, only rows that it has not seen are taken. `show` gets each chunk's alarms, and
    None at the end. It is called before each save, so a state never passes an alarm unseen.
    """
    from conformal_core.plots.canvas import check_format

    saved, picture = (Path(path) if path else None for path in (state, plot))
    check_outputs([saved, picture], [file, train])
    check_format(picture)
    show = show or (lambda report, alarms: None)
    reading.check_use([file, train])
    fresh = Monitor(**settings)  # bad settings are named before a live stream is waited for
    if saved and saved.exists() and Path(file).is_file() and not Path(file).stat().st_size:
        show(report := FileReport(str(file), fresh, list(columns.values), False), None)
        return report  # a log that was just rotated
    reading = attrs.evolve(reading, skip_missing=fresh.config.skip_missing)
    table = Table(file, [*columns.values, *columns.roles().values()], reading)
    texts = {role: table.find(name) for role, name in columns.roles().items()}
    numeric = table.watched(columns.values, texts)
    names = [table.columns[column] for column in numeric]
    if train:
        fresh = Monitor(**settings, train=read_numbers(Path(train), names, reading))
    config = fresh.config.for_input("label" in texts, "group" in texts)
    config.check_reads(columns.label, columns.group)
    if "label" in texts and _takes_numeric_labels(config):
        numeric.append(texts.pop("label"))
    options: dict[str, Any] = {
        role: fold(getattr(columns, role) or "") for role in ("time", "group", "label")
    }
    options |= {"by": [*map(fold, columns.by)], "columns": [*map(fold, names)]}
    with resumed(fresh, config, saved, options) as monitor:
        take_back_half_line(monitor, str(file))
        report = FileReport(table.name, monitor, names, table.is_live)
        bookmark = Bookmark(str(file), table.is_live, saved, monitor.notes.get("bookmark"))
        run = _Run(report, bookmark, saved, picture, show)
        chunks = table.chunks(numeric, texts, optional="time")
        if table.is_live:
            run.follow(chunks)
        elif mark := saved and half_line(str(file)):
            run.take_cut_file(_read_ahead(chunks), mark)
        else:
            for chunk in _read_ahead(chunks):
                run.take(chunk)
        if not (report.rows or monitor.rows):
            raise ConformalError(f"{table.name} has no rows of data.")
        run.finish()
        run.save()
    return report


@attrs.define
class _Run:
    report: FileReport
    bookmark: Bookmark
    state: Path | None
    plot: Path | None
    show: Callable[[FileReport, list[Alarm] | None], None]
    old: int = 0  # rows at the start of this file that an earlier run took
    waiting: list[Chunk] = attrs.Factory(list)
    cut: dict[str, Any] | None = None
    saved_at: float = attrs.Factory(clock.monotonic)

    def take(self, chunk: Chunk) -> None:
        """Only a whole row shows whether this is the last run's file, so others wait for one."""
        self.waiting.append(chunk)
        if self.state and chunk.is_whole.any():
            whole = chunk.select(chunk.is_whole)
            self.bookmark.seen_before(whole.numbers, whole.texts.fill_null(""))
        if self.bookmark.count or not self.bookmark.saved:
            self._take_waiting()

    def _take_waiting(self) -> None:
        report, notes = self.report, self.report.monitor.notes
        if not report.rows:  # a file that has grown keeps its numbers, and any other counts on
            report.first_row = report.monitor.rows
            if self.bookmark.is_continuation:
                report.first_row, self.old = notes["first_row"], notes["rows"] - notes["first_row"]
        while self.waiting:
            self._take_new_rows(self.waiting.pop(0))

    def _take_new_rows(self, chunk: Chunk) -> None:
        report = self.report
        new = chunk.select(slice(max(self.old - report.rows, 0), None))
        trace, only = self._run(new), report.columns[0] if len(report.columns) == 1 else None
        alarms = [attrs.evolve(alarm, column=only or alarm.column) for alarm in trace.alarms]
        report.rows += len(chunk.numbers)
        report.new_rows += len(new.numbers) - trace.skipped
        report.skipped += int((~chunk.is_whole).sum())
        report.missing.update({name: int(rows.sum()) for name, rows in chunk.missing.items()})
        report.alarms += alarms
        report.traces += [trace] * bool(self.plot and len(new.numbers))
        self.show(report, alarms)
        if report.is_live and (alarms or clock.monotonic() > self.saved_at + SAVE_EVERY):
            self.save()

    def _run(self, chunk: Chunk) -> Trace:
        texts, width = chunk.texts.to_dict(), len(self.report.columns)
        keys = [role for role in texts if role.startswith("by ")]
        is_response = chunk.numbers.shape[1] > width
        return self.report.monitor.run(
            chunk.numbers[:, :width],
            chunk.numbers[:, -1] if is_response else texts.get("label"),
            groups=texts.get("group"),
            columns=self.report.columns,
            times=texts.get("time"),
            by=chunk.texts.select(keys) if keys else None,
        )

    def notes(self) -> dict[str, Any]:
        first = self.report.first_row
        marks: dict[str, Any] = {
            "first_row": first,
            "rows": first + max(self.report.rows, self.old),
        }
        marks |= {"bookmark": self.bookmark.finish(), "cut": self.cut}
        return dict(self.report.monitor.notes | marks)

    def save(self) -> None:
        if self.state and self.report.rows:
            self.report.monitor.notes = self.notes()
            self.report.monitor.save(self.state)
            self.saved_at = clock.monotonic()

    def follow(self, chunks: Iterator[Chunk]) -> None:
        """Take a live stream. Its rows will not come again, so they are saved however it ends."""
        try:
            for chunk in chunks:
                with uninterrupted():
                    self.take(chunk)
        except (KeyboardInterrupt, ConformalError):
            if self.report.rows:
                self.save()
                self.finish()
            raise

    def take_cut_file(self, chunks: Iterator[Chunk], mark: dict[str, Any]) -> None:
        """The last line has no end yet, so keep the state from before it, in case it grows."""
        monitor = self.report.monitor
        for chunk, following in itertools.pairwise(itertools.chain(chunks, [None])):
            assert chunk is not None
            if following is None:
                self.take(chunk.select(slice(-1)))
                if self.bookmark.has_caught_up:
                    self.cut = mark | copy.deepcopy(
                        {"state": monitor.saved(), "notes": self.notes()}
                    )
                else:  # nothing is new, so the earlier run's note still holds
                    self.cut = monitor.notes.get("cut")
                chunk = chunk.select(slice(-1, None))
            self.take(chunk)

    def finish(self) -> None:
        self.bookmark.finish()
        self._take_waiting()
        if self.plot:
            from conformal_core.plots.stream import draw_stream

            draw_stream(self.report.traces, self.plot)
        self.show(self.report, None)


def _takes_numeric_labels(config: Any) -> bool:
    """A measure reads labels as numbers, unless it is told their names."""
    classes = specs.parameters_of(config.measure).get("classes", ())
    is_ranked_within = config.taxonomy and "labels" in config.taxonomy.reads
    return not is_ranked_within and not any(isinstance(name, str) for name in classes)


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk
