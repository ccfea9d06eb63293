"""Refit a learning measure as labelled tracks come, on tracks that are never ranked against."""

import bisect
import math
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import reading
from conformal_core.data.batch import Tracks
from conformal_core.inference.draws import uniforms
from conformal_core.interfaces import AnytimeMeasure, NonconformityMeasure, learns
from conformal_core.state.validation import count, indices, require
from conformal_core.tracks import scoring
from conformal_core.tracks.calibration import Calibration
from conformal_core.types import Bools, Floats, Ints, blame

FITS = (80, 120, 180, 270, 405, 608, 912, 1368, 2052, 3078, 4617, 6926)  # in labelled tracks
FIRST_FEW, MOST_FITTED = 12, 500  # tracks of one category that are set apart


class Example(NamedTuple):
    values: Floats
    label: int
    stratum: int
    number: int


class Refitting(NamedTuple):
    """`examples` is shared and only grows. Those past `labelled` are left from abandoned work."""

    original: NonconformityMeasure
    measure: NonconformityMeasure  # the latest fit
    labelled: int
    examples: list[Example]  # kept while fits remain

    @property
    def until_fit(self) -> float:
        """How many more labelled tracks there are to come before the next fit."""
        place = bisect.bisect(FITS, self.labelled)
        return (
            FITS[place] - self.labelled if place < len(FITS) and learns(self.original) else math.inf
        )

    def update(self, tracks: Tracks, rows: Ints, truth: Ints, strata: Ints) -> "Refitting":
        """Take note of the tracks at `rows`, which are the labelled ones."""
        if self.until_fit < math.inf:
            assert tracks.numbers is not None
            horizon = self.measure.horizon if isinstance(self.measure, AnytimeMeasure) else None
            bounds = tracks.offsets[rows].tolist(), tracks.offsets[rows + 1].tolist()
            kept = (
                tracks.values[start:stop][:horizon].copy()
                for start, stop in zip(*bounds, strict=True)
            )
            tags = truth[rows].tolist(), strata[rows].tolist(), tracks.numbers[rows].tolist()
            self.examples[self.labelled :] = map(Example, kept, *tags)
        return Refitting(self.original, self.measure, self.labelled + len(rows), self.examples)

    def since(self, number: int) -> "Refitting":
        """With only the tracks from this one on, from which the fits start again."""
        examples = [one for one in self.examples[: self.labelled] if one.number >= number]
        return self._replace(labelled=len(examples), examples=examples)

    def refit(
        self, like: Tracks, kinds: int, fewest: int
    ) -> tuple["Refitting", Calibration | None]:
        """Fit on tracks set apart, and score the rest afresh; None if that must wait.

        `like` is any batch, for its likelihoods and keys.
        """
        pieces, *tags = zip(*self.examples[: self.labelled], strict=True)
        tracks = reading.join(pieces, like.likelihoods)
        truth, stratum, numbers = map(np.array, tags)
        tracks.numbers, tracks.key, tracks.seed = numbers, like.key, like.seed
        following = self if self.until_fit < math.inf else self._replace(examples=[])
        draws, categories = uniforms(like.key + 2**44, numbers), stratum // kinds
        is_apart = _set_apart(draws, categories, 0.0, fewest)
        if is_apart.any():
            first = np.flatnonzero(is_apart)
            share = _asked(self.original, tracks.select(first), truth[first])
            is_apart = _set_apart(draws, categories, share, fewest)
        apart, rest = np.flatnonzero(is_apart), np.flatnonzero(~is_apart)
        least = np.bincount(truth[apart], minlength=len(like.likelihoods)).min()
        if not len(apart) or least < self.original.fewest_tracks:
            return following, None
        if (fitted := fit(self.original, tracks.select(apart), truth[apart])) is self.original:
            return following, None
        calibration = calibration_of(fitted, tracks.select(rest), truth[rest], stratum[rest])
        return following._replace(measure=fitted), calibration

    def saved(self) -> dict[str, Any]:
        examples = self.examples[: self.labelled]
        return {
            "fitted": None if self.measure is self.original else self.measure,
            "labelled": self.labelled,
            "tracks": reading.saved([example.values for example in examples]),
            "labels": np.array([example.label for example in examples], np.int64),
            "strata": np.array([example.stratum for example in examples], np.int64),
            "numbers": np.array([example.number for example in examples], np.int64),
        }

    def restored(self, saved: dict[str, Any], labels: int, strata: int) -> "Refitting":
        pieces = reading.restored(saved["tracks"])
        truth = indices(saved["labels"], len(pieces), labels).tolist()
        stratum = indices(saved["strata"], len(pieces), strata).tolist()
        numbers = indices(saved["numbers"], len(pieces), 2**44).tolist()
        measure = self.original if saved["fitted"] is None else saved["fitted"]
        require(isinstance(measure, NonconformityMeasure), "measure")
        examples = list(map(Example, pieces, truth, stratum, numbers))
        found = Refitting(self.original, measure, count(saved["labelled"]), examples)
        require(len(examples) == found.labelled or found.until_fit == math.inf, "examples")
        return found


def fit(measure: NonconformityMeasure, tracks: Tracks, truth: Ints) -> NonconformityMeasure:
    try:
        return measure.fit(tracks, truth)
    except Exception as error:
        raise blame(measure, error) from error


def calibration_of(
    measure: NonconformityMeasure, tracks: Tracks, truth: Ints, strata: Ints
) -> Calibration:
    assert tracks.numbers is not None
    _, _, largest, final, kept = scoring.evidence_of(measure, tracks).own(truth)
    is_anytime = isinstance(measure, AnytimeMeasure)
    return Calibration.of(
        largest[kept], final[kept] if is_anytime else None, strata[kept], tracks.numbers[kept]
    )


def _asked(measure: NonconformityMeasure, tracks: Tracks, truth: Ints) -> float:
    try:
        return float(measure.share_to_fit(tracks, truth))
    except Exception as error:
        raise blame(measure, error) from error


def _set_apart(draws: Floats, categories: Ints, share: float, fewest: int) -> Bools:
    """A share of each category, and at least a first few. A larger share holds any smaller."""
    is_apart = np.zeros(len(draws), bool)
    for category in np.unique(categories):
        members = np.flatnonzero(categories == category)
        wanted = max(int(share * len(members)), FIRST_FEW, len(members) // 8)
        # Never so many that the category has too few left to rule a label out.
        spare = min(wanted, len(members) // 2, len(members) - 2 * fewest, MOST_FITTED)
        is_apart[members[draws[members].argsort()[: max(spare, 0)]]] = True
    return is_apart
