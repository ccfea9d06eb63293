"""One run: a method on the data of one scenario and seed, and its figures."""

import contextlib
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import frames
from conformal_core.inference.draws import random_key
from conformal_core.study import stream_runs, track_runs
from conformal_core.study.delivery import Delivery
from conformal_core.study.functions import blamed
from conformal_core.study.interfaces import Metric, Ratio, Scenario, Stream, TrackSet
from conformal_core.types import ConformalError

PATH_POINTS = 100
Row = dict[str, Any]


class Job(NamedTuple):
    """All that a run depends on, but for its seed."""

    scenario: Scenario
    delivery: Delivery
    settings: Row
    metrics: dict[str, Metric]
    keeps_path: bool = True  # of the capital, for a plot


def draw(scenario: Scenario, seed: int) -> Stream | TrackSet:
    """A seed gives every method the same data."""
    try:
        drawn = scenario.draw(np.random.default_rng(random_key(seed, "scenario")))
        if isinstance(drawn, Stream):
            return stream_runs.checked(drawn)
        if isinstance(drawn, TrackSet):
            return track_runs.checked(drawn)
        raise ConformalError(f"it must return a Stream or a TrackSet, not {drawn!r:.60}.")
    except Exception as error:
        raise blamed("Scenario", scenario, error) from error


def run_batch(job: Job, seeds: Sequence[int]) -> list[Row]:
    """A row for each seed. A failure is a row too, so that it spares the other runs."""
    import scipy.linalg  # noqa: F401, since only a library that is loaded can be limited
    from threadpoolctl import threadpool_limits

    rows: list[Row] = []
    with threadpool_limits(1):  # or sums would be rounded differently on other numbers of cores
        for seed in seeds:
            try:
                rows.append(_run(job, seed, is_first=not rows))
            except (Exception, SystemExit) as error:
                rows.append({"failure": str(error) or repr(error)})
    return rows


def path_steps(length: int) -> Any:
    return np.unique(np.linspace(0, length - 1, PATH_POINTS).astype(np.int64))


def _run(job: Job, seed: int, is_first: bool) -> Row:
    drawn = draw(job.scenario, seed)
    if isinstance(drawn, TrackSet):
        answers, notes = track_runs.run(drawn, job.delivery, job.settings, seed)
        return figures_of(job.metrics, answers) | notes | {"_data": _mark(drawn.tracks.values)}
    if is_first:  # a warm-up keeps imports out of the timing
        with contextlib.suppress(Exception):
            stream_runs.run(Stream(drawn.values[:10], train=drawn.train), job.settings, seed)
    outcome, notes = stream_runs.run(drawn, job.settings, seed)
    if job.keeps_path and (path := outcome.log10_capital) is not None:
        notes["_path"] = path[path_steps(len(path))].round(3).tolist()
        notes |= {"_length": len(path), "_changes": list(drawn.changes)}
    return figures_of(job.metrics, outcome) | notes | {"_data": _mark(drawn.values, True)}


def _mark(values: Any, is_ordered: bool = False) -> int:
    """The same for the same data. Tracks may come in any order."""
    if frames.library_of(values):
        return zlib.crc32(str(np.asarray(values.head(200)).tolist()).encode())
    if values.dtype == object:
        values = values.astype(str)
    return zlib.crc32((values if is_ordered else np.sort(values, axis=None)).tobytes())


def figures_of(metrics: dict[str, Metric], outcome: Any) -> Row:
    row: Row = {}
    for name, metric in metrics.items():
        try:
            figure = metric.of(outcome)
            if isinstance(figure, Ratio):
                row.setdefault("_ratios", {})[name] = [float(figure.total), float(figure.events)]
                is_known = figure.events or metric.is_censored
                figure = figure.total / (figure.events or 1) if is_known else None
            for label, value in figure.items() if isinstance(figure, Mapping) else [(None, figure)]:
                if value is not None and not math.isnan(value):
                    number = int(value) if isinstance(value, int | np.bool_) else float(value)
                    row[name if label is None else f"{name}:{label}"] = number
        except Exception as error:
            raise blamed("Metric", metric, error) from error
    return row
