"""One run: a method on the data of one scenario and seed, and its figures."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformal_core.interfaces import learns
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.settings import MonitorSettings
from conformal_core.study.estimates import likelihood_ratio_benchmark
from conformal_core.study.scenarios import Scenario, SimulatedTracks, StreamFile, Streams, TrackFile
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.settings import ClassifierSettings

STREAM_METRICS = [
    "log10_capital",
    "benchmark",
    "gap",
    "delay",
    "missed",
    "false_alarm",
    "position_error",
    "seconds",
]
TRACK_METRICS = [
    "error",
    "overall_error",
    "sprt_error",
    "multi_label",
    "empty",
    "measurements",
    "seconds",
]
AFTER_A_CROSSING = ("forecaster", "spikes", "direction", "min_change")
PATH_POINTS = 100
Row = dict[str, Any]


def check_settings(scenario: Scenario, settings: Row) -> None:
    """Raise for settings that no run could use. A bet is not started, since that may be slow."""
    if isinstance(scenario, Streams):
        MonitorSettings(**settings)
    else:
        ClassifierSettings(
            scenario.likelihoods, **{k: v for k, v in settings.items() if k != "early"}
        )


def run_batch(scenario: Scenario, settings: Row, seeds: Sequence[int]) -> list[Row]:
    """A row for each seed. A failure is a row too, so that it spares the other runs."""
    rows: list[Row] = []
    for seed in seeds:
        try:
            if isinstance(scenario, Streams):
                rows.append(_run_stream(scenario, settings, seed, is_first=not rows))
            else:
                rows.append(_run_tracks(scenario, settings, seed, is_first=not rows))
        except (Exception, SystemExit) as error:
            rows.append({"failure": str(error) or repr(error)})
    return rows


def _run_stream(scenario: Streams, settings: Row, seed: int, is_first: bool) -> Row:
    values, train = scenario.draw(seed)
    laws = scenario.likelihoods
    train = train if "measure" in settings and learns(settings["measure"]) else None
    arguments: Row = {"measure": "conformal_core.value", "likelihoods": laws} | settings
    config = MonitorSettings(**arguments)
    arguments |= {"seed": seed, "train": train}
    arguments |= {} if laws and config.reads("likelihoods") else {"likelihoods": None}
    unending = {key: value for key, value in arguments.items() if key not in AFTER_A_CROSSING}
    for size in [10] * is_first + [len(values)]:  # a warm-up keeps compiling out of the timing
        monitor = Monitor(**unending, restart=False)
        started = time.perf_counter()
        trace = monitor.run(values[:size])
    seconds = time.perf_counter() - started
    path = trace.log10_martingale.reshape(len(values), -1).max(axis=1)
    change = scenario.change and scenario.change - scenario.train * isinstance(scenario, StreamFile)
    # The capital's path is that of a monitor that never restarts, and the alarms are a real one's.
    monitor = Monitor(**arguments)
    alarms = monitor.run(values).alarms if trace.alarms or config.spikes else []
    alarm = next((one for one in alarms if one.pattern is None), None)
    mean_time = config.mean_time_between_false_alarms
    row: Row = {"log10_capital": float(path[-1])}
    if change and len(laws) == 2:
        row["benchmark"] = likelihood_ratio_benchmark(values, laws[0], laws[1], change)
        row["gap"] = row["benchmark"] - row["log10_capital"]
    quiet = change or len(values)
    is_early = alarm is not None and alarm.index < quiet
    if change and not is_early:
        # A miss counts as the whole rest of the stream, so leaving out hard runs cannot help.
        row["delay"] = (alarm.index + 1 if alarm else len(values)) - change
        row["missed"] = int(alarm is None)
        row |= {"position_error": abs(alarm.change - change)} if alarm else {}
    steps = np.unique(np.linspace(0, len(values) - 1, PATH_POINTS).astype(np.int64))
    return row | {
        "false_alarm": int(is_early),
        "seconds": seconds,
        "_bounds": {"false_alarm": quiet / mean_time if mean_time else config.level},
        "_change": change,
        "_steps": (steps + 1).tolist(),
        "_path": path[steps].round(3).tolist(),
        "_settings": monitor.settings,
    }


def _run_tracks(
    scenario: SimulatedTracks | TrackFile, settings: Row, seed: int, is_first: bool
) -> Row:
    (tracks, labels), settings = scenario.draw(seed), dict(settings)
    early = settings.pop("early", True)  # a study sets size against measurements
    for size in [min(100, len(tracks))] * is_first + [len(tracks)]:
        classifier = TrackClassifier(scenario.likelihoods, **settings, seed=seed)
        batch = tracks.select(np.arange(size))
        started = time.perf_counter()
        result = classifier.run(batch, labels[:size], early=early)
    seconds = time.perf_counter() - started
    counted = np.arange(len(tracks)) >= scenario.skip
    sizes, classes = result.sizes, result.by_class(scenario.skip)
    row: Row = {
        f"{name}:{label}": getattr(own, name).rate
        for name in ("error", "sprt_error")
        for label, own in classes.items()
        if own.tracks
    }
    if (labelled := counted & (result.truth >= 0)).any():
        row["overall_error"] = float(result.errors[labelled].mean())
    bounds = {"overall_error": max(classifier.epsilon.values())}
    if "label" in classifier.settings["taxonomy"]:
        bounds = {f"error:{label}": rate for label, rate in classifier.epsilon.items()}
    return row | {
        "multi_label": float((sizes[counted] > 1).mean()),
        "empty": float((sizes[counted] == 0).mean()),
        "measurements": float(result.measurements[counted].mean()),
        "seconds": seconds,
        "_bounds": bounds,
        "_settings": classifier.settings,
    }
