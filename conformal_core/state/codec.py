"""Python values as JSON, with arrays, plugins and users' models held by reference."""

import datetime
import decimal
import enum
import importlib
import inspect
import math
import uuid
import zipfile
import zoneinfo
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal_core.interfaces import Component
from conformal_core.plugin import specs
from conformal_core.plugin.registry import registry
from conformal_core.types import ConformalError

# Types that ids, labels and groups come in, and how to read each back from its `str`.
AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
    "zone": (zoneinfo.ZoneInfo, zoneinfo.ZoneInfo),
}


class Composite(NamedTuple):
    """How to take a value apart, and to build it from those parts."""

    parts: Callable[[Any], list[Any]]
    build: Callable[..., Any]


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _interval(left: Any, right: Any, closed: str) -> Any:
    return _pandas().Interval(*_pandas().Index([left, right]), closed)  # the ends in pandas' types


# By the name of the type, so that pandas is imported only for a state that holds one of its own.
AS_PARTS = {
    "datetime.timedelta": Composite(
        lambda span: [span.days, span.seconds, span.microseconds], datetime.timedelta
    ),
    "datetime.timezone": Composite(lambda zone: [zone.utcoffset(None)], datetime.timezone),
    "pandas.Timedelta": Composite(
        lambda span: [span.isoformat()], lambda text: _pandas().Timedelta(text)
    ),
    "pandas.Period": Composite(
        lambda period: [period.ordinal, period.freqstr],
        lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    ),
    "pandas.Interval": Composite(lambda band: [band.left, band.right, band.closed], _interval),
}


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.models: list[Any] = []

    def encode(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) in (str, int, bool, type(None)) or (
            type(value) is float and math.isfinite(value)
        ):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"$": "tuple", "items": self.encode(list(value))}
        if isinstance(value, dict):
            if all(type(key) is str and key != "$" for key in value):
                return {key: self.encode(item) for key, item in value.items()}
            return {"$": "dict", "items": self.encode([list(pair) for pair in value.items()])}
        if isinstance(value, bytes):
            return {"$": "bytes", "text": value.hex()}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufmM":
            self.arrays.append(stored := value.astype(value.dtype.newbyteorder("<"), copy=False))
            number = len(self.arrays) - 1
            return {"$": "array", "number": number, "dtype": stored.dtype.str, "shape": value.shape}
        if isinstance(value, Component) and (entry := registry().entry_of(type(value))):
            parameters = self.encode(specs.parameters_of(value))
            described = {"name": entry.qualified, "kind": entry.kind, "version": entry.version}
            return {"$": "plugin", **described, "parameters": parameters}
        tag = f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
        if tag in AS_PARTS:
            return {"$": tag, "parts": self.encode(AS_PARTS[tag].parts(value))}
        for tag, (known, _) in AS_TEXT.items():
            if isinstance(value, known):
                return {"$": tag, "text": str(value)}
        kind = _kind(value)
        if kind != type(value).__name__:  # equal labels are one label
            value = next((model for model in self.models if _kind(model) == kind), value)
        if not any(model is value for model in self.models):
            self.models.append(value)
        alike = [model for model in self.models if _kind(model) == kind]
        return {"$": "model", "number": [*map(id, alike)].index(id(value)), "type": kind}


def _kind(model: Any) -> str:
    """What a passed object must match: its value if it is a label of some sort, else its class."""
    is_label = isinstance(model, enum.Enum) or (
        isinstance(model, Hashable) and inspect.getattr_static(model, "__eq__") is not object.__eq__
    )
    return repr(model) if is_label and not isinstance(model, Component) else type(model).__name__


class Decoder:
    def __init__(self, archive: zipfile.ZipFile, models: Sequence[Any]) -> None:
        self.archive = archive
        self.models = list(models)
        self.unread = set(archive.namelist())

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self.decode(item) for item in value]
            case {"$": "tuple", "items": items}:
                return tuple(self.decode(items))
            case {"$": "dict", "items": items}:
                return dict(self.decode(items))
            case {"$": "bytes", "text": text}:
                return bytes.fromhex(text)
            case {"$": "array", "number": number, "dtype": dtype, "shape": shape}:
                self.unread.remove(name := f"arrays/{number}")  # once each, or size has no limit
                return np.frombuffer(self.archive.read(name), dtype).reshape(shape).copy()
            case {"$": "plugin", "name": name, "kind": kind, "parameters": parameters}:
                return specs.build(self._plugin(name, kind), [], self.decode(parameters))
            case {"$": "model", "number": number, "type": kind}:
                alike = [model for model in self.models if _kind(model) == kind]
                if number >= len(alike):
                    raise ConformalError(
                        f"{kind} could not be stored without pickle. Pass it again, with any "
                        "others in their first order: load(path, models=[...])."
                    )
                return alike[number]
            case {"$": tag, "parts": parts}:
                return AS_PARTS[tag].build(*self.decode(parts))
            case {"$": tag, "text": text}:
                return AS_TEXT[tag][1](text)
            case dict():
                return {key: self.decode(item) for key, item in value.items()}
        return value

    def _plugin(self, name: str, kind: str) -> type:
        try:
            return registry().find(name, kind).plugin
        except ConformalError as error:
            package, _, short = name.partition(".")
            failed = (why for who, why in registry().failures.items() if who.startswith(package))
            cause = next(failed, "Install or register it first.")
            raise ConformalError(
                f'it needs the plugin "{short}" from {package}. {cause}'
            ) from error
