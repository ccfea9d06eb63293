import functools
from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods import gaussians


@attrs.frozen
class NearestNeighbours(cc.NonconformityMeasure):
    """A row's mean distance to its `k` nearest training rows, with features scaled to sd 1."""

    accepts = ("vectors",)
    reads = ()
    k: int = cc.integer(5, at_least=1)
    points: cc.Floats | None = cc.array()

    def __attrs_post_init__(self) -> None:
        if self.points is not None and len(self.points) < self.k:
            raise cc.ConformalError(f"it needs at least k = {self.k} training rows.")

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        tree, spreads = self._index
        rows = gaussians.as_rows(tracks.values)
        if rows.shape[1] != len(spreads):
            raise cc.ConformalError(f"it takes {len(spreads)} features, not {rows.shape[1]}.")
        return np.asarray(tree.query(rows / spreads, range(1, self.k + 1))[0].mean(axis=1))

    def fit(self, tracks: cc.Tracks, labels: cc.Ints) -> Self:
        return attrs.evolve(self, points=tracks.values)

    @functools.cached_property
    def _index(self) -> tuple[Any, cc.Floats]:
        from scipy.spatial import KDTree

        points = gaussians.as_rows(gaussians.fitted(self.points))
        spreads = gaussians.spreads(points)
        return KDTree(points / spreads), spreads
