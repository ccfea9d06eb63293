"""Read a column of times, without guessing which is the day and which the month."""

from typing import Any

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from conformal_core.data import spellings
from conformal_core.data.spellings import DAYS, TRIED
from conformal_core.files.numbers import BadCell

LABELS = "labels"  # the spelling of a column that holds no times


@attrs.define
class TimeReader:
    """Reads one column, chunk by chunk. `spelling` is that of its days, once it is known."""

    spelling: str | None = None
    is_final: bool = False  # whether later cells will not be seen first, so any doubt matters
    shown: str | None = None  # the whole format of the latest cell

    def read(self, cells: pl.Series) -> NDArray[Any] | None:
        """Dates, or text without spaces around it, as datetime64 or numbers; None for labels.

        A bad cell gives NaT or NaN.
        """
        if cells.dtype in (pl.Date, pl.Datetime):
            self.spelling = self.spelling or DAYS[0]
            self.shown = DAYS[0] if cells.dtype == pl.Date else "%Y-%m-%d %H:%M:%S%.f"
            return cells.cast(pl.Datetime("us")).to_numpy()
        self.spelling = self.spelling or self._spelling_of(cells)
        if self.spelling is None:
            return np.full(len(cells), np.nan)
        if self.spelling == LABELS:
            falls, rises = (cells[1:] < cells[:-1]).sum(), (cells[1:] > cells[:-1]).sum()
            if falls > max(9 * rises, 5):
                cause = "they are in no known spelling, and seem to run backwards."
                raise BadCell(0, f"{cause} Pass --time-format.", True)
            return None
        instants, self.shown = spellings.read(cells, self.spelling, self.shown)
        return instants.to_numpy()

    def is_settled_by(self, first: pl.Series, later: pl.Series) -> bool:
        """Whether a column's first cells and these later ones leave only one spelling."""
        if self.spelling:
            return self.spelling != LABELS
        days = spellings.candidates(first) if first.count() == TRIED else ()
        return (
            sum(spellings.read(later, day).instants.count() == later.count() for day in days) == 1
        )

    def spell(self, time: Any) -> Any:
        """An earlier run's time, as this column spells its own."""
        if time is None or isinstance(time, str):
            return time
        if isinstance(time, int | float):
            return str(time)
        pattern = (self.shown or "%Y-%m-%d %H:%M:%S%.f").replace("%#z", "+00:00")
        return pl.Series([time]).dt.to_string(pattern).item()

    def _spelling_of(self, texts: pl.Series) -> str | None:
        if texts.null_count() == len(texts):
            return None
        if not (readings := spellings.best_readings(texts)):
            return LABELS
        chosen = next(iter(readings))
        ours = readings[chosen].instants
        for other in (day for day in readings if _is_swapped(day, chosen)):
            theirs = readings[other].instants
            if self.is_final or not theirs.rank("min").equals(ours.rank("min")):
                cell = texts[(theirs != ours).fill_null(False).arg_max() or 0]
                cure = f'Pass --time-format "{chosen}" or --time-format "{other}".'
                raise BadCell(0, f'"{cell}" may start with the day or the month. {cure}', True)
        self.shown = readings[chosen].spelling
        return chosen


def has_outlier(times: NDArray[Any]) -> bool:
    """Whether the latest is far from all the others, and is out of order or yet to come."""
    if len(times) <= TRIED:
        return False
    row = int(times.argmax())
    others = np.delete(times, row)
    is_odd = row < len(others) or (times.dtype.kind == "M" and times[row] > np.datetime64("now"))
    span = np.ptp(others)
    return bool(is_odd and times[row] - others.max() > 100 * span > 0 * span)


def _is_swapped(one: str, other: str) -> bool:
    return {one[:2], other[:2]} == {"%d", "%m"}
