"""Measurements that are a model's probabilities, with a column for each label."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformal_core.data import frames, inputs, named
from conformal_core.plugin import specs
from conformal_core.types import ConformalError, Floats

PROBABILITY = "conformal_core.probability"


def laws(labels: Any, priors: Any, prefix: bool) -> dict[Any, Any]:
    labels = inputs.as_list(labels, len(labels), "labels")
    return {
        label: specs.component(
            PROBABILITY, column=column, classes=len(labels), prior=share, prefix=prefix
        )
        for column, (label, share) in enumerate(zip(labels, _shares(priors, labels), strict=True))
    }


def _shares(priors: Any, labels: list[Any]) -> list[Any]:
    if priors is None:
        return [1.0] * len(labels)
    is_mapping = isinstance(priors, Mapping)
    if is_mapping or (frames.library_of(priors) == "pandas" and priors.ndim == 1):
        shares = dict(priors.items())
        if len(priors) == len(labels) and (keys := named.matched(tuple(labels), list(shares))):
            return [shares[key] for key in keys]
        if is_mapping or not named.are_places(list(shares)):
            raise ConformalError(f"priors must have a share for each of {labels}, not {[*shares]}.")
    return inputs.as_list(priors, len(labels), "priors")


def labels_of(likelihoods: Mapping[Any, Any]) -> named.Names:
    """The label of each column, or none if the measurements are anything else."""
    columns = {getattr(law, "column", None): label for label, law in likelihoods.items()}
    widths = {getattr(law, "classes", None) for law in likelihoods.values()}
    if widths != {len(likelihoods)} or set(columns) != set(range(len(likelihoods))):
        return ()
    return tuple(columns[place] for place in range(len(columns)))


def arranged(
    values: Floats, names: named.Names | None, labels: named.Names
) -> tuple[Floats, named.Names | None]:
    """Columns that are named for the labels, in their order. Other names are handed back."""
    if not (names and labels):
        return values, names
    if len(names) == len(labels) and (found := named.matched(labels, names)):
        return np.ascontiguousarray(values[:, [names.index(name) for name in found]]), None
    places = {str(label): place for place, label in enumerate(labels)}
    is_astray = any(places.get(str(name), place) != place for place, name in enumerate(names))
    if is_astray and not named.are_places(names):
        raise ConformalError(f"Expected a column for each of {list(labels)}, not {list(names)}.")
    return values, names
