"""How a sample of live rows differs from the training rows. No guarantee rests on this."""

import math
from typing import Any, NamedTuple

import numpy as np

from conformal_core.streams.describing import figures
from conformal_core.streams.step import Scored
from conformal_core.types import Floats

UNSEEN = 1.0  # is added to the code of a category that the fitting share of train lacks
CELLS = np.array([0.001, 0.01, 0.04, *np.linspace(0.1, 0.9, 9), 0.96, 0.99, 0.999])  # of ranks
NOTABLE = 3.0  # the surprise that one sample in twenty has by chance


class Difference(NamedTuple):
    surprise: float = 0.0  # about the negative log of its p-value
    distance: float = 0.0  # from 0 to 1: the largest difference of any share of the rows
    kind: str = "other"
    before: float = math.nan
    after: float = math.nan
    subject: Any = None  # as for a change


def of_values(normal: Scored, sample: Scored) -> Difference:
    """By the level and the spread of the ranks, as in Lepage's test, and by their lumps."""
    own, levels = np.zeros(len(normal.scores)), np.full(len(sample.scores), np.nan)
    for category in np.intersect1d(normal.categories, sample.categories).tolist():
        is_own, is_live = normal.categories == category, sample.categories == category
        ordered = np.sort(normal.scores[is_own])
        own[is_own] = _levels(ordered, ordered)
        levels[is_live] = _levels(ordered, sample.scores[is_live])
    own, levels = np.sort(own[own > 0]), levels[~np.isnan(levels)]
    if not len(levels):
        return Difference()
    usual, seen = _normal_scores(own), _normal_scores(levels)
    shift, widening = _z(usual, seen), _z(np.abs(usual), np.abs(seen))
    moved, widened = seen.mean() - usual.mean(), seen.std() - usual.std()
    is_level = abs(moved) >= abs(widened) or len(np.unique(own)) <= 2
    size = figures.typical if is_level else figures.spread
    side = "up" if (moved if is_level else widened) > 0 else "down"
    below = np.sort(levels).searchsorted(points := np.append(own, levels), "right") / len(levels)
    counts = [
        np.bincount(CELLS.searchsorted(one), minlength=len(CELLS) + 1) for one in (own, levels)
    ]
    lumps = share_evidence(counts[0], len(own), counts[1], len(levels)).max() / dispersion(
        _autocorrelation(seen)
    )
    return Difference(
        surprise=max(shift**2 / 2, widening**2 / 2, lumps - math.log(len(CELLS))),
        distance=float(np.abs(below - own.searchsorted(points, "right") / len(own)).max()),
        kind=f"{'level' if is_level else 'spread'}_{side}",
        before=size(normal.scores),
        after=size(sample.scores),
    )


def of_shares(normal: Floats, sample: Floats) -> Difference:
    """By the category whose share differs most."""
    if not (len(normal) and len(sample)):
        return Difference()
    codes, places = np.unique(np.append(normal, sample), return_inverse=True)
    counts = [tallied(codes, part) for part in np.split(places, [len(normal)])]
    evidence = share_evidence(counts[0], len(normal), counts[1], len(sample))
    before, after = counts[0] / len(normal), counts[1] / len(sample)
    best = int((evidence + 1e-6 * (after > before)).argmax())
    matching = ((counts[1][:-1] / len(sample)) ** 2).sum()
    repeats = (np.mean(sample[1:] == sample[:-1]) if len(sample) > 1 else 0) - matching
    tests = max(min(len(codes) - 1, len(sample) * len(normal) ** 0.5), 1)
    return Difference(
        surprise=evidence.item(best) / dispersion(repeats / (1 - matching or 1)) - math.log(tests),
        distance=float(np.abs(after - before).max()),
        kind="category",
        before=before.item(best),
        after=after.item(best),
        subject=codes.item(best) if best < len(codes) else None,
    )


def of_columns(normal: Floats, sample: Floats) -> tuple[list[int], Difference]:
    """The columns that differ alone, most first, and any two others whose correlation does."""
    ordered = np.sort(normal, axis=0)
    usual, seen = (
        _normal_scores(np.column_stack([*map(_levels, ordered.T, rows.T)]))
        for rows in (normal, sample)
    )
    alone = np.maximum(_z(usual, seen) ** 2, _z(np.abs(usual), np.abs(seen)) ** 2) / 2
    is_same = alone < NOTABLE + math.log(len(alone))
    differing = [place for place in (-alone).argsort().tolist() if not is_same[place]]
    if len(rest := np.flatnonzero(is_same & (usual.std(axis=0) > 1e-9))) < 2:
        return differing, Difference()
    usual, seen = (
        (rows[:, rest] - usual[:, rest].mean(axis=0)) / usual[:, rest].std(axis=0)
        for rows in (usual, seen)
    )
    products = seen.T @ seen / len(seen)
    squares = np.add.outer(products.diagonal(), products.diagonal()) / 2 + 1e-12
    before, after = (usual.T @ usual / len(usual)).clip(-0.99, 0.99), products / squares

    def cost(correlation: Floats) -> Floats:
        """The negative log-likelihood a row, of a normal pair of any one scale."""
        return np.asarray(np.log(1 - correlation * after) - np.log(1 - correlation**2) / 2)

    gains = np.triu(cost(before) - cost(after.clip(-0.99, 0.99)), 1)
    first, second = np.unravel_index(gains.argmax(), gains.shape)
    terms = seen[:, first] * seen[:, second]
    rows = 1 / (dispersion(_autocorrelation(terms)) / len(seen) + 1 / len(usual))
    return differing, Difference(
        surprise=float(rows * gains.max()) - 2 * math.log(len(rest)),
        distance=abs(after.item(first, second) - before.item(first, second)) / 2,
        kind="correlation",
        before=before.item(first, second),
        after=after.item(first, second),
        subject=(rest.item(first), rest.item(second)),
    )


def tallied(codes: Floats, places: Any) -> Floats:
    """How often each code occurs, and then all the unseen ones together."""
    counts = np.bincount(places, minlength=len(codes))
    is_unseen = (codes > UNSEEN) & (codes < 2 * UNSEEN) & (codes % 1 > 0)
    return np.append(counts, counts[is_unseen].sum() * (is_unseen.sum() > 1)).astype(np.float64)


def share_evidence(earlier: Any, before: Any, later: Any, after: Any) -> Floats:
    """The log-likelihood ratio of two shares, earlier / before and later / after, to one."""

    def fit(count: Any, total: Any) -> Any:
        return sum(part * np.log(np.maximum(part, 1) / total) for part in (count, total - count))

    return np.asarray(
        fit(earlier, before) + fit(later, after) - fit(earlier + later, before + after)
    )


def dispersion(autocorrelation: Any) -> Any:
    """How many dependent rows are worth one independent row."""
    kept = np.clip(autocorrelation, 0, 0.999)
    return (1 + kept) / (1 - kept)


def _levels(ordered: Floats, scores: Floats) -> Floats:
    """Each score's midrank among the ordered ones, inside (0, 1)."""
    ranks = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return np.asarray((ranks + 1) / (2 * len(ordered) + 2))


def _normal_scores(levels: Floats) -> Floats:
    return np.asarray(4.91 * (levels**0.14 - (1 - levels) ** 0.14))  # Tukey's lambda


def _autocorrelation(values: Floats) -> Any:
    centred = values - values.mean(axis=0)
    return (centred[1:] * centred[:-1]).sum(axis=0) / ((centred**2).sum(axis=0) + 1e-9)


def _z(usual: Floats, seen: Floats) -> Any:
    """The standardised difference of means, for each column."""
    variance = np.concatenate([usual, seen]).var(axis=0) + 1e-12
    rows = 1 / (dispersion(_autocorrelation(seen)) / len(seen) + 1 / len(usual))
    return (seen.mean(axis=0) - usual.mean(axis=0)) * np.sqrt(rows / variance)
