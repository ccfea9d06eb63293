"""What a monitor returns."""

from typing import Any

import attrs
import numpy as np

from conformal_core.data import frames
from conformal_core.data.observations import Observations
from conformal_core.plugin import specs
from conformal_core.streams.events import events
from conformal_core.types import Floats, counted

SHOWN = 3  # alarms in a repr


@attrs.frozen(repr=False)
class Alarm:
    """A change in a stream. Positions count rows from 0, over all that the monitor was given.

    Attributes:
        index: the row that raised the alarm.
        change: the estimated first row of the new regime.
        interval: the first and the last plausible value of `change`.
        kind: level, spread, trend, spike or missing, each with _up or _down; category,
            correlation or other; or dependence, for a notice.
        column: the column's name or number, where several are watched.
        stream: the stream's key, where rows have keys.
        time: the time of row `index`, where rows have times.
        change_time: the time of row `change`.
        before: the typical value before the change; for a spread its sd, for a trend its slope,
            and for a category or missing cells their share.
        after: the same since the change, from the few rows that there are so far.
        pattern: for a `dependence` notice, what the pattern is, as known when the call ended.
        category: for that kind, whose share has changed. None for all those that train lacks.
        columns: for the kind `correlation`, the pair.
        watched: "predictions" if it is about those and not their errors; "missing" for a notice
            about missing cells.
        drifted: with `train`, whether the rows since the change differ from it.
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
    category: Any = None
    columns: tuple[Any, Any] | None = None
    watched: str | None = None
    drifted: bool | None = None

    def __repr__(self) -> str:
        given = attrs.asdict(self, recurse=False, filter=lambda _, value: value is not None)
        return f"Alarm({', '.join(f'{name}={value!r}' for name, value in given.items())})"


@attrs.frozen(eq=False, repr=False)
class Trace:
    """What one call of `Monitor.run` saw.

    Attributes:
        p_values: (rows,), or (rows, columns) where several are watched. NaN for a missing cell.
        log10_martingale: the capital since the last restart, in the same shape.
        alarms: a list of `Alarm`.
        first_row: how many rows the monitor had been given before these.
        threshold: the capital that raises an alarm, or None under a mean-time rule.
    """

    p_values: Floats
    log10_martingale: Floats
    alarms: list[Alarm]
    _arguments: dict[str, Any]
    first_row: int
    threshold: float | None
    batch: Observations
    library: str | None
    channels: tuple[Any, ...] = ()  # a name for each column of `p_values`; None for several at once
    training: Any = None

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved specs, the seed and the plugins' versions."""
        return specs.record(self._arguments)

    @property
    def skipped(self) -> int:
        """How many rows were left out whole: for no value at all, or no key, group or label."""
        return int(self.batch.is_skipped.sum()) if self.batch.missing else 0

    @property
    def missing(self) -> dict[Any, int]:
        """How many values each column lacked."""
        return {name: int(rows.sum()) for name, rows in self.batch.missing.items()}

    def __repr__(self) -> str:
        parts = [counted(len(self.p_values), "row")]
        parts += [f"{sum(self.missing.values()):,} missing"] * bool(self.missing)
        parts += [counted(len(self.alarms), "alarm") if self.alarms else "no alarm"]
        shown = [
            f"{a.kind} at {a.index if a.time is None else a.time}" for a in self.alarms[:SHOWN]
        ]
        shown += ["..."] * (len(self.alarms) > SHOWN)
        return f"<Trace: {', '.join(parts)}{': ' * bool(shown)}{', '.join(shown)}>"

    @property
    def events(self) -> list[list[Alarm]]:
        """The alarms in groups that changed together, in order. In each, the clearest is first."""
        return events(self.alarms)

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
        joint = ["row" if name is None else name for name in self.channels]
        tables: dict[str, tuple[Any, Any]] = {
            "value": (batch.names, [*map(batch.cells, batch.names)]),
            "p_value": (joint, np.atleast_2d(self.p_values.T)),
            "log10_martingale": (joint, np.atleast_2d(self.log10_martingale.T)),
        }
        for title, (names, table) in tables.items():
            titles = [title] if len(table) == 1 else [f"{title}_{name}" for name in names]
            columns |= dict(zip(titles, table, strict=True))
        columns["alarm"] = np.full(count, None)
        for alarm in self.alarms:
            columns["alarm"][alarm.index - self.first_row] = alarm.kind
        return frames.make_frame(columns, library or self.library or "polars")

    def plot(self, path: Any = None) -> Any:
        """A matplotlib figure of the data, the capital and the alarms, also saved to any `path`."""
        from conformal_core.plots.stream import draw_stream

        return draw_stream([self], path)
