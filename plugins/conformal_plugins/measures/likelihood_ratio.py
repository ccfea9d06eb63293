from collections.abc import Sequence

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class LikelihoodRatio(cc.NonconformityMeasure):
    """The Neyman-Pearson score: log d₂(x) - log d₁(x) in a stream, and its sum over a track."""

    accepts = ("values", "vectors", "tracks")
    reads = ("likelihoods",)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return tracks.total_log_ratio(label)

    def interpret(self, kind: str, likelihoods: Sequence[cc.Likelihood]) -> str:
        """Higher scores mean a move from `before` to `after`, so say how those two differ."""
        if not kind.startswith("level"):
            return kind if kind == "dependence" else "other"
        try:
            draws = [law.sample(np.random.default_rng(0), 2000) for law in likelihoods]
        except NotImplementedError:
            return "other"
        if draws[0].ndim > 1:
            return "other"
        before, after = draws if kind == "level_up" else draws[::-1]
        shift, widening = after.mean() - before.mean(), after.std() - before.std()
        if abs(shift) >= abs(widening) / 2:
            return "level_up" if shift > 0 else "level_down"
        return "spread_up" if widening > 0 else "spread_down"
