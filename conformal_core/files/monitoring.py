"""Feed a file to a monitor, chunk by chunk, as `conformal monitor` does."""

import collections
import copy
import hashlib
import itertools
import time as clock
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import attrs

from conformal_core.files.columns import Columns, Selection
from conformal_core.files.layout import fold
from conformal_core.files.resuming import Bookmark, half_line, resumed, take_back_half_line
from conformal_core.files.signals import uninterrupted
from conformal_core.files.table import Chunk, Options, Table
from conformal_core.files.writing import check_outputs
from conformal_core.interfaces import learns
from conformal_core.plugin import specs
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.results import Alarm, Trace
from conformal_core.types import ConformalError

SAVE_EVERY = 60.0  # seconds, on a live stream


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
    table = Table(file, [*columns.values, *columns.categories, *columns.roles().values()], reading)
    config = fresh.config.for_input(bool(columns.label), bool(columns.group))
    config.check_reads(columns.label, columns.group)
    if config.measure.signed and not columns.label:
        raise ConformalError("This measure needs the true responses: pass --label.")
    selection = Selection.of(table, columns, config, bool(train))
    if train:
        rows, selection = selection.trained(Path(train), reading, columns)
        fresh = Monitor(**settings, train=rows)
    options: dict[str, Any] = {
        role: fold(getattr(columns, role) or "") for role in ("time", "group", "label")
    }
    options |= {"by": [*map(fold, columns.by)], "columns": [*map(fold, selection.names)]}
    if train:
        options["train"] = hashlib.sha256(rows.write_csv().encode()).hexdigest()[:16]
    if learns(config.measure):  # the saved one is fitted, so what was asked for is compared
        options["measure"] = specs.record(config.arguments())["measure"]
    with resumed(fresh, config, saved, options) as monitor:
        take_back_half_line(monitor, str(file))
        selection = selection.as_before(monitor)
        report = FileReport(table.name, monitor, selection.names, table.is_live)
        bookmark = Bookmark(str(file), table.is_live, saved, monitor.notes.get("bookmark"))
        run = _Run(report, selection, bookmark, saved, picture, show)
        chunks = selection.chunks()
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
    selection: Selection
    bookmark: Bookmark
    state: Path | None
    plot: Path | None
    show: Callable[[FileReport, list[Alarm] | None], None]
    old: int = 0  # rows at the start of this file that an earlier run took
    waiting: list[Chunk] = attrs.Factory(list)
    cut: dict[str, Any] | None = None
    saved_at: float = attrs.Factory(clock.monotonic)

    def take(self, chunk: Chunk) -> None:
        """Rows wait until one has shown whether this is the last run's file."""
        self.waiting.append(chunk)
        marked = chunk.select(chunk.is_whole) if self.bookmark.counts_whole_rows else chunk
        if self.state and len(marked.numbers):
            self.bookmark.seen_before(marked.numbers, marked.texts.fill_null(""))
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
        report.skipped += trace.skipped
        report.missing.update({name: int(rows.sum()) for name, rows in chunk.missing.items()})
        report.alarms += alarms
        report.traces += [trace] * bool(self.plot and len(new.numbers))
        self.show(report, alarms)
        if report.is_live and (alarms or clock.monotonic() > self.saved_at + SAVE_EVERY):
            self.save()

    def _run(self, chunk: Chunk) -> Trace:
        frame = self.selection.frame(chunk)
        roles = {role: f"--{role}" for role in self.selection.roles}
        return self.report.monitor.run(
            frame,
            roles.get("label"),
            groups=roles.get("group"),
            columns=self.report.columns,
            times=roles.get("time"),
            by=[name for role, name in roles.items() if role.startswith("by ")] or None,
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


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk
