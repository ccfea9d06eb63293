"""After an alarm: where the change was, and of what kind. No guarantee rests on this.

Scores become normal scores by rank. Each model of a change (level, spread, both, or the onset
of dependence) gets an approximate Bayes factor at each position, against no change.
"""

import math
from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.inference.draws import uniform
from conformal_core.streams.heuristics import dependence
from conformal_core.streams.heuristics.step_evidence import weigh_step
from conformal_core.types import Floats, Ints

LEVEL, SPREAD, BOTH, DEPENDENCE = range(4)
TAIL = 0.015  # posterior mass left out at each end of the interval
CONVINCING = 3.0  # the log Bayes factor that a change needs once dependence could explain it
SUSPICIOUS = 2.0  # the log Bayes factor that dependence needs to be considered at all
LONG = 500  # past this many scores ranks lose little, and skew or heavy tails cannot mislead them
DOUBT = "doubt"  # in place of a kind: residuals hint at a change, but it is too soon to say
SHIFT_VARIANCE = 2.0  # of the prior on a shift
PSEUDO = 2.0  # observations that the priors on a variance or a correlation are worth


class Finding(NamedTuple):
    change: int
    first: int
    last: int
    kind: str


def diagnose(scores: Floats, categories: Ints, key: int, changed: bool, wanders: bool) -> Finding:
    """The best account of why these scores, which end at an alarm, are not exchangeable.

    A step needs less evidence in a stream that has `changed` before, and less again unless that
    stream is known to wander.
    """
    if len(scores) < 4:
        return Finding(len(scores) - 1, 0, len(scores) - 1, "other")
    scan = _Scan(scores, categories, key)
    change, onset = scan.evidence(LEVEL, SPREAD, BOTH), scan.evidence(DEPENDENCE)
    if scan.dependence_throughout < max(SUSPICIOUS, change - 1.5 * CONVINCING):
        if onset < max(change + CONVINCING / 2, SUSPICIOUS):
            is_doubtful = wanders and scan.wary_evidence() < 1.5 * CONVINCING
            return Finding(0, 0, 0, DOUBT) if is_doubtful else scan.change()
        return Finding(*scan.locate(DEPENDENCE), "dependence")
    # The scores look dependent, so a change must show through that.
    skipped = max(len(scores) - dependence.WINDOW, 0)
    if len(scores) - skipped > LONG:
        values = scan.normal[skipped:]
    else:
        values = dependence.standardized(dependence.centred(scores, categories)[0])[skipped:]
    evidence, doubtful, weights = weigh_step(values)
    evidence /= _extra_persistence(values, int(weights.argmax()))
    needed = CONVINCING * wanders if changed else CONVINCING + 0.5 + wanders + doubtful
    if evidence > needed:
        step, first, last = _locate(weights)
        kind = "level_up" if values[step:].mean() > values[:step].mean() else "level_down"
        return Finding(skipped + step, skipped + first, skipped + last, kind)
    if onset > scan.dependence_throughout + CONVINCING:
        return Finding(*scan.locate(DEPENDENCE), "dependence")
    whitener = dependence.fit_whitener(scores, categories)
    residuals = _Scan(whitener.apply(scores, categories, key)[0], categories, key)
    if residuals.wary_evidence() > 1.5 * CONVINCING:
        return residuals.change()
    return Finding(0, 0, 0, "dependence")


def _extra_persistence(values: Floats, step: int) -> float:
    """How much more the mean wanders than order 1 allows, as noise or rounding makes it do."""
    parts = np.concatenate([part - part.mean() for part in (values[:step], values[step:])])
    first_order = (parts[1:] * parts[:-1]).sum() / ((parts * parts).sum() + 1e-12)
    fitted = dependence.fit_whitener(parts, np.zeros(len(parts), np.int64)).coefficients
    return float(
        max((1 - first_order) / max(1 - fitted.sum(), 0.01), 1) ** 2 if len(fitted) > 1 else 1
    )


def _clustering(series: Floats) -> float:
    """How many times more the means of blocks vary than independent values would make them."""
    size = min(len(series) // 16, 50)
    if size < 2:
        return 1.0
    means = series[len(series) % size :].reshape(-1, size).mean(axis=1)
    ratio = size * means.var() / series.var()
    return float(max(ratio / (1 + math.sqrt(2 / len(means))), 1))  # less one standard error


def _locate(weights: Floats) -> tuple[int, int, int]:
    """The posterior median of a position, and the ends of its interval."""
    mass = np.cumsum(weights)
    middle, first, last = mass.searchsorted(mass[-1] * np.array([0.5, TAIL, 1 - TAIL])).tolist()
    return middle, first, last


class _Scan:
    def __init__(self, scores: Floats, categories: Ints, key: int) -> None:
        self.scores = scores
        shuffled = np.random.default_rng(key).permutation(len(scores))  # to break ties at random
        order = shuffled[np.argsort(scores[shuffled])]
        self.normal = np.empty(len(scores))
        sizes = np.bincount(categories)
        _normal_scores(order, categories, sizes, np.zeros_like(sizes), key, self.normal)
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

    def wary_evidence(self) -> float:
        """The evidence of a change, less what the clustering of earlier scores could explain."""
        before, cost = (
            self.normal[: self.locate(LEVEL, SPREAD, BOTH)[0]],
            math.log(len(self.normal)),
        )
        level, spread = _clustering(before), _clustering(before**2)
        inflations = {LEVEL: level, SPREAD: spread, BOTH: max(level, spread)}
        return max((self.evidences[m] + cost) / by - cost for m, by in inflations.items()) - 1

    def locate(self, *models: int) -> tuple[int, int, int]:
        weights = self.weights[list(models)]
        peaks = self.peaks[list(models), None]
        return _locate((weights * np.exp(peaks - peaks.max())).sum(axis=0))

    def change(self) -> Finding:
        change, first, last = self.locate(LEVEL, SPREAD, BOTH)
        before, after = self.normal[:change], self.normal[change:]
        is_binary = ((self.scores == self.scores.min()) | (self.scores == self.scores.max())).all()
        if self.evidence(LEVEL, SPREAD, BOTH) < -CONVINCING:
            kind = "other"
        elif is_binary or self.evidences[LEVEL] >= self.evidences[SPREAD]:
            kind = "level_up" if after.sum() / len(after) > before.sum() / change else "level_down"
        else:
            is_wider = np.mean(after**2) > np.mean(before**2)
            kind = "spread_up" if is_wider else "spread_down"
        return Finding(change, first, last, kind)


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
