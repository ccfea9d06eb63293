import math
from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.measures import track_mixture

LONGEST_FITTED = 200
TRUST = 0.5  # the weight left on the given likelihoods, which steadies a fit to few tracks
CAUTION = 4.0  # the extra evidence needed at the first measurement, when errors are easiest made


@attrs.frozen
class Adaptive(cc.AnytimeMeasure):
    """Anytime evidence from a model of whole tracks that is learned from feedback.

    It starts as the running log-likelihood ratio. From labelled tracks it then learns how that
    ratio really behaves, with and without each label: a mixture of `components` autoregressions,
    mixed by track. Outlier tracks get components of their own, and dependence along a track is
    no longer counted as fresh evidence.
    """

    reads = ("likelihoods",)
    components: int = cc.integer(3, at_least=1, at_most=20)
    horizon: int = cc.integer(1000, at_least=1)
    scales: cc.Floats | None = cc.array()  # (models,): one for two labels, else one a label
    mixtures: cc.Floats | None = (
        cc.array()
    )  # (models, with and without the label, components, width)

    def __attrs_post_init__(self) -> None:
        shapes = [None if part is None else part.shape for part in (self.scales, self.mixtures)]
        if shapes[1] != (shapes[0] and (*shapes[0], 2, self.components, track_mixture.WIDTH)):
            raise cc.ConformalError("scales and mixtures must come from a fit.")

    def evidence(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        if self.mixtures is None or self.scales is None:
            return tracks.running_log_ratio(label)
        # With two labels one model serves both, with the sign turned.
        model, sign = (label, 1.0) if len(self.mixtures) > 1 else (0, 1.0 - 2 * label)
        ratios = _tamed(tracks.log_ratio(model), self.scales[model])
        odds = track_mixture.log_odds(ratios, tracks.offsets, self.mixtures[model])
        _temper(odds, ratios, tracks.offsets, sign)
        return odds

    def fit(self, tracks: cc.Tracks, labels: cc.Ints) -> Self:
        count = len(tracks.likelihoods)
        if np.bincount(labels, minlength=count).min() < min(5 * count, 30):
            return self  # too few to improve on the given likelihoods
        tracks = tracks.head(LONGEST_FITTED)
        scales, mixtures = [], []
        for label in range(count if count > 2 else 1):
            ratios = tracks.log_ratio(label)
            scales.append(float(np.quantile(np.abs(ratios), 0.75)) or 1.0)
            products = track_mixture.moments(_tamed(ratios, scales[-1]), tracks.offsets)
            sides = products[labels == label], products[labels != label]
            mixtures.append([track_mixture.fit(side, self.components) for side in sides])
        return attrs.evolve(self, scales=np.array(scales), mixtures=np.array(mixtures))


def _tamed(ratios: cc.Floats, scale: float) -> cc.Floats:
    """Ratios of about unit size, with the wild ones cut, which a normal model could not bear."""
    return (ratios / scale).clip(-8, 8)


@cc.helper
def _temper(odds: cc.Floats, ratios: cc.Floats, offsets: cc.Ints, sign: float) -> None:
    for track in range(len(offsets) - 1):
        total = 0.0
        for i in range(offsets[track], offsets[track + 1]):
            total += ratios[i]
            fading = 1 / math.sqrt(i - offsets[track] + 1)
            odds[i] = sign * odds[i] + (sign * TRUST * total - CAUTION) * fading
