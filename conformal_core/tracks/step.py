"""The compiled step for tracks: answer each one, and then learn its label if it has one."""

from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.inference.draws import uniform
from conformal_core.inference.ranks import Tree, clamp, insert
from conformal_core.tracks.calibration import Candidate, Reference, p_value
from conformal_core.tracks.labelling import SIZES, Labelling, count_label, is_selective, kind_of
from conformal_core.tracks.scoring import Looks, OwnScores
from conformal_core.tracks.tracking import Debts, count_outcome, inflation
from conformal_core.types import Bools, Floats, Ints


class Query(NamedTuple):
    looks: Looks
    categories: Ints  # (labels, tracks)
    epsilons: Floats
    key: int  # the first track's, for random draws
    keeps_best: bool  # whether a set may be empty only if there is evidence against every label


class Learner(NamedTuple):
    """What a label changes. Kernels do so in place."""

    largest: Tree  # of each track's largest evidence
    final: Tree  # of its final evidence, if that may differ
    has_final: bool
    labelling: Labelling
    debts: Debts


class Outcome(NamedTuple):
    """What the step writes, one row a track."""

    p_values: Floats  # these come in as ceilings, so that a dropped label never comes back
    scores: Floats  # the largest evidence so far, which comes in as that of earlier looks
    is_beyond: Bools  # (labels,), scratch: whether no calibration track has as large a score
    stops: Ints  # the look at which it was answered
    kinds: Ints
    acceptance: Floats
    is_selective: Bools  # whether labels were then being weighted


class Lesson(NamedTuple):
    """One labelled track."""

    label: int
    stratum: int
    is_missed: bool  # by its set
    epsilon: float


@helper
def answer(
    reference: Reference, learner: Learner, query: Query, own: OwnScores, out: Outcome
) -> None:
    counts = learner.labelling.counts
    for track in range(len(own.truth)):
        left = _walk(reference, learner, query, out, track)
        kind = out.kinds[track] = kind_of(_best(query, out, track, left), left)
        if not left and query.keeps_best and out.scores[track, kind // len(SIZES)] <= 0:
            best = kind // len(SIZES)
            out.p_values[track, best] = query.epsilons[best] * (1 + 1e-9)
            kind = out.kinds[track] = kind + 1
        counts[kind]["answered"] += 1
        out.is_selective[track] = is_selective(learner.labelling.weights)
        label = own.truth[track]
        if label >= 0:
            for other in range(len(counts)):
                counts[other]["offered"] = counts[other]["answered"]
            epsilon = query.epsilons[label]
            stratum = query.categories[label, track] * len(counts) + kind
            lesson = Lesson(label, stratum, out.p_values[track, label] <= epsilon, epsilon)
            out.acceptance[track] = learn(learner, own, track, lesson)


@helper
def _walk(reference: Reference, learner: Learner, query: Query, out: Outcome, track: int) -> int:
    """Take a track's looks until at most one label is left. Returns how many are."""
    looks, labels = query.looks, len(query.epsilons)
    first, last, left = looks.offsets[track], looks.offsets[track + 1], labels
    for label in range(labels):
        out.is_beyond[label] = True
    for look in range(first, last if looks.decided[track] else first):
        left, out.stops[track] = 0, look
        for label in range(labels):
            if look == first or looks.evidence[label, look] > out.scores[track, label]:
                score = max(out.scores[track, label], looks.evidence[label, look])
                out.scores[track, label] = score
                category = query.categories[label, track]
                draw = uniform(query.key + track * labels + label)
                candidate = Candidate(score, label, category, draw)
                p, out.is_beyond[label] = p_value(reference, learner.labelling.weights, candidate)
                p *= inflation(learner.debts, category)
                out.p_values[track, label] = min(out.p_values[track, label], p)
            left += out.p_values[track, label] > query.epsilons[label]
        if left <= 1:
            break
    return left


@helper
def _best(query: Query, out: Outcome, track: int, left: int) -> int:
    """Of any labels left, that with the largest p-value, and then the least evidence.

    A p-value that is as low as its few calibration tracks allow says nothing for the label.
    """
    best, largest, least = -1, -1.0, np.inf
    for label in range(len(query.epsilons)):
        p, evidence = out.p_values[track, label], query.looks.evidence[label, out.stops[track]]
        if p > query.epsilons[label] or not left:
            p = 0.0 if out.is_beyond[label] or not left else p
            if p > largest or (p == largest and evidence < least):
                best, largest, least = label, p, evidence
    return best


@helper
def learn(learner: Learner, own: OwnScores, track: int, lesson: Lesson) -> float:
    """Add a labelled track. Returns its acceptance probability."""
    labelling, kinds = learner.labelling, len(learner.labelling.counts)
    acceptance = count_label(labelling, lesson.stratum % kinds)
    if own.decided[track]:
        insert(learner.largest, clamp(own.largest[track]), lesson.stratum)
        if learner.has_final:
            insert(learner.final, clamp(own.final[track]), lesson.stratum)
        weights = labelling.weights
        weight = weights.by_kind[lesson.stratum % kinds] / weights.of_miss[lesson.label]
        excess = lesson.is_missed - lesson.epsilon * (1 + learner.debts.tolerance)
        count_outcome(learner.debts, lesson.stratum // kinds, weight * excess)
    return acceptance


@helper
def choose(
    numbers: Ints,
    truth: Ints,
    decided: Bools,
    acceptance: Floats,
    limits: tuple[int, int],
    out: Ints,
) -> tuple[int, int, int]:
    """Of the labelled tracks since the last drift, write three lists, and return their lengths.

    They are those tracks' rows, the numbers of those with a score, and the rows of a fair sample.
    """
    (since, key), labelled, scored, fair = limits, 0, 0, 0
    for row in range(len(numbers)):
        if truth[row] >= 0 and numbers[row] >= since:
            out[0, labelled], out[1, scored], out[2, fair] = row, numbers[row], row
            labelled, scored = labelled + 1, scored + decided[row]
            fair += decided[row] and uniform(key + numbers[row]) <= acceptance[row]
    return labelled, scored, fair
