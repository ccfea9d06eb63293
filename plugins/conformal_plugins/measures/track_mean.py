import attrs

import conformal_core as cc


@attrs.frozen
class TrackMean(cc.NonconformityMeasure):
    """The mean log-likelihood ratio against the label, over the whole track."""

    accepts = ("tracks",)
    reads = ("likelihoods",)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return tracks.total_log_ratio(label) / tracks.lengths
