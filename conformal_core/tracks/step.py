"""The compiled step for tracks: answer each one, and then learn its label if it has one."""

from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.inference.draws import uniform
from conformal_core.inference.ranks import Tree, clamp, insert
from conformal_core.tracks.calibration import Candidate, p_value
from conformal_core.tracks.labelling import Labelling, count_label, kind_of
from conformal_core.tracks.scoring import Looks
from conformal_core.types import Floats, Ints


class Query(NamedTuple):
    categories: Ints  # (labels, tracks)
    truth: Ints  # -1 for no label
    epsilons: Floats
    form: int  # of p-value
    key: int  # the first track's, for random draws


class Outcome(NamedTuple):
    """What the step writes, one row a track."""

    p_values: Floats  # these come in as ceilings, so that a dropped label never comes back
    scores: Floats  # the largest evidence so far
    stops: Ints  # the look at which it was answered
    kinds: Ints
    acceptance: Floats


@helper
def answer(tree: Tree, labelling: Labelling, looks: Looks, query: Query, out: Outcome) -> None:
    counts, labels = labelling.counts, len(query.epsilons)
    for track in range(len(query.truth)):
        first, last, left = looks.offsets[track], looks.offsets[track + 1], labels
        for look in range(first, last if looks.decided[track] else first):
            left, out.stops[track] = 0, look
            for label in range(labels):
                if look == first or looks.evidence[label, look] > out.scores[track, label]:
                    score = out.scores[track, label] = looks.evidence[label, look]
                    draw = uniform(query.key + track * labels + label)
                    candidate = Candidate(score, query.categories[label, track], draw)
                    p = p_value(tree, labelling.weights, candidate, query.form)
                    out.p_values[track, label] = min(out.p_values[track, label], p)
                left += out.p_values[track, label] > query.epsilons[label]
            if left <= 1:
                break
        for label in range(0 if looks.decided[track] else labels):
            out.scores[track, label] = looks.evidence[label, first]
        kind = out.kinds[track] = kind_of(_best(out, track), left)
        counts[kind]["answered"] += 1
        label = query.truth[track]
        if label >= 0:
            score = -np.inf
            for look in range(first, last):
                score = max(score, looks.evidence[label, look])
            for other in range(len(counts)):
                counts[other]["offered"] = counts[other]["answered"]
            stratum = query.categories[label, track] * len(counts) + kind
            out.acceptance[track] = learn(tree, labelling, score, stratum, looks.decided[track])


@helper
def _best(out: Outcome, track: int) -> int:
    best = 0
    for label in range(1, out.p_values.shape[1]):
        lead = out.p_values[track, label] - out.p_values[track, best]
        if lead > 0 or (lead == 0 and out.scores[track, label] < out.scores[track, best]):
            best = label
    return best


@helper
def learn(tree: Tree, labelling: Labelling, score: float, stratum: int, decided: bool) -> float:
    """Add a labelled track. Returns its acceptance probability."""
    if decided:
        insert(tree, clamp(score), stratum)
    return count_label(labelling, stratum % len(labelling.counts))
