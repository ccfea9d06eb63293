from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods.gaussians import as_rows, fitted

ROUNDS = 10  # of Lloyd's algorithm
ROWS_EACH = 8  # the fewest training rows for each cluster, on average
NEAR = 0.95  # the share of training rows that count as near their centre


@attrs.frozen
class Clusters(cc.NonconformityMeasure):
    """Which of `k` clusters of the training rows a row is nearest to, by k-means. For embeddings.

    A monitor watches each cluster's share. The score is the cluster's number, or -1 for a row
    that is far from all. Features are not scaled.
    """

    accepts = ("vectors",)
    reads = ()
    nominal = True
    k: int = cc.integer(16, at_least=2, at_most=1000)
    centres: cc.Floats | None = cc.array()
    reach: float = cc.number(0.0, at_least=0)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        rows, centres = as_rows(tracks.values), as_rows(fitted(self.centres))
        if rows.shape[1] != centres.shape[1]:
            raise cc.ConformalError(f"it takes {centres.shape[1]} features, not {rows.shape[1]}.")
        squares = _squared_distances(rows, centres)
        return np.where(squares.min(axis=1) > self.reach**2, -1.0, squares.argmin(axis=1))

    def fit(self, tracks: cc.Tracks, labels: cc.Ints) -> Self:
        rows, rng = as_rows(tracks.values), np.random.default_rng(tracks.seed)
        # A row is nearer to a centre that it helped to place, so others say how near is usual.
        others, rows = np.split(rows[rng.permutation(len(rows))], [len(rows) // 5])
        centres = _spread_out(rows, min(self.k, max(len(rows) // ROWS_EACH, 2)), rng)
        for _ in range(ROUNDS):
            nearest = _squared_distances(rows, centres).argmin(axis=1)
            centres = np.array([rows[nearest == one].mean(axis=0) for one in np.unique(nearest)])
        usual = _squared_distances(others if len(others) else rows, centres).min(axis=1)
        return attrs.evolve(self, centres=centres, reach=np.quantile(usual, NEAR) ** 0.5 * 1.000001)


def _spread_out(rows: cc.Floats, count: int, rng: np.random.Generator) -> cc.Floats:
    """First centres, each the best of a few rows drawn far from the earlier ones (k-means++)."""
    chosen, left = [0], _squared_distances(rows, rows[:1])[:, 0]
    while len(chosen) < count and left.any():
        tried = rng.choice(len(rows), 8, p=left / left.sum())
        after = np.minimum(_squared_distances(rows, rows[tried]), left[:, None])
        chosen.append(tried[best := after.sum(axis=0).argmin()])
        left = after[:, best]
    return rows[chosen]


def _squared_distances(rows: cc.Floats, centres: cc.Floats) -> cc.Floats:
    squares = np.empty((len(rows), len(centres)))
    _fill(rows, centres, squares)
    return squares


@cc.summing_helper
def _fill(rows: cc.Floats, centres: cc.Floats, squares: cc.Floats) -> None:
    for i in range(len(rows)):
        for j in range(len(centres)):
            total = 0.0
            for feature in range(rows.shape[1]):
                total += (rows[i, feature] - centres[j, feature]) ** 2
            squares[i, j] = total
