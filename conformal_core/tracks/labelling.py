"""Which answers get labels, and the weights that undo that selection.

An answer's kind is its best label and whether the set is empty, single or larger. While every
kind is labelled equally often, all labelled tracks weigh 1. Once the rates clearly differ, each
weighs the inverse of its kind's rate.

Rates also differ when labelling follows the class, the group or the time, and then it is the
unweighted p-value that is right. So both are computed and the larger is used, unless some
single-label answer is always labelled, which only choosing by the answer brings about.
"""

import math

import numpy as np

from conformal_core.compiled import helper
from conformal_core.types import Floats

SIZES = ("empty", "single", "multi-label")
LABELLINGS = ("auto", "blind", "by_answer")
AUTO, BLIND, BY_ANSWER = range(3)
UNHEARD = 50  # answers of one kind in a row, none labelled, before the guarantee is withdrawn
ALWAYS = 0.998

# Rows of the tallies, by kind. Only answers up to the latest labelled one count as offered for
# labelling, so feedback that is merely late does not look selective.
ANSWERED, OFFERED, LABELLED, WEIGHT = range(4)
OWN_THEN, OFFERED_THEN, LABELLED_THEN = range(4, 7)  # counts when the kind last had a label
POLICY = 7  # holds these two:
LABELLING, IS_IN_DOUBT = range(2)


def new_tallies(labels: int, labelling: str) -> Floats:
    tallies = np.zeros((8, len(SIZES) * labels))
    tallies[WEIGHT], tallies[POLICY, LABELLING] = 1, LABELLINGS.index(labelling)
    return tallies


def unheard(tallies: Floats) -> Floats:
    """For each kind whose labels have stopped or never began, its answers since; else 0."""
    since = tallies[OFFERED] - tallies[OWN_THEN]
    own_rate = np.maximum(tallies[LABELLED], 1) / np.maximum(tallies[OWN_THEN], 1)
    others = tallies[OFFERED].sum() - tallies[OFFERED_THEN] - since
    others_rate = (tallies[LABELLED].sum() - tallies[LABELLED_THEN]) / np.maximum(others, 1)
    is_overdue = since * np.minimum(own_rate, others_rate) >= 8  # labels that chance would bring
    return np.where(is_overdue & (since >= UNHEARD) & (tallies[WEIGHT] > 1), since, 0)


@helper
def count_label(tallies: Floats, labelled_kind: int) -> float:
    """Tally a label and set the weights. Returns the chance of keeping it that undoes selection."""
    kinds = tallies.shape[1]
    tallies[LABELLED, labelled_kind] += 1
    offered = labelled = deviance = 0.0
    for kind in range(kinds):
        offered += tallies[OFFERED, kind]
        labelled += tallies[LABELLED, kind]
    tallies[OWN_THEN, labelled_kind] = tallies[OFFERED, labelled_kind]
    tallies[OFFERED_THEN, labelled_kind], tallies[LABELLED_THEN, labelled_kind] = offered, labelled
    is_by_answer = tallies[POLICY, LABELLING] == BY_ANSWER
    for kind in range(kinds if labelled < offered and tallies[POLICY, LABELLING] != BLIND else 0):
        # The likelihood-ratio test of equal rates, with 2 allowed for each kind that occurs.
        size, hits = tallies[OFFERED, kind], tallies[LABELLED, kind]
        if hits > 0:
            deviance += 2 * hits * math.log(hits / size * offered / labelled)
        if size > hits:
            deviance += 2 * (size - hits) * math.log((1 - hits / size) / (1 - labelled / offered))
        deviance -= 2 * (size > 0)
        is_by_answer |= kind % len(SIZES) == 1 and hits >= max(ALWAYS * size, UNHEARD)
    tallies[POLICY, IS_IN_DOUBT] = not is_by_answer
    heaviest = 1.0
    for kind in range(kinds):
        inverse_rate = tallies[OFFERED, kind] / max(tallies[LABELLED, kind], 1.0)
        tallies[WEIGHT, kind] = max(inverse_rate, 1.0) if deviance > 10 else 1.0
        heaviest = max(heaviest, tallies[WEIGHT, kind])
    return float(tallies[WEIGHT, labelled_kind] / heaviest)
