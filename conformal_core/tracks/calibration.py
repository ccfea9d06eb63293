"""The labelled tracks' scores, in one stratum for each category and kind of answer."""

import math
from typing import Any, NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.data.recent import Recent
from conformal_core.inference.ranks import SCORES, TOTAL, Bag, Tree, clamp, count_below
from conformal_core.state.validation import floats, indices, require
from conformal_core.tracks.labelling import Weights
from conformal_core.types import Floats, Ints

P_VALUES = ("finite", "paper", "smoothed")
FINITE, PAPER, SMOOTHED = range(3)
ALL = 2**62


class Calibration(NamedTuple):
    """A stratum's number is its category times the number of kinds, plus its kind."""

    largest: Bag  # each track's score as a live one's is ranked against it
    final: Bag | None  # as a whole one's is, for an anytime measure
    numbers: Recent  # of the tracks

    @classmethod
    def of(
        cls, largest: Floats, final: Floats | None, strata: Ints, numbers: Ints
    ) -> "Calibration":
        return cls(
            Bag(largest, strata), None if final is None else Bag(final, strata), Recent.of(numbers)
        )

    @property
    def size(self) -> int:
        return self.numbers.size

    def contents(self, is_early: bool) -> tuple[Floats, Ints]:
        return (self.largest if is_early else self.final or self.largest).contents(self.size)

    def since(self, number: int) -> "Calibration":
        """Of the tracks from this one on."""
        is_kept, (largest, strata) = self.numbers.values >= number, self.contents(True)
        final = self.contents(False)[0][is_kept] if self.final else None
        return Calibration.of(
            largest[is_kept], final, strata[is_kept], self.numbers.values[is_kept]
        )

    def saved(self) -> dict[str, Any]:
        scores, strata = self.contents(True)
        final = self.contents(False)[0] if self.final else None
        return {"scores": scores, "final": final, "strata": strata, "numbers": self.numbers.values}

    def restored(self, saved: dict[str, Any], strata: int) -> "Calibration":
        scores, final = floats(saved["scores"]), floats(saved["final"]) if self.final else None
        require(final is None or len(final) == len(scores), "scores")
        numbers = indices(saved["numbers"], len(scores), 2**44)
        return Calibration.of(scores, final, indices(saved["strata"], len(scores), strata), numbers)


class Reference(NamedTuple):
    """The scores that a track is ranked against."""

    tree: Tree
    size: int  # only so many of its first scores count
    form: int  # of p-value


class Candidate(NamedTuple):
    """A track with one of its possible labels."""

    score: float
    label: int
    category: int
    draw: float  # uniform, for smoothing


def fewest_tracks(epsilon: float) -> int:
    """The fewest calibration tracks with which a p-value can be as low as `epsilon`."""
    return math.ceil(1 / epsilon - 1e-9) - 1


@helper
def p_value(reference: Reference, weights: Weights, candidate: Candidate) -> tuple[float, bool]:
    """The p-value, and whether no calibration track has as large a score."""
    tree, score, kinds = reference.tree, clamp(candidate.score), len(weights.by_kind)
    share = candidate.draw if reference.form == SMOOTHED else 1.0  # of ties, the track's own too
    count = total = plain = weighted = 0.0
    for stratum in range(
        candidate.category * kinds, min((candidate.category + 1) * kinds, len(tree.roots))
    ):
        size = tree.roots[stratum, TOTAL]
        if size > 0:
            stranger = size - count_below(tree, score, stratum)
            if reference.form == SMOOTHED:
                above = size - count_below(tree, np.nextafter(score, np.inf), stratum)
                stranger = above + share * (stranger - above)
            weight = weights.by_kind[stratum % kinds]
            count, plain = count + size, plain + stranger
            total, weighted = total + weight * size, weighted + weight * stranger
    for later in range(min(reference.size, tree.filled[SCORES]), tree.filled[SCORES]):
        stratum = int(tree.categories[later])
        if stratum // kinds == candidate.category:
            stranger = (tree.scores[later] > score) + share * (tree.scores[later] == score)
            weight = weights.by_kind[stratum % kinds]
            count, plain = count - 1, plain - stranger
            total, weighted = total - weight, weighted - weight * stranger
    if reference.form == PAPER and not count:
        return 1.0, True
    # The track's own weight matters only if its answer misses this label, so it gets a miss's.
    own = 0.0 if reference.form == PAPER else 1.0
    miss = own * weights.of_miss[candidate.label]
    p = (weighted + share * miss) / (total + miss)
    if weights.is_hedged[0]:
        p = max(p, (plain + share * own) / (count + own))
    return p, plain < 1e-9
