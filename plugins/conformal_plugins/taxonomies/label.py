from typing import Any

import attrs
from numpy.typing import NDArray

import conformal_core as cc


@attrs.frozen
class Label(cc.Taxonomy):
    """One category for each label, so that the guarantee holds for each class."""

    reads = ("labels",)

    def categories(self, tracks: cc.Tracks, labels: NDArray[Any] | None) -> NDArray[Any]:
        if labels is None:
            raise cc.ConformalError("it needs each observation's label: pass labels, or --label.")
        return labels
