import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class AbsoluteDeviation(cc.NonconformityMeasure):
    """|x - `centre`|. It lets a bet on the level of p-values see a change of spread."""

    accepts = ("values",)
    reads = ()
    centre: float = cc.number(0.0)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return np.abs(tracks.values - self.centre)
