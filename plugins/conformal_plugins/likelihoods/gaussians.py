"""Arithmetic that the likelihoods and measures for vectors share.

No matrix products here: BLAS rounds a row differently in batches of different sizes.
"""

import math

import numpy as np

import conformal_core as cc


def as_rows(values: cc.Floats) -> cc.Floats:
    return np.ascontiguousarray(values[:, None] if values.ndim == 1 else values)


def fitted(parameter: cc.Floats | None) -> cc.Floats:
    if parameter is None:
        raise cc.ConformalError(
            "it must be fitted first, on data set apart: pass train or --train."
        )
    return parameter


def spreads(rows: cc.Floats) -> cc.Floats:
    """Each feature's standard deviation, or 1 for a feature that never varies."""
    return np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1.0)


def mean_and_covariance(
    rows: cc.Floats, shrinkage: float, weights: cc.Floats | None = None
) -> tuple[cc.Floats, cc.Floats]:
    """The covariance is drawn towards each feature's own variance, so it has an inverse."""
    covariance = np.atleast_2d(np.cov(rows.T, aweights=weights, ddof=0))
    target = np.diag(spreads(rows) ** 2)
    return np.average(rows, axis=0, weights=weights), covariance + shrinkage * (target - covariance)


def check_covariance(mean: cc.Floats | None, covariance: cc.Floats | None) -> None:
    if mean is None and covariance is None:
        return
    if mean is None or covariance is None or covariance.shape != mean.shape + mean.shape[-1:]:
        raise cc.ConformalError("give a mean and a square covariance of the same size.")
    if not np.allclose(covariance, covariance.swapaxes(-1, -2)):
        raise cc.ConformalError("the covariance must be symmetric.")
    np.linalg.cholesky(covariance)


def squared_distances(values: cc.Floats, mean: cc.Floats, covariance: cc.Floats) -> cc.Floats:
    """(x - mean)ᵀ covariance⁻¹ (x - mean) for each row x."""
    rows = as_rows(values)
    if rows.shape[1] != len(mean):
        raise cc.ConformalError(f"it takes {len(mean)} features, not {rows.shape[1]}.")
    return _solve_and_square(rows - mean, np.asarray(np.linalg.cholesky(covariance), np.float64))


def log_gaussian(values: cc.Floats, mean: cc.Floats, covariance: cc.Floats) -> cc.Floats:
    constant = len(mean) * math.log(math.tau) + float(np.linalg.slogdet(covariance)[1])
    return -0.5 * (squared_distances(values, mean, covariance) + constant)


@cc.kernel
def _solve_and_square(rows: cc.Floats, lower: cc.Floats) -> cc.Floats:
    squares = np.zeros(len(rows))
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            left = rows[i, j]
            for k in range(j):
                left -= lower[j, k] * rows[i, k]
            rows[i, j] = left / lower[j, j]
            squares[i] += rows[i, j] ** 2
    return squares
