"""Rank tracks against the labelled ones, allowing for which answers get labels.

An answer's kind is its best label and whether the set is empty, single or larger. While every
kind is labelled equally often, all labelled tracks weigh 1 and the p-values are the textbook
ones. Once the rates clearly differ, each track weighs the inverse of its kind's rate.
"""

import math
from typing import Any

import numpy as np

from conformal_core.compiled import helper
from conformal_core.ranks import TOTAL, clamp, count_below, insert, uniform
from conformal_core.types import Bools, Floats, Ints

P_VALUES = ("finite", "paper", "smoothed")
FINITE, PAPER, SMOOTHED = range(3)
UNHEARD = 40  # answers of one kind in a row, none labelled, before the guarantee is withdrawn
SIZES = ("empty", "single", "multi-label")
# Rows of the tallies by kind. Only answers up to the latest labelled one count as offered for
# labelling, so feedback that is merely late does not look selective.
ANSWERED, OFFERED, LABELLED, OFFERED_BY_LAST_LABEL, WEIGHT = range(5)


def new_tallies(labels: int) -> Floats:
    tallies = np.zeros((5, len(SIZES) * labels))
    tallies[WEIGHT] = 1
    return tallies


def unheard(tallies: Floats) -> Floats:
    """For each kind whose labels have stopped or never began, its answers since; else 0."""
    earlier, since = (
        tallies[OFFERED_BY_LAST_LABEL],
        tallies[OFFERED] - tallies[OFFERED_BY_LAST_LABEL],
    )
    usual_gap = earlier / np.maximum(tallies[LABELLED], 1)
    return np.where((since >= np.maximum(UNHEARD, 8 * usual_gap)) & (tallies[WEIGHT] > 1), since, 0)


@helper
def answer(
    log: Floats, logged: Any, nodes: Floats, roots: Ints, tallies: Floats,
    evidence: Floats, offsets: Ints, decided: Bools, categories: Ints, truth: Ints,
    epsilons: Floats, form: int, key: int,
    p_values: Floats, scores: Floats, stops: Ints, kinds: Ints, typical: Floats,
) -> None:  # fmt: skip
    """Answer each track and then learn its label, if it has one. The last row is filled in."""
    labels = len(epsilons)
    for track in range(len(truth)):
        first, last, left, best = offsets[track], offsets[track + 1], labels, 0
        for look in range(first, last if decided[track] else first):
            left, stops[track] = 0, look
            for label in range(labels):
                if look == first or evidence[label, look] > scores[track, label]:
                    scores[track, label] = evidence[label, look]
                    draw = uniform(key + track * labels + label)
                    p = p_value(
                        nodes, roots, tallies, scores[track, label],
                        categories[label, track], form, draw,
                    )  # fmt: skip
                    p_values[track, label] = min(p_values[track, label], p)
                left += p_values[track, label] > epsilons[label]
            if left <= 1:
                break
        for label in range(1, labels):
            lead = p_values[track, label] - p_values[track, best]
            if lead > 0 or (lead == 0 and scores[track, label] < scores[track, best]):
                best = label
        kind = kinds[track] = best * len(SIZES) + min(left, 2)
        tallies[ANSWERED, kind] += 1
        label = truth[track]
        if label >= 0:
            score = -np.inf
            for look in range(first, last):
                score = max(score, evidence[label, look])
            for other in range(tallies.shape[1]):
                tallies[OFFERED, other] = tallies[ANSWERED, other]
            shelf = categories[label, track] * tallies.shape[1] + kind
            typical[track] = learn(log, logged, nodes, roots, tallies, score, shelf, decided[track])


@helper
def p_value(
    nodes: Floats, roots: Ints, tallies: Floats, score: float, category: int, form: int, draw: float
) -> float:
    score = clamp(score)
    count = total = at_least = above = 0.0
    for kind in range(tallies.shape[1]):
        shelf = category * tallies.shape[1] + kind
        size, weight = roots[shelf, TOTAL], tallies[WEIGHT, kind]
        if size > 0:
            count += size
            total += weight * size
            at_least += weight * (size - count_below(nodes, roots, score, shelf))
            if form == SMOOTHED:
                above += weight * (
                    size - count_below(nodes, roots, np.nextafter(score, np.inf), shelf)
                )
    if form == PAPER:
        return at_least / total if count else 1.0
    own = total / count if count else 1.0  # the new track weighs as much as a typical one
    if form == SMOOTHED:
        return (above + draw * (at_least - above + own)) / (total + own)
    return (at_least + own) / (total + own)


@helper
def learn(
    log: Floats, logged: Any, nodes: Floats, roots: Ints, tallies: Floats,
    score: float, shelf: int, decided: bool,
) -> float:  # fmt: skip
    """Add a labelled track. Returns the chance of keeping it that would undo the selection."""
    kinds = tallies.shape[1]
    if decided:
        insert(log, logged, nodes, roots, clamp(score), shelf)
    tallies[LABELLED, shelf % kinds] += 1
    tallies[OFFERED_BY_LAST_LABEL, shelf % kinds] = tallies[OFFERED, shelf % kinds]
    offered = labelled = deviance = 0.0
    for kind in range(kinds):
        offered += tallies[OFFERED, kind]
        labelled += tallies[LABELLED, kind]
    for kind in range(kinds if labelled < offered else 0):
        # The likelihood-ratio test of equal rates, with 2 allowed for each kind that occurs.
        size, hits = tallies[OFFERED, kind], tallies[LABELLED, kind]
        if hits > 0:
            deviance += 2 * hits * math.log(hits / size * offered / labelled)
        if size > hits:
            deviance += 2 * (size - hits) * math.log((1 - hits / size) / (1 - labelled / offered))
        deviance -= 2 * (size > 0)
    heaviest = 1.0
    for kind in range(kinds):
        inverse_rate = tallies[OFFERED, kind] / max(tallies[LABELLED, kind], 1.0)
        tallies[WEIGHT, kind] = max(inverse_rate, 1.0) if deviance > 10 else 1.0
        heaviest = max(heaviest, tallies[WEIGHT, kind])
    return float(tallies[WEIGHT, shelf % kinds] / heaviest)
