"""Short excursions: values that set a clear record against the stream's past, and then return.

A record has the smallest conformal p-value that there is: on exchangeable data the nth value sets
one on its side with a chance of 1 / n. Three distances are watched: a value's from the level, the
same for the mean of four values, and a value's from the median around it, which follows any cycle.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.compiled import helper
from conformal_core.data.series import Change
from conformal_core.state.validation import floats, require
from conformal_core.streams.patterns.contrasts import BRIEF, student
from conformal_core.streams.patterns.whitening import HUGE, LAG, median_of_seven
from conformal_core.types import Floats

SPAN = 512  # rows in the level. An excursion of a quarter of this is a step
MARGIN = 1.1  # over the record
LEAP = 4.0  # the most that one spike raises a bar by, so that it does not hide the next
PROGRESS = np.dtype(
    [(name, np.float64) for name in ("count", "age", "level", "length", "peak", "changed")]
)


class Spikes(NamedTuple):
    latest: Floats  # the last seven values
    progress: NDArray[Any]  # one record; `length` and `peak` are those of any open excursion
    records: Floats  # (distances, sides)
    pending: Floats  # the same, in the open excursion
    totals: Floats  # of each distance's sizes

    @classmethod
    def start(cls) -> "Spikes":
        records = np.zeros((3, 2))
        return cls(
            np.zeros(2 * LAG + 1), np.zeros(1, PROGRESS), records, records.copy(), np.zeros(3)
        )

    def update(
        self, scores: Floats, seen: int, surprise: float
    ) -> tuple["Spikes", list[tuple[int, Change]]]:
        """The next state, and each spike with the observation at which it was known to be over."""
        state, found, done = Spikes(*(part.copy() for part in self)), [], 0
        while (done := _scan(scores, done, state, surprise) + 1) <= len(scores):
            own, index = state.progress[0], seen + done - 1
            start = index - LAG - int(own["length"])
            level = float(own["level"])
            peak = float(own["peak"])
            kind = "spike_up" if peak > level else "spike_down"
            found.append((index, Change(start, start, start, kind, level, peak)))
            own["length"] = 0
        return state, found

    def after_change(self) -> "Spikes":
        """A change has been found, so the level is out of date, and no excursion in it is news."""
        progress = self.progress.copy()
        progress["age"], progress["changed"] = 0, progress["count"] + LAG
        return self._replace(progress=progress)

    def saved(self) -> dict[str, Any]:
        return self._asdict() | {"progress": self.progress.view(np.float64)}

    def restored(self, saved: dict[str, Any]) -> "Spikes":
        for name, part in self.saved().items():
            require(floats(saved[name], part.ndim).shape == part.shape, "spikes")
        return Spikes(**saved | {"progress": saved["progress"].view(PROGRESS)})


@helper
def _scan(scores: Floats, start: int, state: Spikes, surprise: float) -> int:
    """Take scores from `start` on. Returns the place of one that ends a spike, or their count."""
    latest, own = state.latest, state.progress[0]
    for i in range(start, len(scores)):
        for j in range(len(latest)):
            is_new = j == 2 * LAG or not own["count"]
            latest[j] = min(max(scores[i], -HUGE), HUGE) if is_new else latest[j + 1]
        own["count"] += 1
        value, length, peak = latest[LAG], own["length"], own["peak"]
        level = own["level"] if own["count"] > 1 else value
        if length and (value - level) / (peak - level) < 0.5:
            return i
        if length == SPAN // 4 or (length >= LAG and own["changed"] >= own["count"] - length):
            own["level"], own["age"], own["length"] = value, 1, 0  # a step must not raise a bar
            state.pending[:] = 0.0
            continue
        if _is_record(state, value, level, surprise) and not length:
            own["length"], own["peak"] = 1, value
        elif length:
            own["length"] += 1
            own["peak"] = value if abs(value - level) > abs(peak - level) else peak
        else:
            own["age"] += 1
            own["level"] = level + (value - level) / min(own["age"], SPAN)
    return len(scores)


@helper
def _is_record(state: Spikes, value: float, level: float, surprise: float) -> bool:
    """Whether any distance passes its bar. An excursion's distances wait until it is over."""
    latest = state.latest
    count = state.progress[0]["count"]
    is_open = state.progress[0]["length"] > 0
    mean, found = (value + latest[LAG + 1] + latest[LAG + 2] + latest[LAG + 3]) / 4, False
    quantile = student(surprise, count / 8) * math.sqrt(math.pi / 2)
    for which, distance in enumerate(
        (value - level, mean - level, value - median_of_seven(latest, 2 * LAG))
    ):
        for side in range(0 if is_open else 2):
            state.records[which, side] = max(state.records[which, side], state.pending[which, side])
        side, size, usual = int(distance > 0), abs(distance), state.totals[which] / count
        bar = max(MARGIN * state.records[which, side], quantile * usual, 1e-9 * abs(level))
        if size > bar and count > BRIEF:
            if not is_open and (value - level) / distance < 0.5:  # it starts in a later row
                continue
            found, size = True, min(size, LEAP * bar) if usual else size
        state.totals[which] += size * (not is_open)
        state.pending[which, side] = max(state.pending[which, side], size)
    return found
