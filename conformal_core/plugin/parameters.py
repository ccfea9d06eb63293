"""Validated attrs fields for plugins' parameters. A field with no default is required."""

import math
import numbers as abstract
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from conformal_core.types import ConformalError

BOUNDS: dict[str, Callable[[float, float], bool]] = {
    "above": lambda value, bound: value > bound,
    "at_least": lambda value, bound: value >= bound,
    "below": lambda value, bound: value < bound,
    "at_most": lambda value, bound: value <= bound,
}


def as_number(name: str, value: Any, whole: bool = False, **bounds: float) -> Any:
    """`value` as a finite float, or an int if `whole`, within the bounds."""
    is_real = type(value) in (int, float) or (
        isinstance(value, abstract.Real) and not isinstance(value, bool)
    )
    if (
        is_real
        and -1e308 < value < 1e308
        and (not whole or value == math.floor(value))
        and all(BOUNDS[side](value, bound) for side, bound in bounds.items())
    ):
        return int(value) if whole else float(value)
    limits = " and ".join(f"{side.replace('_', ' ')} {bound:,}" for side, bound in bounds.items())
    wanted = f"{'a whole number' if whole else 'a number'} {limits}".strip()
    raise ConformalError(f"{name} must be {wanted}, not {value!r:.80}.")


def number(default: Any = attrs.NOTHING, **bounds: float) -> Any:
    """A finite float. Bounds are `above`, `at_least`, `below` and `at_most`."""
    return _field(default, lambda name, value: as_number(name, value, False, **bounds))


def integer(default: Any = attrs.NOTHING, **bounds: float) -> Any:
    """A whole number, with bounds as for `number`."""

    def convert(name: str, value: Any) -> int:
        if abs(whole := as_number(name, value, True, **bounds)) >= 2**62:  # kernels hold 64 bits
            raise ConformalError(f"{name} is too large.")
        return int(whole)

    return _field(default, convert)


def seed() -> Any:
    """A whole number of any size, 0 by default."""
    return _field(0, lambda name, value: as_number(name, value, True))


def numbers(default: Any = attrs.NOTHING, **bounds: float) -> Any:
    """A tuple of finite floats, with bounds as for `number`."""

    def convert(name: str, values: Any) -> tuple[float, ...]:
        if not isinstance(values, list | tuple | np.ndarray) or (default != () and not len(values)):
            raise ConformalError(f"{name} must be a list of numbers, not {values!r:.80}.")
        return tuple(as_number(f"each of {name}", value, False, **bounds) for value in values)

    return _field(default, convert)


def flag(default: bool) -> Any:
    """True or False."""

    def convert(name: str, value: Any) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise ConformalError(f"{name} must be True or False, not {value!r:.80}.")
        return bool(value)

    return _field(default, convert)


def array() -> Any:
    """A float array that `fit` fills in, and None until then."""

    def convert(name: str, value: Any) -> Any:
        values = np.array(value, np.float64, order="C")
        if not np.isfinite(values).all():
            raise ConformalError(f"{name} must hold finite numbers.")
        return values

    return _field(None, convert, eq=attrs.cmp_using(eq=np.array_equal), hash=False)


def arrays() -> Any:
    """A dict of numeric arrays that `fit` fills in, and None until then."""

    def convert(name: str, value: Any) -> Any:
        found = {key: np.array(part, order="C") for key, part in value.items()}
        if not all(np.isfinite(part).all() for part in found.values()):
            raise ConformalError(f"{name} must hold finite numbers.")
        return found

    def are_equal(one: Any, other: Any) -> bool:
        one, other = one or {}, other or {}
        return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)

    return _field(None, convert, eq=attrs.cmp_using(eq=are_equal), hash=False, repr=False)


def _field(default: Any, convert: Callable[[str, Any], Any], **options: Any) -> Any:
    def converter(value: Any, field: Any) -> Any:
        return None if value is None and default is None else convert(field.name, value)

    return attrs.field(
        default=default, converter=attrs.Converter(converter, takes_field=True), **options
    )
