import attrs

import conformal_core as cc


@attrs.frozen
class TrackMean(cc.NonconformityMeasure):
    """The mean log-likelihood ratio against the label, over the whole track."""

    accepts = ("tracks",)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return tracks.running_log_ratio(label)[tracks.offsets[1:] - 1] / tracks.lengths
