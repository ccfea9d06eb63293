from typing import Any

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class LongOrShort(cc.Taxonomy):
    """For each label, one category for long tracks and one for short ones."""

    needs_whole_track = True
    longest_short: int = cc.integer(10, at_least=1)

    def categories(self, tracks: cc.Tracks, labels: Any) -> Any:
        is_long = tracks.lengths > self.longest_short
        return np.fromiter(zip(labels.tolist(), is_long.tolist(), strict=True), object)
