"""Keep the long-run error at ε where ranks alone cannot, by tracking each category's excess.

A category's debt is its errors less ε for each labelled track, and never below 0. Past an
allowance its p-values are raised, which can only add labels, so every exact bound still holds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.state.validation import count, floats, require
from conformal_core.types import Floats

RATE = 0.1  # of the log of a p-value, for each error too many
ALLOWANCE = 4.0  # errors too many, which chance often brings
TOLERANCE = 0.1  # without it, chance alone would use up the allowance in the end
MOST = 30.0  # errors that are remembered


class Debts(NamedTuple):
    by_category: Floats
    allowance: float  # infinite while nothing is tracked
    tolerance: float  # the share of ε by which the error may pass it


class Tracking(NamedTuple):
    debts: Floats = np.zeros(0)
    decided: int = 0  # labelled live tracks that had been decided
    cut: int = 0  # those of them that got no measurement afterwards

    @property
    def is_cut_off(self) -> bool:
        """Whether tracks are stopped once decided, which leaves their scores too low."""
        return self.cut >= 5 + self.decided / 4

    def for_step(self, categories: int, is_learning: bool, has_drifted: bool) -> Debts:
        debts = np.zeros(max(categories, 1))
        debts[: len(self.debts)] = self.debts
        if self.is_cut_off or has_drifted:  # what has moved once may be moving still
            return Debts(debts, 0.0, 0.0)
        return Debts(debts, ALLOWANCE if is_learning else math.inf, TOLERANCE)

    def saved(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def restored(cls, saved: dict[str, Any], categories: int) -> "Tracking":
        require(len(floats(saved["debts"])) <= max(categories, 1), "debts")
        return cls(saved["debts"], count(saved["decided"]), count(saved["cut"]))


@helper
def inflation(debts: Debts, category: int) -> float:
    beyond = debts.by_category[category] - debts.allowance
    return math.exp(RATE * beyond) if beyond > 0 else 1.0


@helper
def count_outcome(debts: Debts, category: int, excess: float) -> None:
    if debts.allowance < np.inf:
        debts.by_category[category] = min(max(debts.by_category[category] + excess, 0.0), MOST)
