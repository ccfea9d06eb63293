"""Call a measure, and check what it returns."""

from typing import NamedTuple

import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.interfaces import AnytimeMeasure, NonconformityMeasure, Scores
from conformal_core.types import Bools, Floats, Ints, blame, checked


class Looks(NamedTuple):
    """The moments at which tracks can be answered: after each measurement, or once."""

    evidence: Floats  # (labels, looks)
    offsets: Ints  # (tracks + 1,)
    first_used: Ints  # (tracks,): measurements used at the first look
    decided: Bools  # (tracks,)


def looks(measure: NonconformityMeasure, tracks: Tracks) -> Looks:
    labels, count = range(len(tracks.likelihoods)), len(tracks)
    if not isinstance(measure, AnytimeMeasure):
        values, used, decided = zip(
            *(scores(measure, tracks, label) for label in labels), strict=True
        )
        found = Looks(np.array(values), np.arange(count + 1), np.max(used, 0), np.all(decided, 0))
        if len(short := np.flatnonzero(~found.decided)):  # they still have a most plausible label
            rest = tracks.select(short)
            found.evidence[:, short] = [rest.total_log_ratio(label) for label in labels]
        return found
    head = tracks.head(measure.horizon)
    try:
        evidence = [checked(measure.evidence(head, label), len(head.values)) for label in labels]
    except Exception as error:
        raise blame(measure, error) from error
    return Looks(np.array(evidence), head.offsets, np.ones(count, np.int64), np.ones(count, bool))


def scores(measure: NonconformityMeasure, tracks: Tracks, label: int) -> Scores:
    count = len(tracks)
    try:
        found = measure.score(tracks, label)
        if not isinstance(found, Scores):
            return Scores(checked(found, count), tracks.lengths, np.ones(count, bool))
        decided = checked(found.decided, count) != 0
        used = checked(found.measurements, count).astype(np.int64)
        return Scores(checked(np.where(decided, found.values, 0.0), count), used, decided)
    except Exception as error:
        raise blame(measure, error) from error


def true_scores(measure: NonconformityMeasure, tracks: Tracks, truth: Ints) -> tuple[Floats, Bools]:
    """Each track's score for its own label, and whether it has one."""
    values, decided = np.zeros(len(tracks)), np.zeros(len(tracks), bool)
    for label in set(truth.tolist()) - {-1}:
        own = np.flatnonzero(truth == label)
        chosen = tracks if len(own) == len(tracks) else tracks.select(own)
        values[own], _, decided[own] = scores(measure, chosen, label)
    return values, decided
