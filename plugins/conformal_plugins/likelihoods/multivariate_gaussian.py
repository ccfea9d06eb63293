from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods import gaussians
from conformal_plugins.likelihoods.gaussians import fitted


@attrs.frozen
class MultivariateGaussian(cc.Likelihood):
    """The normal law of a vector. A fit moves the covariance `shrinkage` towards its diagonal."""

    mean: cc.Floats | None = cc.array()
    covariance: cc.Floats | None = cc.array()
    shrinkage: float = cc.number(0.05, above=0, at_most=1)

    def __attrs_post_init__(self) -> None:
        gaussians.check_covariance(self.mean, self.covariance)

    @classmethod
    def example(cls) -> Self:
        return cls(np.array([1.0, -1.0]), np.array([[1.0, 0.5], [0.5, 2.0]]))

    @property
    def features(self) -> int | None:
        return None if self.mean is None else len(self.mean)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return gaussians.log_gaussian(values, fitted(self.mean), fitted(self.covariance))

    def sample(self, rng: np.random.Generator, size: int) -> cc.Floats:
        return rng.multivariate_normal(fitted(self.mean), fitted(self.covariance), size)

    def fit(self, values: cc.Floats) -> Self:
        mean, covariance = gaussians.mean_and_covariance(gaussians.as_rows(values), self.shrinkage)
        return attrs.evolve(self, mean=mean, covariance=covariance)
