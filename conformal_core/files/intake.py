"""Give a monitor each row of an input once, in time order."""

import copy
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import polars as pl

from conformal_core.data.observations import keys_of
from conformal_core.files import ordering
from conformal_core.files.checkpoint import settings_in
from conformal_core.files.columns import Selection
from conformal_core.files.hashes import mixed, numbered, row_hashes
from conformal_core.files.ordering import Timed
from conformal_core.files.overlap import Seen, rows_under_bookmark
from conformal_core.files.report import FileAlarm, FileReport
from conformal_core.files.table import Chunk
from conformal_core.files.times import LABELS
from conformal_core.streams.results import Alarm
from conformal_core.types import ConformalError, Ints

AT_ONCE = 2**18  # rows
NO_ROWS = np.empty(0, np.int64)


class Intake:
    """What it knows of earlier inputs is in the monitor's `notes`."""

    def __init__(
        self,
        report: FileReport,
        selection: Selection,
        file: str | None,
        remembers: bool,
        tell: Callable[[list[FileAlarm], Any], None],
    ) -> None:
        self.report, self.monitor, self.selection = report, report.monitor, selection
        self.file, self.remembers, self.tell = file, remembers, tell
        notes = self.monitor.notes
        self.seen = Seen.restored(notes.get("seen"))
        self.edge = notes.get("edge", NO_ROWS), notes.get("edge_owners", NO_ROWS.reshape(0, 2))
        self.before = self.monitor.rows  # how many rows earlier inputs gave
        self.counted = notes.get("rows", self.before)  # and how many they had, with those left out
        self.held: list[Chunk] = []  # a live stream's first rows, while they may be a replay
        self.old: int | None = None  # with no times: how many first rows were taken before
        self.numbers: list[Ints] = []  # in the input, of each row taken
        self.times: list[pl.Series] = []  # as typed, for each row of the input
        self.forgotten = 0  # rows of the input that those two no longer cover
        self.cut: dict[str, Any] | None = notes.get("cut")
        report.first_row = self.counted

    def take(self, chunk: Chunk, cut: dict[str, Any] | None = None, is_last: bool = True) -> None:
        """With a `cut`, the chunk's last line may grow, so the state before it is kept."""
        if chunk.times is None and self.old is None:
            chunk = Chunk.join([*self.held, chunk])
            if not is_last and self.remembers and self.seen.may_be_replay(self._hashes(chunk)):
                self.held = [chunk]
                return
            self.held, self.old = [], self._overlap(chunk)
        report, first = self.report, self.report.rows
        frame = self.selection.frame(chunk)
        timed = None if chunk.times is None else self._timed(chunk, frame)
        if timed is None:
            new = np.arange(min(max((self.old or 0) - first, 0), len(frame)), len(frame))
        else:
            new = self._in_order(chunk, timed)
        self._forget_old_rows()
        self.times += [chunk.texts["time"]] if timed else []
        ids = self._ids(timed, report.first_row + first + np.arange(len(frame)))
        self._learn_late_labels(frame, ids, new)
        report.rows += len(frame)
        report.missing.update({name: int(rows.sum()) for name, rows in chunk.missing.items()})
        is_cut = cut is not None and len(new) > 0 and new[-1] == len(frame) - 1
        edges = [*range(0, len(new) - is_cut, AT_ONCE), len(new) - is_cut, len(new)]
        self.cut = None if len(new) else self.cut
        for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            if cut and is_cut and start == len(new) - 1:
                self.cut = cut | copy.deepcopy(
                    {"state": self.monitor.saved(), "notes": self.notes(-1)}
                )
            if stop > start:
                self._run(chunk, frame, timed, ids, new[start:stop], first)

    def finish(self) -> None:
        if self.held:
            self.take(self.held.pop())
        if self.report.rows and self.selection.table.times.spelling not in (None, LABELS):
            self.report.note_gaps(self.selection.table.times.spell)

    def notes(self, offset: int = 0) -> dict[str, Any]:
        report, (edge, owners) = self.report, self.edge
        if not report.rows:
            return dict(self.monitor.notes)
        return settings_in(self.monitor.notes) | {
            "rows": max(report.first_row + report.rows + offset, self.counted),
            "spelling": self.selection.table.times.spelling,
            "seen": self.seen._replace(start=report.first_row, file=self.file).saved(),
            "edge": edge,
            "edge_owners": owners,
            "cut": self.cut,
        }

    def _forget_old_rows(self) -> None:
        """A live stream never ends. Its older rows are then named as an earlier run's are."""
        if len(self.times) > 2**12:
            self.numbers, self.times = (
                [np.concatenate([NO_ROWS, *self.numbers])],
                [pl.concat(self.times, rechunk=True)],
            )
        if self.report.rows - self.forgotten > 2**20:
            self.before, self.counted = (
                self.monitor.rows,
                max(self.report.first_row + self.report.rows, self.counted),
            )
            self.numbers, self.times, self.forgotten = [], [], self.report.rows

    def _hashes(self, chunk: Chunk) -> Ints:
        """Of all that is read but the time, and the label, which may come later."""
        if not self.remembers and chunk.times is None:
            return NO_ROWS
        numbers = chunk.numbers[:, : chunk.numbers.shape[1] - self.selection.has_numeric_labels]
        is_read = chunk.times is not None
        texts = [
            cells
            for cells in chunk.texts
            if cells.name != "label" and not (is_read and cells.name == "time")
        ]
        return row_hashes(numbers, texts)

    def _overlap(self, chunk: Chunk) -> int:
        notes, hashes = self.monitor.notes, self._hashes(chunk)
        if not notes.get("seen"):  # it has had no rows, or was saved from Python or in version 1
            self.seen = self.seen._replace(total=self.counted)
        if (mark := notes.get("bookmark")) and chunk.is_whole.any():
            whole = chunk.select(chunk.is_whole)
            if rows_under_bookmark(mark, whole.numbers, whole.texts, self.file):
                old = self.counted - notes["first_row"]
                self.seen = (
                    self.seen._replace(total=notes["first_row"])
                    .extended(hashes[:old])
                    ._replace(total=self.counted)
                )
                self.report.first_row = notes["first_row"]
                return int(old)
        with self.selection.table.explained():
            self.seen = self.seen.placed(hashes, self.file)
        self.report.first_row = self.seen.start
        self.report.remarks += self.seen.doubts(hashes)
        return int(self.counted - self.report.first_row)

    def _timed(self, chunk: Chunk, frame: pl.DataFrame) -> Timed:
        assert chunk.times is not None
        parts = {name: frame[name] for name in self.selection.by}
        places, keys = (
            keys_of(parts, len(frame), {}) if parts else (np.zeros(len(frame), np.int64), [None])
        )
        values = self._hashes(chunk)
        hashes = mixed(values, ordering.bits_of(chunk.times))
        return Timed(chunk.times, places, keys, hashes, values)

    def _in_order(self, chunk: Chunk, timed: Timed) -> Ints:
        report, first = self.report, self.report.rows
        with self.selection.table.explained():
            found = ordering.in_order(timed, self.monitor, self.edge[0], report.taken)
            changed = self._changed(timed, found.old)
        if not first:  # a file that has grown keeps its numbers, and any other counts on
            known = len(timed.times) - len(found.new) - len(found.late) - len(found.repeated)
            is_regrown = known >= self.before
            report.first_row = 0 if is_regrown else max(self.counted - known, 0)
        typed, start = chunk.texts["time"], report.first_row + first
        report.repeated.add(found.repeated, start, typed)
        report.late.add(found.late, start, typed)
        report.changed.add(changed, start, typed)
        report.alike += found.alike
        report.was_sorted |= bool((np.diff(found.new) < 0).any())
        report.taken.update(timed.counts(found.new))
        return found.new

    def _changed(self, timed: Timed, old: Ints) -> Ints:
        """Those of the rows whose times were taken with other values."""
        if not len(old) or self.seen.hashes.size < self.before:
            return NO_ROWS
        changed = old[~np.isin(timed.hashes[old].astype(np.int32), self.seen.hashes.values)]
        if len(changed) > max(0.9 * len(old), 0.5 * len(timed.times), 20):
            raise ConformalError("the state has taken its times already, with other values.")
        return changed

    def _ids(self, timed: Timed | None, numbers: Ints) -> Ints | None:
        """What predictions await their labels under."""
        if not (self.monitor.config.has_late_labels and "label" in self.selection.roles):
            return None
        return numbers if timed is None else numbered(timed.hashes)

    def _learn_late_labels(self, frame: pl.DataFrame, ids: Ints | None, new: Ints) -> None:
        if ids is not None and self.monitor.awaiting:
            labels = (
                frame["--label"].fill_nan(None)
                if self.selection.has_numeric_labels
                else frame["--label"]
            )
            is_due = np.isin(ids, self.monitor.awaited) & labels.is_not_null().to_numpy()
            is_due[new] = False
            if is_due.any():
                self.report.late_labels += int(is_due.sum())
                alarms = self.monitor.feedback(ids[is_due], labels.filter(is_due))
                self.tell([*map(self._placed, alarms)], None)

    def _run(
        self,
        chunk: Chunk,
        frame: pl.DataFrame,
        timed: Timed | None,
        ids: Ints | None,
        rows: Ints,
        first: int,
    ) -> None:
        is_run = timed is None or bool((np.diff(rows) == 1).all())
        own = frame.slice(rows[0], len(rows)) if is_run else frame[rows]
        roles = {role: f"--{role}" for role in self.selection.roles}
        given = None if ids is None else ids[rows]
        if given is not None and timed is not None:  # equal rows may be waiting from earlier inputs
            while (is_used := np.isin(given, self.monitor.awaited)).any():
                given = np.where(is_used, mixed(given, given), given)
        trace = self.monitor.run(
            own,
            roles.get("label"),
            groups=roles.get("group"),
            columns=self.report.columns,
            times=roles.get("time") if timed is None else timed.times[rows],
            by=self.selection.by or None,
            ids=given,
        )
        if timed is not None:
            self.numbers.append(first + rows)
            self.edge = ordering.edge_after(timed, rows, *self.edge)
            self.seen = self.seen.extended(timed.hashes[rows]) if self.remembers else self.seen
        elif self.remembers:
            self.seen = self.seen.extended(self._hashes(chunk.select(slice(rows[0], rows[-1] + 1))))
        self.report.new_rows += len(rows) - trace.skipped
        self.report.skipped += trace.skipped
        self.tell([*map(self._placed, trace.alarms)], trace)

    def _placed(self, alarm: Alarm) -> FileAlarm:
        """With the input's own row numbers and times."""
        report, names = self.report, self.report.columns
        if len(self.numbers) > 1:
            self.numbers = [np.concatenate(self.numbers)]

        def place(row: int, time: Any) -> tuple[int, Any]:
            if not self.numbers or row < self.before:
                return row + self.counted - self.before, self.selection.table.times.spell(time)
            own = int(self.numbers[0][row - self.before])
            return report.first_row + own, pl.concat(self.times)[own - self.forgotten]

        (index, time), (change, change_time) = (
            place(alarm.index, alarm.time),
            place(alarm.change, alarm.change_time),
        )
        first, last = sorted(place(row, None)[0] for row in alarm.interval)
        fields: dict[str, Any] = attrs.asdict(alarm, recurse=False) | {
            "column": names[0] if len(names) == 1 else alarm.column
        }
        fields |= {
            "index": index,
            "change": change,
            "interval": (first, last),
            "time": time,
            "change_time": change_time,
        }
        return FileAlarm(**fields, id=FileAlarm.id_of(alarm))
