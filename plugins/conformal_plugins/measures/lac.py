import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.measures import posterior


@attrs.frozen
class Lac(cc.NonconformityMeasure):
    """One less the label's probability. It gives the smallest sets (Sadinle, Lei and Wasserman)."""

    accepts = ("tracks",)
    reads = ("likelihoods",)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return np.asarray(1 - posterior.probabilities(tracks)[label]).round(posterior.DIGITS)
