import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Votes(cc.NonconformityMeasure):
    """Each measurement votes for or against the label, by at most one. The score is the mean."""

    accepts = ("tracks",)
    softness: float = cc.number(1.0, above=0)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        votes = np.tanh(tracks.log_ratio(label) / self.softness)
        return tracks.total(votes) / tracks.lengths
