"""Call a measure, and check what it returns."""

import functools
from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper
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

    def ends(self, labels: Ints) -> Floats:
        """(3, *labels.shape): first, largest and final evidence. `labels` is (any, tracks)."""
        ends = np.empty((3, *labels.shape))
        _ends(self.live.evidence, self.live.offsets, self.whole.evidence, labels, ends)
        return ends

    def own(self, truth: Ints) -> OwnScores:
        first, largest, final = self.ends(truth[None])[:, 0]
        return OwnScores(truth, first, largest, final, self.live.decided)


def evidence_of(measure: NonconformityMeasure, tracks: Tracks) -> Evidence:
    labels, count = range(len(tracks.likelihoods)), len(tracks)
    if not isinstance(measure, AnytimeMeasure):
        values = np.empty((len(labels), count))
        used, decided = np.zeros(count, np.int64), np.ones(count, bool)
        for label in labels:
            values[label], own_used, is_decided = scores(measure, tracks, label)
            used, decided = np.maximum(used, own_used), decided & is_decided
        found = Looks(values, np.arange(count + 1), used, decided)
        if len(short := (~decided).nonzero()[0]):  # they still have a most plausible label
            rest = tracks if len(short) == count else tracks.select(short)
            found.evidence[:, short] = [rest.total_log_ratio(label) for label in labels]
        return Evidence(found, found)
    head, (places, ones, decided_all) = tracks.head(measure.horizon), _plain_looks(count)
    paths, finals = np.empty((len(labels), len(head.values))), np.empty((len(labels), count))
    try:
        for label in labels:
            paths[label] = checked(measure.evidence(head, label), len(head.values))
            finals[label] = checked(measure.final(head, label, paths[label]), count)
    except Exception as error:
        raise blame(measure, error) from error
    return Evidence(
        Looks(paths, head.offsets, ones, decided_all),
        Looks(finals, places, head.lengths, decided_all),
    )


@functools.lru_cache(1)  # a single track's are asked for again and again
def _plain_looks(count: int) -> tuple[Ints, Ints, Bools]:
    return np.arange(count + 1), np.ones(count, np.int64), np.ones(count, bool)


@helper
def _ends(paths: Floats, offsets: Ints, finals: Floats, labels: Ints, ends: Floats) -> None:
    for row in range(labels.shape[0]):
        for track in range(labels.shape[1]):
            label, largest = labels[row, track], -np.inf
            for look in range(offsets[track], offsets[track + 1]):
                largest = max(largest, paths[label, look])
            ends[0, row, track], ends[1, row, track] = paths[label, offsets[track]], largest
            ends[2, row, track] = finals[label, track]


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
