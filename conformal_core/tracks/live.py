"""Admit live tracks' labels in the order of their births.

Short tracks end first, so a calibration that took labels as they came would lack the long ones.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from conformal_core.state.validation import count, indices
from conformal_core.tracks import pending
from conformal_core.tracks.pending import PendingTrack

# A track is lost once it has been silent for PATIENCE of the longest gaps between two calls. While
# many tracks open at once none is heard again, so a track's first call hardly moves the clock.
PATIENCE, TICK, LEAST_GAP = 4, 128, 2048
RARE = 100  # open tracks that are under one in this many of their time cannot bias it much


class Labelled(NamedTuple):
    track: PendingTrack
    label: int
    delay: int  # in tracks, from its birth to its label


class Admissions:
    def __init__(self) -> None:
        self.clock, self.longest_gap = 0, LEAST_GAP
        self.heard: dict[int, int] = {}  # each open track's latest call, by number
        self.waiting: dict[int, Labelled] = {}  # the same

    def hear(self, number: int, is_new: bool) -> None:
        self.clock += 1 if is_new else TICK
        if is_new or number in self.heard:
            self.longest_gap = max(
                self.longest_gap, self.clock - self.heard.get(number, self.clock)
            )
            self.heard[number] = self.clock
        if is_new:
            self._pass_rare_tracks(number)

    def _pass_rare_tracks(self, newest: int) -> None:
        """Stop waiting for the oldest ones, once nearly all that opened around them have closed."""
        first = next(iter(self.heard))
        oldest = list(itertools.islice(self.heard, (newest - first) // RARE + 1))
        passed = max(k for k, number in enumerate(oldest) if number - first >= RARE * k)
        for number in oldest[:passed]:
            del self.heard[number]

    def ready(self, closing: int, new: Labelled | None = None) -> list[Labelled]:
        """The labels that no open track is older than, once the track `closing` has closed."""
        oldest = next((n for n in self.heard if n != closing and not self._is_lost(n)), 2**62)
        if new is not None and new.track.number > oldest:
            new = None
        if not self.waiting or (closing > oldest and next(iter(self.heard)) == oldest):
            return [new] if new else []
        numbers = [number for number in self.waiting if number < oldest]
        labels = [self.waiting[number] for number in numbers] + [new] * bool(new)
        return sorted(filter(None, labels), key=lambda one: one.track.number)

    def settle(self, closing: int, new: Labelled | None, admitted: list[Labelled]) -> None:
        self.heard.pop(closing, None)
        while self.heard and self._is_lost(oldest := next(iter(self.heard))):
            del self.heard[oldest]
        if new is not None:
            self.waiting[new.track.number] = new
        for one in admitted:
            del self.waiting[one.track.number]

    def _is_lost(self, number: int) -> bool:
        return self.clock - self.heard[number] > PATIENCE * self.longest_gap

    def saved(self) -> dict[str, Any]:
        waiting = self.waiting.values()
        return {
            "clock": self.clock,
            "longest_gap": self.longest_gap,
            "heard": np.array(list(self.heard.items()), np.int64).ravel(),
            "waiting": pending.saved({number: one.track for number, one in self.waiting.items()}),
            "labels": np.array([one.label for one in waiting], np.int64),
            "delays": np.array([one.delay for one in waiting], np.int64),
        }

    @classmethod
    def restored(cls, saved: dict[str, Any] | None, labels: int) -> "Admissions":
        found = cls()
        if saved is not None:
            found.clock, found.longest_gap = count(saved["clock"]), count(saved["longest_gap"])
            pairs = indices(saved["heard"], len(saved["heard"]), 2**62).tolist()
            found.heard = dict(zip(pairs[::2], pairs[1::2], strict=True))
            tracks = pending.restored(saved["waiting"], labels).values()
            truth = indices(saved["labels"], len(tracks), labels).tolist()
            delays = indices(saved["delays"], len(tracks), 2**44).tolist()
            found.waiting = {
                one[0].number: Labelled(*one) for one in zip(tracks, truth, delays, strict=True)
            }
        return found
