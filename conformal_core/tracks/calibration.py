"""Rank tracks against the labelled ones, which lie on one shelf for each category and kind."""

from typing import Any

import numpy as np

from conformal_core.compiled import helper
from conformal_core.inference.ranks import TOTAL, clamp, count_below, insert, uniform
from conformal_core.tracks.labelling import (
    ANSWERED,
    IS_IN_DOUBT,
    OFFERED,
    POLICY,
    SIZES,
    WEIGHT,
    count_label,
)
from conformal_core.types import Bools, Floats, Ints

P_VALUES = ("finite", "paper", "smoothed")
FINITE, PAPER, SMOOTHED = range(3)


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
        for label in range(0 if decided[track] else labels):
            scores[track, label] = evidence[label, first]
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
    count = total = plain = weighted = 0.0
    for kind in range(tallies.shape[1]):
        shelf = category * tallies.shape[1] + kind
        size = roots[shelf, TOTAL]
        if size > 0:
            stranger = size - count_below(nodes, roots, score, shelf)
            if form == SMOOTHED:
                above = size - count_below(nodes, roots, np.nextafter(score, np.inf), shelf)
                stranger = above + draw * (stranger - above)
            count += size
            plain += stranger
            total += tallies[WEIGHT, kind] * size
            weighted += tallies[WEIGHT, kind] * stranger
    if count > 0:  # in units of a typical weight, which is what the new track is given
        weighted *= count / total
    stranger = max(weighted, plain) if tallies[POLICY, IS_IN_DOUBT] else weighted
    if form == PAPER:
        return stranger / count if count else 1.0
    return (stranger + (draw if form == SMOOTHED else 1.0)) / (count + 1)


@helper
def learn(
    log: Floats, logged: Any, nodes: Floats, roots: Ints, tallies: Floats,
    score: float, shelf: int, decided: bool,
) -> float:  # fmt: skip
    """Add a labelled track. Returns the chance of keeping it that would undo the selection."""
    if decided:
        insert(log, logged, nodes, roots, clamp(score), shelf)
    return count_label(tallies, shelf % tallies.shape[1])
