"""What a forecaster is fitted to, and what is said of a change in it."""

from typing import Any, NamedTuple

import numpy as np

from conformal_core.types import Bools, Floats, Ints

NONE = np.empty(0, np.int64)


class Series(NamedTuple):
    """A stream's latest values.

    Attributes:
        values: (n,).
        steps: (n,), each value's time as a whole number of the usual spacing. They never fall.
        changes: the positions at which a change was found, in order.
        bends: those of them that were changes of slope.
        seconds: the length of a step, where rows have dates.
    """

    values: Floats
    steps: Ints
    changes: Ints = NONE
    bends: Ints = NONE
    seconds: float | None = None

    def where(self, is_kept: Bools) -> "Series":
        """Only the values for which `is_kept` is true."""
        if is_kept.all():
            return self
        kept = np.flatnonzero(is_kept)
        changes, bends = kept.searchsorted(self.changes), kept.searchsorted(self.bends)
        return self._with(self.values[kept], self.steps[kept], changes, bends)

    def part(self, start: int, stop: int) -> "Series":
        """The values from `start` up to `stop`."""
        values = self.values[start:stop]
        changes, bends = (own - start for own in (self.changes, self.bends))
        return self._with(values, self.steps[start:stop], changes, bends)

    def _with(self, values: Floats, steps: Ints, *positions: Ints) -> "Series":
        changes, bends = (
            np.array(sorted({x for x in own.tolist() if 0 < x < len(values)}), np.int64)
            for own in positions
        )
        return Series(values, steps, changes, bends, self.seconds)


class Change(NamedTuple):
    """An account of one change.

    Attributes:
        position: the first observation of the new regime.
        first: the earliest plausible position.
        last: the latest.
        kind: as for an alarm.
        before: the typical value, spread or slope on one side.
        after: the same on the other.
        subject: the category or the columns that it is about, if any.
    """

    position: int
    first: int
    last: int
    kind: str
    before: float = np.nan
    after: float = np.nan
    subject: Any = None

    @property
    def sort(self) -> str:
        """The kind without its side, such as "level"."""
        return self.kind.partition("_")[0]

    @property
    def side(self) -> str:
        """One of "up", "down", or "" for a kind that has no side."""
        return self.kind.partition("_")[2]

    def moved(self, by: int) -> "Change":
        return self._replace(
            position=self.position + by, first=self.first + by, last=self.last + by
        )
