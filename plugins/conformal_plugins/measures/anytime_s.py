import attrs

import conformal_core as cc


@attrs.frozen
class AnytimeS(cc.AnytimeMeasure):
    """The largest that the running log-likelihood ratio against the label has been."""

    reads = ("likelihoods",)
    resumes = True
    horizon: int = cc.integer(100, at_least=1)

    def evidence(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return tracks.running_log_ratio(label)
