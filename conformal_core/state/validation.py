"""What a saved part must satisfy before any kernel sees it."""

from typing import Any

import numpy as np

from conformal_core.types import ConformalError, Floats, Ints


def require(condition: Any, part: str) -> None:
    if not condition:
        raise ConformalError(f"it is damaged (bad {part}).")


def count(value: Any) -> int:
    require(type(value) is int and 0 <= value < 2**44, "count")
    return int(value)


def floats(value: Any, dimensions: int = 1) -> Floats:
    require(value.dtype == np.float64 and value.ndim == dimensions, "array")
    require(np.isfinite(value).all(), "numbers")
    return np.asarray(value)


def indices(value: Any, length: int, limit: int) -> Ints:
    require(value.dtype == np.int64 and value.shape == (length,), "array")
    require(((value >= 0) & (value < limit)).all(), "indices")
    return np.asarray(value)
