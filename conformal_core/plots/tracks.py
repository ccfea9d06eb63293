"""Scores by class with the four decision regions, and the rates of each outcome over time."""

from typing import Any

import numpy as np

from conformal_core.interfaces import AnytimeMeasure
from conformal_core.plots.canvas import canvas, caption, colour, legend
from conformal_core.tracks.results import TrackResult

FIRST, SECOND, BOTH, NEITHER = colour(2), colour(0), colour(1), colour(7)
MOST_CLASSES = 8


def draw_tracks(result: TrackResult, path: Any = None) -> Any:
    with canvas(path, 9, 6.6) as figure:
        top, bottom = figure.subfigures(2, height_ratios=[1.15, 1])
        if result.standing.thresholds is None:
            _set_sizes(top.subplots(), result)
        else:
            draw_regions(top.subplots(), result)
        _over_time(bottom, result)
    return figure


def draw_regions(panel: Any, result: TrackResult) -> None:
    """Figure 1 of the track paper, for two labels."""
    from matplotlib.patches import Patch

    thresholds = result.standing.thresholds
    assert thresholds is not None
    a, b = thresholds
    is_anytime = isinstance(result.standing.measure, AnytimeMeasure)
    first, second = map(caption, result.labels)
    names = {FIRST: f"only {first}", SECOND: f"only {second}", BOTH: "both", NEITHER: "neither"}
    names |= {NEITHER: "the one with less evidence"} if is_anytime and not result.is_early else {}
    entries = [(Patch(color=shade, alpha=0.25, linewidth=0), name) for shade, name in names.items()]
    scores, truth = result.scores[result.decided], result.truth[result.decided]
    if is_anytime:
        # Early tracks ran on for want of calibration, and were scored by earlier fits.
        scores, truth = scores[len(scores) // 2 :], truth[len(scores) // 2 :]
    reach = [*scores[np.abs(scores) < 1e6], *(limit for limit in (a, b) if np.isfinite(limit)), 1.0]
    far = 1.15 * float(np.quantile(np.abs(reach), 0.99))
    a, b = np.clip([a, b], -far, far)
    if is_anytime:
        # Each label has evidence of its own, so the regions are quadrants.
        for shade, across, up in (
            (FIRST, (-far, a), (-b, far)),
            (SECOND, (a, far), (-far, -b)),
            (BOTH, (-far, a), (-far, -b)),
            (NEITHER, (a, far), (-b, far)),
        ):
            panel.fill_between(across, *up, color=shade, alpha=0.15, linewidth=0)
        for column, (shade, name) in enumerate([(FIRST, first), (SECOND, second)]):
            points = scores[truth == column][-2000:].clip(-0.98 * far, 0.98 * far).T
            style = {"marker": "ox"[column], "alpha": 0.7, "linewidths": 0.7 * column}
            entries.append((panel.scatter(*points, 10, shade, **style), f"true {name}"))
        panel.set(
            xlabel=f"evidence against {first}",
            ylabel=f"evidence against {second}",
            ylim=(-far, far),
        )
    else:
        middle = BOTH if b <= a else NEITHER
        for shade, span in (
            (FIRST, (-far, min(a, b))),
            (middle, sorted([a, b])),
            (SECOND, (max(a, b), far)),
        ):
            panel.axvspan(*span, color=shade, alpha=0.15, linewidth=0)
        for column, (shade, name) in enumerate([(FIRST, first), (SECOND, second)]):
            counts, edges = np.histogram(
                scores[truth == column, 0].clip(-far, far), 90, (-far, far)
            )
            entries.append(
                (panel.stairs(counts, edges, color=shade, linewidth=1.4), f"true {name}")
            )
        mark_limits(panel, {"a′": a, "b′": b}, "black", 0.97)
        panel.set_ylim(0, 1.12 * panel.get_ylim()[1])  # keeps those names clear of the bars
        panel.set(xlabel=f"score for {second} against {first}", ylabel="tracks")
    which = " (later half of the tracks)" * is_anytime
    panel.set(xlim=(-far, far), title=f"Scores by class{which}, and the final decision regions")
    legend(panel, entries, loc="upper left", bbox_to_anchor=(1, 1))


def mark_limits(panel: Any, limits: dict[str, float], shade: str, height: float) -> None:
    """Two thresholds, each named on its outer side."""
    ordered = sorted(limits.items(), key=lambda pair: pair[1])
    for (name, limit), side in zip(ordered, ("right", "left"), strict=True):
        panel.axvline(limit, color=shade, linestyle=":", linewidth=1)
        style = {"ha": side, "va": "top", "color": shade}
        panel.text(limit, height, f" {name} ", transform=panel.get_xaxis_transform(), **style)


def _set_sizes(panel: Any, result: TrackResult) -> None:
    panel.bar(*np.unique(result.sizes, return_counts=True), color=SECOND, width=0.7)
    panel.set(xlabel="labels in the set", ylabel="tracks", title="Sizes of the sets")
    panel.xaxis.get_major_locator().set_params(integer=True)


def _over_time(figure: Any, result: TrackResult) -> None:
    sizes = result.sizes
    events = {"Error": result.errors, "Multi-label": sizes > 1, "Empty": sizes == 0}
    classes = {"all labelled": result.truth >= 0}
    if len(result.labels) <= MOST_CLASSES:
        classes = {f"true {label}": result.truth == n for n, label in enumerate(result.labels)}
    entries = {}
    panels = figure.subplots(1, 3)
    for panel, (name, happened) in zip(panels, events.items(), strict=True):
        for number, (title, own) in enumerate(classes.items()):
            so_far = 100 * np.cumsum(happened[own]) / np.arange(1, own.sum() + 1)
            shade = colour([2, 0, 1, 3, 4, 5, 6, 7][number])
            (entries[title],) = panel.plot(np.flatnonzero(own), so_far, color=shade, linewidth=1.2)
        panel.set(title=f"{name} so far, %", xlabel="track")
        top = max(panel.get_ylim()[1], 150 * max(result.standing.config.epsilon.values()))
        panel.set_ylim(-0.03 * top, top)
    for rate in set() if result.withheld else set(result.standing.config.epsilon.values()):
        entries["ε"] = panels[0].axhline(100 * rate, color="black", linestyle=":", linewidth=1)
    pairs = [(handle, name) for name, handle in entries.items()]
    legend(panels[-1], pairs, loc="upper left", bbox_to_anchor=(1, 1))
