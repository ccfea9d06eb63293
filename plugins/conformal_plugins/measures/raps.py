import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.measures import posterior


@attrs.frozen
class Raps(cc.NonconformityMeasure):
    """`aps`, plus `penalty` for each place by which the label's rank is past `free`.

    That keeps unlikely labels out of the sets. Due to Angelopoulos, Bates, Malik and Jordan.
    """

    accepts = ("tracks",)
    reads = ("likelihoods",)
    penalty: float = cc.number(0.01, at_least=0)
    free: int = cc.integer(1, at_least=0)
    randomized: bool = cc.flag(True)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        mass, ahead = posterior.mass_above(tracks, label, self.randomized)
        return np.asarray(mass + self.penalty * np.maximum(ahead + 1 - self.free, 0))
