"""Feed a file to a monitor, chunk by chunk, as `conformal monitor` does."""

import hashlib
import time as clock
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import attrs

from conformal_core.files.checkpoint import Checkpoint, Rows, half_line, has_grown, resumed
from conformal_core.files.columns import Columns, Selection
from conformal_core.files.intake import Intake
from conformal_core.files.layout import fold
from conformal_core.files.report import FileAlarm, FileReport
from conformal_core.files.signals import uninterrupted
from conformal_core.files.table import Chunk, Options, Table, read_ahead
from conformal_core.files.writing import check_outputs
from conformal_core.interfaces import learns
from conformal_core.plugin import specs
from conformal_core.plugin.settings import no_effect
from conformal_core.state.atomic import relative_digest
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.results import Trace
from conformal_core.types import ConformalError

SAVE_EVERY = 60.0  # seconds, on a live stream
PAST_ROWS = 2000  # in the plot of a resumed run
OUTPUT = "id time index kind stream column category before after change_time change"
Show = Callable[[FileReport, list[FileAlarm] | None], None]


def monitor_file(
    file: str | Path,
    columns: Columns = Columns(),
    *,
    reading: Options = Options(),
    train: str | Path | None = None,
    state: str | Path | None = None,
    output: str | Path | None = None,
    plot: str | Path | None = None,
    show: Show | None = None,
    **settings: Any,
) -> FileReport:
    """Watch columns of a file, or of standard input for "-". `settings` are `Monitor`'s.

    With `state`, only rows that it has not seen are taken. `show` gets each chunk's alarms, and
    None at the end. It is called before each save, so a state never passes an alarm unseen.
    `output` is a CSV file that gets each alarm once.
    """
    from conformal_core.plots.canvas import check_format

    saved, written, picture = (Path(path) if path else None for path in (state, output, plot))
    check_outputs([saved, written, picture], [file, train])
    check_format(picture)
    show = show or (lambda report, alarms: None)
    reading.check_use([file, train])
    fresh = Monitor(**settings)  # bad settings are named before a live stream is waited for
    if saved and Path(file).is_file() and not Path(file).stat().st_size:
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
    if reading.time_format and "time" not in selection.roles:
        raise no_effect("--time-format", "It goes with --time.")
    with resumed(fresh, config, options, saved, written) as checkpoint:
        monitor, cut = checkpoint.owner, half_line(str(file)) if saved else None
        if has_grown(earlier := monitor.notes.get("cut"), str(file)):
            monitor.restore(earlier["state"]).notes = earlier["notes"]
        table.times.spelling = reading.time_format or monitor.notes.get("spelling")
        table.times.is_final |= bool(saved)
        table.may_end_early, selection = bool(cut), selection.as_before(monitor)
        report = FileReport(table.name, monitor, selection.names, table.is_live)
        report.traces += monitor.recent(PAST_ROWS) if picture else []
        run = _Run(report, checkpoint, picture, show)
        name = (
            relative_digest(Path(file), saved.resolve().parent)
            if saved and not table.is_live
            else None
        )
        intake = run.intake = Intake(report, selection, name, bool(saved), run.tell)
        if table.is_live:
            run.follow(selection.chunks())
        elif saved or "time" in selection.roles:  # any row may bear on which come first
            if chunks := list(selection.chunks()):
                chunks = [Chunk.join(chunks)]  # which frees the pieces
                intake.take(chunks[0], cut if table.may_end_early else None)
        else:
            for chunk in read_ahead(selection.chunks()):
                intake.take(chunk)
        if not (report.rows or saved):
            raise ConformalError(f"{table.name} has no rows of data.")
        run.finish()
        run.save()
    return report


@attrs.define
class _Run:
    report: FileReport
    checkpoint: Checkpoint[Monitor]
    plot: Path | None
    show: Show
    intake: Intake = attrs.field(init=False)
    written: int = 0  # how many of the alarms are in the output
    saved_at: float = attrs.Factory(clock.monotonic)

    def tell(self, alarms: list[FileAlarm], trace: Trace | None) -> None:
        self.report.alarms += alarms
        self.report.traces += [trace] if self.plot and trace else []
        self.show(self.report, alarms)

    def save(self) -> None:
        alarms = self.report.alarms[self.written :]
        if alarms or not self.checkpoint.has_written:
            self.checkpoint.write(
                Rows({name: [getattr(one, name) for one in alarms] for name in OUTPUT.split()})
            )
        self.written, self.saved_at = len(self.report.alarms), clock.monotonic()
        if self.report.rows:
            self.report.monitor.notes = self.intake.notes()
            self.checkpoint.save()

    def follow(self, chunks: Iterator[Chunk]) -> None:
        """Take a live stream. Its rows will not come again, so they are saved however it ends."""
        try:
            for chunk in chunks:
                with uninterrupted():
                    self.intake.take(chunk, is_last=False)
                    is_due = clock.monotonic() > self.saved_at + SAVE_EVERY
                    if is_due or self.written < len(self.report.alarms):
                        self.save()
        except (KeyboardInterrupt, ConformalError):
            if self.report.rows:
                self.save()
                self.finish()
            raise

    def finish(self) -> None:
        self.intake.finish()
        self.report.remarks += self.intake.selection.table.remarks
        if self.plot:
            from conformal_core.plots.stream import draw_stream

            draw_stream(self.report.traces, self.plot)
        self.show(self.report, None)
