from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

import conformal_core as cc


@attrs.frozen
class Pooled(cc.Taxonomy):
    """One category for all. It needs fewer labelled tracks, and bounds only the overall error."""

    reads = ()

    def categories(self, tracks: cc.Tracks, labels: NDArray[Any] | None) -> NDArray[Any]:
        return np.zeros(len(tracks), np.int64)
