"""Tell a track that is far from every class, by how unlikely its measurements are under each.

A likelihood ratio cannot see that. A fence holds the usual log density, and the logs of the
shortfalls from it that are odd at a track's first measurement and in the mean of a long track.
"""

import functools

import numpy as np

import conformal_core as cc

FAR = 1e9  # the evidence against every label of a track that is far
MARGIN = 2.5  # beyond the fence, from which a track is not merely odd but far
UNFITTED = 200.0  # the shortfall for each feature, as at 20 sd, that is far before any fit
RARE, SLACK = 0.99, 0.5  # a fence lies this much beyond that quantile of the fitted tracks


@functools.cache
def unfitted(features: int) -> cc.Floats:
    odd = np.log1p(UNFITTED * features) - MARGIN
    return np.array([0.0, odd, odd])


def fit(tracks: cc.Tracks) -> cc.Floats:
    usual = np.median(tracks.best_log_densities)
    each = np.log1p(np.maximum(usual - tracks.best_log_densities, 0))
    whole = tracks.total(each) / tracks.lengths
    return np.array([usual, *(np.quantile(part, RARE) + SLACK for part in (each, whole))])


def oddness(tracks: cc.Tracks, fence: cc.Floats) -> cc.Floats | None:
    """After each measurement, how far the track is beyond the fence; None if no track ever is."""
    if (key := ("misfit", fence.tobytes())) not in tracks.shared:
        beyond, totals = tracks.best_log_densities.copy(), tracks.memory(key, 1)
        is_odd = _subtract_fence(
            beyond, tracks.offsets, fence, totals, tracks.earlier, tracks.is_open
        )
        tracks.shared[key] = beyond if is_odd else None
    found: cc.Floats | None = tracks.shared[key]
    return found


def doubted(evidence: cc.Floats, oddness: cc.Floats) -> cc.Floats:
    """An odd track gets a little evidence against every label, so that its set may be empty.

    More would do harm: one odd track in a small calibration would keep its label in every set.
    """
    return np.where(oddness > 0, np.maximum(evidence, oddness / 10), evidence)


@cc.helper
def _subtract_fence(
    densities: cc.Floats,
    offsets: cc.Ints,
    fence: cc.Floats,
    totals: cc.Floats,
    earlier: int,
    is_open: bool,
) -> bool:
    """Turn log densities into distances beyond the fence. Returns whether any is above 0."""
    usual, first, last, lowest, is_odd = fence[0], fence[1], fence[2], np.inf, False
    for density in densities:
        lowest = min(lowest, density)
    if not is_open and usual - lowest <= np.expm1(min(first, last)):
        return False
    for track in range(len(offsets) - 1):
        for i in range(offsets[track], offsets[track + 1]):
            totals[track, 0] += np.log1p(max(usual - densities[i], 0))
            count = earlier + i - offsets[track] + 1
            densities[i] = totals[track, 0] / count - last - (first - last) / np.sqrt(count)
            is_odd |= densities[i] > 0
    return is_odd
