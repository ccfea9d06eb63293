"""Place observations on a regular grid of steps, so that a gap does not shift a cycle's phase."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.recent import Recent
from conformal_core.data.spellings import NUMBERS, as_numbers, instants, spelling_of
from conformal_core.data.times import Times
from conformal_core.streams.timeline import Timeline
from conformal_core.types import Floats, Ints


class Clock(NamedTuple):
    """A stream's timeline up to the end of the batch in hand, as one of its channels sees it."""

    timeline: Timeline
    end: int  # how many observations it covers
    counts_rows: bool  # whether the rows between two observations were this stream's own
    lag: int = 0  # how many more observations the stream has
    positions: Recent | None = None  # the stream's numbers for the channel's latest observations

    @property
    def total(self) -> int:
        return self.end + self.lag

    def of_channel(self, lag: int, positions: Recent | None) -> "Clock":
        return Clock(self.timeline, self.end - lag, self.counts_rows, lag, positions)

    def position(self, observation: int) -> int:
        """Its number in the stream. Training rows count as the first live one."""
        if self.positions is None:
            return max(observation, 0)
        return int(self.positions.values[max(observation - self.end, -self.positions.size)])

    def times(self, start: int, stop: int) -> Times | None:
        """The times from observation `start` up to `stop`, or the last of them that are known."""
        if (times := self.timeline.times) is None:
            return None
        return Times(self._among(times, start, stop), self.timeline.zone)

    def rows(self, start: int, stop: int) -> Floats:
        if self.timeline.rows is not None and self.counts_rows:
            return self._among(self.timeline.rows, start, stop).astype(np.float64)
        if self.positions is None:
            return np.arange(start, stop, dtype=np.float64)
        return _between(self.positions, self.end, start, stop).astype(np.float64)

    def _among(self, known: Recent, start: int, stop: int) -> NDArray[Any]:
        if self.positions is None:
            return _between(known, self.end, start, stop)
        places = _between(self.positions, self.end, start, stop) - (self.total - known.size)
        return np.asarray(known.values[places[places >= 0]])


def _between(known: Recent, end: int, start: int, stop: int) -> NDArray[Any]:
    first = end - known.size
    return known.values[max(start - first, 0) : max(stop - first, 0)]


class Grid(NamedTuple):
    """How times become steps. Without usable times, a row is a step."""

    spacing: float | None = None
    spelling: str | None = None
    is_dated: bool = False

    @classmethod
    def of(cls, clock: Clock, start: int, stop: int) -> "Grid":
        if (times := clock.times(start, stop)) is None:
            return cls()
        spelling = spelling_of(times) if times.values.dtype.kind == "O" else NUMBERS
        if spelling is None or (read := instants(times, spelling)) is None:
            return cls()
        gaps = np.diff(as_numbers(read))
        gaps = np.sort(gaps[~np.isnan(gaps)])
        spacing = float(gaps[len(gaps) // 2]) if len(gaps) else 0.0
        return cls(spacing, spelling, read.dtype.kind in "mM") if 0 < spacing < np.inf else cls()

    @property
    def seconds(self) -> float | None:
        return self.spacing if self.is_dated else None

    def strides(self, clock: Clock, start: int, stop: int) -> Ints:
        """The steps from each observation's predecessor to it. One, where that is unknown."""
        strides = np.empty(stop - start, np.int64)
        strides.fill(1)
        has_gaps = clock.positions or (clock.timeline.rows and clock.counts_rows)
        if self.spacing is None and not has_gaps:
            return strides
        if self.spacing is None:
            gaps = np.diff(clock.rows(start - 1, stop))
        else:
            times = clock.times(start - 1, stop)
            read = None if times is None else instants(times, self.spelling)
            gaps = np.diff([] if read is None else as_numbers(read)) / self.spacing
        strides[len(strides) - len(gaps) :] = np.where(gaps >= 0, np.rint(gaps.clip(max=2**32)), 1)
        return strides
