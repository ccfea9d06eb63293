"""Refit a learning measure as labelled tracks come, on tracks that are never ranked against."""

import math
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import reading
from conformal_core.data.batch import Tracks
from conformal_core.interfaces import AnytimeMeasure, NonconformityMeasure, learns
from conformal_core.state.validation import count, indices, require
from conformal_core.tracks import scoring
from conformal_core.tracks.calibration import Calibration
from conformal_core.types import Floats, Ints, blame

FIRST_FIT, LAST_FIT, GROWTH = 80, 8192, 1.5  # in labelled tracks
MOST_FITTED = 500  # tracks of one category that are set apart


class Example(NamedTuple):
    values: Floats
    label: int
    stratum: int


class Refitting(NamedTuple):
    """`examples` is shared and only grows. Those past `labelled` are left from abandoned work."""

    original: NonconformityMeasure
    measure: NonconformityMeasure  # the latest fit
    labelled: int
    examples: list[Example]  # kept while fits remain

    @property
    def until_fit(self) -> float:
        """How many more labelled tracks there are to come before the next fit."""
        due = FIRST_FIT
        while due <= self.labelled:
            due = math.ceil(due * GROWTH)
        return due - self.labelled if learns(self.original) and due <= LAST_FIT else math.inf

    def update(self, tracks: Tracks, rows: Ints, truth: Ints, strata: Ints) -> "Refitting":
        """Take note of the tracks at `rows`, which are the labelled ones."""
        if self.until_fit < math.inf:
            horizon = self.measure.horizon if isinstance(self.measure, AnytimeMeasure) else None
            kept = reading.split(tracks.select(rows, horizon))
            tags = truth[rows].tolist(), strata[rows].tolist()
            self.examples[self.labelled :] = map(Example, kept, *tags)
        return self._replace(labelled=self.labelled + len(rows))

    def refit(
        self, likelihoods: tuple[Any, ...], kinds: int, fewest: int
    ) -> tuple["Refitting", Calibration | None]:
        """Fit on tracks set apart, and score the rest afresh; None if the measure declines."""
        pieces, labels, strata = zip(*self.examples[: self.labelled], strict=True)
        tracks, truth, stratum = (
            reading.join(pieces, likelihoods),
            np.array(labels),
            np.array(strata),
        )
        is_apart = np.zeros(len(truth), bool)
        for category in np.unique(stratum // kinds):
            members = np.flatnonzero(stratum // kinds == category)
            # Never so many that the category has too few left to rule a label out.
            spare = max(min(len(members) // 2, len(members) - 2 * fewest, MOST_FITTED), 0)
            is_apart[members[np.arange(spare) * len(members) // max(spare, 1)]] = True
        following = self if self.until_fit < math.inf else self._replace(examples=[])
        apart, rest = np.flatnonzero(is_apart), np.flatnonzero(~is_apart)
        try:
            fitted = self.original.fit(tracks.select(apart), truth[apart]) if len(apart) else None
        except Exception as error:
            raise blame(self.original, error) from error
        if fitted is None or fitted is self.original:
            return following, None
        scores, decided = scoring.true_scores(fitted, tracks.select(rest), truth[rest])
        calibration = Calibration.of(scores[decided], stratum[rest][decided])
        return following._replace(measure=fitted), calibration

    def saved(self) -> dict[str, Any]:
        examples = self.examples[: self.labelled]
        return {
            "fitted": None if self.measure is self.original else self.measure,
            "labelled": self.labelled,
            "tracks": reading.saved([example.values for example in examples]),
            "labels": np.array([example.label for example in examples], np.int64),
            "strata": np.array([example.stratum for example in examples], np.int64),
        }

    def restored(self, saved: dict[str, Any], labels: int, strata: int) -> "Refitting":
        pieces = reading.restored(saved["tracks"])
        truth = indices(saved["labels"], len(pieces), labels).tolist()
        stratum = indices(saved["strata"], len(pieces), strata).tolist()
        measure = self.original if saved["fitted"] is None else saved["fitted"]
        require(isinstance(measure, NonconformityMeasure), "measure")
        examples = list(map(Example, pieces, truth, stratum))
        found = Refitting(self.original, measure, count(saved["labelled"]), examples)
        require(len(examples) == found.labelled or found.until_fit == math.inf, "examples")
        return found
