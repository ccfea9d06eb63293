"""`changepoints`, and what it returns."""

from typing import Any

import attrs
import numpy as np

from conformal_core.data import frames
from conformal_core.data.observations import Observations, Reading, Roles, read_observations
from conformal_core.data.series import Series
from conformal_core.inference.draws import random_key
from conformal_core.offline.exchangeability import rejects
from conformal_core.offline.partition import SHORTEST
from conformal_core.offline.search import search
from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import Spec, resolve
from conformal_core.streams.clock import Clock, Grid
from conformal_core.streams.patterns.whitening import HUGE
from conformal_core.streams.timeline import Timeline


@attrs.frozen
class Changepoint:
    """One change in a finished series. Positions count rows from 0.

    Attributes:
        change: the first row of the new regime.
        interval: the first and the last plausible value of `change`.
        kind: level_up, level_down, spread_up, spread_down, trend_up or trend_down.
        before: the typical value before it; for a spread its sd, and for a trend its slope.
        after: the same after it.
        column: the column's name or number, where there are several.
        change_time: the time of row `change`, where rows have times.
    """

    change: int
    interval: tuple[int, int]
    kind: str
    before: float
    after: float
    column: Any = None
    change_time: Any = None


class Changepoints(list[Changepoint]):
    """A list of `Changepoint`, in order."""

    batch: Observations
    library: str | None
    rows: Any = None  # the numbers of the batch's rows, if a file had them in another order

    def to_frame(self, library: str | None = None) -> Any:
        """One row a change. `library` is "pandas" or "polars"; by default that of the input."""
        columns = {
            name: [getattr(one, name) for one in self] for name in attrs.fields_dict(Changepoint)
        }
        return frames.make_frame(columns, library or self.library or "polars")

    def plot(self, path: Any = None) -> Any:
        """A matplotlib figure of the series and its changes, also saved to any `path`."""
        from conformal_core.plots.changes import draw_changes

        return draw_changes(self, path)


def changepoints(
    values: Any,
    level: float = 0.01,
    *,
    columns: Any = None,
    times: Any = None,
    forecaster: Spec | None = "seasonal",
    skip_missing: bool = False,
    seed: int = 0,
) -> Changepoints:
    """The changes in a finished series, or in each column of a table.

    Args:
        values: numbers, or rows with one column for each series.
        level: the chance of finding any change at all, if each column is exchangeable.
        columns: a data frame's columns to search, or names for the columns of an array.
        times: each row's time. By default a frame's column of dates, or its time index.
        forecaster: finds a pattern to take out first, or None for none.
        skip_missing: pass over missing values.
        seed: selects all random draws.
    """
    level = as_number("level", level, above=0, below=1)
    key = random_key(as_number("seed", seed, whole=True), "changepoints")
    plugin = None if forecaster is None else resolve(forecaster, "forecaster")
    batch = read_observations(values, Roles(times=times), columns, Reading(skip_missing))
    table, found = np.atleast_2d(batch.values.T), Changepoints()
    names = (batch.columns or range(len(table))) if len(table) > 1 else [None]
    for number, (name, column) in enumerate(zip(names, table, strict=True)):
        rows = np.flatnonzero(~np.isnan(column))
        own = column[rows].clip(-HUGE, HUGE)
        if len(rows) < 2 * SHORTEST or not rejects(own, level / len(table), key + number):
            continue
        timeline = Timeline().extended(0, rows, batch.times and batch.times.select(rows))
        clock = Clock(timeline, len(rows), True)
        steps = (grid := Grid.of(clock, 0, len(rows))).strides(clock, 0, len(rows)).cumsum()
        for change in search(Series(own, steps - steps[0], seconds=grid.seconds), plugin, key):
            row, first, last = rows[[change.position, change.first, change.last]].tolist()
            time = batch.times and batch.times.item(row)
            found.append(
                Changepoint(
                    row, (first, last), change.kind, change.before, change.after, name, time
                )
            )
    found.sort(key=lambda one: one.change)
    found.batch, found.library = batch, frames.library_of(values)
    return found
