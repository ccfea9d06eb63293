"""The scores of the Turing Change Point Dataset, due to van den Burg and Williams."""

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study


def _marked(stream: study.Stream) -> list[set[int]]:
    """Each annotator's changes, with row 0. Known changes are as one annotator's."""
    known = [stream.changes] if stream.windows is None else []
    return [{0, *own} for own in stream.annotations or known]


@attrs.frozen
class F1(study.Metric):
    """Of the estimated changes, each of which may match one true change within `margin` rows.

    Precision is against all the annotators' marks together, and recall is a mean over them. Row 0
    counts as a change in every set.
    """

    jobs = ("streams",)
    better = "higher"
    margin: int = cc.integer(5, at_least=0)

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        if not (marked := _marked(outcome.stream)):
            return None
        found = {0, *outcome.changes.tolist()}
        precision = self._matches(set().union(*marked), found) / len(found)
        recall = sum(self._matches(truth, found) / len(truth) for truth in marked) / len(marked)
        return 2 * precision * recall / (precision + recall)

    def _matches(self, truth: set[int], found: set[int]) -> int:
        free = set(found)
        for change in sorted(truth):
            distance, nearest = min(((abs(change - one), one) for one in free), default=(np.inf, 0))
            if distance <= self.margin:
                free.remove(nearest)
        return len(found) - len(free)


class Covering(study.Metric):
    """The mean over rows and annotators of the best Jaccard index between a true piece and ours."""

    jobs = ("streams",)
    better = "higher"

    def of(self, outcome: study.StreamOutcome) -> study.Figure:
        length, scores = len(outcome.stream.values), []
        ours = np.union1d([0, length], outcome.changes)
        for truth in _marked(outcome.stream):
            edges = np.array(sorted({*truth, length}))
            cuts = np.union1d(ours, edges)  # each overlap of two pieces lies between two of these
            true, own = (one.searchsorted(cuts[:-1], "right") - 1 for one in (edges, ours))
            shared, best = np.diff(cuts), np.zeros(len(edges) - 1)
            np.maximum.at(best, true, shared / (np.diff(edges)[true] + np.diff(ours)[own] - shared))
            scores.append(np.diff(edges) @ best / length)
        return float(np.mean(scores)) if scores else None
