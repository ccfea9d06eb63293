"""Tell a step from the wandering of autocorrelated data, which the eye and ranks confuse."""

import math

import numpy as np

from conformal_core.compiled import helper
from conformal_core.types import Floats

CORRELATIONS = np.concatenate([[0.0], np.tanh(np.linspace(-1.5, 2.6, 32))])[:, None]
STEP_VARIANCE = 4.0  # of the prior on a step, in units of the data's own variance
# A hidden level's coefficient, and its share of the variance.
WANDERS = np.array([(phi, share) for phi in (0.8, 0.9, 0.95, 0.98) for share in (0.25, 0.5, 0.75)])


def weigh_step(values: Floats) -> tuple[float, Floats]:
    """The log Bayes factor of a step against autocorrelation alone, and each position's weight.

    Both models are Gaussian autoregressions of order 1 with unknown mean, variance and
    coefficient. Only the one with a step may be independent.
    """
    phi, size = CORRELATIONS, len(values)
    first, later = np.sqrt(1 - phi**2), 1 - phi  # how the mean enters the innovations
    innovations = np.hstack([first * values[0], values[1:] - phi * values[:-1]])
    mean_terms = np.hstack([first, np.repeat(later, size - 1, axis=1)])
    weight = first**2 + (size - 1) * later**2
    innovations -= mean_terms * (mean_terms * innovations).sum(axis=1, keepdims=True) / weight
    squares = (innovations**2).sum(axis=1, keepdims=True) + 1e-12
    no_step = np.log(first) - 0.5 * np.log(weight) - (size - 1) / 2 * np.log(squares)

    # A step enters its own innovation in full, and each later one as the mean does.
    following = np.arange(size - 2, -1, -1)
    tails = innovations[:, :0:-1].cumsum(axis=1)[:, ::-1]
    matched = phi * innovations[:, 1:] + later * tails
    information = 1 + following * later**2 - (later + following * later**2) ** 2 / weight
    prior = STEP_VARIANCE / first**2
    explained = prior * matched**2 / ((1 + prior * information) * squares)
    step = no_step - 0.5 * np.log1p(prior * information) - (size - 1) / 2 * np.log1p(-explained)

    step[0] += np.log(len(phi) - 1)  # no correlation is as likely as all the others together
    weights = np.exp(step - step.max()).sum(axis=0)
    evidence = step.max() + np.log(weights.mean()) - np.logaddexp.reduce(no_step[1:, 0])

    return float(evidence), np.concatenate([[0], weights])


def weigh_wander(values: Floats) -> float:
    """The log Bayes factor of a level that wanders under noise, against noise alone."""
    logs = [_log_likelihood(values, phi, share) for phi, share in WANDERS.tolist()]
    return float(
        np.logaddexp.reduce(logs) - math.log(len(logs)) - _log_likelihood(values, 0.0, 0.0)
    )


@helper
def _log_likelihood(values: Floats, phi: float, share: float) -> float:
    """Of an autoregression plus noise with unknown mean and variance, by Kalman's filter."""
    level = level_of_mean = squares = products = weight = log_determinant = 0.0
    doubt = share
    for value in values:
        variance = doubt + 1 - share
        innovation, mean_term = value - level, 1 - level_of_mean
        squares += innovation * innovation / variance
        products += innovation * mean_term / variance
        weight += mean_term * mean_term / variance
        log_determinant += math.log(variance)
        gain = doubt / variance
        level = phi * (level + gain * innovation)
        level_of_mean = phi * (level_of_mean + gain * mean_term)
        doubt = phi * phi * doubt * (1 - gain) + share * (1 - phi * phi)
    left = squares - products * products / weight + 1e-12
    return -0.5 * (log_determinant + math.log(weight) + (len(values) - 1) * math.log(left))
