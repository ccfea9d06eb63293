import functools
import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.measures import misfit, track_mixture

LONGEST_FITTED = 200
TRUST = 0.5  # the weight left on the given likelihoods, which steadies a fit to few tracks
CAUTION = 4.0  # the extra evidence needed at the first measurement, when errors are easiest made
FEWEST = 10  # tracks, with and without a label, to fit its model on
LEVELS = (0.85, 0.92, 0.96)  # of coverage, at which a model is set against the plain ratio
LATENESS = 0.5  # the cost of using a whole track, where a label too many costs 1
FLATTERY = 0.2  # what a model seems to gain on its own n tracks, times sqrt(n)


@attrs.frozen
class Adaptive(cc.AnytimeMeasure):
    """Anytime evidence from a model of whole tracks that is learned from feedback.

    It starts as the running log-likelihood ratio. From labelled tracks it then learns how that
    ratio really behaves, with and without each label: a mixture of `components` autoregressions,
    mixed by track. Outlier tracks get components of their own, and dependence along a track is
    no longer counted as fresh evidence. A label keeps the plain ratio unless the model does
    clearly better. A track that is far from every class has evidence against all.
    """

    reads = ("likelihoods",)
    resumes = True
    fewest_tracks = 0  # it fits label by label
    components: int = cc.integer(3, at_least=1, at_most=20)
    horizon: int = cc.integer(1000, at_least=1)
    scales: cc.Floats | None = cc.array()  # (models,): one for two labels, else one a label
    mixtures: cc.Floats | None = cc.array()  # (models, with and without it, components, width)
    fence: cc.Floats | None = cc.array()

    def __attrs_post_init__(self) -> None:
        shapes = [None if part is None else part.shape for part in (self.scales, self.mixtures)]
        if shapes[1] != (shapes[0] and (*shapes[0], 2, self.components, track_mixture.WIDTH)):
            raise cc.ConformalError("scales and mixtures must come from a fit.")

    def evidence(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        # With two labels one model serves both, with the sign turned.
        model, sign = (label, 1.0) if len(tracks.likelihoods) > 2 else (0, 1.0 - 2 * label)
        if self.mixtures is None or self.scales is None or not self.scales[model]:
            found = tracks.running_log_ratio(label)
        else:
            found = _learned(tracks, model, self.scales.item(model), self._tables[model], sign)
        oddness = self._oddness(tracks)
        return found if oddness is None else found + misfit.FAR * (oddness > misfit.MARGIN)

    def final(self, tracks: cc.Tracks, label: int, evidence: cc.Floats) -> cc.Floats:
        oddness, found = self._oddness(tracks), super().final(tracks, label, evidence)
        return (
            found if oddness is None else misfit.doubted(found, super().final(tracks, 0, oddness))
        )

    def _oddness(self, tracks: cc.Tracks) -> cc.Floats | None:
        fence = misfit.unfitted(tracks.values[0].size) if self.fence is None else self.fence
        return misfit.oddness(tracks, fence)

    @functools.cached_property
    def _tables(self) -> list[cc.Floats]:
        assert self.mixtures is not None
        with np.errstate(divide="ignore"):  # a label that keeps the plain ratio has zeros
            return [track_mixture.tabulated(own) for own in self.mixtures]

    def fit(self, tracks: cc.Tracks, labels: cc.Ints) -> Self:
        count, tracks = len(tracks.likelihoods), tracks.head(LONGEST_FITTED)
        if len(labels) < 2 * FEWEST:
            return self
        needed = FLATTERY * (1 if _is_overconfident(tracks, labels) else 5)
        scales = np.zeros(count if count > 2 else 1)  # 0 for a label that keeps the plain ratio
        mixtures = np.zeros((len(scales), 2, self.components, track_mixture.WIDTH))
        for model in range(len(scales)):
            sides = labels == model, labels != model
            if min(map(np.sum, sides)) < FEWEST:
                continue
            ratios = tracks.log_ratio(model)
            scale = float(np.quantile(np.abs(ratios), 0.75)) or 1.0
            products = track_mixture.moments(_tamed(ratios, scale), tracks.offsets)
            mixtures[model] = [track_mixture.fit(products[side], self.components) for side in sides]
            table = track_mixture.tabulated(mixtures[model])
            judged = [(model, 1.0), (1, -1.0)] if count == 2 else [(model, 1.0)]
            gains = [
                _costs(tracks.running_log_ratio(label), tracks, labels == label)
                - _costs(_learned(tracks, model, scale, table, sign), tracks, labels == label)
                for label, sign in judged
            ]
            gain = np.mean([one.mean() for one in gains])
            scales[model] = scale * (gain > needed / math.sqrt(min(map(np.sum, sides))))
        return attrs.evolve(self, scales=scales, mixtures=mixtures, fence=misfit.fit(tracks))

    def share_to_fit(self, tracks: cc.Tracks, labels: cc.Ints) -> float:
        """Where the likelihoods serve well enough, tracks do more good in the calibration."""
        scales = self.fit(tracks, labels).scales
        return 0.5 if scales is not None and scales.any() else 0.0

    def with_label(self, label: int) -> Self:
        return attrs.evolve(self, scales=None, mixtures=None, fence=None)


def _learned(
    tracks: cc.Tracks, model: int, scale: float, table: cc.Floats, sign: float
) -> cc.Floats:
    if (key := ("odds", model, table.tobytes())) not in tracks.shared:
        ratios, caution = _tamed(tracks.log_ratio(model), scale), np.empty(len(tracks.values))
        odds = track_mixture.log_odds(ratios, tracks, table, key)
        _temper(
            odds, ratios, tracks.offsets, tracks.earlier, tracks.memory((key, "sum"), 1), caution
        )
        tracks.shared[key] = odds, caution
    odds, caution = tracks.shared[key]
    return np.asarray(odds - caution if sign > 0 else -caution - odds)


def _is_overconfident(tracks: cc.Tracks, labels: cc.Ints) -> bool:
    """By Ville's inequality, right likelihoods pass e^x against the truth with chance e^-x."""
    count, largest = len(tracks.likelihoods), np.zeros(len(labels))
    for label in np.unique(labels):
        peaks = np.maximum.reduceat(tracks.running_log_ratio(label), tracks.offsets[:-1])
        largest[labels == label] = peaks[labels == label] - math.log(count - 1)
    beyond = np.sort(largest)[::-1].clip(max=20)
    ranks = np.arange(1, len(beyond) + 1)  # so many pass it with a chance below (e n p / k)^k
    return bool((ranks * (beyond - 1 - np.log(len(beyond) / ranks))).max() > 3)


def _costs(evidence: cc.Floats, tracks: cc.Tracks, is_own: cc.Bools) -> cc.Floats:
    """For each track of another label: whether this one is never dropped, and how late."""
    starts, lengths = tracks.offsets[:-1], tracks.lengths
    largest, places = np.maximum.reduceat(evidence, starts), np.arange(len(evidence))
    costs = np.zeros(len(starts))
    for limit in np.quantile(largest[is_own], LEVELS):
        stops = np.minimum.reduceat(np.where(evidence > limit, places, len(places)), starts)
        costs += (largest <= limit) + LATENESS * np.minimum((stops - starts) / lengths, 1)
    return costs[~is_own] / len(LEVELS)


def _tamed(ratios: cc.Floats, scale: float) -> cc.Floats:
    """In place: to about unit size, with the wild ones cut, which a normal model could not bear."""
    _tame(ratios, scale)
    return ratios


@cc.helper
def _tame(ratios: cc.Floats, scale: float) -> None:
    for i in range(len(ratios)):
        ratios[i] = min(max(ratios[i] / scale, -8.0), 8.0)


@cc.helper
def _temper(
    odds: cc.Floats,
    ratios: cc.Floats,
    offsets: cc.Ints,
    earlier: int,
    totals: cc.Floats,
    caution: cc.Floats,
) -> None:
    """Add the fading trust in the given likelihoods, and write the fading caution."""
    for track in range(len(offsets) - 1):
        for i in range(offsets[track], offsets[track + 1]):
            totals[track, 0] += ratios[i]
            fading = 1 / math.sqrt(earlier + i - offsets[track] + 1)
            odds[i] += TRUST * totals[track, 0] * fading
            caution[i] = CAUTION * fading
