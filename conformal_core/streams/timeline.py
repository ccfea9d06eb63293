"""The rows and the times of a stream's latest observations, by which its alarms are reported."""

from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.recent import Recent
from conformal_core.data.times import Times
from conformal_core.state.validation import indices, require
from conformal_core.streams.results import Alarm
from conformal_core.streams.step import HISTORY
from conformal_core.types import Ints


class Timeline(NamedTuple):
    """It holds no rows while each observation's row is its own number, and no times until given."""

    rows: Recent | None = None
    times: Recent | None = None
    zone: Any = None

    def extended(self, seen: int, rows: Ints | range, times: Times | None) -> "Timeline":
        """With more observations, after the `seen` so far."""
        known = self.rows
        if known is None and not _count_on(rows, seen):
            known = Recent.of(np.arange(max(seen - HISTORY, 0), seen))
        if known is not None:
            known = known.extended(
                np.arange(rows[0], rows[-1] + 1) if isinstance(rows, range) else rows
            )
        if self.times is None:
            if times is None:
                return self if known is None else Timeline(known)
            return Timeline(known, Recent.of(times.values), times.zone)
        earlier = Times(self.times.values, self.zone)
        times = earlier.blank(len(rows)) if times is None else times
        if (times.values.dtype, times.zone) == (earlier.values.dtype, self.zone):
            return Timeline(known, self.times.extended(times.values), self.zone)
        if not _are_alike(earlier, times):
            earlier, times = earlier.as_objects(), times.as_objects()
        kind = np.result_type(earlier.values, times.values)
        grown = (
            self.times
            if kind == self.times.buffer.dtype
            else Recent.of(earlier.values.astype(kind))
        )
        return Timeline(known, grown.extended(times.values), times.zone)

    def trimmed(self) -> "Timeline":
        rows, times, zone = self
        if rows is None and times is None:
            return UNTIMED
        return Timeline(rows and rows.trimmed(HISTORY), times and times.trimmed(HISTORY), zone)

    def place(self, alarm: Alarm, seen: int) -> Alarm:
        """An alarm whose positions count observations, in rows and times."""

        def row(observation: int) -> int:
            if self.rows is None:
                return observation
            return int(self.rows.values[max(observation - seen, -self.rows.size)])

        def time(observation: int) -> Any:
            if self.times is None or seen - observation > self.times.size:
                return None
            return Times(self.times.values, self.zone).item(observation - seen)

        first, last = alarm.interval
        return attrs.evolve(
            alarm,
            index=row(alarm.index),
            change=row(alarm.change),
            interval=(row(first), row(last)),
            time=time(alarm.index),
            change_time=time(alarm.change),
        )

    def saved(self) -> dict[str, Any]:
        rows, times = (part and part.values[-HISTORY:] for part in (self.rows, self.times))
        listed = times.tolist() if times is not None and times.dtype.kind == "O" else times
        return {"rows": rows, "times": listed, "zone": self.zone}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Timeline":
        rows, times = saved["rows"], saved["times"]
        if isinstance(times, list):
            times = np.fromiter(times, object, len(times))
        require(times is None or times.ndim == 1, "times")
        require(saved["zone"] is None or times.dtype.kind == "M", "zone")
        return cls(
            None if rows is None else Recent.of(indices(rows, len(rows), 2**62)),
            None if times is None else Recent.of(times),
            saved["zone"],
        )


UNTIMED = Timeline()


def _count_on(rows: Ints | range, first: int) -> bool:
    if isinstance(rows, range) or len(rows) == 1:
        return bool(rows[0] == first)
    return np.array_equal(rows, np.arange(first, first + len(rows)))


def _are_alike(earlier: Times, later: Times) -> bool:
    """Whether one array can hold both, and still give each back."""
    kinds = {earlier.values.dtype.kind, later.values.dtype.kind}
    is_one_kind = len(kinds) == 1 or kinds <= set("iuf")
    return is_one_kind and (earlier.zone is None) == (later.zone is None)
