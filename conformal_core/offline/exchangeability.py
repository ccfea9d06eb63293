"""An exact test that a finished series is exchangeable.

The statistic is the largest standardised sum of ranks, or of their distances from the middle,
over intervals of every scale. A tenth of the level goes to Hoeffding's bound on it, which settles a
plain case at once, and the rest to a permutation test.
"""

import math

import numpy as np

from conformal_core.compiled import helper
from conformal_core.types import Floats

MOST_PERMUTATIONS = 20_000  # a level that needs more rests on the bound alone


def rejects(values: Floats, level: float, key: int) -> bool:
    """True with a chance of at most `level` if the values are exchangeable."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return False
    ranks = (counts.cumsum() - counts / 2)[places] - len(values) / 2
    terms = np.array([part - part.mean() for part in (ranks, np.abs(ranks))])
    terms = terms[terms.std(axis=1) > 1e-9]
    terms /= terms.std(axis=1, keepdims=True)
    sums, permutations = np.zeros(len(values) + 1), math.ceil(2 / (0.9 * level))
    is_feasible = permutations <= MOST_PERMUTATIONS
    # Fewer than 12n intervals are looked at, on two sides each.
    surprise = math.log(24 * terms.size / (level / 10 if is_feasible else level))
    if any(2 * (_largest(row, sums, 0.0) / np.ptp(row)) ** 2 > surprise for row in terms):
        return True
    observed, rng = _statistic(terms, sums), np.random.default_rng(key)
    allowed = math.floor(
        0.9 * level * (permutations + 1)
    )  # of those as large, with the observed one
    for _ in range(permutations if is_feasible else 0):
        shuffled = terms.take(rng.permutation(len(values)), axis=1)
        allowed -= _statistic(shuffled, sums) >= observed - 1e-9
        if allowed < 1:
            return False
    return is_feasible


def _statistic(terms: Floats, sums: Floats) -> float:
    """A short series has little to show over intervals, but its smoothness can tell."""
    smoothness = (terms[0, 1:] * terms[0, :-1]).sum() / math.sqrt(terms.shape[1]) - 1
    return float(max(smoothness, *(_largest(row, sums, 1.0) for row in terms)))


@helper
def _largest(terms: Floats, sums: Floats, adjustment: float) -> float:
    """The largest |sum| / √length over the intervals.

    With `adjustment` 1, each is divided by its sd without replacement instead, and short ones pay
    for being many. An interval and the rest have the same |sum|, so none need be over half.
    """
    count, largest, length = len(terms), -np.inf, 1
    for i in range(count):
        sums[i + 1] = sums[i] + terms[i]
    while 2 * length <= count:
        most, stride = abs(sums[count] - sums[count - length]), max(length // 4, 1)
        for start in range(0, count - length + 1, stride):
            most = max(most, abs(sums[start + length] - sums[start]))
        sd = math.sqrt(length * (1 - adjustment * length / count))
        largest = max(largest, most / sd - adjustment * math.sqrt(2 * math.log(count / length)))
        length += max(length // 2, 1)
    return largest
