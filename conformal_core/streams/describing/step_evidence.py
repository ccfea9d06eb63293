"""Tell a step from the wandering of autocorrelated data, which the eye and ranks confuse."""

import numpy as np

from conformal_core.types import Floats

CORRELATIONS = np.concatenate([[0.0], np.tanh(np.linspace(-1.5, 2.6, 32))])[:, None]
STEP_VARIANCE = 4.0  # of the prior on a step, in units of the data's own variance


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
