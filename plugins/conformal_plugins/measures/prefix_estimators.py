"""A user's scikit-learn or aeon classifier, fitted once for each checkpoint."""

from typing import Any

import numpy as np

import conformal_core as cc
from conformal_plugins.measures import prefix_features as features

SERIES_LIBRARIES = {"aeon", "sktime"}  # they take (tracks, features, steps)


class FittedEstimators:
    """One object, so that it alone need be passed to `load`."""

    def __init__(
        self, estimator: Any, tracks: cc.Tracks, labels: cc.Ints, checkpoints: cc.Ints
    ) -> None:
        from conformal_plugins.likelihoods.estimators import names_of, seeded

        modules = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
        self.takes_series, self.checkpoints = bool(modules & SERIES_LIBRARIES), checkpoints
        self.models: dict[int, Any] = {}
        self.names = names_of(tracks, labels)
        for place in reversed(range(len(checkpoints))):
            given = self._inputs(tracks, np.arange(len(tracks)), place)
            try:
                self.models[place] = seeded(estimator, tracks.seed).fit(given, self.names[labels])
            except ValueError:
                if not self.models:
                    raise
                break  # it needs longer prefixes than this

    def evidence(self, tracks: cc.Tracks, chosen: cc.Ints, place: int) -> cc.Floats:
        """(chosen, labels): the best probability less each, which counts for less while early."""
        if (model := self.models.get(place)) is None:
            return np.full((len(chosen), len(self.names)), -1.0)
        given = self._inputs(tracks, chosen, place)
        if hasattr(model, "predict_proba"):
            chances = model.predict_proba(given)
        else:
            margins = model.decision_function(given).reshape(len(given), -1)
            chances = np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins
        weight = 0.5 + 0.5 * (place + 1) / len(self.checkpoints)
        return np.asarray(weight * (chances.max(axis=1, keepdims=True) - chances))

    def _inputs(self, tracks: cc.Tracks, chosen: cc.Ints, place: int) -> cc.Floats:
        rows, checkpoint = tracks.values.reshape(len(tracks.values), -1), self.checkpoints[place]
        points = checkpoint if self.takes_series else features.points_for(checkpoint, rows.shape[1])
        lengths = np.minimum(tracks.lengths[chosen], checkpoint)
        outlines = features.outlines(rows, tracks.offsets[chosen], lengths, points)
        if self.takes_series:
            return np.ascontiguousarray(outlines[:, :points].swapaxes(1, 2))
        return outlines[:, 0] if checkpoint == 1 else np.hstack(features.views(outlines))
