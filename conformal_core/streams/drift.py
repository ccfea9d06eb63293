"""Whether a channel differs from the training rows now.

Its first alarm says that it does. Nothing here acts before that crossing, so `level` holds. After
it, the rows since the latest change are compared with training, at ever longer intervals.
"""

from typing import Any, NamedTuple

from conformal_core.state.validation import count, require
from conformal_core.streams.contrasts import BRIEF
from conformal_core.streams.crossing import NEVER
from conformal_core.streams.differences import NOTABLE, Difference
from conformal_core.streams.step import Scored

SAMPLE = 2**14  # the most scores compared, on each side


class Drift(NamedTuple):
    normal: Scored
    difference: Difference | None = None  # None while it is like training
    has_left: bool = False  # whether it ever was not
    since: int = 0  # the first observation of the current regime
    due: int = NEVER  # the count of observations at which it is next compared

    def after_change(self, since: int, seen: int, found: Difference, is_sure: bool) -> "Drift":
        """`found` is how the rows from `since` on differ."""
        differs = is_sure or found.surprise > NOTABLE
        # The rows that raised the alarm overstate the change, so more are needed to rule it out.
        due = seen + 4 * (seen - since) + BRIEF
        return Drift(self.normal, found if differs else None, self.has_left or differs, since, due)

    def reviewed(self, seen: int, found: Difference, surprise: float) -> "Drift":
        """It comes back once the rest may be chance, and leaves again only beyond `surprise`."""
        if self.difference is None:
            differs = found.surprise > surprise
        else:
            has_shrunk = found.distance < self.difference.distance / 3
            differs = found.surprise > (3 * NOTABLE if has_shrunk else NOTABLE / 2)
        due = seen + min(max((seen - self.since) // 2, BRIEF // 2), SAMPLE)
        return Drift(
            self.normal, found if differs else None, self.has_left or differs, self.since, due
        )

    def saved(self) -> dict[str, Any]:
        return self._asdict() | {
            "normal": self.normal._asdict(),
            "difference": self.difference and self.difference._asdict(),
            "due": None if self.due == NEVER else self.due,
        }

    @classmethod
    def restored(cls, saved: dict[str, Any], categories: int, seen: int) -> "Drift":
        due = NEVER if saved["due"] is None else count(saved["due"])
        require(count(saved["since"]) <= seen < due, "drift")
        difference = saved["difference"] and Difference(**saved["difference"])
        normal = Scored.restored(saved["normal"], categories)
        return cls(normal, difference, bool(saved["has_left"]), saved["since"], due)
