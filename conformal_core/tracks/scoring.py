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


class OwnScores(NamedTuple):
    """Each track's evidence against its true label."""

    truth: Ints  # -1 for no label
    first: Floats
    largest: Floats
    final: Floats
    decided: Bools  # whether it has a score


class Evidence(NamedTuple):
    live: Looks
    whole: Looks  # the same, unless the measure is an anytime one

    def own(self, truth: Ints) -> OwnScores:
        rows, starts = np.arange(len(truth)), self.live.offsets[:-1]
        largest = np.maximum.reduceat(self.live.evidence, starts, axis=1)[truth, rows]
        first, final = self.live.evidence[truth, starts], self.whole.evidence[truth, rows]
        return OwnScores(truth, first, largest, final, self.live.decided)


def evidence_of(measure: NonconformityMeasure, tracks: Tracks) -> Evidence:
    labels, count = range(len(tracks.likelihoods)), len(tracks)
    if not isinstance(measure, AnytimeMeasure):
        values, used, decided = zip(
            *(scores(measure, tracks, label) for label in labels), strict=True
        )
        found = Looks(np.array(values), np.arange(count + 1), np.max(used, 0), np.all(decided, 0))
        if len(short := np.flatnonzero(~found.decided)):  # they still have a most plausible label
            rest = tracks.select(short)
            found.evidence[:, short] = [rest.total_log_ratio(label) for label in labels]
        return Evidence(found, found)
    head, decided_all = tracks.head(measure.horizon), np.ones(count, bool)
    paths, finals = np.empty((len(labels), len(head.values))), np.empty((len(labels), count))
    try:
        for label in labels:
            paths[label] = checked(measure.evidence(head, label), len(head.values))
            finals[label] = checked(measure.final(head, label, paths[label]), count)
    except Exception as error:
        raise blame(measure, error) from error
    return Evidence(
        Looks(paths, head.offsets, np.ones(count, np.int64), decided_all),
        Looks(finals, np.arange(count + 1), head.lengths, decided_all),
    )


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
