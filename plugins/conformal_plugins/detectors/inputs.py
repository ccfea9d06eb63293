"""What several rivals need before they start."""

import importlib
from typing import Any

import numpy as np

import conformal_core as cc


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        cure = 'pip install "conformal-core[rivals]"'
        raise cc.ConformalError(f"it needs {name.partition('.')[0]}: {cure}.") from error


def columns(values: Any) -> cc.Floats:
    """(columns, rows). A rival for one series watches each column apart."""
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "biuf":
        raise cc.ConformalError("it takes only numbers.")
    return np.ascontiguousarray(numbers.reshape(len(numbers), -1).T, np.float64)
