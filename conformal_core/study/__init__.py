"""Compare methods on the same data: `compare("study.toml")` returns a `Comparison`."""

import pkgutil
from typing import TYPE_CHECKING, Any

from conformal_core.study.benchmark import likelihood_ratio_benchmark
from conformal_core.study.estimates import Estimate
from conformal_core.study.interfaces import (
    Context,
    Detector,
    Figure,
    Metric,
    Predictor,
    Ratio,
    Scenario,
    Stream,
    StreamOutcome,
    TrackOutcome,
    TrackSet,
)
from conformal_core.study.reading import log_ratio_laws, read_marks, read_table, read_tracks

if TYPE_CHECKING:
    from conformal_core.study.comparison import Comparison, compare
    from conformal_core.study.shipped import reproduce

__all__ = [
    "Comparison",
    "Context",
    "Detector",
    "Estimate",
    "Figure",
    "Metric",
    "Predictor",
    "Ratio",
    "Scenario",
    "Stream",
    "StreamOutcome",
    "TrackOutcome",
    "TrackSet",
    "compare",
    "likelihood_ratio_benchmark",
    "log_ratio_laws",
    "read_marks",
    "read_table",
    "read_tracks",
    "reproduce",
]

# Every program loads the plugins, which import this. So what runs a study waits for its first use.
LATER = {"Comparison": "comparison", "compare": "comparison", "reproduce": "shipped"}


def __getattr__(name: str) -> Any:
    if name not in LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{LATER[name]}:{name}")
