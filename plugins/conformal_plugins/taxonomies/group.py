from typing import Any

import attrs
from numpy.typing import NDArray

import conformal_core as cc


@attrs.frozen
class Group(cc.Taxonomy):
    """One category for each group, such as a site or an hour of the day."""

    reads = ("groups",)

    def categories(self, tracks: cc.Tracks, labels: NDArray[Any] | None) -> NDArray[Any]:
        if tracks.groups is None:
            raise cc.ConformalError("it needs a group for each item: pass groups, or --group.")
        return tracks.groups
