"""Feed a file to monitors, chunk by chunk, and report alarms as they come."""

import copy
import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from conformal_core.cli import monitor_report
from conformal_core.cli.streams import Report, Streams
from conformal_core.cli.terminal import say, show_json
from conformal_core.files.layout import fold
from conformal_core.files.resuming import Bookmark, half_line, resumed, take_back_half_line
from conformal_core.files.signals import uninterrupted
from conformal_core.files.table import Chunk, Options, Table, read_numbers
from conformal_core.files.text import LINE
from conformal_core.plots.stream import draw_stream
from conformal_core.plugin import specs
from conformal_core.streams.monitor import Monitor
from conformal_core.types import ConformalError

SAVE_EVERY = 60.0  # seconds, on a live stream


class Job(NamedTuple):
    file: str
    columns: list[str]
    roles: dict[str, str]  # the columns for "time", "by", "group" and "label"
    reading: Options
    train: Path | None = None
    state: Path | None = None
    plot: Path | None = None
    as_json: bool = False


def watch(job: Job, settings: dict[str, Any]) -> list[Report]:
    fresh = Monitor(**settings)  # bad settings are named before a live stream is waited for
    if (
        job.state
        and job.state.exists()
        and Path(job.file).is_file()
        and not Path(job.file).stat().st_size
    ):
        say(f"{job.file} is empty, so nothing is new.", aside=job.as_json)  # a log just rotated
        return []
    table = Table(job.file, [*job.columns, *job.roles.values()], job.reading)
    texts = {role: table.find(name) for role, name in job.roles.items()}
    numeric = list(dict.fromkeys(map(table.find, job.columns))) or _only_column(table, texts)
    columns = [table.columns[column] for column in numeric]
    if job.train:
        fresh = Monitor(**settings, train=read_numbers(job.train, columns, job.reading))
    # A measure reads labels as numbers, unless it is told their names.
    if "label" in texts and _takes_numeric_labels(fresh):
        numeric.append(texts.pop("label"))
    named = {role: fold(job.roles.get(role, "")) for role in ("time", "by", "group", "label")}
    with resumed(fresh, job.state, named | {"columns": [*map(fold, columns)]}) as root:
        take_back_half_line(root, job.file)
        run = _Run(job, table, columns, Streams(root, "by" in texts))
        chunks = table.chunks(numeric, texts, optional="time")
        if table.is_live:
            run.follow(chunks)
        elif mark := job.state and half_line(job.file):
            run.take_cut_file(_read_ahead(chunks), mark)
        else:
            for chunk in _read_ahead(chunks):
                run.take(chunk)
        if not (run.seen or run.streams.by_name):
            raise ConformalError(f"{table.name} has no rows of data.")
        run.report()  # first, so that the state never moves past an alarm that nobody was shown
        run.save()
    return run.alarms


@attrs.define
class _Run:
    job: Job
    table: Table
    columns: list[str]
    streams: Streams
    alarms: list[Report] = attrs.Factory(list)
    seen: int = 0  # the file's data rows so far
    kept: int = 0
    taken: int = 0
    cut: dict[str, Any] | None = None
    saved_at: float = attrs.Factory(time.monotonic)
    bookmark: Bookmark = attrs.field(init=False)
    earlier: dict[str, Any] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.earlier = dict(self.streams.root.notes)
        self.bookmark = Bookmark(self.job.file, self.table.is_live, self.earlier.get("bookmark"))

    @property
    def first_row(self) -> int:
        """Rows count on from earlier files, and a file that has grown keeps its numbers."""
        key = "first_row" if self.bookmark.is_continuation else "rows"
        return int(self.earlier.setdefault(key, self.streams.root.observations * (key == "rows")))

    def take(self, chunk: Chunk) -> None:
        rows, numbers, texts, seen = chunk
        roles = texts.drop(LINE)
        old = self.bookmark.seen_before(numbers, roles) if self.job.state and len(rows) else 0
        new = Chunk(rows[old:] + self.first_row, numbers[old:], texts[old:], seen)
        raised = self.streams.take(new, self.columns, self.job.plot is not None)
        self.seen, self.kept, self.taken = seen, self.kept + len(rows), self.taken + len(new.rows)
        self.alarms += raised
        if self.table.is_live or not self.job.as_json:
            for alarm in raised:
                say(monitor_report.sentence(alarm), aside=self.job.as_json)
        if self.table.is_live and (raised or time.monotonic() > self.saved_at + SAVE_EVERY):
            self.save()

    def notes(self) -> dict[str, Any]:
        return self.streams.root.notes | {  # type: ignore[no-any-return]
            "first_row": self.first_row,
            "rows": self.first_row + self.seen,
            "bookmark": self.bookmark.finish(),
            "streams": self.streams.notes(),
            "cut": self.cut,
        }

    def save(self) -> None:
        if self.job.state and self.seen:
            self.streams.root.notes = self.notes()
            self.streams.root.save(self.job.state)
            self.saved_at = time.monotonic()

    def follow(self, chunks: Iterator[Chunk]) -> None:
        """Take a live stream. Its rows will not come again, so they are saved however it ends."""
        try:
            for chunk in chunks:
                with uninterrupted():
                    self.take(chunk)
        except (KeyboardInterrupt, ConformalError):
            if self.seen:
                self.save()
                self.report()
            raise

    def take_cut_file(self, chunks: Iterator[Chunk], mark: dict[str, Any]) -> None:
        """The last line has no end yet, so keep the state from before it, in case it grows."""
        for chunk, following in itertools.pairwise(itertools.chain(chunks, [None])):
            assert chunk is not None
            if following is None:
                (rows, numbers, texts, seen), root = chunk, self.streams.root
                last = int(rows.searchsorted(seen - 1))
                self.take(Chunk(rows[:last], numbers[:last], texts[:last], seen - 1))
                if self.bookmark.has_caught_up:
                    self.cut = mark | copy.deepcopy(
                        {"progress": root.progress(), "notes": self.notes()}
                    )
                else:  # nothing is new, so the earlier run's note still holds
                    self.cut = self.earlier.get("cut")
                chunk = Chunk(rows[last:], numbers[last:], texts[last:], seen)
            self.take(chunk)

    def report(self) -> None:
        root = self.streams.root
        self.bookmark.finish()
        if self.job.plot:
            lanes = 1 if "vectors" in root.measure.accepts else len(self.columns)
            threshold = None if root.mean_time else lanes / root.level
            draw_stream(self.job.plot, self.streams.series(self.columns, self.alarms), threshold)
        document = {
            "rows": self.seen, "new_rows": self.taken, "first_row": self.first_row,
            "skipped": self.seen - self.kept, "missing": dict(+self.table.missing),
            "alarms": self.alarms, "settings": root.settings,
        }  # fmt: skip
        if self.job.as_json:
            show_json(document)
        else:
            for line in monitor_report.summary(self.table.name, document, self.streams):
                say(line)


def _takes_numeric_labels(monitor: Monitor) -> bool:
    classes = specs.parameters_of(monitor.measure).get("classes", ())
    return monitor.taxonomy is None and not any(isinstance(name, str) for name in classes)


def _only_column(table: Table, texts: dict[str, int]) -> list[int]:
    free = [column for column in range(len(table.columns)) if column not in texts.values()]
    if len(free) != 1:
        names = ", ".join(table.columns[column] for column in free[:40])
        raise ConformalError(f"{table.name}: choose what to watch with --column. It has: {names}.")
    return free


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk
