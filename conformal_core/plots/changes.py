"""A finished series, with its changes marked."""

import itertools
from typing import Any

import attrs
import numpy as np

from conformal_core.offline.changepoints import Changepoints
from conformal_core.plots.canvas import canvas, legend
from conformal_core.plots.stream import (
    MOST_PANELS,
    SHADES,
    Axis,
    draw_line,
    mark_change,
    name_panel,
)


def draw_changes(found: Changepoints, path: Any = None) -> Any:
    """One panel for each column, those with changes first."""
    table, axis = np.atleast_2d(found.batch.values.T), Axis.of(0, [found.batch.times])
    names = found.batch.columns or (range(len(table)) if len(table) > 1 else ["value"])
    places = None if found.rows is None else dict(zip(found.rows.tolist(), itertools.count()))
    marks = [one if places is None else _moved(one, places) for one in found]
    changes = [[one for one in marks if one.column in (name, None)] for name in names]
    shown = sorted(range(len(table)), key=lambda number: not changes[number])[:MOST_PANELS]
    with canvas(path, 9, 1 + (2.8 if len(shown) == 1 else 1.6 * len(shown))) as figure:
        panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
        entries: dict[str, Any] = {}
        for panel, number, shade in zip(panels, shown, SHADES, strict=False):
            rows = np.flatnonzero(~np.isnan(table[number]))
            draw_line(panel, axis, rows, table[number, rows], shade)
            for change in changes[number][:500]:
                entries |= mark_change(panel, axis, change)
            name_panel(
                panel, axis, str(names[number]), [(one.change, one.kind) for one in changes[number]]
            )
        hidden = len(table) - len(shown)
        axis.label(panels[-1], f" ({hidden} more columns are not drawn)" * bool(hidden))
        if pairs := [(handle, name) for name, handle in entries.items()]:
            legend(figure, pairs, loc="outside lower center", ncols=len(pairs))
    return figure


def _moved(change: Any, places: dict[int, int]) -> Any:
    interval = sorted(places[row] for row in change.interval)
    return attrs.evolve(change, change=places[change.change], interval=tuple(interval))
