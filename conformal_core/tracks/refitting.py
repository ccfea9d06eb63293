"""What a classifier has learned from labelled tracks.

A `Knowledge` is never changed: learning returns a new one. Its lists only grow, and it records
how much of each it owns, so abandoned work leaves no mark.
"""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data import reading
from conformal_core.data.batch import Tracks
from conformal_core.inference.ranks import LARGEST, Bag, random_key, uniforms
from conformal_core.interfaces import AnytimeMeasure, NonconformityMeasure, learns
from conformal_core.streams.monitor import Monitor
from conformal_core.streams.results import Alarm
from conformal_core.tracks import scoring
from conformal_core.types import Bools, Floats, Ints, blame

FIRST_FIT, LAST_FIT, GROWTH = 80, 8192, 1.5  # in labelled tracks
MOST_FITTED = 500  # tracks of one category that are set apart


class Lesson(NamedTuple):
    """For each track of a batch, what its true label has to teach."""

    numbers: Ints
    truth: Ints  # -1 for no label
    shelves: Ints
    scores: Floats
    decided: Bools
    typical: Floats  # the chance of keeping it that would undo selective labelling


@attrs.frozen(eq=False)
class Knowledge:
    original: NonconformityMeasure
    measure: NonconformityMeasure  # the latest fit
    bag: Bag  # with one shelf for each category and kind of answer
    size: int
    tallies: Floats
    labelled: int
    archive: list[tuple[Floats, int, int]]  # measurements, label and shelf, while fits remain
    watch: Monitor
    watched: list[int]  # the number of each track that `watch` has seen
    alarms: tuple[Alarm, ...] = ()

    @property
    def until_fit(self) -> float:
        """How many more labelled tracks there are to come before the next fit."""
        due = FIRST_FIT
        while due <= self.labelled:
            due = math.ceil(due * GROWTH)
        return due - self.labelled if learns(self.original) and due <= LAST_FIT else math.inf

    def absorb(self, tracks: Tracks, lesson: Lesson, tallies: Floats, enough: int) -> "Knowledge":
        """Take note of a batch whose labelled tracks have just been added to the bag."""
        numbers, truth, shelves, scores, decided, typical = lesson
        known = np.flatnonzero(truth >= 0)
        if not len(known):
            return attrs.evolve(self, tallies=tallies)
        size = self.size + int(decided[known].sum())
        if self.measure is not self.original:  # each fit moves the scores, so watch unfitted ones
            scores, decided = scoring.true_scores(self.original, tracks, truth)
        fair = uniforms(random_key(self.watch.seed, "watch"), numbers[known]) <= typical[known]
        shown = known[fair & decided[known]]
        watch, alarms = self._watch(
            scores[shown], shelves[shown] // tallies.shape[1], numbers[shown]
        )
        following = attrs.evolve(
            self, size=size, tallies=tallies, labelled=self.labelled + len(known),
            watch=watch, alarms=alarms,
        )  # fmt: skip
        if self.until_fit < math.inf:
            horizon = self.measure.horizon if isinstance(self.measure, AnytimeMeasure) else None
            kept = reading.split(tracks.select(known, horizon))
            tags = truth[known].tolist(), shelves[known].tolist()
            self.archive[self.labelled :] = zip(kept, *tags, strict=True)
            if len(known) == self.until_fit:
                return following._refit(tracks.likelihoods, enough)
        return following

    def _watch(
        self, scores: Floats, categories: Ints, numbers: Ints
    ) -> tuple[Monitor, tuple[Alarm, ...]]:
        watch, place = self.watch.successor(), self.watched
        place[watch.observations :] = numbers.tolist()
        raised = watch.run(scores.clip(-LARGEST, LARGEST), groups=categories).alarms
        return watch, self.alarms + tuple(
            Alarm(
                place[a.index],
                place[a.change],
                (place[a.interval[0]], place[a.interval[1]]),
                a.kind,
            )
            for a in raised
        )

    def _refit(self, likelihoods: tuple[Any, ...], enough: int) -> "Knowledge":
        """Fit the measure on tracks set apart, and score the rest afresh as the calibration."""
        pieces, labels, shelves = zip(*self.archive[: self.labelled], strict=True)
        tracks, truth, shelf = (
            reading.join(pieces, likelihoods),
            np.array(labels),
            np.array(shelves),
        )
        categories = shelf // self.tallies.shape[1]
        is_apart = np.zeros(len(truth), bool)
        for category in np.unique(categories):
            members = np.flatnonzero(categories == category)
            # Never so many that the category has too few left to rule a label out.
            spare = max(min(len(members) // 2, len(members) - 2 * enough, MOST_FITTED), 0)
            is_apart[members[np.arange(spare) * len(members) // max(spare, 1)]] = True
        archive = self.archive if self.until_fit < math.inf else []
        apart, rest = np.flatnonzero(is_apart), np.flatnonzero(~is_apart)
        try:
            fitted = self.original.fit(tracks.select(apart), truth[apart]) if len(apart) else None
        except Exception as error:
            raise blame(self.original, error) from error
        if fitted is None or fitted is self.original:
            return attrs.evolve(self, archive=archive)
        scores, decided = scoring.true_scores(fitted, tracks.select(rest), truth[rest])
        bag, size = Bag(scores[decided], shelf[rest][decided]), int(decided.sum())
        return attrs.evolve(self, measure=fitted, bag=bag, size=size, archive=archive)
