"""Run a monitor, or a rival, on one stream."""

from typing import Any

import numpy as np

from conformal_core.data import frames
from conformal_core.interfaces import learns
from conformal_core.plugin import specs
from conformal_core.plugin.parameters import as_number
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.settings import MonitorSettings
from conformal_core.study.functions import blamed
from conformal_core.study.interfaces import Context, Detector, Stream, StreamOutcome
from conformal_core.study.stopwatch import Stopwatch
from conformal_core.types import ConformalError, Ints

Row = dict[str, Any]
# A study sets the others itself, or has nothing for them to act on.
KEYS = [*(name for name in MonitorSettings.declarations() if name not in ("seed", "train_labels"))]
AFTER_A_CROSSING = ("forecaster", "spikes", "direction", "min_change", "restart")


def checked(stream: Stream) -> Stream:
    """With its values as an array or a frame, and its changes in order."""
    values = stream.values if frames.library_of(stream.values) else np.asarray(stream.values)
    if not np.ndim(values) or not len(values):
        raise ConformalError("its values must be a sequence of rows.")
    given = [stream.changes] if np.ndim(stream.changes) == 0 else stream.changes
    changes = {as_number("each change", x, True, above=0, below=len(values)) for x in given}
    marks = [row for own in [*(stream.annotations or ()), *(stream.windows or ())] for row in own]
    for row in marks:
        as_number("each marked row", row, True, at_least=0, below=len(values))
    laws = tuple(specs.resolve(law, "likelihood") for law in stream.likelihoods)
    return stream._replace(values=values, changes=sorted(changes), likelihoods=laws)


def check_settings(stream: Stream, settings: Row) -> None:
    """Raise for settings that no run could use. A bet is not started, since that may be slow."""
    if "detector" not in settings:
        if not isinstance(settings.get("train", False), bool):
            raise ConformalError("train must be true or false: the scenario supplies the rows.")
        if settings.get("train") and stream.train is None:
            raise ConformalError("train = true needs a scenario with training rows.")
        MonitorSettings(**_arguments(stream, settings))
    elif others := [key for key in settings if key != "detector"]:
        raise ConformalError(f"a detector takes no {others[0]}. Give it its own parameters.")


def run(stream: Stream, settings: Row, seed: int) -> tuple[StreamOutcome, Row]:
    """The outcome, and what else the summary needs to know."""
    if "detector" in settings:
        detector = settings["detector"]
        return _detect(stream, detector, seed), {"_settings": specs.record(settings)}
    arguments = _arguments(stream, settings)
    arguments["seed"] = seed
    monitor = Monitor(**arguments)
    config = monitor.config
    labels = stream.labels if config.reads("labels") else None
    with Stopwatch() as watch:
        trace = monitor.run(stream.values, labels, times=stream.times)
    alarms = [alarm for alarm in trace.alarms if alarm.pattern is None]
    notices = [alarm.index for alarm in trace.alarms if alarm.pattern is not None]
    may_withhold = config.spikes or config.direction != "both" or config.min_change
    if config.restart and (trace.alarms or may_withhold):
        unending = {key: value for key, value in arguments.items() if key not in AFTER_A_CROSSING}
        trace = Monitor(**unending, restart=False).run(stream.values, labels, times=stream.times)
    paths = trace.log10_martingale.reshape(len(stream.values), -1)
    rows = np.where(np.isnan(paths), 0, np.arange(len(paths))[:, None])  # a gap keeps the capital
    paths = np.nan_to_num(np.take_along_axis(paths, np.maximum.accumulate(rows), axis=0))
    outcome = StreamOutcome(
        stream=stream,
        alarms=np.array([alarm.index for alarm in alarms], np.int64),
        changes=np.array([a.change for a in alarms if not a.kind.startswith("spike")], np.int64),
        details=alarms,
        notices=np.array(notices, np.int64),
        log10_capital=paths.max(axis=1),
        seconds=watch.seconds,
    )
    bounds = {}
    if stream.quiet and stream.is_exchangeable and not config.spikes:
        mean_time = config.mean_time_between_false_alarms
        bounds["false_alarm"] = stream.quiet / mean_time if mean_time else config.level
    return outcome, {"_settings": monitor.settings, "_bounds": bounds}


def _arguments(stream: Stream, settings: Row) -> Row:
    """A method's settings, with what it takes from the scenario."""
    arguments: Row = {"skip_missing": _has_gaps(stream.values)} | settings | {"train": None}
    if "likelihoods" not in settings:
        arguments = {"measure": "conformal_core.value"} | arguments
        if len(laws := stream.likelihoods) == 2:
            is_read = MonitorSettings(**arguments, likelihoods=laws).reads("likelihoods")
            arguments["likelihoods"] = laws if is_read else None
    config = MonitorSettings(**arguments)
    if settings.get("train", learns(config.measure)):
        arguments["train"] = stream.train
        arguments["train_labels"] = stream.train_labels if config.reads("labels") else None
        arguments["skip_missing"] |= "skip_missing" not in settings and _has_gaps(stream.train)
    return arguments


def _has_gaps(values: Any) -> bool:
    match frames.library_of(values):
        case "pandas":
            return bool(np.any(values.isna()))
        case "polars":
            columns = values if hasattr(values, "columns") else [values]
            return any(x.has_nulls() or (x.dtype.is_float() and x.is_nan().any()) for x in columns)
    cells = np.asarray(values)
    return cells.dtype.kind == "f" and bool(np.isnan(cells).any())


def _detect(stream: Stream, detector: Detector, seed: int) -> StreamOutcome:
    values, rows = stream.values, np.arange(len(stream.values))
    if isinstance(values, np.ndarray):  # a rival gets its own copy, without the gaps
        if values.dtype.kind == "f":
            rows = rows[~np.isnan(values).reshape(len(values), -1).any(axis=1)]
        values = values[rows]
    try:
        with Stopwatch() as watch:
            found = detector.detect(values, Context(seed, stream.train, stream.likelihoods))
            found = list(found)
        alarms = rows[_as_rows(found, len(rows))]
    except Exception as error:
        raise blamed("Detector", detector, error) from error
    raised = None if detector.is_offline else alarms
    return StreamOutcome(stream, raised, alarms, seconds=watch.seconds)


def _as_rows(found: list[Any], count: int) -> Ints:
    rows = np.array(found or np.empty(0, np.int64))
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.dtype.kind not in "iu" or rows.ndim != 1 or not ((rows >= 0) & (rows < count)).all():
        raise ConformalError(f"it must return row numbers below {count:,}, not {found!r:.60}.")
    return np.unique(rows)
