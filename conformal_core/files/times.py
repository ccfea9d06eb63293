"""Read a column of times, without guessing which is the day and which the month."""

import re
from typing import Any

import attrs
import numpy as np
import polars as pl
from numpy.typing import NDArray

from conformal_core.data.spellings import CLOCKS, DAYS
from conformal_core.files.numbers import BadCell

NUMBERS, LABELS, COMPACT = "numbers", "labels", "%Y%m%d"
TRIED = 20  # first cells. If none of them is a time, the column holds labels


@attrs.define
class TimeReader:
    """Reads one column, chunk by chunk. `spelling` is that of its days, once it is known."""

    spelling: str | None = None
    is_final: bool = False  # whether later cells will not be seen first, so any doubt matters
    shown: str | None = None  # the whole format of the latest cell

    def read(self, cells: pl.Series) -> NDArray[Any] | None:
        """datetime64 or numbers, with NaT or NaN for a bad cell. None if they are only labels."""
        if cells.dtype in (pl.Date, pl.Datetime):
            self.spelling = self.spelling or DAYS[0]
            self.shown = DAYS[0] if cells.dtype == pl.Date else "%Y-%m-%d %H:%M:%S%.f"
            return cells.cast(pl.Datetime("us")).to_numpy()
        texts = cells.cast(pl.String).str.strip_chars()
        self.spelling = self.spelling or self._spelling_of(texts)
        if self.spelling in (None, LABELS):
            falls, rises = (
                len(texts[1:].filter(one))
                for one in (texts[1:] < texts[:-1], texts[1:] > texts[:-1])
            )
            if falls > max(9 * rises, 5):
                cause = "they are in no known spelling, and seem to run backwards."
                raise BadCell(0, f"{cause} Pass --time-format.", True)
            return None if self.spelling else np.full(len(cells), np.nan)
        if self.spelling == NUMBERS:
            whole = texts.cast(pl.Int64, strict=False)
            exact = (
                texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
                if whole.has_nulls()
                else whole
            )
            return exact.to_numpy()
        assert self.spelling is not None
        return self._dates(texts, self.spelling).to_numpy()

    def check_latest(self, times: NDArray[Any], typed: pl.Series) -> None:
        """One mistyped year would make every row that is still to come late."""
        if self.is_final and len(times) > TRIED:
            row = int(times.argmax())
            others = np.delete(times, row)
            is_odd = row < len(others) or (
                times.dtype.kind == "M" and times[row] > np.datetime64("now")
            )
            if is_odd and times[row] - others.max() > 100 * np.ptp(others) > 0 * np.ptp(others):
                raise BadCell(row, f'"{typed[row]}" is far later than every other time.')

    def spell(self, time: Any) -> Any:
        """An earlier run's time, as this column spells its own."""
        if time is None or isinstance(time, str):
            return time
        if isinstance(time, int | float):
            return str(time)
        pattern = (self.shown or "%Y-%m-%d %H:%M:%S%.f").replace("%#z", "+00:00")
        return pl.Series([time]).dt.to_string(pattern).item()

    def _spelling_of(self, texts: pl.Series) -> str | None:
        if not len(first := texts.drop_nulls().head(TRIED)):
            return None
        if first.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d$").all():
            return COMPACT
        if first.str.contains(r"^[-+]?\d+([.,]\d+)?(e[-+]?\d+)?$").sum() * 2 > len(first):
            return NUMBERS
        tried = first.gather([0, len(first) // 2]).to_frame("text")
        formats = [(day, day + clock) for day in DAYS for clock in CLOCKS]
        fits = tried.select(
            _parsed(_tidy(pl.col("text")), whole).is_not_null().any().alias(whole)
            for _, whole in formats
        )
        days = dict.fromkeys(day for day, whole in formats if fits[whole].item())
        if len(days) > 1:  # only all the cells can tell them apart
            first = texts.unique(maintain_order=True)
        readings = {day: self._dates(first, day) for day in days}
        fewest = min((one.null_count() for one in readings.values()), default=0)
        if not (best := [day for day in days if readings[day].null_count() == fewest]):
            return LABELS
        chosen = min(best, key=lambda day: readings[day].cast(pl.Int64).diff().abs().sum())
        for rival in (readings[day] for day in best if _is_swapped(day, chosen)):
            differs = (rival != readings[chosen]).fill_null(False)
            is_same_order = rival.rank("min").equals(readings[chosen].rank("min"))
            if self.is_final or not is_same_order:
                row = differs.arg_max() or 0
                other = next(day for day in best if _is_swapped(day, chosen))
                cure = f'Pass --time-format "{chosen}" or --time-format "{other}".'
                raise BadCell(
                    0, f'"{first[row]}" may start with the day or the month. {cure}', True
                )
        return chosen

    def _dates(self, texts: pl.Series, day: str) -> pl.Series:
        """The cells may differ in what follows the day."""
        found = pl.repeat(None, len(texts), dtype=pl.Datetime("us"), eager=True)
        if self.shown and self.shown.startswith(day):
            found = _parsed(texts, self.shown)
        rest = (found.is_null() & texts.is_not_null()).arg_true()
        left = _tidy(texts.gather(rest))
        clocks = [""] if re.search("%[HIsTR]", day) else CLOCKS
        for whole in (day + clock for clock in clocks):
            if len(left) and (
                len(left) < 1000
                or _parsed(left.gather_every(len(left) // 500), whole).is_not_null().any()
            ):
                read = _parsed(left, whole)
                if read.is_not_null().any():
                    found, self.shown = found.scatter(rest, read), whole
                    rest, left = rest.filter(read.is_null()), left.filter(read.is_null())
        if (
            0 < len(left) < min(len(texts), 1000)
        ):  # the rarest spellings, which sampling passed over
            reads = left.to_frame("text").select(
                pl.coalesce(_parsed(pl.col("text"), day + one) for one in clocks)
            )
            found = found.scatter(rest, reads.to_series())
        return found


def _tidy(texts: Any) -> Any:
    """Without a weekday, and with offsets and fractions as the formats have them."""
    texts = texts.str.replace(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ", "")
    texts = texts.str.replace(r"^(\w{3}) +(\d+) ([\d:]+(?: UTC)?) (\d{4})$", "$2 $1 $4 $3")  # ctime
    texts = texts.str.replace(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6")
    texts = texts.str.replace(r"([-+]\d{4}) [A-Z]{3,4}$", "$1")
    return texts.str.replace(r" ?(UTC|GMT)$", "Z").str.replace(r"(:\d\d),(\d+)", "${1}.${2}")


def _parsed(texts: Any, whole: str) -> Any:
    if not re.search("%[YyFDGsc+]", whole):  # the year, or the whole day, goes without saying
        known, parts = ("2000 ", "%Y ") if re.search("%[dej]", whole) else ("2000-01-01 ", "%F ")
        texts, whole = known + texts, parts + whole
    read = texts.str.to_datetime(whole, time_unit="us", strict=False).dt.replace_time_zone(None)
    is_sound = read.dt.year() >= 1000  # %Y also reads two digits
    return (
        pl.when(is_sound).then(read)
        if isinstance(read, pl.Expr)
        else read.set(~is_sound.fill_null(True), None)
    )


def _is_swapped(one: str, other: str) -> bool:
    return {one[:2], other[:2]} == {"%d", "%m"}
