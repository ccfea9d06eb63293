from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods import gaussians
from conformal_plugins.likelihoods.gaussians import fitted


@attrs.frozen
class Mahalanobis(cc.NonconformityMeasure):
    """A row's distance from the training mean, in units of the training covariance."""

    accepts = ("vectors",)
    reads = ()
    shrinkage: float = cc.number(0.001, above=0, at_most=1)
    mean: cc.Floats | None = cc.array()
    covariance: cc.Floats | None = cc.array()

    def __attrs_post_init__(self) -> None:
        gaussians.check_covariance(self.mean, self.covariance)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        mean, covariance = fitted(self.mean), fitted(self.covariance)
        return np.sqrt(gaussians.squared_distances(tracks.values, mean, covariance))

    def fit(self, tracks: cc.Tracks, labels: cc.Ints) -> Self:
        rows = gaussians.as_rows(tracks.values)
        mean, covariance = gaussians.mean_and_covariance(rows, self.shrinkage)
        return attrs.evolve(self, mean=mean, covariance=covariance)
