"""The times of observations: kept as they were given, and read as instants only on demand."""

import datetime
import numbers
import re
import zoneinfo
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.frames import library_of
from conformal_core.data.inputs import as_list
from conformal_core.types import ConformalError

DAYS = (
    r"\d{4}-(0\d|1[0-2])",
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/]\d\d?[-/]\d\d(\d\d)?",
    r"\d\d?\.\d\d?\.\d{4}",
    r"\d\d?[ -][A-Z][a-z]{2,8}[ -]\d\d(\d\d)?",
    r"[A-Z][a-z]{2,8} \d\d?, \d{4}",
)
DATE = re.compile(rf"\s*({'|'.join(DAYS)})(\s*$|[ T]\d\d?:)")  # how a date starts, as text


class Times(NamedTuple):
    values: NDArray[Any]  # datetime64 (in UTC if there is a zone), numbers, or any objects
    zone: datetime.tzinfo | None = None

    def select(self, rows: Any) -> "Times":
        return Times(self.values[rows], self.zone)

    def item(self, row: int) -> Any:
        """One time as Python spells it, or None."""
        value = self.values[row]
        if self.values.dtype.kind in "mM" and np.datetime_data(value.dtype)[0] == "ns":
            coarse = value.astype(value.dtype.str.replace("ns", "us"))
            if coarse != value and not np.isnat(value) and self.zone is None:
                return value  # Python has no nanoseconds
            value = coarse
        value = value.item() if isinstance(value, np.generic) else value
        if self.zone is None or value is None:
            return value
        return value.replace(tzinfo=datetime.UTC).astimezone(self.zone)

    def as_objects(self) -> "Times":
        if self.values.dtype == object:
            return self
        return Times(np.fromiter(map(self.item, range(len(self.values))), object, len(self.values)))

    def blank(self, count: int) -> "Times":
        """`count` missing times, of this kind where it has them."""
        is_temporal = self.values.dtype.kind in "mM"
        return Times(np.full(count, None, self.values.dtype if is_temporal else object), self.zone)


def is_time(column: Any) -> bool:
    """Whether a column or an index holds dates or periods, if only as text."""
    kind = str(getattr(column, "dtype", "")).lower()
    if kind.startswith(("date", "period", "timestamp")):
        return True
    if not kind.startswith(("object", "str", "<u")) and kind:
        return False
    first = next((cell for cell in column if cell is not None), None)
    if isinstance(first, str):
        return DATE.match(first) is not None
    return isinstance(first, datetime.date | np.datetime64)


def as_times(times: Any, count: int) -> Times:
    """Dates, numbers or text from a list, an array, or a pandas or polars column or index."""
    dtype, library = getattr(times, "dtype", None), library_of(times)
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    if library == "polars":
        values = times.to_numpy()
    elif library == "pandas" and str(dtype).startswith("period"):
        values = np.asarray(times.array.to_timestamp())
    elif library == "pandas" and zone:
        values = np.asarray(times.array.tz_convert(None))
    elif isinstance(dtype, np.dtype) and dtype.kind in "iufmM":
        values = np.asarray(times)
    else:
        return from_objects(as_list(times, count, "times"))
    if values.shape != (count,):
        raise ConformalError(f"Expected {count} times, but got shape {values.shape}.")
    return Times(values.copy(), _portable(zone))


def from_objects(times: list[Any]) -> Times:
    kinds = set(map(type, times)) - {type(None)}
    if kinds == {np.datetime64} and None not in times:
        return Times(np.array(times))
    if kinds == {datetime.date}:
        return Times(np.array(times, "datetime64[D]"))
    if kinds and all(issubclass(kind, datetime.datetime) for kind in kinds):
        zones = {time.tzinfo for time in times if time is not None}
        if zones == {None}:
            return Times(np.array(times, "datetime64[us]"))
        if len(zones) == 1:
            universal = [t and t.astimezone(datetime.UTC).replace(tzinfo=None) for t in times]
            return Times(np.array(universal, "datetime64[us]"), _portable(zones.pop()))
    if kinds and all(issubclass(kind, numbers.Real) for kind in kinds) and None not in times:
        return Times(np.array(times))
    return Times(np.fromiter(times, object, len(times)))


def _portable(zone: Any) -> datetime.tzinfo | None:
    """A zone that can be saved: one with a name, a fixed offset, or else UTC."""
    if zone is None or isinstance(zone, datetime.timezone):
        return zone
    try:
        return zoneinfo.ZoneInfo(str(zone))
    except (KeyError, ValueError, OSError):
        return datetime.UTC
