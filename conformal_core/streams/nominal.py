"""Watch a column's categories, and whether its cells are missing."""

import math
from typing import Any

import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.series import Change
from conformal_core.streams.channels import Channel
from conformal_core.streams.describing import differences
from conformal_core.streams.describing.differences import Difference
from conformal_core.streams.drift import Drift
from conformal_core.streams.rules import Rules
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.step import (
    ColumnState,
)
from conformal_core.streams.training import Training
from conformal_core.streams.watcher import Advance, Finding, Given, Progress, Watcher
from conformal_core.types import Bools, Floats


class CategoryWatcher(Watcher):
    """Categories that a quarter of the training rows lack are ranked last, and so count as one."""

    def __init__(
        self, channel: Channel, rules: Rules, config: MonitorSettings, training: Training | None
    ) -> None:
        super().__init__(channel, rules, config, training)
        rows = training.values[: self.set_apart(len(training.values))] if training else None
        self.usual = None if rows is None else np.unique(rows[:, channel.places[0]])

    def set_apart(self, rows: int) -> int:
        return rows // 4

    def score(self, own: Tracks) -> Floats:
        codes = np.ascontiguousarray(own.values)
        if self.usual is None:
            return codes
        is_usual = self.usual.take(self.usual.searchsorted(codes), mode="clip") == codes
        return np.where(is_usual, codes, codes + differences.UNSEEN)

    def _changed(self, state: Advance, change: Change, was: Drift | None) -> None:
        self._report(state, change)


class MissingWatcher(Watcher):
    EMPTY = 128  # rows. A column that has no value in so many is reported

    def usable(self, own: Tracks) -> tuple[Tracks, Bools]:
        return own, np.ones(len(own), bool)

    def set_apart(self, rows: int) -> int:
        return 0

    def score(self, own: Tracks) -> Floats:
        return np.isnan(own.values).astype(np.float64)

    def advance(self, column: ColumnState, progress: Progress, given: Given) -> Advance:
        needed = self.EMPTY - (seen := given.clock.end - len(given.scores))
        is_empty = 0 < needed <= len(given.scores) and given.scores[:needed].all()
        is_empty = is_empty and not column.past and column.history(seen).scores.all()
        state = super().advance(column, progress, given)
        if is_empty and not any(one.observation < self.EMPTY for one in state.found):
            change = Change(0, 0, 0, "missing_up", math.nan, 1.0)
            state.found.insert(0, Finding(self.EMPTY - 1, change))
        return state

    def _changed(self, state: Advance, change: Change, was: Drift | None) -> None:
        self._report(state, change)

    def _report(self, state: Advance, change: Change | None) -> None:
        super()._report(state, change and as_missing(change))

    def _difference(self, state: Advance, since: int) -> Difference:
        found: Difference = as_missing(super()._difference(state, since))
        return found


def as_missing(found: Any) -> Any:
    """A change or a difference in either value's share, as one in the share that is missing."""
    if found.kind != "category":
        return found
    before, after = (x if found.subject else 1 - x for x in (found.before, found.after))
    kind = "missing_up" if after > before else "missing_down"
    return found._replace(kind=kind, before=before, after=after, subject=None)
