from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.measures import track_mixture

FEWEST = 10  # tracks of each label, before anything is learned
LONGEST_FITTED = 200


@attrs.frozen
class Adaptive(cc.AnytimeMeasure):
    """Anytime evidence from a model of whole tracks that is learned from feedback.

    It starts as the running log-likelihood ratio. From labelled tracks it then learns how that
    ratio really behaves, with and without each label: a mixture of `components` autoregressions,
    mixed by track. Outlier tracks get components of their own, and dependence along a track is
    no longer counted as fresh evidence.
    """

    components: int = cc.integer(3, at_least=1, at_most=20)
    horizon: int = cc.integer(1000, at_least=1)
    scales: cc.Floats | None = cc.array()  # (models,): one for two labels, else one a label
    mixtures: cc.Floats | None = cc.array()  # (models, with and without the label, components, width)

    def __attrs_post_init__(self) -> None:
        shape = (*np.shape(self.scales)[:1], 2, self.components, track_mixture.WIDTH)
        if (self.scales is not None or self.mixtures is not None) and np.shape(self.mixtures) != shape:
            raise cc.ConformalError("scales and mixtures must come from a fit.")

    def evidence(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        if self.mixtures is None or self.scales is None:
            return tracks.running_log_ratio(label)
        if len(self.mixtures) == 1 and label == 1:
            return -self.evidence(tracks, 0)
        ratios = _tamed(tracks.log_ratio(label), self.scales[label])
        return track_mixture.log_odds(ratios, tracks.offsets, self.mixtures[label])

    def fit(self, tracks: cc.Tracks, labels: cc.Ints) -> Self:
        count = len(tracks.likelihoods)
        if np.bincount(labels, minlength=count).min() < FEWEST:
            return self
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
