"""A study's figure: its curves, its scenarios one by one, or an overview of many."""

import math
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from conformal_core.plots.canvas import canvas, caption, colour, legend
from conformal_core.study import curves
from conformal_core.study.figures import Curve
from conformal_core.study.overall import overall
from conformal_core.study.plan import MOST_PANELS, Plan
from conformal_core.study.runs import Row, path_steps
from conformal_core.study.summary import printed_columns
from conformal_core.study.tables import Column

MARKERS = "osD^vP*X"
WIDTH, HEIGHT = 3.9, 3.0  # of a panel, in inches
LETTERS = 12  # that surely fit in an inch
# On a logarithmic axis, by the least ratio of its ends.
TICKS: dict[float, list[float]] = {
    30: [1],
    8: [1, 2, 5],
    1.5: [1, 1.5, 2, 3, 4, 5, 6, 8],
    1: [step / 2 for step in range(2, 20)],
}


class Sheet(NamedTuple):
    """What every panel draws from, and the entries that they add to the legend."""

    plan: Plan
    runs: list[Row]
    summary: list[Row]
    methods: list[str]
    handles: dict[str, Any]
    fewest: dict[str, int]  # the runs behind any point of a method

    def style(self, method: str) -> dict[str, Any]:
        number = self.methods.index(method)
        return {"color": colour(number), "marker": MARKERS[(number + number // 8) % 8], "ms": 4}

    def count_runs(self, method: str, runs: int) -> None:
        self.fewest[method] = min(runs, self.fewest.get(method, runs))

    def title(self, name: str) -> str:
        """For the legend, which says so if a point stands on fewer runs than there are seeds."""
        runs = self.fewest.get(name, len(self.plan.seeds))
        return caption(name, 46) + f" (n ≥ {runs})" * (runs < len(self.plan.seeds))


Panel = Callable[..., None]


def draw_study(runs: list[Row], summary: list[Row], plan: Plan, path: str | Path | None) -> Any:
    methods = list(dict.fromkeys(row["_curve"] or row["method"] for row in summary))
    sheet = Sheet(plan, runs, summary, methods, {}, {})
    panels = _panels(sheet)
    across = min(len(panels), 2 if len(panels) == 4 else 3) or 1
    is_overview = any(draw is _overview for draw, _ in panels)
    names = [caption(name) for name in methods]
    names += ["likelihood-ratio benchmark"] * any(draw is _paths for draw, _ in panels)
    width = max(WIDTH * across, 6) + 1.5 * is_overview
    abreast = max(int(width * LETTERS / (max(map(len, names), default=0) + 14)), 1)
    height = (
        max(HEIGHT, 0.45 * len(_lanes(sheet)) + 1) if is_overview else HEIGHT + 0.5 * (across == 1)
    )
    down, lines = math.ceil(len(panels) / across) or 1, math.ceil((len(names) + 1) / abreast)
    with canvas(path, width, height * down + 0.22 * lines) as figure:
        for place, (draw, subject) in enumerate(panels, 1):
            panel = figure.add_subplot(down, across, place)
            panel.set_title(_wrapped(subject, width / across - 0.8))
            draw(panel, sheet, subject)
            if is_overview and (place - 1) % across:
                panel.set_yticklabels([])
        if pairs := [(handle, sheet.title(name)) for name, handle in sheet.handles.items()]:
            legend(figure, pairs, loc="outside lower center", ncols=min(abreast, len(pairs)))
    return figure


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(caption(text, 90), int(inches * LETTERS))


def _panels(sheet: Sheet) -> list[tuple[Panel, str]]:
    plan, summary = sheet.plan, sheet.summary
    scenarios = list(dict.fromkeys(row["scenario"] for row in summary))
    columns = printed_columns(summary, plan.figures)
    if plan.curve:
        drawn = dict.fromkeys(line.scenario for line in curves.lines(summary, plan.curve))
        return [(_curves, name) for name in drawn]
    if len(scenarios) <= MOST_PANELS and any("measurements" in row for row in summary):
        return [(_ambiguity, name) for name in scenarios]
    with_paths = list(dict.fromkeys(run["scenario"] for run in sheet.runs if "_path" in run))
    has_delays = len(scenarios) <= MOST_PANELS and any("delay" in row for row in summary)
    if has_delays or (with_paths and all("false_alarm" in row for row in summary)):
        delays: list[tuple[Panel, str]] = [(_delays, "Mean delay")]
        return [*((_paths, name) for name in with_paths), *delays * has_delays]
    return [(_overview, name) for name in columns[:MOST_PANELS] if name != "seconds"]


def _paths(panel: Any, sheet: Sheet, scenario: str) -> None:
    """The mean path, in a band that holds 80% of the runs."""
    runs = [run for run in sheet.runs if run["scenario"] == scenario and "_path" in run]
    steps = path_steps(min(run["_length"] for run in runs))
    for method in sheet.methods:
        own = [run for run in runs if run["method"] == method]
        if paths := [np.interp(steps, path_steps(run["_length"]), run["_path"]) for run in own]:
            shade, mean = sheet.style(method)["color"], np.mean(paths, axis=0)
            (sheet.handles[method],) = panel.plot(steps + 1, mean, color=shade, linewidth=1.2)
            band = np.quantile(paths, [0.1, 0.9], axis=0)
            panel.fill_between(steps + 1, *band, color=shade, alpha=0.15, linewidth=0)
            sheet.count_runs(method, len(own))
    if finals := [run["benchmark"] for run in runs if "benchmark" in run]:
        marked = panel.plot(steps[-1] + 1, np.mean(finals), "k*", markersize=8)
        sheet.handles["likelihood-ratio benchmark"] = marked[0]
    for change in runs[0]["_changes"] if len({str(run["_changes"]) for run in runs}) == 1 else ():
        sheet.handles["change"] = panel.axvline(change, color="black", linestyle=":", linewidth=1)
    panel.set(xlabel="observation", ylabel="log10 capital (mean, and 80% band)")


def _delays(panel: Any, sheet: Sheet, _: str) -> None:
    rows = [row for row in sheet.summary if "delay" in row]
    scenarios = list(dict.fromkeys(row["scenario"] for row in rows))
    # One grid of sizes, and nothing else, makes a numeric axis.
    grids = [row["_grid"] for row in rows]
    keys = {tuple(grid) for grid in grids}
    sizes = [size for grid in grids for size in grid.values() if isinstance(size, int | float)]
    is_numeric = len(keys) == 1 and len(sizes) == len(rows) and len(set(sizes)) == len(scenarios)
    places = sizes if is_numeric else [scenarios.index(row["scenario"]) for row in rows]
    for number, method in enumerate(sheet.methods):
        offset = 0 if is_numeric else 0.5 * ((number + 0.5) / len(sheet.methods) - 0.5)
        own = sorted(
            (x + offset, row["delay"].mean, row["delay"].margin or 0, row["counts"]["delay"])
            for x, row in zip(places, rows, strict=True)
            if row["method"] == method
        )
        if own:
            across, means, margins, counts = np.transpose(own)
            style = sheet.style(method) | {"linestyle": "-" if is_numeric else "none", "lw": 1}
            bars = _bars(means, margins)
            place = (across, means, bars) if is_numeric else (means, across, None, bars)
            sheet.handles.setdefault(method, panel.errorbar(*place, **style))
            sheet.count_runs(method, int(counts.min()))
    if is_numeric:
        panel.set(xlabel=caption(next(iter(grids[0]))), ylabel="observations")
    else:
        panel.set_yticks(range(len(scenarios)), [_wrapped(one, 1.9) for one in scenarios], size=7)
        panel.set(ylim=(len(scenarios) - 0.5, -0.5), xlabel="observations")
    _logarithmic(panel, "y" if is_numeric else "x")


def _curves(panel: Any, sheet: Sheet, scenario: str) -> None:
    assert sheet.plan.curve is not None
    _lines(panel, sheet, scenario, sheet.plan.curve)
    for axis, name in ("x", sheet.plan.curve.x), ("y", sheet.plan.curve.y):
        if curves.is_logarithmic(sheet.plan, name) and panel.has_data():
            _logarithmic(panel, axis)


def _ambiguity(panel: Any, sheet: Sheet, scenario: str) -> None:
    is_binary = all(run["_labels"] == 2 for run in sheet.runs)
    _lines(
        panel,
        sheet,
        scenario,
        Curve("measurements", "multi_label" if is_binary else "set_size", []),
    )
    if is_binary:
        top = max(panel.get_ylim()[1], 1)
        panel.set_ylim(-0.04 * top, top)


def _lines(panel: Any, sheet: Sheet, scenario: str, curve: Curve) -> None:
    columns = [Column.of(name, sheet.plan) for name in (curve.x, curve.y)]
    for line in (one for one in curves.lines(sheet.summary, curve) if one.scenario == scenario):
        (xs, x_margins), (ys, y_margins) = (
            np.transpose([(row[name].mean, row[name].margin or 0) for row in line.points]) * unit
            for name, _, unit, _ in columns
        )
        style = sheet.style(line.method) | {"lw": 1.2, "elinewidth": 0.6, "ms": 6, "mfc": "none"}
        bars = _bars(ys, y_margins), _bars(xs, x_margins)
        sheet.handles[line.method] = panel.errorbar(xs, ys, *bars, **style)
        for x, y, row in zip(xs, ys, line.points, strict=True):
            sheet.count_runs(line.method, min(row["counts"][column.name] for column in columns))
            if curve.x in row["lower_bounds"]:
                (sheet.handles["a lower bound"],) = panel.plot(x, y, "k>", ms=10, mfc="none")
    panel.set(xlabel=_wrapped(columns[0].heading, 3), ylabel=_wrapped(columns[1].heading, 2.3))


def _lanes(sheet: Sheet) -> dict[str, list[Row]]:
    """The rows of the summary by method, or if there is only one by group or scenario."""
    lanes: dict[str, list[Row]] = {}
    for row in sheet.summary:
        name = row["method"] if len(sheet.methods) > 1 else row["_group"] or row["scenario"]
        lanes.setdefault(name, []).append(row)
    return lanes


def _overview(panel: Any, sheet: Sheet, name: str) -> None:
    """Each scenario's figure, and for one group the pooled figure and the mean rank."""
    column, pooled = Column.of(name, sheet.plan), overall(sheet.summary, sheet.plan)
    by_method = {row["method"]: row for row in pooled if row["group"] == pooled[0]["group"]}
    by_method = by_method if len(by_method) == len(pooled) else {}
    for place, (lane, rows) in enumerate((lanes := _lanes(sheet)).items()):
        rows, notes = [row for row in rows if name in row], []
        places = place + np.linspace(-0.2, 0.2, len(rows) + 2)[1:-1]
        figures = [row[name].mean * column.unit for row in rows]
        panel.plot(figures, places, "o", color=colour(place), alpha=0.5, ms=4, mew=0)
        if (own := by_method.get(lane)) and name in own["figures"]:
            if sheet.plan.figures.of(name).overall != "sum":
                drawn = panel.plot(own["figures"][name] * column.unit, place, "k|", ms=16)
                sheet.handles["over all the scenarios"] = drawn[0]
            notes += [f"rank {own['ranks'][name]:.2f}"] if name in own["ranks"] else []
        if rows and (least := min(row["counts"][name] for row in rows)) < len(sheet.plan.seeds):
            notes.append(f"n ≥ {least}")
        where = panel.get_yaxis_transform()
        panel.text(1.01, place, "\n".join(notes), transform=where, va="center", size=7)
    panel.set_yticks(range(len(lanes)), [_wrapped(one, 2) for one in lanes])
    panel.set(ylim=(len(lanes) - 0.5, -0.5), title=_wrapped(column.heading, 2.5))
    if curves.is_logarithmic(sheet.plan, name) and panel.dataLim.xmin > 0:
        _logarithmic(panel, "x")


def _bars(means: Any, margins: Any) -> Any:
    """A figure that is positive keeps its bar so, which a logarithmic axis needs."""
    return [np.where(means > 0, np.minimum(margins, 0.9 * means), margins), margins]


def _logarithmic(panel: Any, side: str) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    panel.set(**{f"{side}scale": "log"})
    axis = panel.xaxis if side == "x" else panel.yaxis
    low, high = axis.get_view_interval()
    steps = next((own for span, own in TICKS.items() if high > span * low), TICKS[1])
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
    axis.set_minor_formatter(NullFormatter())
