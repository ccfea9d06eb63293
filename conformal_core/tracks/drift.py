"""Watch the tracks' scores, since the guarantee needs them to stay exchangeable.

Labelled tracks are watched all together, and class by class. Where labels are selective, few of
them are a fair sample, so all tracks are also watched, by the label that they look most like.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import attrs

from conformal_core.data.batch import Tracks
from conformal_core.state.validation import count
from conformal_core.streams.pipeline import Pipeline, StreamState
from conformal_core.streams.results import Alarm
from conformal_core.streams.settings import MonitorSettings
from conformal_core.types import Floats, Ints

LEVEL = 0.002
LABELLED, EVERY = "labelled", "all"
Key = tuple[str, int | None]  # which tracks, and of which label


class Watched(NamedTuple):
    """Some tracks' scores under the measure as it was given, which no later fit moves."""

    which: str
    numbers: Ints  # among all of the classifier's tracks
    labels: Ints
    groups: Ints  # scores are ranked within these
    scores: Floats

    def by_stream(self) -> Iterator[tuple[Key, Any]]:
        if len(self.numbers):
            yield (self.which, None), slice(None)
        for label in (labels := set(self.labels.tolist())):
            yield (self.which, label), slice(None) if len(labels) == 1 else self.labels == label


class DriftMonitor(NamedTuple):
    seed: int
    labels: int
    streams: dict[Key, StreamState]
    alarms: tuple[Alarm, ...] = ()  # their positions count tracks
    since: int = 0  # tracks before this one are out of date

    def update(self, *batches: Watched) -> "DriftMonitor":
        """Take the batches. At the first alarm, which is the only one kept, all start afresh."""
        streams, alarms = dict(self.streams), []
        for batch in batches:
            for key, rows in batch.by_stream():
                pipeline, numbers = self._pipeline(key), batch.numbers[rows]
                stream = streams.get(key) or pipeline.start(self.seed + len(self.alarms), key)
                scores = Tracks(batch.scores[rows], None, (), None, batch.groups[rows])
                if len(numbers) == 1:
                    streams[key], found = pipeline.update(stream, scores, numbers.item(), None)
                else:
                    streams[key], found, _, _ = pipeline.run(stream, scores, numbers)
                alarms += found[:1]
        if not alarms:
            return DriftMonitor(self.seed, self.labels, streams, self.alarms, self.since)
        alarm = min(alarms, key=lambda one: (one.index, one.change))
        since = self.since if alarm.kind == "dependence" else max(self.since, alarm.interval[1])
        return self._replace(streams={}, alarms=(*self.alarms, alarm), since=since)

    def _pipeline(self, key: Key) -> Pipeline:
        return _pipeline(LEVEL / 4 / (1 if key[1] is None else self.labels))

    def saved(self) -> dict[str, Any]:
        return {
            "streams": {key: self._pipeline(key).saved(one) for key, one in self.streams.items()},
            "alarms": [attrs.asdict(alarm, recurse=False) for alarm in self.alarms],
            "since": self.since,
        }

    def restored(self, saved: dict[str, Any]) -> "DriftMonitor":
        alarms = tuple(Alarm(**fields) for fields in saved["alarms"])
        streams = {
            key: self._pipeline(key).restored(one, self.seed + len(alarms), key)
            for key, one in saved["streams"].items()
        }
        return self._replace(streams=streams, alarms=alarms, since=count(saved["since"]))


def groups_of(categories: Ints, delay: int, is_first_look: bool) -> Ints:
    """Labels that come late may be of other tracks than prompt ones, so are ranked apart."""
    return categories * -32 - (1 + min(delay.bit_length() // 2, 15) * 2 + is_first_look)


@functools.cache
def _pipeline(level: float) -> Pipeline:
    config = MonitorSettings(betting="conformal_core.universal", level=level, decorrelate=False)
    return Pipeline(config.for_input(has_labels=False, has_groups=True))
