"""A mixture of autoregressions, in which each whole track comes from one component.

A component forecasts a value from the last two, the mean so far and the time, with normal
errors. It is a row of weights for those terms, two variances (the first value's and the later
ones') and a log share.
"""

import math
from typing import Any

import numpy as np

import conformal_core as cc

TERMS = 7
FIRST_VARIANCE, VARIANCE, LOG_SHARE, WIDTH = range(TERMS, TERMS + 4)
ROUNDS = 8
PRIOR_TRACKS = 3.0  # how many of the class's average tracks each component is drawn towards
RIDGE = 0.3


def moments(values: cc.Floats, offsets: cc.Ints) -> cc.Floats:
    """(tracks, 2, TERMS + 1, TERMS + 1): products of terms and value, first and later."""
    products = np.zeros((len(offsets) - 1, 2, TERMS + 1, TERMS + 1))
    _add_products(values, offsets, np.empty(TERMS + 1), products)
    return products


def fit(products: cc.Floats, count: int) -> cc.Floats:
    """(count, WIDTH), by expectation-maximisation, starting from a split by the tracks' means."""
    sizes = products[:, :, :2, :2].sum(
        axis=(2, 3)
    )  # the first two terms mark first and later steps
    flat = products.reshape(len(products), -1)
    means = products[:, :, :2, TERMS].sum(axis=(1, 2)) / sizes.sum(axis=1)
    order = means.argsort().argsort() / len(means)
    # Outliers are few, so the outer components start small.
    cuts = np.linspace(0.2, 0.8, count - 1) if count > 2 else [0.5][: count - 1]
    shares = (np.searchsorted(cuts, order) == np.arange(count)[:, None]).astype(np.float64)
    for _ in range(ROUNDS):
        weights = shares + PRIOR_TRACKS / len(means) / count
        pooled = (weights @ flat).reshape(count, *products.shape[1:])
        both = pooled.sum(axis=1)
        penalised = both[:, :TERMS, :TERMS] + RIDGE * np.eye(TERMS)
        slopes = np.linalg.solve(penalised, both[:, :TERMS, TERMS:])[..., 0]
        errors = np.column_stack([-slopes, np.ones(count)])
        squares = np.einsum("ci,cj->cij", errors, errors)[:, None]
        variances = ((pooled * squares).sum(axis=(2, 3)) + 0.01) / (weights @ sizes + 0.01)
        log_shares = np.log(weights.sum(axis=1) / weights.sum())
        misfits = (squares / variances[:, :, None, None]).reshape(count, -1) @ flat.T
        fits = log_shares[:, None] - 0.5 * (misfits + np.log(variances) @ sizes.T)
        shares = np.exp(fits - fits.max(axis=0))
        shares /= shares.sum(axis=0)
    return np.column_stack([slopes, variances, log_shares])


def tabulated(mixtures: cc.Floats) -> cc.Floats:
    """For `log_odds`: a column for each component, and below those its precisions and costs."""
    table = mixtures.reshape(-1, WIDTH).T
    variances = table[FIRST_VARIANCE:LOG_SHARE]
    return np.ascontiguousarray(np.vstack([table, 0.5 / variances, 0.5 * np.log(variances)]))


def log_odds(values: cc.Floats, tracks: cc.Tracks, table: cc.Floats, name: Any) -> cc.Floats:
    """After each value, how much better the second mixture explains the track than the first."""
    odds, memory = np.empty(len(values)), tracks.memory(name, TERMS + 1 + table.shape[1])
    _weigh(values, tracks.offsets, tracks.earlier, table, memory, odds)
    return odds


@cc.helper
def _advance(terms: cc.Floats, step: int, value: float) -> None:
    """Make `terms` those of this step. The last place holds the value itself."""
    previous = terms[TERMS] if step else 0.0
    terms[0], terms[1] = step == 0, step > 0
    terms[3] = terms[2] if step > 1 else previous
    terms[2] = previous
    terms[4] = terms[4] + (previous - terms[4]) / step if step else 0.0
    terms[5] = step / (step + 8.0)
    terms[6] = 4 * terms[5] * terms[5]
    terms[5] *= 4
    terms[TERMS] = value


@cc.helper
def _add_products(
    values: cc.Floats, offsets: cc.Ints, terms: cc.Floats, products: cc.Floats
) -> None:
    for track in range(len(offsets) - 1):
        for step in range(offsets[track + 1] - offsets[track]):
            _advance(terms, step, values[offsets[track] + step])
            for i in range(TERMS + 1):
                for j in range(TERMS + 1):
                    products[track, min(step, 1), i, j] += terms[i] * terms[j]


@cc.helper
def _weigh(
    values: cc.Floats,
    offsets: cc.Ints,
    earlier: int,
    tables: cc.Floats,
    memory: cc.Floats,
    odds: cc.Floats,
) -> None:
    half, precisions, costs = tables.shape[1] // 2, tables[WIDTH:], tables[WIDTH + 2 :]
    for track in range(len(offsets) - 1):
        terms, fits = memory[track], memory[track, TERMS + 1 :]
        for i in range(offsets[track], offsets[track + 1]):
            step = earlier + i - offsets[track]
            later = min(step, 1)
            _advance(terms, step, values[i])
            for c in range(len(fits)):
                error = values[i]
                for j in range(TERMS):
                    error -= tables[j, c] * terms[j]
                so_far = fits[c] if step else tables[LOG_SHARE, c]
                fits[c] = so_far - error * error * precisions[later, c] - costs[later, c]
            odds[i] = _log_sum(fits, half, 2 * half) - _log_sum(fits, 0, half)


@cc.helper
def _log_sum(logs: cc.Floats, start: int, stop: int) -> float:
    largest, total = -np.inf, 0.0
    for c in range(start, stop):
        largest = max(largest, logs[c])
    for c in range(start, stop):
        gap = logs[c] - largest
        total += 1.0 if gap == 0 else math.exp(gap) if gap > -10 else 0.0
    return largest + math.log(total) if total > 1 else largest
