"""What a classifier can promise, and what it still lacks, at one moment."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np

from conformal_core.inference.ranks import Bag
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.tracks.calibration import P_VALUES, Candidate, Reference, fewest_tracks, p_value
from conformal_core.tracks.labelling import SIZES, Weights
from conformal_core.tracks.settings import ClassifierSettings
from conformal_core.tracks.state import CalibrationState
from conformal_core.types import Floats, Ints, counted


class Thresholds(NamedTuple):
    """The first label is in the set if its score is at most a, and the second if minus its
    score is at least b. For the paper's measures, both of those are S."""

    a: float
    b: float


class Standing(NamedTuple):
    """A copy of the calibration that stays as it is while the classifier goes on."""

    config: ClassifierSettings
    measure: NonconformityMeasure
    categories: list[Any]
    scores: Floats
    strata: Ints
    weights: Weights

    @classmethod
    def of(
        cls, config: ClassifierSettings, state: CalibrationState, is_early: bool = False
    ) -> "Standing":
        scores, strata = state.calibration.contents(is_early)
        names, weights = state.categories.names, state.labelling.weights
        return cls(config, state.refitting.measure, names, scores, strata, weights)

    @property
    def needed(self) -> dict[Any, int]:
        epsilon, kinds = self.config.epsilon, len(self.weights.by_kind)
        sizes = np.bincount(self.strata // kinds, minlength=len(self.categories))
        lacking = {}
        for category, size in zip(self.categories, sizes.tolist(), strict=True):
            parts = (category, *category) if isinstance(category, tuple) else (category,)
            rates = [epsilon[part] for part in parts if part in epsilon]
            lacking[category] = fewest_tracks(min(rates or epsilon.values())) - size
        lacking = lacking or {label: fewest_tracks(rate) for label, rate in epsilon.items()}
        return {category: count for category, count in lacking.items() if count > 0}

    @property
    def thresholds(self) -> Thresholds | None:
        labels, names = list(self.config.epsilon), self.categories
        if len(labels) != 2 or (len(names) > 1 and set(names) != set(labels)):
            return None
        strata = (len(names) or 1) * len(self.weights.by_kind)
        tree = Bag(self.scores, self.strata).tree(len(self.scores), 0, strata)
        scores = [-math.inf, *np.sort(self.scores).tolist(), math.inf]
        reference = Reference(tree, len(self.scores), P_VALUES.index(self.config.p_value))

        def limit(label: Any) -> float:
            category = names.index(label) if label in names else 0

            def is_ruled_out(score: float) -> bool:
                candidate = Candidate(score, labels.index(label), category, 1.0)
                p, _ = p_value(reference, self.weights, candidate)
                return bool(p <= self.config.epsilon[label])

            return float(scores[bisect.bisect(scores, False, key=is_ruled_out) - 1])

        first, second = labels
        return Thresholds(limit(first), -limit(second))


def caveats(state: CalibrationState, labels: list[Any]) -> list[str]:
    return [
        f"None of the last {count:.0f} {SIZES[kind % len(SIZES)]} answers with the best label "
        f"{labels[kind // len(SIZES)]!r} was labelled, so their errors are unseen. "
        "Label a random share of all tracks (see audit)."
        for kind, count in enumerate(state.labelling.unlabelled_runs().tolist())
        if count
    ]


def shortfalls(needed: dict[Any, int]) -> list[str]:
    return [
        f"{category!r} needs {counted(count, 'more labelled track')}, or stays in every set."
        for category, count in needed.items()
    ]
