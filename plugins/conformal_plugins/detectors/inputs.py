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


def one_column(values: Any) -> cc.Floats:
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "biuf" or numbers.size != len(numbers):
        raise cc.ConformalError("it takes one column of numbers.")
    return numbers.astype(np.float64).ravel()
