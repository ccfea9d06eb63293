"""Feed a file to monitors, chunk by chunk, and report alarms as they come."""

import contextlib
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from conformal_core import specs
from conformal_core.cli.resuming import Bookmark, resumed
from conformal_core.cli.streams import Report, Streams
from conformal_core.cli.terminal import counted, percent, say, show_json
from conformal_core.files.layout import fold
from conformal_core.files.table import Chunk, Options, Table, read_numbers
from conformal_core.plots.stream import draw_stream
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
        run = _Run(job, table, columns, Streams(root, "by" in texts))
        chunks = table.chunks(numeric, texts, optional="time")
        try:
            for chunk in chunks if table.is_live else _read_ahead(chunks):
                with _uninterrupted():
                    run.take(chunk)
        except (KeyboardInterrupt, ConformalError) as stop:
            if table.is_live and (run.seen or isinstance(stop, KeyboardInterrupt)):
                run.finish()  # these rows will not come again
            raise
        if not run.seen:
            raise ConformalError(f"{table.name} has no rows of data.")
        run.finish()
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
        roles = texts.select(role for role in ("by", "group", "label") if role in texts)
        old = self.bookmark.seen_before(numbers, roles) if self.job.state and len(rows) else 0
        new = Chunk(rows[old:] + self.first_row, numbers[old:], texts[old:], seen)
        raised = self.streams.take(new, self.columns, self.job.plot is not None)
        self.seen, self.kept, self.taken = seen, self.kept + len(rows), self.taken + len(new.rows)
        self.alarms += raised
        if self.table.is_live or not self.job.as_json:
            for alarm in raised:
                say(_sentence(alarm), aside=self.job.as_json)
        if self.table.is_live and (raised or time.monotonic() > self.saved_at + SAVE_EVERY):
            self.save()

    def save(self) -> None:
        if self.job.state:
            root = self.streams.root
            root.notes |= {"first_row": self.first_row, "rows": self.first_row + self.seen}
            root.notes |= {"bookmark": self.bookmark.finish(), "streams": self.streams.notes()}
            root.save(self.job.state)
            self.saved_at = time.monotonic()

    def finish(self) -> None:
        """Report first, so that the state never moves past an alarm that nobody was shown."""
        root, skipped = self.streams.root, self.seen - self.kept
        self.bookmark.finish()
        if self.job.plot:
            lanes = 1 if "vectors" in root.measure.accepts else len(self.columns)
            threshold = None if root.mean_time else lanes / root.level
            draw_stream(self.job.plot, self.streams.series(self.columns, self.alarms), threshold)
        if self.job.as_json:
            counts = {"rows": self.seen, "new_rows": self.taken, "skipped": skipped}
            show_json(counts | {"alarms": self.alarms, "settings": root.settings})
        else:
            parts = [counted(self.seen, "row")]
            parts += [f"{skipped:,} left out for a missing value"] * bool(skipped)
            parts += [f"{self.taken:,} new"] * (self.taken < self.kept)
            parts += [counted(len(self.streams.by_name), "stream")] * self.streams.is_split
            parts += [counted(len(self.alarms), "alarm") if self.alarms else "no alarm"]
            say(f"{self.table.name}: {', '.join(parts)}. Rows count from 0.")
            each = " in each stream" * self.streams.is_split
            if root.mean_time is None:
                promise = f"the chance of any alarm{each} is at most {percent(root.level)}"
            else:
                promise = (
                    f"false alarms{each} are on average at least {root.mean_time:,g} rows apart"
                )
            say(f"If the rows are exchangeable, {promise}.")
        self.save()


def _takes_numeric_labels(monitor: Monitor) -> bool:
    classes = specs.parameters_of(monitor.measure).get("classes", ())
    return monitor.taxonomy is None and not any(isinstance(name, str) for name in classes)


def _only_column(table: Table, texts: dict[str, int]) -> list[int]:
    free = [column for column in range(len(table.columns)) if column not in texts.values()]
    if len(free) != 1:
        names = ", ".join(table.columns[column] for column in free[:40])
        raise ConformalError(f"{table.name}: choose what to watch with --column. It has: {names}.")
    return free


def _sentence(alarm: Report) -> str:
    def row(key: str, date: str) -> str:
        return f"row {alarm[key]}" + (f" ({alarm[date]})" if alarm.get(date) else "")

    subject = f'"{alarm["column"]}"' if alarm["column"] else "the score"
    subject += f' of "{alarm["stream"]}"' if "stream" in alarm else ""
    start, (first, last) = row("change", "change_time"), alarm["interval"]
    if alarm["kind"] == "dependence":
        finding = f"dependence in {subject}, whose values follow earlier ones from {start}"
    else:
        kind = alarm["kind"].replace("_", " ").replace("other", "a change")
        finding = f"{kind} in {subject} from about {start}, between rows {first} and {last}"
    return f"Alarm at {row('index', 'time')}: {finding}."


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the block ends, so that no row is half counted."""
    heard: list[int] = []
    handlers = {
        number: signal.signal(number, lambda received, _: heard.append(received))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if heard:
        raise KeyboardInterrupt
