"""Which answers get labels, and the weights that undo that selection.

An answer's kind is its best label and whether the set is empty, single or larger. While every
kind is labelled equally often, all labelled tracks weigh 1. Once the rates clearly differ, each
weighs the inverse of its kind's rate.

Rates also differ when labelling follows the class, the group or the time, and then it is the
unweighted p-value that is right. So both are computed and the larger is used, unless some
single-label answer is always labelled, which only choosing by the answer brings about.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.compiled import helper
from conformal_core.state.validation import floats, require
from conformal_core.types import Bools, Floats

SIZES = ("empty", "single", "multi-label")
POLICIES = ("auto", "blind", "by_answer")
AUTO, BLIND, BY_ANSWER = range(3)
LONG_RUN = 50  # answers of one kind in a row, all labelled or none, that count as a habit
ALWAYS = 0.998
# Only answers up to the latest labelled one count as offered for labelling, so feedback that is
# merely late does not look selective. The last three are as they were at the kind's latest label.
COUNTS = (
    "answered",
    "offered",
    "labelled",
    "offered_then",
    "all_offered_then",
    "all_labelled_then",
)
RECORD = np.dtype([(name, np.float64) for name in COUNTS])


class Weights(NamedTuple):
    by_kind: Floats
    of_miss: Floats  # for each label, the largest weight of an answer that may lack it
    is_hedged: Bools  # (1,): whether the plain p-value is used where it is the larger


class Labelling(NamedTuple):
    """Kernels change these arrays in place, so each call works on a `copy`."""

    policy: int
    counts: NDArray[Any]  # one record for each kind of answer
    weights: Weights

    @classmethod
    def start(cls, labels: int, policy: str) -> "Labelling":
        kinds = len(SIZES) * labels
        weights = Weights(np.ones(kinds), np.ones(labels), np.zeros(1, bool))
        return cls(POLICIES.index(policy), np.zeros(kinds, RECORD), weights)

    def copy(self) -> "Labelling":
        by_kind, of_miss, is_hedged = self.weights
        weights = Weights(by_kind.copy(), of_miss.copy(), is_hedged.copy())
        return Labelling(self.policy, self.counts.copy(), weights)

    def with_label(self, place: int) -> "Labelling":
        places = [place * len(SIZES)] * len(SIZES)
        by_kind, of_miss, is_hedged = self.weights
        weights = Weights(np.insert(by_kind, places, 1), np.append(of_miss, 1), is_hedged.copy())
        _weigh_misses(weights)
        return Labelling(self.policy, np.insert(self.counts, places, np.zeros(1, RECORD)), weights)

    def unlabelled_runs(self) -> Floats:
        """For each kind whose labels have stopped or never began, its answers since; else 0."""
        counts, is_weighted = self.counts, self.weights.by_kind > 1
        if not is_weighted.any():
            return np.zeros(len(counts))
        since = counts["offered"] - counts["offered_then"]
        own_rate = np.maximum(counts["labelled"], 1) / np.maximum(counts["offered_then"], 1)
        others = counts["offered"].sum() - counts["all_offered_then"] - since
        others_labelled = counts["labelled"].sum() - counts["all_labelled_then"]
        expected = since * np.minimum(own_rate, others_labelled / np.maximum(others, 1))
        # Single answers that never get labels are soon no longer given, so their run stays short.
        is_unseen = (counts["labelled"] == 0) & (np.arange(len(counts)) % len(SIZES) == 1)
        is_clear = np.where(is_unseen, expected >= 4, (expected >= 8) & (since >= LONG_RUN))
        return np.where(is_clear & is_weighted, since, 0)

    def saved(self) -> dict[str, Any]:
        weights = {"weights": self.weights.by_kind, "is_hedged": self.weights.is_hedged.item()}
        return {name: self.counts[name].copy() for name in COUNTS} | weights

    def restored(self, saved: dict[str, Any]) -> "Labelling":
        is_hedged = np.array([saved["is_hedged"]], bool).reshape(1)
        weights = Weights(saved["weights"], self.weights.of_miss.copy(), is_hedged)
        counts = np.zeros_like(self.counts)
        for name in *COUNTS, "weights":
            require(floats(saved[name]).shape == counts.shape and saved[name].min() >= 0, name)
        for name in COUNTS:
            counts[name] = saved[name]
        _weigh_misses(weights)
        return Labelling(self.policy, counts, weights)


@helper
def kind_of(best: int, size: int) -> int:
    return best * len(SIZES) + min(size, 2)


@helper
def is_selective(weights: Weights) -> bool:
    return bool(max(weights.of_miss[0], weights.of_miss[1]) > 1)  # one of them is the heaviest


@helper
def count_label(labelling: Labelling, labelled_kind: int) -> float:
    """Count a label and set the weights. Returns the acceptance probability that undoes them."""
    counts, weights, own = labelling.counts, labelling.weights, labelling.counts[labelled_kind]
    own["labelled"] += 1
    offered = labelled = deviance = 0.0
    for kind in range(len(counts)):
        offered += counts[kind]["offered"]
        labelled += counts[kind]["labelled"]
    own["offered_then"] = own["offered"]
    own["all_offered_then"], own["all_labelled_then"] = offered, labelled
    is_by_answer = labelling.policy == BY_ANSWER
    for kind in range(len(counts) if labelled < offered and labelling.policy != BLIND else 0):
        # The likelihood-ratio test of equal rates, with 2 allowed for each kind that occurs.
        size, hits = counts[kind]["offered"], counts[kind]["labelled"]
        if hits > 0:
            deviance += 2 * hits * math.log(hits / size * offered / labelled)
        if size > hits:
            deviance += 2 * (size - hits) * math.log((1 - hits / size) / (1 - labelled / offered))
        deviance -= 2 * (size > 0)
        is_by_answer |= kind % len(SIZES) == 1 and hits >= max(ALWAYS * size, LONG_RUN)
    weights.is_hedged[0] = not is_by_answer
    heaviest = 1.0
    for kind in range(len(counts)):
        inverse_rate = counts[kind]["offered"] / max(counts[kind]["labelled"], 1.0)
        weights.by_kind[kind] = max(inverse_rate, 1.0) if deviance > 10 else 1.0
        heaviest = max(heaviest, weights.by_kind[kind])
    _weigh_misses(weights)
    return float(weights.by_kind[labelled_kind] / heaviest)


@helper
def _weigh_misses(weights: Weights) -> None:
    by_kind, heaviest, runner_up = weights.by_kind, 0, 1.0
    for kind in range(len(by_kind)):
        heaviest = kind if by_kind[kind] > by_kind[heaviest] else heaviest
    for kind in range(len(by_kind)):
        if kind // len(SIZES) != heaviest // len(SIZES) or kind % len(SIZES) == 0:
            runner_up = max(runner_up, by_kind[kind])
    weights.of_miss[:] = by_kind[heaviest]
    weights.of_miss[heaviest // len(SIZES)] = runner_up  # a set holds its best label, or none
