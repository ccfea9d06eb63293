"""Sample data and comparisons that the checks share."""

import copy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.plugin import specs
from conformal_core.state import archive
from conformal_core.state.codec import Encoder
from conformal_core.types import Ints

COUNT = 240


class Failure(AssertionError):
    """A plugin breaks a rule that the guarantees or saved state rest on."""


def expect(condition: Any, fault: str) -> None:
    if not condition:
        raise Failure(fault)


def agree(first: Any, second: Any) -> bool:
    """Equal but for rounding, which a model's matrix products cannot avoid."""
    return np.shape(first) == np.shape(second) and np.allclose(first, second, 1e-10, 1e-12)


def laws(features: int = 1) -> tuple[Any, ...]:
    if features == 1:
        return tuple(specs.component("conformal_core.gaussian", mean=mean) for mean in (0, 1))
    name, covariance = "conformal_core.multivariate_gaussian", np.eye(features)
    return tuple(specs.component(name, mean=[m] * features, covariance=covariance) for m in (0, 1))


def sample(shape: str, seed: int = 0) -> tuple[Tracks, Ints]:
    """Labelled "tracks", "values" or "vectors", with groups."""
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(2, size=COUNT), rng.integers(3, size=COUNT)
    lengths = rng.integers(1, 25, COUNT) if shape == "tracks" else np.ones(COUNT, np.int64)
    values = rng.normal(labels.repeat(lengths))
    if shape == "vectors":
        values = np.column_stack([values, rng.normal(labels)])
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    seen = None if shape == "tracks" else labels
    return Tracks(values, offsets, laws(values.ndim), seen, groups), labels


def expect_independence(output: Callable[[Ints], Any], count: int, what: str) -> None:
    """`output` gives one result for each chosen item, whatever else is in the batch."""
    whole = np.asarray(output(np.arange(count)))
    expect(whole.shape == (count,), f"It returned shape {whole.shape} for a batch of {count}.")
    same = agree if whole.dtype.kind == "f" else np.array_equal
    order = np.random.default_rng(1).permutation(count)
    expect(same(output(order), whole[order]), f"A {what} depends on the order of its batch.")
    for chunk in np.split(np.arange(count), [1, 2, 5, 40]):
        expect(same(output(chunk), whole[chunk]), f"A {what} depends on what else is in its batch.")


def expect_resumption(owner: archive.Saveable, carry_on: Callable[[Any], Any]) -> None:
    """A saved and a copied owner go on just as the original does."""
    (encoder := Encoder()).encode([owner.config.arguments(), owner.saved()])
    for model in encoder.models:
        expect(
            any(model is part for part in _parts(owner)),
            f"Its state holds a {type(model).__name__}, and only numeric arrays can be saved.",
        )
    with tempfile.TemporaryDirectory() as folder:
        owner.save(path := Path(folder, "state"))
        twins = archive.load(path, encoder.models), copy.deepcopy(owner)
    expected = carry_on(owner)
    for twin in twins:
        expect(
            np.array_equal(carry_on(twin), expected),
            "It goes on differently after saving, so it keeps something outside its state.",
        )


def _parts(owner: archive.Saveable) -> list[Any]:
    """The plugins and their parameters, which a user can pass again at load."""
    plugins = list(specs.within([owner.config.arguments(), getattr(owner, "measure", None)]))
    return [
        *plugins,
        *(value for plugin in plugins for value in specs.parameters_of(plugin).values()),
    ]
