import attrs

import conformal_core as cc
from conformal_plugins.measures import posterior


@attrs.frozen
class Aps(cc.NonconformityMeasure):
    """Adaptive prediction sets: the probability of all likelier labels, plus u times this one's.

    u is the track's uniform draw, or 1 if not `randomized`. Due to Romano, Sesia and Candès.
    """

    accepts = ("tracks",)
    reads = ("likelihoods",)
    randomized: bool = cc.flag(True)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return posterior.mass_above(tracks, label, self.randomized)[0]
