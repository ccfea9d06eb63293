import attrs
import numpy as np

import conformal_core as cc

SAME, OTHER = range(2)


@attrs.frozen
class NearestNeighbourRatio(cc.FullMeasure):
    """A row's distance to the nearest with its label, over that to the nearest with another.

    Distances are Euclidean, so scale the features first. 0 / 0 counts as infinite. Without labels
    the score is the distance to the nearest row. It needs no training, since the bag itself is the
    model. From Vovk, Nouretdinov and Gammerman, "Testing exchangeability on-line".
    """

    reads = ("labels",)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        return self.rescore(tracks, {})[0]

    def rescore(self, tracks: cc.Tracks, state: cc.State) -> tuple[cc.Floats, cc.State]:
        count, known = len(tracks), state.get("squares", np.empty((2, 0)))
        squares, scores = np.full((2, count), np.inf), np.empty(count)
        squares[:, : known.shape[1]] = known
        if tracks.labels is None:
            squares[OTHER] = 1.0
        labels = np.zeros(count) if tracks.labels is None else np.asarray(tracks.labels, float)
        _meet(tracks.values.reshape(count, -1), labels, known.shape[1], squares)
        _divide(squares, scores)
        return scores, {"squares": squares}


@cc.summing_helper
def _meet(rows: cc.Floats, labels: cc.Floats, first: int, squares: cc.Floats) -> None:
    """Each row from `first` on meets all before it. `squares` has the least squared distances."""
    for new in range(first, len(rows)):
        for old in range(new):
            total = 0.0
            for feature in range(rows.shape[1]):
                total += (rows[new, feature] - rows[old, feature]) ** 2
            side = SAME if labels[new] == labels[old] else OTHER
            squares[side, old] = min(squares[side, old], total)
            squares[side, new] = min(squares[side, new], total)


@cc.helper
def _divide(squares: cc.Floats, scores: cc.Floats) -> None:
    for row in range(len(scores)):
        ratio = np.sqrt(squares[SAME, row]) / np.sqrt(squares[OTHER, row])
        scores[row] = np.inf if np.isnan(ratio) else ratio
