"""Whether a channel differs from the training rows now.

Its first alarm says that it does. Nothing here acts before that crossing, so `level` holds. After
it, the rows since the latest change are compared with training, at ever longer intervals.
"""

from typing import Any, NamedTuple

from conformal_core.state.validation import count, require
from conformal_core.streams.crossing import NEVER
from conformal_core.streams.describing.differences import NOTABLE, Difference
from conformal_core.streams.patterns.contrasts import BRIEF
from conformal_core.streams.step import Scored

SAMPLE = 2**14  # the most scores compared, on each side


class Drift(NamedTuple):
    normal: Scored
    difference: Difference | None = None  # None while it is like training
    has_left: bool = False  # whether it ever was not
    since: int = 0  # the first observation of the current regime
    due: int = NEVER  # the count of observations at which it is next compared
    farthest: float = 0.0  # its largest distance from training, since it last left

    def after_change(self, since: int, seen: int, found: Difference, is_sure: bool) -> "Drift":
        """`found` is how the rows from `since` on differ."""
        # The rows that raised the alarm overstate the change, so more are needed to rule it out.
        due = seen + 7 * (seen - since) + BRIEF
        is_apart = found.distance > 0.9 and seen - since > BRIEF // 4  # however dependent they are
        differs = is_sure or is_apart or found.surprise > NOTABLE
        return self._then(found, differs)._replace(since=since, due=due)

    def reviewed(self, seen: int, found: Difference, surprise: float) -> "Drift":
        """It comes back once the rest may be chance, and leaves again only beyond `surprise`."""
        differs, rows = found.surprise > surprise, seen - self.since
        if self.difference is not None:
            has_shrunk = found.distance < self.farthest / 3
            differs = found.surprise > (3 if has_shrunk else 2 / 3) * NOTABLE
            differs |= found.distance > max(self.farthest / 2, 4 / rows**0.5)
        return self._then(found, differs)._replace(
            due=seen + min(max(rows // 3, BRIEF // 2), SAMPLE)
        )

    def sampled_from(self, seen: int) -> int:
        """A review takes the later half of a regime, in case it ended unseen."""
        return max(min((self.since + seen) // 2, seen - BRIEF), self.since)

    def _then(self, found: Difference, differs: bool) -> "Drift":
        if not differs:
            return self._replace(difference=None, farthest=0.0)
        return self._replace(
            difference=found, has_left=True, farthest=max(self.farthest, found.distance)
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
        return cls(
            normal,
            difference,
            bool(saved["has_left"]),
            saved["since"],
            due,
            float(saved["farthest"]),
        )
