"""The streams in one file: a monitor for each, and the rows and dates of their observations."""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
import polars as pl

from conformal_core.files.table import Chunk
from conformal_core.inference.ranks import random_key
from conformal_core.plots.stream import Series
from conformal_core.streams.heuristics.diagnosis import WINDOW
from conformal_core.streams.monitor import Monitor
from conformal_core.types import Floats, Ints

Report = dict[str, Any]


@attrs.define
class Stream:
    monitor: Monitor
    rows: Ints = attrs.Factory(lambda: np.empty(0, np.int64))  # of the latest observations
    times: pl.Series = attrs.Factory(lambda: pl.Series([], dtype=pl.String))
    drawn: list[tuple[Ints, Floats, Floats]] = attrs.Factory(list)  # rows, values and capitals

    def take(self, chunk: Chunk, columns: list[str], keep_trace: bool) -> list[Report]:
        tags = {
            role: chunk.texts[role].to_list() for role in ("group", "label") if role in chunk.texts
        }
        values, labels = chunk.numbers[:, : len(columns)], tags.get("label")
        if chunk.numbers.shape[1] > len(columns):  # numeric responses
            labels = chunk.numbers[:, -1].tolist()
        rows = np.concatenate([self.rows, chunk.rows])
        times = (
            pl.concat([self.times, chunk.texts["time"]]) if "time" in chunk.texts else self.times
        )
        trace = self.monitor.run(values, labels, groups=tags.get("group"), columns=columns)
        self.rows, self.times = rows[-WINDOW:], times[-WINDOW:].rechunk()
        if keep_trace:
            self.drawn.append((chunk.rows, values, trace.log10_martingale))
        first = self.monitor.observations - len(rows)
        reports = []
        for alarm in trace.alarms:
            places = [max(n - first, 0) for n in (alarm.index, alarm.change, *alarm.interval)]
            index, change, *interval = rows[places].tolist()
            column = columns[0] if len(columns) == 1 else alarm.column
            report = {"index": index, "change": change, "interval": interval}
            report |= {"kind": alarm.kind, "column": column}
            if len(times):
                report |= {"time": times[places[0]], "change_time": times[places[1]]}
            reports.append(report)
        return reports


class Streams:
    """`root` is the only stream's monitor or, with `--by`, the pattern for each stream's."""

    def __init__(self, root: Monitor, is_split: bool) -> None:
        self.root, self.is_split = root, is_split
        self.by_name: dict[str, Stream] = {}
        for name, saved in root.notes.get("streams", {}).items():
            stream = self._stream(name)
            if is_split:
                stream.monitor.resume(saved["progress"])
            stream.rows, stream.times = saved["rows"], pl.Series(saved["times"], dtype=pl.String)
        if not self.by_name and root.observations:  # saved from Python, where rows are observations
            self._stream("").rows = np.arange(max(root.observations - WINDOW, 0), root.observations)

    def take(self, chunk: Chunk, columns: list[str], keep_trace: bool) -> list[Report]:
        reports = []
        for name, part in self._parts(chunk):
            for report in self._stream(name).take(part, columns, keep_trace):
                reports.append(report | {"stream": name} if self.is_split else report)
        return sorted(reports, key=lambda report: report["index"])

    def series(self, columns: list[str], alarms: list[Report]) -> list[Series]:
        found = []
        for name, stream in self.by_name.items():
            if not sum(len(rows) for rows, _, _ in stream.drawn):
                continue
            rows, values, capitals = zip(
                *(part for part in stream.drawn if len(part[0])), strict=True
            )
            table = np.concatenate(values)
            paths = np.broadcast_to(np.concatenate(capitals).reshape(len(table), -1), table.shape)
            own = [alarm for alarm in alarms if alarm.get("stream", "") == name]
            for column, data, path in zip(columns, table.T, paths.T, strict=True):
                raised = [alarm for alarm in own if alarm["column"] in (column, None)]
                title = f'{column}, stream "{name}"' if self.is_split else column
                found.append(Series(title, np.concatenate(rows), data, path, raised))
        return found

    def notes(self) -> dict[str, Any]:
        return {
            name: {"rows": stream.rows, "times": stream.times.to_list()}
            | ({"progress": stream.monitor.progress()} if self.is_split else {})
            for name, stream in self.by_name.items()
        }

    def _parts(self, chunk: Chunk) -> Iterator[tuple[str, Chunk]]:
        if not self.is_split:
            yield "", chunk
            return
        places = (
            chunk.texts.with_row_index("place").group_by("by", maintain_order=True).agg("place")
        )
        for name, own in zip(places["by"], places["place"], strict=True):
            rows = own.to_numpy()
            yield name, Chunk(chunk.rows[rows], chunk.numbers[rows], chunk.texts[own], chunk.seen)

    def _stream(self, name: str) -> Stream:
        if name not in self.by_name:
            monitor = self.root
            if self.is_split:  # with a seed of its own, so that ties are not broken alike in all
                seed = random_key(self.root.seed, f"stream/{name}")
                settings: dict[str, Any] = self.root.arguments() | {"seed": seed}
                monitor = Monitor(**settings)
            self.by_name[name] = Stream(monitor)
        return self.by_name[name]
