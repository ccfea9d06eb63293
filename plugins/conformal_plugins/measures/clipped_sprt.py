import attrs

import conformal_core as cc
from conformal_plugins.measures import sprt


@attrs.frozen
class ClippedSprt(cc.NonconformityMeasure):
    """Huber's robust test: `s_tau`, with each measurement's log ratio clipped to ±`clip`."""

    accepts = ("tracks",)
    reads = ("likelihoods",)
    resumes = True
    stops_early = True
    alpha: float = cc.number(0.03, above=0, below=1)
    beta: float = cc.number(0.03, above=0, below=1)
    clip: float = cc.number(1.5, above=0)

    def __attrs_post_init__(self) -> None:
        sprt.check_rates(self.alpha, self.beta)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Scores:
        leads = sprt.margins(self.alpha, self.beta, len(tracks.likelihoods))
        return sprt.run(tracks, label, leads, clip=self.clip)[0]
