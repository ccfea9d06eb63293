"""The data of a stream, with the capital's path under it and the alarms marked."""

import importlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.cells import code_of
from conformal_core.data.spellings import instants
from conformal_core.data.times import Times
from conformal_core.plots.canvas import canvas, caption, colour, legend
from conformal_core.streams import keyed
from conformal_core.streams.results import Alarm, Trace
from conformal_core.types import Floats, Ints

MOST_PANELS, MOST_POINTS, MOST_NAMED, MOST_MARKED = 6, 4000, 12, 500
SHADES = [colour(number) for number in (0, 2, 4, 5, 6, 7)]
ALARM, DEPENDENCE = colour(1), colour(3)


class Series(NamedTuple):
    name: str
    rows: Ints
    values: Floats
    log10_capital: Floats
    alarms: list[Alarm]
    levels: dict[float, Any]  # for categories
    usual: Floats | None  # the range of nearly all training rows


class Axis(NamedTuple):
    """Where each row lies: at its time if all have one, and else at its number."""

    first_row: int = 0
    places: NDArray[Any] | None = None
    zone: Any = None

    @classmethod
    def of(cls, first_row: int, times: Sequence[Times | None]) -> "Axis":
        known = [part for part in times if part is not None]
        if not known or len(known) < len(times):
            return cls()
        places = instants(Times(np.concatenate([part.values for part in known])))
        if places is not None and places.dtype.kind == "m":
            places = places / np.timedelta64(1, "s")
        if places is None or np.isnan(places).all():
            return cls()
        present = np.where(np.isnan(places), np.isnan(places).argmin(), np.arange(len(places)))
        return cls(first_row, places[np.maximum.accumulate(present)], known[0].zone)

    def at(self, rows: Any) -> Any:
        if self.places is None:
            return rows
        return self.places.take(np.subtract(rows, self.first_row), mode="clip")

    def label(self, panel: Any, note: str = "") -> None:
        dates = importlib.import_module("matplotlib.dates")

        if self.places is not None and self.places.dtype.kind == "M":
            panel.xaxis.set_major_locator(locator := dates.AutoDateLocator(self.zone))
            panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, self.zone))
        panel.set_xlabel(("row" if self.places is None else "time") + note)


def draw_stream(traces: Sequence[Trace], path: Any = None) -> Any:
    """One panel for each series, those with alarms first, above one for all their capitals."""
    series = list(_series(traces))
    shown = sorted(series, key=_urgency)[:MOST_PANELS]
    axis = Axis.of(traces[0].first_row, [one.batch.times for one in traces]) if traces else Axis()
    with canvas(path, 9, 2.2 + (2.8 if len(shown) == 1 else 1.5 * len(shown))) as figure:
        *panels, bottom = figure.subplots(len(shown) + 1, sharex=True, squeeze=False)[:, 0]
        entries: dict[str, Any] = {}
        for panel, one, shade in zip(panels, shown, SHADES, strict=False):
            (_draw_shares if one.levels else _draw_values)(panel, axis, one, shade)
            draw_line(bottom, axis, one.rows, one.log10_capital, shade)
            if one.usual is not None:
                entries["98% of training"] = panel.axhspan(
                    *one.usual, color="grey", alpha=0.12, linewidth=0
                )
            for alarm in one.alarms[:MOST_MARKED]:
                entries |= _mark_alarm(panel, axis, alarm)
                bottom.axvline(
                    axis.at(alarm.index), color=_shade(alarm.kind), linewidth=1, zorder=1
                )
            patterns = "".join(f": {alarm.pattern}" for alarm in one.alarms if alarm.pattern)
            name_panel(panel, axis, one.name + patterns, [(a.index, a.kind) for a in one.alarms])
        if traces and traces[-1].threshold is not None:
            level = math.log10(traces[-1].threshold)
            entries["threshold"] = bottom.axhline(level, color="black", linestyle=":", linewidth=1)
        hidden = len(series) - len(shown)
        axis.label(bottom, f" ({hidden} more series are not drawn)" * bool(hidden))
        has_pattern = any(alarm.pattern for one in shown for alarm in one.alarms)
        bottom.set_ylabel("log10 capital" + ",\nthen evidence" * has_pattern)
        if pairs := [(handle, name) for name, handle in entries.items()]:
            legend(figure, pairs, loc="outside lower center", ncols=len(pairs))
    return figure


def _series(traces: Sequence[Trace]) -> Iterator[Series]:
    parts: dict[Any, list[tuple[Any, ...]]] = {}
    alarms: dict[Any, list[Alarm]] = {}
    for trace in traces:
        batch, count = trace.batch, len(trace.p_values)
        for key, own in keyed.split(batch, slice(0, count)) if count else ():
            rows = trace.first_row + np.arange(count)[own]
            parts.setdefault(key, []).append((rows, batch.values[own], trace.log10_martingale[own]))
        for alarm in trace.alarms:
            alarms.setdefault(alarm.stream, []).append(alarm)
    for key, pieces in parts.items():
        rows, values, capitals = map(np.concatenate, zip(*pieces, strict=True))
        table = values.reshape(len(rows), -1)
        paths = dict(zip(traces[0].channels, capitals.reshape(len(rows), -1).T, strict=False))
        names, found = traces[0].batch.names, alarms.get(key, [])
        keys = ", ".join(f'"{part}"' for part in (key if isinstance(key, tuple) else [key]))
        for name, data in zip(names, table.T, strict=True):
            levels = {c: x for one in traces for c, x in one.batch.levels.get(name, {}).items()}
            owners = (name,) if levels and len(names) > 1 else (name, None)
            raised = [
                one
                for one in found
                if name in (one.columns or ()) or (one.column in owners and not one.columns)
            ]
            title = str(name) if traces[0].batch.columns and names != (0,) else "value"
            title = title if key is None else f"{title}, stream {keys}"
            yield Series(
                title,
                rows,
                data,
                paths[name if name in paths else None],
                raised,
                levels,
                _usual(traces[-1], name),
            )


def _usual(trace: Trace, name: Any) -> Floats | None:
    if trace.training is None or trace.training.keys or name in trace.training.levels:
        return None
    return np.nanquantile(trace.training.values[:, trace.batch.names.index(name)], [0.01, 0.99])


def _urgency(series: Series) -> float:
    """The clearest change comes first."""
    delays = (math.inf if one.pattern else one.index - one.change for one in series.alarms)
    return min(min(delays, default=math.inf), 1e18) if series.alarms else math.inf


def _draw_values(panel: Any, axis: Axis, series: Series, shade: str) -> None:
    draw_line(panel, axis, series.rows, series.values, shade)
    if len(gaps := series.rows[np.isnan(series.values)]):
        ticks = axis.at(gaps[:: 1 + len(gaps) // MOST_POINTS])
        style = {"color": "grey", "alpha": 0.4, "transform": panel.get_xaxis_transform()}
        panel.plot(ticks, np.zeros(len(ticks)), "|", **style)


def _draw_shares(panel: Any, axis: Axis, series: Series, shade: str) -> None:
    """The running shares of the categories that alarms name, and then of the commonest."""
    codes, counts = np.unique(series.values[~np.isnan(series.values)], return_counts=True)
    named = [code_of(one.category) for one in series.alarms if one.category is not None]
    chosen = list(dict.fromkeys([*named, *codes[np.argsort(-counts)[:3]].tolist()]))[:3]
    span, lines = max(len(series.rows) // 30, 1), []
    for code, tint in zip(chosen, (shade, "black", "silver"), strict=False):
        totals = np.append(0, np.cumsum(series.values == code))
        draw_line(
            panel, axis, series.rows[span - 1 :], (totals[span:] - totals[:-span]) / span, tint
        )
        lines.append((panel.lines[-1], str(series.levels.get(code, "absent"))))
    panel.set_ylabel("share")
    legend(panel, lines, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7)


def _shade(kind: str) -> str:
    return DEPENDENCE if kind == "dependence" else ALARM


def _mark_alarm(panel: Any, axis: Axis, alarm: Alarm) -> dict[str, Any]:
    """Each of these returns the legend's entries for what it drew."""
    line = panel.axvline(axis.at(alarm.index), color=_shade(alarm.kind), linewidth=1, zorder=1)
    if alarm.kind == "dependence":
        return {"pattern noticed" if alarm.pattern else "dependence found": line}
    return {"alarm": line} | mark_change(panel, axis, alarm)


def mark_change(panel: Any, axis: Axis, change: Any) -> dict[str, Any]:
    line = panel.axvline(axis.at(change.change), linestyle="--", color=ALARM, linewidth=1, zorder=1)
    span = panel.axvspan(*axis.at(list(change.interval)), color=ALARM, alpha=0.15, linewidth=0)
    return {"estimated change": line, "its interval": span}


def name_panel(panel: Any, axis: Axis, title: str, kinds: list[tuple[int, str]]) -> None:
    """Write the kinds above their rows, each on the lowest line with room, and the title on top."""
    low, high = panel.get_xlim()
    ends: list[float] = []
    for row, kind in kinds if len(kinds) <= MOST_NAMED else ():
        width = 0.0085 * (len(kind) + 1)  # as a share of the panel, in 8-point type
        middle = (panel.convert_xunits(axis.at(row)) - low) / (high - low)
        start = min(max(middle - width / 2, 0), 1 - width)
        line = next((n for n, end in enumerate(ends) if end <= start), len(ends))
        ends[line : line + 1] = [start + width]
        where = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "center"}
        place = (start + width / 2, 1), (0, 3 + 10 * line)
        panel.annotate(kind.replace("_", " "), *place, color=_shade(kind), size=8, **where)
    panel.set_title(caption(title, 110), pad=6 + 10 * len(ends))


def draw_line(panel: Any, axis: Axis, rows: Ints, values: Floats, shade: str) -> None:
    rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
    if len(rows) > MOST_POINTS:  # the lowest and highest of each short run draw the same outline
        starts = np.linspace(0, len(rows), MOST_POINTS // 2, endpoint=False).astype(np.int64)
        ends = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        rows, values = rows[starts].repeat(2), np.column_stack(ends).ravel()
    panel.plot(axis.at(rows), values, color=shade, linewidth=0.8)
