"""Give an alarm the input's own row numbers, and its times as they were typed."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import polars as pl

from conformal_core.files.report import FileAlarm, FileReport
from conformal_core.streams.results import Alarm
from conformal_core.types import Ints

MOST_ROWS, MOST_PIECES = 2**20, 2**12  # that are remembered of a live stream


class Origins:
    """Where in the input each of the monitor's rows came from, if times may have moved them."""

    def __init__(self, report: FileReport, spell: Callable[[Any], Any]) -> None:
        self.report, self.spell = report, spell
        self.before = report.monitor.rows  # how many rows earlier inputs gave
        self.counted: int = report.monitor.notes.get("rows", self.before)  # with those left out
        self.numbers: list[Ints] = []  # in the input, of each row that is taken
        self.times: list[pl.Series] = []  # as typed, for each row of the input
        self.forgotten = 0  # rows of the input that those two no longer cover

    def add(self, taken: Ints, times: pl.Series) -> None:
        """For the input's next rows. Its oldest are in the end named as an earlier run's are."""
        report = self.report
        if report.rows - self.forgotten > MOST_ROWS:
            self.before = report.monitor.rows
            self.counted = max(report.first_row + report.rows, self.counted)
            self.numbers, self.times, self.forgotten = [], [], report.rows
        if len(self.times) > MOST_PIECES:
            self.numbers = [np.concatenate(self.numbers)]
            self.times = [pl.concat(self.times, rechunk=True)]
        self.numbers.append(report.rows + taken)
        self.times.append(times)

    def placed(self, alarm: Alarm) -> FileAlarm:
        fields: dict[str, Any] = attrs.asdict(alarm, recurse=False)
        fields["index"], fields["time"] = self._place(alarm.index, alarm.time)
        fields["change"], fields["change_time"] = self._place(alarm.change, alarm.change_time)
        fields["interval"] = tuple(sorted(self._place(row, None)[0] for row in alarm.interval))
        if len(self.report.columns) == 1:
            fields["column"] = self.report.columns[0]
        return FileAlarm(**fields, id=FileAlarm.id_of(alarm))

    def _place(self, row: int, time: Any) -> tuple[int, Any]:
        if not self.numbers or row < self.before:
            return row + self.counted - self.before, self.spell(time)
        if len(self.numbers) > 1:
            self.numbers = [np.concatenate(self.numbers)]
        own = int(self.numbers[0][row - self.before])
        return self.report.first_row + own, pl.concat(self.times)[own - self.forgotten]
