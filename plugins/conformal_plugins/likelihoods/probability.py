from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

import conformal_core as cc

SMALLEST = 1e-12  # no single measurement rules a class out


@attrs.frozen
class Probability(cc.Likelihood):
    """For measurements that are a model's class probabilities: log(x[column] / prior).

    With `prefix`, each row is the model's view of the track so far, and not of one measurement.
    `TrackClassifier.from_probabilities` gives one to each label.
    """

    column: int = cc.integer(0, at_least=0)
    classes: int = cc.integer(2, at_least=2)
    prior: float = cc.number(1.0, above=0)
    prefix: bool = cc.flag(False)

    def __attrs_post_init__(self) -> None:
        if self.column >= self.classes:
            raise cc.ConformalError("column must be below classes.")

    @property
    def features(self) -> int:
        return self.classes

    @property
    def is_cumulative(self) -> bool:
        return self.prefix

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return np.log(np.maximum(values[:, self.column], SMALLEST) / self.prior)

    @classmethod
    def log_densities(cls, likelihoods: Sequence[Self], values: cc.Floats) -> list[cc.Floats]:
        if (is_outside := np.abs(values - 0.5) > 0.500001).any():
            raise cc.ConformalError(f"{values[is_outside][0]} is not a probability.")
        return [likelihood.log_density(values) for likelihood in likelihoods]
