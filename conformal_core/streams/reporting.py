"""What to report of a column, under `spikes`, `direction` and `min_change`."""

import math
from typing import Any, NamedTuple

from conformal_core.data.series import Change
from conformal_core.state.validation import count
from conformal_core.streams.channels import PREDICTION, VALUE
from conformal_core.streams.crossing import NEVER, Restart
from conformal_core.streams.patterns.spikes import Spikes
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.step import ColumnState
from conformal_core.types import Floats


class Unreported(NamedTuple):
    """A change that is too small may prove larger with more rows, or add up with later ones."""

    starts: dict[str, float]  # for "level", "spread" or "trend": its value when last reported
    due: int  # the count of observations at which the latest change is next measured
    spikes: Spikes | None


class Reporter:
    def __init__(
        self, config: MonitorSettings, share: float, policy: Restart, role: str | None
    ) -> None:
        """These settings are for the measure's own scores. With no `role`, all is reported."""
        self.direction = config.direction if role else "both"
        self.min_change, self.policy = config.min_change if role else None, policy
        self.is_signed = bool(role) and config.measure.signed
        # A better model may predict higher or wider, so with signed errors only those have a side.
        self.is_muted = self.is_signed and role == PREDICTION and self.direction != "both"
        has_spikes = config.spikes and role == VALUE
        self.initial = Unreported({}, NEVER, Spikes.start() if has_spikes else None)
        self.keeps_nothing = not (has_spikes or self.min_change)
        self.surprise = math.log(config.threshold(share)) + (0 if config.is_renewing else 2)

    def spikes(
        self, state: Unreported, scores: Floats, seen: int
    ) -> tuple[Unreported, list[tuple[int, Change]]]:
        if state.spikes is None:
            return state, []
        spikes, found = state.spikes.update(scores, seen, self.surprise)
        wanted = [(index, one) for index, one in found if self.passed(one)]
        return state._replace(spikes=spikes), wanted

    def changed(
        self, state: Unreported, column: ColumnState, change: Change, stop: int
    ) -> tuple[Unreported, Change | None]:
        """For a change that has just been found."""
        state = state._replace(due=NEVER, spikes=state.spikes and state.spikes.after_change())
        if self.min_change is None or math.isnan(change.before) or not change.side:
            return state, self.passed(change)
        starts = [state.starts.get(change.sort, change.before), change.before]
        start = {"up": min(starts), "down": max(starts), "both": starts[0]}[self.direction]
        return self.reviewed(
            state._replace(starts=state.starts | {change.sort: start}), column, stop
        )

    def reviewed(
        self, state: Unreported, column: ColumnState, stop: int
    ) -> tuple[Unreported, Change | None]:
        """Measure the latest change again, from where its sort was last reported."""
        if not column.past.breaks or column.past.breaks[-1].settled >= stop:
            return state._replace(due=stop + 1 if column.past.breaks else NEVER), None
        change, error = self.policy.remeasured(column, stop)
        rows = stop - change.position
        if change.sort not in state.starts or not change.side:
            return state._replace(due=NEVER), None
        if passed := self.passed(change._replace(before=state.starts[change.sort]), rows, error):
            starts = {sort: start for sort, start in state.starts.items() if sort != change.sort}
            return Unreported(starts, NEVER, state.spikes), passed
        return state._replace(due=stop + 1 + rows // 4 if rows < self.policy.most else NEVER), None

    def passed(self, change: Change, rows: int = 1, error: float = 0.0) -> Change | None:
        side, size = change.side, change.after - change.before
        if side and self.min_change is not None and not math.isnan(size):
            side = "up" if size > 0 else "down"
            if (abs(size) - 2 * error) * (rows if change.sort == "trend" else 1) < self.min_change:
                return None
        if not side or self.is_muted:
            return None if self.is_muted else change
        is_rise = abs(change.after) > abs(change.before) if self.is_signed else side == "up"
        is_wanted = self.direction in ("both", "up" if is_rise else "down")
        return change._replace(kind=f"{change.sort}_{side}") if is_wanted else None

    def saved(self, state: Unreported) -> dict[str, Any]:
        due = None if state.due == NEVER else state.due
        return {"starts": state.starts, "due": due, "spikes": state.spikes and state.spikes.saved()}

    def restored(self, saved: dict[str, Any]) -> Unreported:
        starts = {str(sort): float(start) for sort, start in saved["starts"].items()}
        spikes = self.initial.spikes and self.initial.spikes.restored(saved["spikes"])
        return Unreported(starts, NEVER if saved["due"] is None else count(saved["due"]), spikes)
