"""What a monitor returns."""

from typing import Any

import attrs
import numpy as np

from conformal_core.data import frames
from conformal_core.data.batch import width_of
from conformal_core.data.observations import Observations
from conformal_core.types import Floats, counted

SHOWN = 3  # alarms in a repr


@attrs.frozen(repr=False)
class Alarm:
    """A change in a stream. Positions count rows from 0, over all that the monitor was given.

    Attributes:
        index: the row that raised the alarm.
        change: the estimated first row of the new regime.
        interval: the first and the last plausible value of `change`.
        kind: level_up, level_down, spread_up, spread_down, dependence or other.
        column: the column's name or number, where several are watched.
        stream: the stream's key, where rows have keys.
        time: the time of row `index`, where rows have times.
        change_time: the time of row `change`.
        before: the typical value before the change; for a spread its sd, for a trend its slope.
        after: the same since the change, from the few rows that there are so far.
        pattern: for a `dependence` notice, what the pattern is, as known when the call ended.
    """

    index: int
    change: int
    interval: tuple[int, int]
    kind: str
    column: Any = None
    stream: Any = None
    time: Any = None
    change_time: Any = None
    before: float | None = None
    after: float | None = None
    pattern: str | None = attrs.field(default=None, eq=False)

    def __repr__(self) -> str:
        given = attrs.asdict(self, recurse=False, filter=lambda _, value: value is not None)
        return f"Alarm({', '.join(f'{name}={value!r}' for name, value in given.items())})"


@attrs.frozen(eq=False, repr=False)
class Trace:
    """What one call of `Monitor.run` saw.

    Attributes:
        p_values: (rows,), or (rows, columns) where several are watched. NaN in a row left out.
        log10_martingale: the capital since the last restart, in the same shape.
        alarms: a list of `Alarm`.
        settings: the resolved specs, the seed and the plugins' versions.
        first_row: how many rows the monitor had been given before these.
        threshold: the capital that raises an alarm, or None under a mean-time rule.
    """

    p_values: Floats
    log10_martingale: Floats
    alarms: list[Alarm]
    settings: dict[str, Any]
    first_row: int
    threshold: float | None
    batch: Observations
    library: str | None

    @property
    def skipped(self) -> int:
        """How many rows were left out for a missing value."""
        return int(self.batch.is_skipped.sum()) if self.batch.missing else 0

    @property
    def missing(self) -> dict[Any, int]:
        """How many values each column lacked."""
        return {name: int(rows.sum()) for name, rows in self.batch.missing.items()}

    def __repr__(self) -> str:
        parts = [counted(len(self.p_values), "row")]
        parts += [f"{self.skipped:,} skipped"] * bool(self.skipped)
        parts += [counted(len(self.alarms), "alarm") if self.alarms else "no alarm"]
        shown = [
            f"{a.kind} at {a.index if a.time is None else a.time}" for a in self.alarms[:SHOWN]
        ]
        shown += ["..."] * (len(self.alarms) > SHOWN)
        return f"<Trace: {', '.join(parts)}{': ' * bool(shown)}{', '.join(shown)}>"

    def to_frame(self, library: str | None = None) -> Any:
        """One row for each row given, with its values, p-values, capital and any alarm's kind.

        `library` is "pandas" or "polars": by default that of the input, or else polars.
        """
        batch, count = self.batch, len(self.p_values)
        columns: dict[str, Any] = {"row": self.first_row + np.arange(count)}
        if batch.times is not None:
            columns["time"] = (batch.times.as_objects() if batch.times.zone else batch.times).values
        if batch.keys is not None:
            columns["stream"] = np.fromiter(batch.keys.distinct, object)[batch.keys.places]
        tables = {"value": batch.values, "p_value": self.p_values}
        for title, table in (tables | {"log10_martingale": self.log10_martingale}).items():
            if width_of(table) == 1:
                columns[title] = table
            else:
                names = batch.columns or range(width_of(table))
                columns |= {f"{title}_{n}": cells for n, cells in zip(names, table.T, strict=True)}
        columns["alarm"] = np.full(count, None)
        for alarm in self.alarms:
            columns["alarm"][alarm.index - self.first_row] = alarm.kind
        return frames.make_frame(columns, library or self.library or "polars")

    def plot(self, path: Any = None) -> Any:
        """A matplotlib figure of the data, the capital and the alarms, also saved to any `path`."""
        from conformal_core.plots.stream import draw_stream

        return draw_stream([self], path)
