"""Read times that came as text or as objects, so that they can be placed on an axis."""

import functools
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.times import Times

if TYPE_CHECKING:
    import polars as pl

DAYS = [
    *(mark.join(("%Y", "%m", "%d")) for mark in "-/."),
    *(mark.join(("%d", "%m", year)) for year in ("%y", "%Y") for mark in "/.-"),
    *(mark.join(("%m", "%d", year)) for year in ("%y", "%Y") for mark in "/-"),
    *(mark.join(("%d", "%B", year)) for year in ("%y", "%Y") for mark in " -"),
    "%B %d, %Y",
    "%B %d %Y",
    "%d/%B/%Y",
    "%Y-%m",
    "%B %Y",
]
CLOCKS = [
    "",
    *(f"{mark}%H:%M{rest}" for mark in " T" for rest in (":%S%.f", "", ":%S%.f%#z", "%#z")),
    " %H:%M:%S%.f %#z",
    ":%H:%M:%S %#z",
    ", %H:%M:%S",
    ", %I:%M:%S %p",
    " %I:%M:%S %p",
    " %I:%M %p",
]
NUMBERS, COMPACT = "numbers", "%Y%m%d"
TRIED = 20  # first cells. If none of them is a time, there is no spelling
SAMPLE = 1024  # latest times, by which a stream's spelling is chosen


class Reading(NamedTuple):
    instants: "pl.Series"  # null where a cell is no such time
    spelling: str  # in full, with the clock of the last cells to be read


def instants(times: Times, spelling: str | None = None) -> NDArray[Any] | None:
    """The times as datetime64, timedelta64 or numbers; None if they are none of those."""
    if times.values.dtype != object:
        return times.values
    if (spelling := spelling or spelling_of(times)) is None:
        return None
    found = read(_texts(times), spelling).instants
    return (found.cast(float) if spelling == NUMBERS else found).to_numpy()


def spelling_of(times: Times) -> str | None:
    """The format that reads all the latest of these times."""
    texts = _texts(times.select(slice(-SAMPLE, None))).drop_nulls()
    for spelling in (one.spelling for one in best_readings(texts).values()):
        if not read(texts, spelling).instants.has_nulls():
            return spelling
    return None


def candidates(texts: "pl.Series") -> tuple[str, ...]:
    """The spellings of the day that the first cells allow."""
    if not len(first := texts.drop_nulls().head(TRIED)):
        return ()
    if first.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d$").all():
        return (COMPACT,)
    if first.str.contains(r"^[-+]?\d+([.,]\d+)?(e[-+]?\d+)?$").sum() * 2 > len(first):
        return (NUMBERS,)
    return _days_of(*_tidy(first.gather([0, len(first) // 2])))


@functools.lru_cache(16)
def _days_of(*texts: str) -> tuple[str, ...]:
    import polars as pl

    fitting = _fitting(pl.Series(texts), [day + clock for day in DAYS for clock in CLOCKS])
    return tuple(day for day in DAYS if any(day + clock in fitting for clock in CLOCKS))


def best_readings(texts: "pl.Series") -> dict[str, Reading]:
    """By the spellings of the day that read the most cells. That which jumps least comes first."""
    readings = {day: read(texts, day) for day in candidates(texts)}
    fewest = min((one.instants.null_count() for one in readings.values()), default=0)
    best = [day for day, one in readings.items() if one.instants.null_count() == fewest]
    best.sort(key=lambda day: readings[day].instants.to_physical().diff().abs().sum())
    return {day: readings[day] for day in best}


def read(texts: "pl.Series", spelling: str, likely: str | None = None) -> Reading:
    """If `spelling` is only the day's, the clocks may differ. `likely` is tried first."""
    if spelling == NUMBERS:
        if (numbers := texts.cast(int, strict=False)).has_nulls():
            numbers = texts.str.replace(",", ".", literal=True).cast(float, strict=False)
        return Reading(numbers, spelling)
    latest = likely if likely and likely.startswith(spelling) else spelling
    found = _parsed(texts, latest)
    if found.null_count() == texts.null_count():
        return Reading(found, latest)
    rest = (found.is_null() & texts.is_not_null()).arg_true()
    left = _tidy(texts.gather(rest))
    clocks = [""] if re.search("%[HIsTR]", spelling) else CLOCKS
    formats = [spelling + clock for clock in clocks]
    for whole in dict.fromkeys(_fitting(left.head(TRIED), formats) + formats):
        if len(left) and not (is_left := (dates := _parsed(left, whole)).is_null()).all():
            found, latest = found.scatter(rest, dates), whole
            rest, left = rest.filter(is_left), left.filter(is_left)
    return Reading(found, latest)


def _texts(times: Times) -> "pl.Series":
    import polars as pl

    texts = [None if time is None else str(time).strip() or None for time in times.values.tolist()]
    return pl.Series(texts, dtype=pl.String)


def _tidy(texts: "pl.Series") -> "pl.Series":
    """Without a weekday, and with offsets and fractions as the formats have them."""
    texts = texts.str.replace(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ", "")
    texts = texts.str.replace(r"^(\w{3}) +(\d+) ([\d:]+(?: UTC)?) (\d{4})$", "$2 $1 $4 $3")  # ctime
    texts = texts.str.replace(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6")
    texts = texts.str.replace(r"([-+]\d{4}) [A-Z]{3,4}$", "$1")
    return texts.str.replace(r" ?(UTC|GMT)$", "Z").str.replace(r"(:\d\d),(\d+)", "${1}.${2}")


def _fitting(texts: "pl.Series", formats: list[str]) -> list[str]:
    """Those that read any of these few cells."""
    return [dates.name for dates in _dates(texts, formats) if dates.count()]


def _parsed(texts: "pl.Series", whole: str) -> "pl.Series":
    if not texts.str.contains(r":\d\d?\.").any():  # a fixed width is read several times as fast
        whole = whole.replace(":%S%.f", ":%S")
    return _dates(texts, [whole]).to_series()


def _dates(texts: "pl.Series", formats: list[str]) -> "pl.DataFrame":
    """A column for each format."""
    import polars as pl

    def reading(whole: str) -> pl.Expr:
        cells = pl.col("text")
        if not re.search("%[YyFDGsc+]", whole):  # the year, or the whole day, goes without saying
            known, parts = (
                ("2000 ", "%Y ") if re.search("%[dej]", whole) else ("2000-01-01 ", "%F ")
            )
            cells, whole = known + cells, parts + whole
        return cells.str.to_datetime(whole, time_unit="us", strict=False).dt.replace_time_zone(None)

    dates = texts.to_frame("text").select(reading(one).alias(one) for one in formats)
    return dates.select(pl.when(pl.all().dt.year() >= 1000).then(pl.all()))  # %Y reads two digits


def as_numbers(values: NDArray[Any]) -> NDArray[np.float64]:
    """Instants as floats, which are seconds for dates and durations. A missing one is NaN."""
    if values.dtype.kind not in "mM":
        return values.astype(np.float64)
    exact = values.astype(f"{values.dtype.kind}8[us]")
    return np.where(np.isnat(exact), np.nan, exact.view(np.int64) / 1e6)
