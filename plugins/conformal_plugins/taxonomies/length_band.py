from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

import conformal_core as cc


@attrs.frozen
class LengthBand(cc.Taxonomy):
    """One category for each band of track lengths. Each of `edges` starts a new band.

    The default bands are 1, 2 to 3, 4 to 7, 8 to 15 and so on.
    """

    reads = ()
    edges: tuple[float, ...] = cc.numbers((), above=0)

    @property
    def needs_whole_track(self) -> bool:
        return True

    def categories(self, tracks: cc.Tracks, labels: NDArray[Any] | None) -> NDArray[Any]:
        edges = np.sort(self.edges) if self.edges else 2 ** np.arange(1, 62)
        return np.searchsorted(edges, tracks.lengths, side="right")
