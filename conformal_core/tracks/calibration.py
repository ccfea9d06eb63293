"""The labelled tracks' scores, in one stratum for each category and kind of answer."""

import math
from typing import Any, NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.inference.ranks import TOTAL, Bag, Tree, clamp, count_below
from conformal_core.state.validation import floats, indices
from conformal_core.tracks.labelling import Weights
from conformal_core.types import Floats, Ints

P_VALUES = ("finite", "paper", "smoothed")
FINITE, PAPER, SMOOTHED = range(3)


class Calibration(NamedTuple):
    """A stratum's number is its category times the number of kinds, plus its kind."""

    bag: Bag
    size: int

    @classmethod
    def of(cls, scores: Floats, strata: Ints) -> "Calibration":
        return cls(Bag(scores, strata), len(scores))

    def contents(self) -> tuple[Floats, Ints]:
        return self.bag.contents(self.size)

    def saved(self) -> dict[str, Any]:
        scores, strata = self.contents()
        return {"scores": scores, "strata": strata}

    @classmethod
    def restored(cls, saved: dict[str, Any], strata: int) -> "Calibration":
        scores = floats(saved["scores"])
        return cls.of(scores, indices(saved["strata"], len(scores), strata))


class Candidate(NamedTuple):
    """A track with one of its possible labels."""

    score: float
    category: int
    draw: float  # uniform, for smoothing


def fewest_tracks(epsilon: float) -> int:
    """The fewest calibration tracks with which a p-value can be as low as `epsilon`."""
    return math.ceil(1 / epsilon - 1e-9) - 1


@helper
def p_value(tree: Tree, weights: Weights, candidate: Candidate, form: int) -> float:
    score, kinds = clamp(candidate.score), len(weights.by_kind)
    count = total = plain = weighted = 0.0
    for kind in range(kinds):
        stratum = candidate.category * kinds + kind
        size = tree.roots[stratum, TOTAL]
        if size > 0:
            stranger = size - count_below(tree, score, stratum)
            if form == SMOOTHED:
                above = size - count_below(tree, np.nextafter(score, np.inf), stratum)
                stranger = above + candidate.draw * (stranger - above)
            count += size
            plain += stranger
            total += weights.by_kind[kind] * size
            weighted += weights.by_kind[kind] * stranger
    if count > 0:  # in units of a typical weight, which is what the new track is given
        weighted *= count / total
    stranger = max(weighted, plain) if weights.is_hedged[0] else weighted
    if form == PAPER:
        return stranger / count if count else 1.0
    return (stranger + (candidate.draw if form == SMOOTHED else 1.0)) / (count + 1)
