"""Give a monitor each row of an input once, in time order."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from conformal_core.data.observations import keys_of
from conformal_core.files import ordering
from conformal_core.files.checkpoint import settings_in
from conformal_core.files.columns import Selection
from conformal_core.files.hashes import mixed, numbered, row_hashes
from conformal_core.files.ordering import Timed
from conformal_core.files.origins import Origins
from conformal_core.files.overlap import Seen, rows_under_bookmark
from conformal_core.files.report import FileAlarm, FileReport
from conformal_core.files.table import Chunk
from conformal_core.files.times import LABELS
from conformal_core.types import ConformalError, Ints

AT_ONCE = 2**18  # rows
NO_ROWS = np.empty(0, np.int64)


class _Rows(NamedTuple):
    """A chunk, made ready for the monitor."""

    frame: pl.DataFrame
    hashes: Ints
    timed: Timed | None
    ids: Ints | None  # what predictions await their labels under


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
        self.origins = Origins(report, selection.table.times.spell)
        self.held: list[Chunk] = []  # a live stream's first rows, while they may be a replay
        self.old: int | None = None  # with no times: how many first rows were taken before
        self.cut: dict[str, Any] | None = notes.get("cut")
        report.first_row = self.origins.counted

    def take(self, chunk: Chunk, cut: dict[str, Any] | None = None, is_last: bool = True) -> None:
        """With a `cut`, the chunk's last line may grow, so the state before it is kept."""
        report, chunk = self.report, Chunk.join([*self.held, chunk])
        hashes, frame, timed = self._hashes(chunk), self.selection.frame(chunk), None
        if chunk.times is not None:
            timed = self._timed(chunk.times, frame, hashes)
            hashes, new = timed.hashes, self._in_order(chunk, timed)
            self.origins.add(new, chunk.texts["time"])
        else:
            if self.old is None:
                if not is_last and self.remembers and self.seen.may_be_replay(hashes):
                    self.held = [chunk]
                    return
                self.held, self.old = [], self._overlap(chunk, hashes)
            new = np.arange(max(self.old - report.rows, 0), len(frame))
        rows = _Rows(frame, hashes, timed, self._ids(timed, len(frame)))
        self._learn_late_labels(rows, new)
        report.rows += len(frame)
        report.missing.update({name: int(own.sum()) for name, own in chunk.missing.items()})
        if not len(new):
            return
        self.cut = None
        whole = new[:-1] if cut and new[-1] == len(frame) - 1 else new
        for start in range(0, len(whole), AT_ONCE):
            self._run(rows, whole[start : start + AT_ONCE])
        if cut and len(whole) < len(new):
            self.cut = cut | copy.deepcopy({"state": self.monitor.saved(), "notes": self.notes(-1)})
            self._run(rows, new[-1:])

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
            "rows": max(report.first_row + report.rows + offset, self.origins.counted),
            "spelling": self.selection.table.times.spelling,
            "seen": self.seen._replace(start=report.first_row, file=self.file).saved(),
            "edge": edge,
            "edge_owners": owners,
            "cut": self.cut,
        }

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

    def _overlap(self, chunk: Chunk, hashes: Ints) -> int:
        notes, counted = self.monitor.notes, self.origins.counted
        if not notes.get("seen"):  # it has had no rows, or was saved from Python or in version 1
            self.seen = self.seen._replace(total=counted)
        if (mark := notes.get("bookmark")) and chunk.is_whole.any():
            whole = chunk.select(chunk.is_whole)
            if rows_under_bookmark(mark, whole.numbers, whole.texts, self.file):
                self.report.first_row = notes["first_row"]
                old = counted - self.report.first_row
                self.seen = self.seen.extended(hashes[:old])._replace(total=counted)
                return int(old)
        with self.selection.table.explained():
            self.seen, doubts = self.seen.placed(hashes, self.file)
        self.report.first_row = self.seen.start
        self.report.remarks += doubts
        return counted - self.seen.start

    def _timed(self, times: NDArray[Any], frame: pl.DataFrame, values: Ints) -> Timed:
        places, keys = np.zeros(len(frame), np.int64), [None]
        if parts := {name: frame[name] for name in self.selection.by}:
            places, keys = keys_of(parts, len(frame), {})
        return Timed(times, places, keys, mixed(values, ordering.bits_of(times)), values)

    def _in_order(self, chunk: Chunk, timed: Timed) -> Ints:
        report, first = self.report, self.report.rows
        with self.selection.table.explained():
            found = ordering.in_order(timed, self.monitor, self.edge[0], report.taken)
            changed = self._changed(timed, found.old)
        if not first:  # a file that has grown keeps its numbers, and any other counts on
            known = len(timed.times) - len(found.new) - len(found.late) - len(found.repeated)
            is_regrown = known >= self.origins.before
            report.first_row = 0 if is_regrown else max(self.origins.counted - known, 0)
        typed, start = chunk.texts["time"], report.first_row + first
        report.repeated.add(found.repeated, start, typed)
        report.late.add(found.late, start, typed)
        report.changed.add(changed, start, typed)
        report.unsure.add(found.unsure, start, typed)
        report.alike += found.alike
        report.was_sorted |= bool((found.new[1:] < found.new[:-1]).any())
        report.taken.update(timed.counts(found.new))
        return found.new

    def _changed(self, timed: Timed, old: Ints) -> Ints:
        """Those of the rows whose times were taken with other values."""
        if not len(old) or self.seen.hashes.size < self.origins.before:
            return NO_ROWS
        changed = old[~np.isin(timed.hashes[old].astype(np.int32), self.seen.hashes.values)]
        if len(changed) > max(0.9 * len(old), 0.5 * len(timed.times), 20):
            raise ConformalError("the state has taken its times already, with other values.")
        return changed

    def _ids(self, timed: Timed | None, count: int) -> Ints | None:
        if not (self.monitor.config.has_late_labels and "label" in self.selection.roles):
            return None
        if timed is None:
            return self.report.first_row + self.report.rows + np.arange(count)
        return numbered(timed.hashes)

    def _learn_late_labels(self, rows: _Rows, new: Ints) -> None:
        if rows.ids is None or not self.monitor.awaiting:
            return
        labels = rows.frame["--label"]
        labels = labels.fill_nan(None) if self.selection.has_numeric_labels else labels
        is_due = np.isin(rows.ids, self.monitor.awaited) & labels.is_not_null().to_numpy()
        is_due[new] = False
        if is_due.any():
            self.report.late_labels += int(is_due.sum())
            alarms = self.monitor.feedback(rows.ids[is_due], labels.filter(is_due))
            self.tell([*map(self.origins.placed, alarms)], None)

    def _run(self, rows: _Rows, chosen: Ints) -> None:
        frame, hashes, timed, ids = rows
        is_run = timed is None or bool((np.diff(chosen) == 1).all())
        roles = {role: f"--{role}" for role in self.selection.roles}
        ids = None if ids is None else ids[chosen]
        if ids is not None and timed is not None:  # equal rows may be waiting from earlier inputs
            while (is_used := np.isin(ids, self.monitor.awaited)).any():
                ids = np.where(is_used, mixed(ids, ids), ids)
        trace = self.monitor.run(
            frame.slice(chosen[0], len(chosen)) if is_run else frame[chosen],
            roles.get("label"),
            groups=roles.get("group"),
            columns=self.report.columns,
            times=roles.get("time") if timed is None else timed.times[chosen],
            by=self.selection.by or None,
            ids=ids,
        )
        if timed is not None:
            self.edge = ordering.edge_after(timed, chosen, *self.edge)
        if self.remembers:
            self.seen = self.seen.extended(hashes[chosen])
        self.report.new_rows += len(chosen) - trace.skipped
        self.report.skipped += trace.skipped
        self.tell([*map(self.origins.placed, trace.alarms)], trace)
