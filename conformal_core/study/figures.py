"""Which figures a study records, prints and sets against each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from conformal_core.plugin.parameters import as_number
from conformal_core.study import functions
from conformal_core.study.entries import check_keys
from conformal_core.study.interfaces import Metric, Stream, TrackSet
from conformal_core.types import ConformalError

RECORDED = {
    "streams": [
        *("log10_capital", "benchmark", "gap", "delay", "missed", "false_alarm", "position_error"),
        *("run_length", "stationary_delay", "alarms", "f1", "covering", "nab", "seconds"),
    ],
    "tracks": [
        *("error", "overall_error", "sprt_error", "multi_label", "empty", "novelty", "set_size"),
        *("measurements", "earliness", "seconds"),
    ],
}
CURVES = {"streams": ("run_length", "stationary_delay"), "tracks": ("measurements", "set_size")}
BESIDE_A_CURVE = {"streams": [], "tracks": ["overall_error"]}
RESERVED = ("scenario", "method", "seed", "group", "failure", "runs", "settings")
MOST_CLASSES = 4  # whose errors are printed one by one
WORST = "worst"  # as a label, the class whose figure is the largest


class Usual(NamedTuple):
    job: str
    names: set[str]


class Figures(NamedTuple):
    metrics: dict[str, Metric]  # by name
    printed: list[str]  # names, each perhaps with a colon and a label
    asked: list[str]  # those of them that the study itself lists

    def of(self, column: str) -> Metric:
        return self.metrics[family_of(column)]


class Curve(NamedTuple):
    x: str
    y: str
    at: list[float]  # values of x at which the methods meet


def family_of(column: str) -> str:
    return column.partition(":")[0]


def usual_for(drawn: Stream | TrackSet) -> list[str]:
    """The figures that suit this data."""
    if isinstance(drawn, TrackSet):
        is_binary = (classes := len(set(drawn.labels) - {None})) <= 2
        errors = ["error"] if classes <= MOST_CLASSES else ["overall_error", f"error:{WORST}"]
        more = ["set_size", "earliness"] * (not is_binary or not drawn.likelihoods)
        return [*errors, "multi_label", "empty", "novelty", "measurements", *more, "seconds"]
    if drawn.quiet is None:
        return [
            *(["nab"] if drawn.annotations is None else ["f1", "covering"]),
            "alarms",
            "seconds",
        ]
    names = ["log10_capital", "gap", "delay", "missed", "false_alarm", "position_error", "seconds"]
    return (
        names + ["f1", "covering"] * (len(drawn.changes) > 1) + ["run_length"] * (not drawn.changes)
    )


def read(study: Mapping[str, Any], usual: Usual, has_sweep: bool) -> tuple[Figures, Curve | None]:
    recorded = RECORDED[usual.job]
    metrics = {name: functions.resolve(f"conformal_core.{name}", "metric") for name in recorded}

    def add(spec: Any, name: str | None = None) -> str:
        label = ""
        if isinstance(spec, str):
            spec, colon, label = spec.partition(":")
            name, label = name or spec.strip(), colon + label
            if spec == name and name in metrics:
                return name + label
        metric = functions.resolve(spec, "metric")
        name = name or functions.title(metric)
        if usual.job not in metric.jobs:
            raise ConformalError(f'the metric "{name}" is not for {usual.job}.')
        is_own = isinstance(spec, str) or name not in added
        if name in RESERVED or name.startswith("_") or ":" in name or not is_own:
            raise ConformalError(f'a metric cannot be named "{name}". Give metrics as a dict.')
        metrics[name] = metric
        added.add(name)
        return name + label

    added: set[str] = set()
    listed = study.get("metrics", [])
    if isinstance(listed, Mapping):
        printed = [add(spec, str(name)) for name, spec in listed.items()]
    elif isinstance(listed, list | tuple):
        printed = [add(spec) for spec in listed]
    else:
        raise ConformalError('metrics must be a list, such as ["delay", "f1"].')
    chosen = list(printed)
    curve, asked = None, study.get("curve", {})
    if not isinstance(asked, dict) or (asked and not has_sweep):
        raise ConformalError("curve is a table of x, y and at, and needs a method with a sweep.")
    if has_sweep:
        check_keys(asked, Curve._fields)
        x, y = (
            add(asked.get(key, name)) for key, name in zip("xy", CURVES[usual.job], strict=True)
        )
        at = asked.get("at", [])
        curve = Curve(
            x, y, [as_number("at", one) for one in (at if isinstance(at, list) else [at])]
        )
        printed = printed or [*BESIDE_A_CURVE[usual.job], x, y, "seconds"]
    names = usual.names - {"error"} if f"error:{WORST}" in usual.names else usual.names
    printed = printed or sorted(names, key=lambda name: recorded.index(family_of(name)))
    return Figures(metrics, printed, chosen), curve
