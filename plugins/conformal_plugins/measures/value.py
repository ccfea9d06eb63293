import attrs

import conformal_core as cc


@attrs.frozen
class Value(cc.NonconformityMeasure):
    """The observation itself. Several columns are watched one by one."""

    accepts = ("values",)
    reads = ()

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return tracks.values
