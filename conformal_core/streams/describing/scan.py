"""Weigh each position of a change between exchangeable pieces. No guarantee rests on this.

Scores become normal scores by rank. Each model of a change (level, spread, both, or the onset
of dependence) gets an approximate Bayes factor at each position, against no change.
"""

import math

import numpy as np

from conformal_core.compiled import helper, kernel
from conformal_core.data.series import Change
from conformal_core.inference.draws import uniform
from conformal_core.types import Floats, Ints

LEVEL, SPREAD, BOTH, DEPENDENCE = range(4)
CONVINCING = 3.0  # the log Bayes factor that one account needs over a simpler one
TAIL = 0.015  # posterior mass left out at each end of the interval
SHIFT_VARIANCE = 2.0  # of the prior on a shift
PSEUDO = 2.0  # observations that the priors on a variance or a correlation are worth


def locate(weights: Floats) -> tuple[int, int, int]:
    """The posterior median of a position, and the ends of its interval."""
    mass = np.cumsum(weights)
    middle, first, last = mass.searchsorted(mass[-1] * np.array([0.5, TAIL, 1 - TAIL])).tolist()
    return middle, first, last


def normal_scores(scores: Floats, categories: Ints, key: int) -> Floats:
    """By rank within each category, with ties broken at random."""
    shuffled = np.random.default_rng(key).permutation(len(scores))
    order, normal = shuffled[np.argsort(scores[shuffled])], np.empty(len(scores))
    sizes = np.bincount(categories)
    _normal_scores(order, categories, sizes, np.zeros_like(sizes), key, normal)
    return normal


def is_serial(normal: Floats, edges: Ints) -> bool:
    """Whether normal scores, or their sizes, follow earlier ones in the pieces between `edges`."""
    return bool(_serial_evidence(normal, edges) > 2 * CONVINCING)


class Scan:
    def __init__(self, scores: Floats, categories: Ints, key: int) -> None:
        self.scores = scores
        self.normal = normal_scores(scores, categories, key)
        factors = np.empty((4, len(scores)))
        _log_bayes_factors(self.normal, factors)
        self.dependence_throughout = float(factors[DEPENDENCE, 0])
        self.peaks = factors.max(axis=1)
        self.weights = np.exp(factors - self.peaks[:, None])
        self.evidences: list[float] = (self.peaks + np.log(self.weights.mean(axis=1))).tolist()

    def evidence(self, *models: int) -> float:
        """The log Bayes factor of these models together, at an unknown position."""
        best = max(self.evidences[model] for model in models)
        odds = sum(math.exp(self.evidences[model] - best) for model in models)
        return best + math.log(odds / len(models))

    def locate(self, *models: int) -> tuple[int, int, int]:
        weights = self.weights[list(models)]
        peaks = self.peaks[list(models), None]
        return locate((weights * np.exp(peaks - peaks.max())).sum(axis=0))

    def change(self) -> Change:
        change, first, last = self.locate(LEVEL, SPREAD, BOTH)
        before, after = self.normal[:change], self.normal[change:]
        is_binary = ((self.scores == self.scores.min()) | (self.scores == self.scores.max())).all()
        if is_binary or self.evidences[LEVEL] >= self.evidences[SPREAD]:
            kind = "level_up" if after.sum() / len(after) > before.sum() / change else "level_down"
        else:
            is_wider = np.mean(after**2) > np.mean(before**2)
            kind = "spread_up" if is_wider else "spread_down"
        return Change(change, first, last, kind)


@kernel
def _serial_evidence(z: Floats, edges: Ints) -> float:
    """The largest of four score tests, each as a log likelihood ratio."""
    sums, variances = np.zeros((2, 2)), np.ones((2, 2))  # for scores and sizes, and for two spans
    for number in range(len(edges) - 1):
        piece = z[edges[number] + 1 : max(edges[number + 1] - 1, 0)]
        for which in range(2 if len(piece) > 1 else 0):
            given = np.abs(piece - piece.mean()) if which else piece
            series = (given - given.mean()) / (given.std() + 1e-9)
            for place, rate in enumerate((1.0, 0.1)):
                average = 0.0
                for value in series:
                    sums[which, place] += value * average + 1 / len(series)  # undoes the centring
                    variances[which, place] += average * average
                    average += rate * (value - average)
    return float((sums**2 / variances).max() / 2)


@helper
def _normal_scores(
    order: Ints, categories: Ints, sizes: Ints, passed: Ints, key: int, normal: Floats
) -> None:
    for i in order:
        category = categories[i]
        level = (passed[category] + uniform(key + i)) / sizes[category]
        passed[category] += 1
        normal[i] = 4.91 * (level**0.14 - (1 - level) ** 0.14)  # Tukey's lambda, nearly normal


@helper
def _log_bayes_factors(z: Floats, factors: Floats) -> None:
    """Fill `factors[model, k]`, for a change whose first score is `z[k]`."""
    n, total, squares = len(z), 0.0, 0.0
    for value in z:
        total += value
        squares += value * value
    spread = squares - total * total / n + 1e-12
    unchanged = _fit(spread + PSEUDO, n + PSEUDO)
    total_after = squares_after = lagged_after = earlier_after = 0.0
    for k in range(n - 1, -1, -1):
        m, earlier = n - k, z[k - 1] if k else 0.0
        total_after += z[k]
        squares_after += z[k] * z[k]
        lagged_after += z[k] * earlier
        earlier_after += earlier * earlier
        left = squares_after - lagged_after**2 / (earlier_after + PSEUDO)
        gain = _fit(left, m) - _fit(squares_after, m)
        factors[DEPENDENCE, k] = gain - 0.5 * math.log(1 + m / PSEUDO)
        if k == 0:
            factors[LEVEL, 0] = factors[SPREAD, 0] = factors[BOTH, 0] = -np.inf
            break
        total_before, squares_before = total - total_after, squares - squares_after
        effective = k * m / n
        shrink = SHIFT_VARIANCE * effective / (1 + SHIFT_VARIANCE * effective)
        shift_cost, scale_cost = -0.5 * math.log(1 - shrink), 0.5 * math.log(1 + effective / PSEUDO)
        between = effective * (total_after / m - total_before / k) ** 2
        factors[LEVEL, k] = -0.5 * n * math.log(1 - shrink * between / spread) - shift_cost
        factors[SPREAD, k] = _fit(squares_before, k) + _fit(squares_after, m)
        factors[SPREAD, k] -= unchanged + scale_cost
        factors[BOTH, k] = _fit(squares_before - total_before**2 / k, k)
        factors[BOTH, k] += _fit(squares_after - total_after**2 / m, m)
        factors[BOTH, k] -= unchanged + scale_cost + shift_cost + 0.5 * (1 - shrink) * between


@helper
def _fit(squares: float, count: float) -> float:
    """A Gaussian's best log-likelihood for this sum of squares, drawn towards unit variance."""
    return -0.5 * (count + PSEUDO) * math.log((squares + PSEUDO) / (count + PSEUDO))
