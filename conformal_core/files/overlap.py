"""For rows without times: find where an input overlaps the rows that have been taken."""

import hashlib
import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from conformal_core.data.recent import Recent
from conformal_core.files.hashes import count_distinct
from conformal_core.types import ConformalError, Floats, Ints, counted

KEPT = 2**20  # rows, by four bytes each
TELLING = math.log(500)  # how unlikely by chance an overlap must be, as a negative log
ALIKE = 0.9  # the share of its rows that must be equal, so that a few cells may be corrected
DOUBT = 10  # equal rows, which may be an overlap even if chance explains them
HEAD = 100  # rows. A file of the same name that starts alike is the same file


class Seen(NamedTuple):
    hashes: Recent  # of the latest rows
    total: int = 0
    start: int = 0  # the number of the last input's first row
    file: str | None = None  # what stands for its name
    has_rotated: bool | None = None  # whether every new input has started where the last ended

    @classmethod
    def restored(cls, saved: dict[str, Any] | None) -> "Seen":
        if saved is None:
            return cls(Recent.of(np.empty(0, np.int32)))
        return cls(Recent.of(saved["hashes"]), *(saved[name] for name in cls._fields[1:]))

    def saved(self) -> dict[str, Any]:
        return self._asdict() | {"hashes": self.hashes.values[-KEPT:]}

    def extended(self, hashes: Ints) -> "Seen":
        kept = self.hashes.trimmed(KEPT).extended(hashes.astype(np.int32))
        return self._replace(hashes=kept, total=self.total + len(hashes))

    def may_be_replay(self, hashes: Ints) -> bool:
        """Whether these first rows of a live stream leave it open where that starts."""
        rows = hashes.astype(np.int32)
        if self.start + len(rows) < self.total and self._agreement(rows, self.start).all():
            return (
                self._information(rows).sum() < 3 * TELLING
                or self.start + len(rows) < self.total - self.hashes.size
            )
        return len(rows) < 4 and bool(np.isin(rows, self.hashes.values).all())

    def placed(self, hashes: Ints, file: str | None) -> tuple["Seen", list[str]]:
        """With the number that an input's first row has, or would have; and any doubt of that."""
        start, doubts = self._start_of(hashes.astype(np.int32), file)
        has_rotated = self.has_rotated
        if self.hashes.size and self.start != start and start + len(hashes) > self.total:
            has_rotated = start == self.total and has_rotated is not False
        return self._replace(start=start, file=file, has_rotated=has_rotated), doubts

    def _start_of(self, rows: Any, file: str | None) -> tuple[int, list[str]]:
        if not (self.hashes.size and len(rows)):
            return self.total, []
        agrees, is_same = self._agreement(rows, self.start), file == self.file
        if is_same and agrees.all() and self.start + len(rows) >= self.total:
            is_sure = not len(agrees) or self._is_overlap(rows, self.start)
            return self.start, [] if is_sure else [doubt(self.total - self.start, "old")]
        information, shared = self._information(rows[: self.total]), self._longest_overlap(rows)
        exact, rough = self.total - shared, self._best_start(rows[: 2 * self.total], information)
        for start in self.start, exact, rough:
            if self._is_overlap(rows, start):
                if start < 0:
                    raise ConformalError(
                        "it has new rows above those that were taken. Pass --time."
                    )
                return start, []
        if shared >= DOUBT:
            is_quiet_file = file and not is_same and (rows[:shared] == rows[0]).all()
            if self.has_rotated or is_quiet_file:
                return self.total, [doubt(shared, "new")]
            raise ConformalError(
                f"its first {shared:,} rows equal the last that were taken, but vary too little "
                "to tell whether they are the same rows. Pass --time from the first run on."
            )
        is_known = np.isin(rows, self.hashes.values)
        is_varied = count_distinct(self.hashes.values) > 0.98 * self.hashes.size
        is_mixed = is_varied and is_known.sum() > 20 + 0.2 * min(len(rows), self.hashes.size)
        if is_mixed or (
            is_same
            and file
            and len(agrees) >= DOUBT
            and agrees[:HEAD].all()
            and not self.has_rotated
        ):
            raise ConformalError(
                "it has changed within the rows that the state has already taken. "
                "Pass --time from the first run on, so that rows can be told apart."
            )
        return self.total, [doubt(shared, "new")] if shared else []

    def _agreement(self, rows: Any, start: int) -> Any:
        """For each of the rows that would then lie on a kept one, whether it is equal."""
        shift = start - (self.total - self.hashes.size)
        theirs, ours = self.hashes.values[max(shift, 0) :], rows[max(-shift, 0) :]
        return theirs[: len(ours)] == ours[: len(theirs)]

    def _information(self, rows: Any) -> Floats:
        """How unlikely each is to match a given earlier row by chance, as a negative log."""
        distinct, counts = np.unique(self.hashes.values, return_counts=True)
        places = distinct.searchsorted(rows).clip(max=len(distinct) - 1)
        others = np.where(distinct[places] == rows, counts[places] - 1, 0)
        collisions = (counts * (counts - 1.0)).sum() / self.hashes.size
        chances = (others + collisions + 0.01) / (self.hashes.size + collisions)
        chances[1:][rows[1:] == rows[:-1]] = 1  # a flat stretch tells no more than its first row
        return np.asarray(-np.log(chances).clip(max=0))

    def _longest_overlap(self, rows: Any) -> int:
        """Of its last rows and these first ones, by polynomial hashes of every length at once."""
        size = min(len(rows), self.hashes.size)
        ours, theirs = (one.astype(np.uint64) for one in (rows[:size], self.hashes.values[-size:]))
        powers = np.cumprod(np.full(size, 0x9E3779B97F4A7C15, np.uint64))
        starts, ends = np.cumsum(ours * powers), np.cumsum((theirs * powers)[::-1])
        return int(np.flatnonzero(starts * powers[::-1] == ends * powers[0]).max(initial=-1)) + 1

    def _is_overlap(self, rows: Any, start: int) -> bool:
        agrees, first = self._agreement(rows, start), max(self.total - self.hashes.size - start, 0)
        if not len(agrees) or agrees.mean() < ALIKE:
            return False
        evidence = self._information(rows[first : first + len(agrees)])[agrees].sum()
        is_inside = start != self.start and start + len(rows) < self.total  # it had many chances
        needed = TELLING + is_inside * math.log(self.hashes.size)
        return bool(evidence > needed + (~agrees).sum() * (TELLING + math.log(len(agrees))))

    def _best_start(self, rows: Any, information: Floats) -> int:
        """That with the most rows equal, of those with few unequal, by cross-correlation."""
        from scipy.signal import correlate

        kept = self.hashes.values
        matches = correlate(
            *(np.exp(2j * np.pi * (one & 0xFFFF) * 0.618) for one in (kept, rows)), method="fft"
        ).real
        shifts = np.arange(1 - len(rows), len(kept))
        sizes = np.minimum(len(kept) - shifts, len(rows)) - np.maximum(-shifts, 0)
        unequal = sizes - matches  # 1 on average for each, and 0 for each equal one
        merit = np.where(
            unequal < (1 - ALIKE) * sizes,
            sizes * information.mean() - unequal * 3 * TELLING,
            -np.inf,
        )
        return int(shifts[merit.argmax()]) + self.total - len(kept)


def doubt(shared: int, taken_as: str) -> str:
    return (
        f"Its first {counted(shared, 'row')} may be the last that were taken, or equal them by "
        f"chance, and {'was' if shared == 1 else 'were'} taken as {taken_as}. "
        "With --time there is no doubt."
    )


def rows_under_bookmark(
    mark: dict[str, Any], numbers: Floats, texts: pl.DataFrame, file: str | None
) -> bool:
    """Whether these rows start with those that a state of format version 1 took."""
    size, head = mark["head"]
    bits = pl.from_numpy(numbers[:size].view(np.int64), orient="row")
    typed = (
        texts[:size].fill_null("").hstack(bits).write_csv(include_header=False).encode()
        if texts.width
        else numbers[:size].tobytes()
    )
    is_telling = size >= 10 and len(np.unique(numbers[:size])) > size // 2
    return bool(hashlib.sha256(typed).hexdigest() == head and (is_telling or file == mark["file"]))
