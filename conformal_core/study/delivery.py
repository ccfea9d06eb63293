"""How a scenario's tracks, and their labels, reach a classifier."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.reading import split
from conformal_core.plugin.parameters import flag, integer, number
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.results import Prediction
from conformal_core.types import Bools, ConformalError, Floats, Ints


def _names(labels: Any) -> tuple[str, ...]:
    """As text, since that is how files and TOML's keys have them."""
    return tuple(map(str, labels if isinstance(labels, list | tuple) else [labels]))


class Answers(NamedTuple):
    sets: Bools
    measurements: Ints


@attrs.frozen
class Delivery:
    """These are keys of any scenario of tracks."""

    train: float | None = number(None, at_least=0)  # a share, or from 1 on a count
    unseen: tuple[str, ...] = attrs.field(default=(), converter=_names)
    skip: int = integer(0, at_least=0)
    labelled: float | None = number(None, at_least=0, at_most=1)
    flagged: tuple[str, ...] = attrs.field(default=(), converter=_names)
    delay: int = integer(0, at_least=0)
    live: int = integer(0, at_least=0)
    cut_off: bool = flag(False)

    def __attrs_post_init__(self) -> None:
        if self.cut_off and not self.live:
            raise ConformalError("cut_off needs live tracks, such as live = 1.")

    def answers(
        self,
        classifier: TrackClassifier,
        tracks: Tracks,
        labels: list[Any],
        is_labelled: Bools,
        early: bool,
    ) -> Answers:
        """`is_labelled` marks the tracks that get their label whatever their answer is."""
        if not (self.delay or self.live or self.flagged or classifier.config.audit):
            given = [
                y if is_given else None for y, is_given in zip(labels, is_labelled, strict=True)
            ]
            result = classifier.run(tracks, given, early=early)
            return Answers(result.sets, result.measurements)
        sets, used = np.empty((len(tracks), len(classifier.labels)), bool), tracks.lengths
        flagged = {label for label in classifier.labels if str(label) in self.flagged}
        waiting: collections.deque[int] = collections.deque()
        for row, answer in self._each(classifier, split(tracks), early):
            sets[row] = [label in answer.labels for label in classifier.labels]
            used[row] = answer.measurements
            is_labelled[row] |= answer.audit or bool(flagged & answer.labels)
            waiting.append(row)
            if len(waiting) > self.delay:
                is_due = is_labelled[due := waiting.popleft()] and labels[due] is not None
                if is_due and (self.delay < classifier.config.max_pending):
                    classifier.feedback(due, labels[due])
                else:
                    classifier.forget(due)
        return Answers(sets, used)

    def _each(
        self, classifier: TrackClassifier, tracks: list[Floats], early: bool
    ) -> Iterator[tuple[int, Prediction]]:
        """Final answers as they come. Live tracks open in waves, and take turns."""
        if not self.live:
            for row, track in enumerate(tracks):
                yield row, classifier.predict(row, track, early=early)
            return
        for first in range(0, len(tracks), self.live):
            turns = collections.deque((row, 0) for row in range(len(tracks))[first:][: self.live])
            while turns:
                row, step = turns.popleft()
                answer = classifier.observe(row, tracks[row][step : step + 1])
                if step + 1 == len(tracks[row]) or (self.cut_off and answer.decided):
                    yield row, classifier.end(row)
                else:
                    turns.append((row, step + 1))
