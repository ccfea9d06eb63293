"""Expand one table of a study into its variants, and fill in their {placeholders}."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from conformal_core.interfaces import Component
from conformal_core.plugin.specs import describe
from conformal_core.study.functions import is_function, title
from conformal_core.types import ConformalError, unknown

MOST_RUNS = 10**6
TOO_MANY = f"a study may have at most {MOST_RUNS:,} runs."
NAMING = ["betting", "measure", "detector", "predictor", "after", "scenario"]
Table = dict[str, Any]


class Variant(NamedTuple):
    name: str  # empty if the table gives it none
    curve: str  # the name that all the points of its sweep share
    point: Table  # its values in the grid and the sweep
    fields: Table
    unplaced: Table  # those of `point` that are neither a field nor a placeholder


def axes_of(entry: Table) -> Table:
    """The lists of the grid, and then of any sweep."""
    axes: Table = {}
    for key in "grid", "sweep":
        own = entry.get(key, {})
        if not isinstance(own, dict) or not all(_is_list(values) for values in own.values()):
            raise ConformalError(f"{key} must be a table of lists, such as {{ shift = [0.5, 1] }}.")
        axes |= {name: list(values) for name, values in own.items()}
    if len(entry.get("sweep", {})) > 1:
        raise ConformalError("sweep takes one key. Put the others in grid.")
    if math.prod(map(len, axes.values())) > MOST_RUNS:
        raise ConformalError(TOO_MANY)
    return axes


def expand(entry: Table, variables: Table, keys: list[str]) -> Iterator[Variant]:
    axes, swept = axes_of(entry), list(entry.get("sweep", {}))
    fields = {key: value for key, value in entry.items() if key not in ("name", "grid", "sweep")}
    template = str(entry.get("name", default_name(entry, NAMING, "") if axes else ""))
    is_placeholder = {key: f"{{{key}}}" in str(fields) for key in axes}
    for values in itertools.product(*axes.values()):
        point = dict(zip(axes, values, strict=True))
        fixed = {key: value for key, value in point.items() if key not in swept}
        curve = _named(template, fixed)
        curve = re.sub(r"\s*\w*=?\{\w+\},?\s*", "", curve).replace("()", "") if swept else curve
        yield Variant(
            name=_named(template, point),
            curve=curve,
            point=point,
            fields=fill(fields | {k: point[k] for k in point if k in keys}, variables | point),
            unplaced={k: point[k] for k in point if k not in keys and not is_placeholder[k]},
        )


def fill(value: Any, variables: Table, is_strict: bool = True) -> Any:
    def look_up(found: re.Match[str]) -> Any:
        if is_strict and found[1] not in variables:
            raise unknown("placeholder", found[1], variables)
        return variables.get(found[1], found[0])

    if isinstance(value, dict):
        return {key: fill(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\{(\w+)\}", value):
        return look_up(whole)
    return re.sub(r"\{(\w+)\}", lambda found: str(look_up(found)), value)


def default_name(fields: Table, keys: list[str], otherwise: str) -> str:
    def word(key: str) -> str:
        value = fields[key]
        return f"{key}={value}" if isinstance(value, int | float) else in_words(value)

    return ", ".join(word(key) for key in keys if key in fields) or otherwise


def in_words(value: Any) -> str:
    if is_function(value) or (isinstance(value, type) and issubclass(value, Component)):
        return title(value)
    if isinstance(value, dict):
        listed = ", ".join(f"{key}={item}" for key, item in value.items() if key != "name")
        return f"{value.get('name', '')}({listed})"
    if isinstance(value, list):
        return ", ".join(map(in_words, value))
    return describe(value) if isinstance(value, Component) else " ".join(str(value).split())[:200]


def _named(template: str, point: Table) -> str:
    words = {key: in_words(value) for key, value in point.items()}
    unnamed = [f"{key}={word}" for key, word in words.items() if f"{{{key}}}" not in template]
    return " ".join([str(fill(template, words, is_strict=False)), *unnamed]).strip()


def _is_list(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | dict) and len(values) > 0
