"""Let a plain function stand in for a scenario, a rival or a metric."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import attrs
import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.reading import split
from conformal_core.interfaces import Component
from conformal_core.plugin import specs
from conformal_core.study.interfaces import (
    Context,
    Detector,
    Figure,
    Metric,
    Predictor,
    Scenario,
    Stream,
    TrackSet,
)
from conformal_core.types import Bools, ConformalError, Ints, name_of


@attrs.frozen
class Function:
    function: Callable[..., Any]
    keywords: dict[str, Any] = attrs.Factory(dict)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments, **self.keywords)


class ScenarioFunction(Function, Scenario):
    def draw(self, rng: np.random.Generator) -> Stream | TrackSet:
        drawn = self(rng)
        if isinstance(drawn, Stream | TrackSet):
            return drawn
        return Stream(*drawn) if isinstance(drawn, tuple) else Stream(drawn)


class DetectorFunction(Function, Detector):
    def detect(self, values: Any, context: Context) -> Iterable[int]:
        rows: Iterable[int] = self(values)
        return rows


class PredictorFunction(Function, Predictor):
    def sets(self, train: Tracks, labels: Ints, tracks: Tracks, epsilon: float) -> Bools:
        return np.asarray(self(split(train), labels, split(tracks), epsilon))


class MetricFunction(Function, Metric):
    def of(self, outcome: Any) -> Figure:
        figure: Figure = self(outcome)
        return figure


WRAPPERS = {
    "scenario": ScenarioFunction,
    "detector": DetectorFunction,
    "predictor": PredictorFunction,
    "metric": MetricFunction,
}


def is_function(spec: Any) -> bool:
    is_plugin = issubclass(spec if isinstance(spec, type) else type(spec), Component)
    return callable(spec) and not is_plugin


def resolve(spec: Any, kind: str) -> Any:
    """As `specs.resolve`, and for the kinds here also from a function."""
    if kind in WRAPPERS and is_function(spec):
        return WRAPPERS[kind](spec)
    return specs.resolve(spec, kind)


def title(plugin: Any) -> str:
    """The name of a plugin, or of a function."""
    own = plugin.function if isinstance(plugin, Function) else plugin
    if is_function(own):
        return str(getattr(getattr(own, "func", own), "__name__", type(own).__name__))
    return name_of(own if isinstance(own, type) else type(own))


def blamed(kind: str, plugin: Any, error: Exception) -> ConformalError:
    cause = str(error) if isinstance(error, ConformalError) else repr(error)
    return ConformalError(f'{kind} "{title(plugin)}": {cause}')


def parameters(plugin: Any) -> dict[str, inspect.Parameter]:
    """Those that a study may set, of a plugin or its class."""
    if isinstance(plugin, Function):
        return dict(list(inspect.signature(plugin.function).parameters.items())[1:])
    return dict(specs.signature(plugin if isinstance(plugin, type) else type(plugin)).parameters)


def with_parameters(plugin: Any, given: dict[str, Any]) -> Any:
    if isinstance(plugin, Function):
        return type(plugin)(plugin.function, plugin.keywords | given)
    if isinstance(plugin, type):
        return specs.build(plugin, [], given)
    return specs.build(type(plugin), [], specs.parameters_of(plugin) | given) if given else plugin
