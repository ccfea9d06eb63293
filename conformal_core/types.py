"""The array types that every module shares, and the errors."""

import difflib
import functools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
FLOAT = np.dtype(np.float64)
State = dict[str, NDArray[Any]]


class ConformalError(ValueError):
    """Bad input, settings, state or plugin. The message names the cause and the place."""


def unknown(what: str, name: object, choices: Iterable[object]) -> ConformalError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    names = [str(choice) for choice in choices]
    typed = str(name)[:200]
    nearest = difflib.get_close_matches(typed, names, 1, 0.5)
    nearest = nearest or [choice for choice in names if typed and choice.startswith(typed)]
    hint = f' Did you mean "{nearest[0]}"?' if nearest else ""
    listed = ", ".join(names[:40]) or "none"
    return ConformalError(f'Unknown {what} "{typed}".{hint} Choices: {listed}.')


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def name_of(plugin: type) -> str:
    """A plugin's own `name`, or its class name in snake case."""
    name = vars(plugin).get("name")
    if isinstance(name, str):
        return name
    return _snake_case(plugin.__name__)


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def blame(plugin: object, error: Exception) -> ConformalError:
    """Restate what went wrong inside a plugin, with the plugin's name."""
    if isinstance(error, NotImplementedError):
        cause = "it lacks an optional method that this use needs (sample, quantile or fit)."
    else:
        cause = str(error) if isinstance(error, ConformalError) else repr(error)
    return ConformalError(f'Plugin "{name_of(type(plugin))}": {cause}')


def checked(output: Any, count: int) -> Floats:
    """A plugin's output as `count` floats, none of them NaN."""
    values = np.ascontiguousarray(output, FLOAT)
    if values.ndim != 1 or len(values) != count:
        raise ConformalError(f"it returned shape {np.shape(output)}, where ({count},) is needed.")
    # argmin stops at NaN, and one value needs no search.
    if count and (smallest := values.item(count - 1 and values.argmin())) != smallest:
        raise ConformalError(f"it returned NaN at position {values.argmin()} of its batch.")
    return values
