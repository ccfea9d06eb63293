"""A study's plots: capital paths and delays for streams, ambiguity against cost for tracks."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from conformal_core.plots.canvas import canvas, caption, colour, legend

MOST_PANELS = 12
MARKERS = "osD^vP*X"
Row = dict[str, Any]


def draw_study(runs: list[Row], summary: list[Row], path: str | Path | None) -> Any:
    methods = list(dict.fromkeys(row["method"] for row in summary))
    scenarios = list(dict.fromkeys(row["scenario"] for row in summary))[:MOST_PANELS]
    with_delay = [row for row in summary if "delay" in row]
    count = len(scenarios) + bool(with_delay)
    across = min(count, 2 if count == 4 else 3) or 1
    down = math.ceil(count / across) or 1
    with canvas(
        path, max(3.7 * across, 6), 2.9 * down + 0.3 * math.ceil(len(methods) / 3)
    ) as figure:
        handles: dict[str, Any] = {}
        for place, scenario in enumerate(scenarios, 1):
            panel = figure.add_subplot(down, across, place, title=caption(scenario))
            if any("multi_label" in row for row in summary):
                handles |= _ambiguity(
                    panel, [r for r in summary if r["scenario"] == scenario], methods
                )
            else:
                handles |= _paths(panel, [r for r in runs if r["scenario"] == scenario], methods)
        if with_delay:
            _delays(figure.add_subplot(down, across, count), with_delay, methods)
        if pairs := [(handle, name) for name, handle in handles.items()]:
            legend(figure, pairs, loc="outside lower center", ncols=min(across + 1, len(pairs)))
    return figure


def _style(method: str, methods: list[str]) -> dict[str, Any]:
    number = methods.index(method)
    return {"color": colour(number), "marker": MARKERS[(number + number // 8) % 8], "markersize": 4}


def _paths(panel: Any, runs: list[Row], methods: list[str]) -> dict[str, Any]:
    """The mean path, in a band that holds 80% of the runs."""
    handles = {}
    for method in methods:
        if paths := [run["_path"] for run in runs if run["method"] == method]:
            shade, steps = _style(method, methods)["color"], runs[0]["_steps"]
            (handles[method],) = panel.plot(
                steps, np.mean(paths, axis=0), color=shade, linewidth=1.2
            )
            panel.fill_between(
                steps, *np.quantile(paths, [0.1, 0.9], axis=0), color=shade, alpha=0.15, linewidth=0
            )
    if finals := [run["benchmark"] for run in runs if "benchmark" in run]:
        marked = panel.plot(runs[0]["_steps"][-1], np.mean(finals), "k*", markersize=8)
        handles["likelihood-ratio benchmark"] = marked[0]
    if runs[0].get("_change") is not None:
        handles["change"] = panel.axvline(
            runs[0]["_change"], color="black", linestyle=":", linewidth=1
        )
    panel.set(xlabel="observation", ylabel="log10 capital (mean, and 80% band)")
    return handles


def _delays(panel: Any, rows: list[Row], methods: list[str]) -> None:
    from matplotlib.ticker import NullFormatter, ScalarFormatter

    scenarios = list(dict.fromkeys(row["scenario"] for row in rows))
    # One grid of sizes, and nothing else, makes a numeric axis.
    grids = [row["_grid"] for row in rows]
    keys = {tuple(grid) for grid in grids}
    sizes = [size for grid in grids for size in grid.values() if isinstance(size, int | float)]
    is_numeric = len(keys) == 1 and len(sizes) == len(rows) and len(set(sizes)) == len(scenarios)
    places = sizes if is_numeric else [scenarios.index(row["scenario"]) for row in rows]
    for method in methods:
        own = [
            (x, row["delay"])
            for x, row in zip(places, rows, strict=True)
            if row["method"] == method
        ]
        if own:
            across, means, margins = np.array(sorted((x, d.mean, d.margin or 0) for x, d in own)).T
            bars = [np.minimum(margins, means - 1), margins]
            line = "-" if is_numeric else "none"
            across += (
                0 if is_numeric else 0.5 * ((methods.index(method) + 0.5) / len(methods) - 0.5)
            )
            panel.errorbar(
                across, means, bars, linestyle=line, linewidth=1, **_style(method, methods)
            )
    if is_numeric:
        panel.set_xlabel(caption(next(iter(grids[0]))))
    else:
        panel.set_xticks(
            range(len(scenarios)), map(caption, scenarios), rotation=35, ha="right", size=7
        )
        panel.set_xlim(-0.5, len(scenarios) - 0.5)
    panel.set(yscale="log", ylabel="observations", title="Mean delay")
    panel.yaxis.set_major_formatter(ScalarFormatter())
    low, high = panel.get_ylim()
    panel.yaxis.set_minor_formatter(ScalarFormatter() if high < 10 * low else NullFormatter())


def _ambiguity(panel: Any, rows: list[Row], methods: list[str]) -> dict[str, Any]:
    handles = {}
    for row in rows:
        cost, rate = row["measurements"], row["multi_label"]
        style = _style(row["method"], methods) | {"markersize": 6, "linestyle": "none"}
        handles[row["method"]] = panel.errorbar(
            cost.mean, 100 * rate.mean, 100 * (rate.margin or 0), cost.margin, **style
        )
    panel.set(xlabel="measurements before a decision", ylabel="multi-label, %")
    top = max(panel.get_ylim()[1], 1)
    panel.set_ylim(-0.04 * top, top)
    return handles
