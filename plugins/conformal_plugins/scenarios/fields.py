"""Parameters, and small steps, that several scenarios share."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

import conformal_core as cc

MOST_VALUES = 10**8
ONLY_TIES = "For a file, seeds vary only the random tie-breaks, and not the data."


def listed(convert: Callable[[Any], Any]) -> Any:
    """A tuple, from a list or from one item."""

    def converter(items: Any) -> tuple[Any, ...]:
        several = items if isinstance(items, list | tuple | range | np.ndarray) else [items]
        return tuple(convert(item) for item in several if item is not None)

    return attrs.field(default=(), converter=converter)


def law(spec: Any) -> Any:
    return None if spec is None else cc.resolve(spec, "likelihood")


def laws(specs: Any) -> dict[Any, cc.Likelihood]:
    if not isinstance(specs, dict):
        raise cc.ConformalError(
            f"expected a table of a likelihood for each label, not {specs!r:.80}."
        )
    return {label: law(spec) for label, spec in specs.items()}


def row(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise cc.ConformalError(f"expected a whole number of at least 1, not {value!r:.80}.")
    return int(value)


def changes_of(change: int | None, changes: tuple[int, ...], length: int) -> list[int]:
    if change and changes:
        raise cc.ConformalError("give change or changes, not both.")
    found = [change] if change else list(changes)
    if found != sorted(set(found)):
        raise cc.ConformalError(f"changes must rise, and {found} do not.")
    if found and found[-1] >= length:
        raise cc.ConformalError(f"change ({found[-1]}) must be below length ({length}).")
    return found


def check_size(tracks: int, length: int) -> None:
    if tracks * length > MOST_VALUES:
        raise cc.ConformalError(f"tracks · length is at most {MOST_VALUES:,}.")


def loaded(read: Callable[[Any], Any]) -> Any:
    """What a scenario reads when it is built. It travels along, so workers need no files."""
    return attrs.field(init=False, eq=False, repr=False, default=attrs.Factory(read, True))


def as_values(table: Any) -> Any:
    """A polars frame of numbers as an array. One with text stays as it is."""
    if not all(kind.is_numeric() for kind in table.dtypes):
        return table
    values = table.to_numpy().astype(np.float64)
    return values[:, 0] if table.width == 1 else values


def autoregression(rng: np.random.Generator, coefficient: float, length: int) -> cc.Floats:
    """Stationary and normal, with unit variance."""
    values = rng.normal(size=length)
    _recur(values, coefficient)
    return values


@cc.helper
def _recur(values: cc.Floats, coefficient: float) -> None:
    for i in range(1, len(values)):
        values[i] = coefficient * values[i - 1] + (1 - coefficient**2) ** 0.5 * values[i]
