"""The studies that come with the package: the papers' experiments, and the benchmarks."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from conformal_core.streams.monitor import Monitor
from conformal_core.study import runs
from conformal_core.study.comparison import Comparison, compare
from conformal_core.study.interfaces import Stream, TrackSet
from conformal_core.study.plan import read_plan
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.types import ConformalError, unknown

PAPERS, BENCHMARKS = (Path(__file__).with_name(name) for name in ("papers", "benchmarks"))
NAMES = ("changepoint", "tracks")  # of the papers


def studies(name: str, has_data: bool) -> tuple[list[Path], list[Path]]:
    """The files that can run, and those that need public data that is not at hand."""
    names = [*NAMES, *sorted(path.stem for path in BENCHMARKS.glob("*.toml"))]
    if name not in names:
        raise unknown("study", name, names)
    files = sorted(PAPERS.glob(f"{name}*.toml")) if name in NAMES else [BENCHMARKS / f"{name}.toml"]
    lacking = [x for x in files if not has_data and "\nfile = " in x.read_text(encoding="utf-8")]
    if lacking == files:
        raise ConformalError(f"{files[0]} reads public data. Name its folder with --data.")
    return [path for path in files if path not in lacking], lacking


def reproduce(
    name: str,
    *,
    data: str | Path | None = None,
    quick: bool = False,
    jobs: int | None = None,
    plot: str | Path | None = None,
) -> dict[str, Comparison]:
    """Run a paper's studies, or a benchmark, and return each by its name.

    Args:
        name: "changepoint", "tracks", or the name of a benchmark.
        data: the folder of the public data sets. Without it, a paper's study of those is skipped.
        quick: use few seeds, and skip slow methods.
        jobs: how many processes to use; one a core by default.
        plot: where to draw the paper's figure, or the benchmark's.
    """
    files, _ = studies(name, data is not None)
    results = {path.stem: compare(path, jobs=jobs, quick=quick, data=data) for path in files}
    if plot and name in NAMES:
        (_draw_regions if name == "tracks" else _draw_path)(plot)
    elif plot:
        results[name].plot(plot)
    return results


def _draw_regions(path: str | Path) -> None:
    """The track paper's Figure 1."""
    from conformal_core.plots.canvas import canvas
    from conformal_core.plots.tracks import draw_regions, mark_limits
    from conformal_core.study.functions import with_parameters

    case, method, _ = read_plan(PAPERS / "tracks.toml").cells[0]
    test = method.settings["measure"]
    limits = math.log(test.beta / (1 - test.alpha)), math.log((1 - test.beta) / test.alpha)
    titles = {0.0: "(a) No outliers", 0.2: "(b) A fifth of the clutter tracks are outliers"}
    with canvas(path, 9, 6) as figure:
        for panel, (rate, title) in zip(figure.subplots(2), titles.items(), strict=True):
            drawn = runs.draw(with_parameters(case.scenario, {"outlier_rate": rate}), 0)
            assert isinstance(drawn, TrackSet)
            classifier = TrackClassifier(drawn.likelihoods, **method.settings)
            draw_regions(panel, classifier.run(drawn.tracks, drawn.labels))
            mark_limits(panel, dict(zip("ab", limits, strict=True)), "grey", 0.87)
            panel.set_title(f"{title}: scores of s_tau on the stand-in")


def _draw_path(path: str | Path) -> None:
    """The changepoint paper's figure: one path of its martingale."""
    from conformal_core.plots.canvas import canvas, colour
    from conformal_core.study.benchmark import likelihood_ratio_benchmark

    case, method, _ = read_plan(PAPERS / "changepoint.toml").cells[0]
    drawn: Any = runs.draw(case.scenario, 0)
    assert isinstance(drawn, Stream)
    (change,), (before, after) = drawn.changes, drawn.likelihoods
    monitor = Monitor(**method.settings, likelihoods=drawn.likelihoods, restart=False)
    capital = monitor.run(drawn.values).log10_martingale
    benchmark = likelihood_ratio_benchmark(drawn.values, before, after, change)
    with canvas(path, 7, 4) as figure:
        panel = figure.subplots()
        panel.plot(np.arange(len(capital)) + 1, capital, color=colour(0), label=method.name)
        panel.plot(len(capital), benchmark, "k*", ms=8, label="likelihood-ratio benchmark")
        panel.axvline(change, color="black", linestyle=":", linewidth=1, label="change")
        panel.set(xlabel="observation", ylabel="log10 capital", title=f"N(0, 1) to {case.name}")
        panel.legend()
