"""Tell a track that is far from every class, by how unlikely its measurements are under each.

A likelihood ratio cannot see that. A fence holds the usual log density, and the logs of the
shortfalls from it that are odd at a track's first measurement and in the mean of a long track.
"""

import numpy as np

import conformal_core as cc

FAR = 1e9  # the evidence against every label of a track that is far
MARGIN = 2.5  # beyond the fence, from which a track is not merely odd but far
UNFITTED = 200.0  # the shortfall for each feature, as at 20 sd, that is far before any fit
RARE, SLACK = 0.99, 0.5  # a fence lies this much beyond that quantile of the fitted tracks


def unfitted(tracks: cc.Tracks) -> cc.Floats:
    odd = np.log1p(UNFITTED * tracks.values[0].size) - MARGIN
    return np.array([0.0, odd, odd])


def fit(tracks: cc.Tracks) -> cc.Floats:
    usual = np.median(tracks.best_log_densities)
    shortfalls = _shortfalls(tracks, usual)
    each, whole = shortfalls, tracks.total(shortfalls) / tracks.lengths
    return np.array([usual, *(np.quantile(part, RARE) + SLACK for part in (each, whole))])


def oddness(tracks: cc.Tracks, fence: cc.Floats) -> cc.Floats | None:
    """After each measurement, how far the track is beyond the fence; None if no track can be."""
    if (key := ("misfit", fence.tobytes())) not in tracks.shared:
        usual, first, last = fence
        tracks.shared[key] = None
        if usual - tracks.best_log_densities.min() > np.expm1(min(first, last)):
            tracks.shared[key] = _shortfalls(tracks, usual)
            _subtract_fence(tracks.shared[key], tracks.offsets, first, last)
    found: cc.Floats | None = tracks.shared[key]
    return found


def doubted(evidence: cc.Floats, oddness: cc.Floats) -> cc.Floats:
    """An odd track gets a little evidence against every label, so that its set may be empty.

    More would do harm: one odd track in a small calibration would keep its label in every set.
    """
    return np.where(oddness > 0, np.maximum(evidence, oddness / 10), evidence)


def _shortfalls(tracks: cc.Tracks, usual: float) -> cc.Floats:
    return np.log1p(np.maximum(usual - tracks.best_log_densities, 0))


@cc.helper
def _subtract_fence(shortfalls: cc.Floats, offsets: cc.Ints, first: float, last: float) -> None:
    for track in range(len(offsets) - 1):
        total = 0.0
        for i in range(offsets[track], offsets[track + 1]):
            total, count = total + shortfalls[i], i - offsets[track] + 1
            shortfalls[i] = total / count - last - (first - last) / np.sqrt(count)
