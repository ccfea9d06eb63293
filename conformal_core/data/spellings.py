"""Read times that came as text or as objects, so that they can be placed on an axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.times import Times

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
NUMBERS = "numbers"
SAMPLE = 1024  # times by which a spelling is chosen


def instants(times: Times, spelling: str | None = None) -> NDArray[Any] | None:
    """The times as datetime64, timedelta64 or numbers; None if they are none of those."""
    if times.values.dtype != object:
        return times.values
    import polars as pl

    spelling = spelling or spelling_of(times)
    return None if spelling is None else _parsed(pl.Series(_texts(times)), spelling).to_numpy()


def spelling_of(times: Times) -> str | None:
    """The format that reads these times. Of day-first and month-first, the one that jumps less."""
    import polars as pl

    sample = _texts(times.select(slice(-SAMPLE, None)))
    texts = pl.Series(sample, dtype=pl.String).drop_nulls().str.strip_chars()
    texts = texts.filter(texts != "")
    if not len(texts):
        return None
    if not _parsed(texts, NUMBERS).null_count():
        return NUMBERS
    formats = [day + clock for day in DAYS for clock in CLOCKS]
    tried = texts.head(1).to_frame("text")
    first = tried.select(_parsed(pl.col("text"), one).alias(one) for one in formats)
    readings = {one: _parsed(texts, one) for one in formats if first[one].item() is not None}
    whole = {one: read for one, read in readings.items() if not read.null_count()}
    return min(whole, key=lambda one: whole[one].cast(pl.Int64).diff().abs().sum(), default=None)


def _texts(times: Times) -> list[str | None]:
    return [None if time is None else str(time) for time in times.values.tolist()]


def _parsed(texts: Any, spelling: str) -> Any:
    bare = texts.cast(str).str.strip_chars()
    if spelling == NUMBERS:
        return bare.cast(float, strict=False)
    read = bare.str.to_datetime(spelling, time_unit="us", strict=False)
    return read.dt.replace_time_zone(None)


def as_numbers(values: NDArray[Any]) -> NDArray[np.float64]:
    """Instants as floats, which are seconds for dates and durations. A missing one is NaN."""
    if values.dtype.kind not in "mM":
        return values.astype(np.float64)
    exact = values.astype(f"{values.dtype.kind}8[us]")
    return np.where(np.isnat(exact), np.nan, exact.view(np.int64) / 1e6)
