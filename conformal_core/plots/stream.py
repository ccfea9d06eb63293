"""The data of a stream, with the capital's path under it and the alarms marked."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conformal_core.plots.canvas import canvas, caption, colour, legend
from conformal_core.types import Floats, Ints

MOST_PANELS, MOST_POINTS, MOST_NAMED = 6, 4000, 12
ALARM, DEPENDENCE = colour(1), colour(3)


class Series(NamedTuple):
    name: str
    rows: Ints
    values: Floats
    log10_capital: Floats
    alarms: list[dict[str, Any]]


def draw_stream(path: Path, series: Sequence[Series], threshold: float | None) -> None:
    """One panel for each series, those with alarms first, above one for all their capitals."""
    shown = sorted(series, key=lambda one: not one.alarms)[:MOST_PANELS]
    is_named = sum(len(one.alarms) for one in shown) <= MOST_NAMED
    with canvas(path, 9, 2.2 + (2.6 if len(shown) == 1 else 1.3 * len(shown))) as figure:
        *panels, bottom = figure.subplots(len(shown) + 1, sharex=True, squeeze=False)[:, 0]
        entries: dict[str, Any] = {}
        for number, (panel, one) in enumerate(zip(panels, shown, strict=True)):
            shade = colour([0, 2, 4, 5, 6, 7][number])
            panel.plot(*_thinned(one.rows, one.values), color=shade, linewidth=0.8)
            panel.set_title(caption(one.name))
            bottom.plot(*_thinned(one.rows, one.log10_capital), color=shade, linewidth=1)
            for alarm in one.alarms[:500]:
                entries |= _mark(panel, bottom, alarm, is_named)
        if threshold is not None:
            level = math.log10(threshold)
            entries["threshold"] = bottom.axhline(level, color="black", linestyle=":", linewidth=1)
        hidden = f" ({len(series) - len(shown)} more series are not drawn)" * (
            len(series) > len(shown)
        )
        bottom.set(xlabel=f"row{hidden}", ylabel="log10 capital")
        if entries:
            pairs = [(handle, name) for name, handle in entries.items()]
            legend(figure, pairs, loc="outside lower center", ncols=len(pairs))


def _mark(panel: Any, bottom: Any, alarm: dict[str, Any], is_named: bool) -> dict[str, Any]:
    is_change = alarm["kind"] != "dependence"
    style = {"color": ALARM if is_change else DEPENDENCE, "linewidth": 1}
    bottom.axvline(alarm["index"], **style)
    marks = {"alarm" if is_change else "dependence found": panel.axvline(alarm["index"], **style)}
    if is_change:
        marks["estimated change"] = panel.axvline(alarm["change"], linestyle="--", **style)
        marks["its interval"] = panel.axvspan(
            *alarm["interval"], color=ALARM, alpha=0.15, linewidth=0
        )
    if is_named:
        bottom.annotate(
            alarm["kind"].replace("_", " "), (alarm["index"], 0.03), (2, 0),
            ("data", "axes fraction"), "offset points", rotation=90, color=style["color"], size=8,
        )  # fmt: skip
    return marks


def _thinned(rows: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The lowest and highest value of each short run, which draws the same outline."""
    if len(rows) <= MOST_POINTS:
        return rows, values
    starts = np.linspace(0, len(rows), MOST_POINTS // 2, endpoint=False).astype(np.int64)
    ends = np.column_stack(
        [np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)]
    )
    return rows[starts].repeat(2), ends.ravel()
