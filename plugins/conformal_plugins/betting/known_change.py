"""The law of the p-values after a known change, by quadrature.

When a share w of the ranked scores is from before the change, a score's p-value is its upper
tail under w·F₁ + (1 - w)·F₂. The best bet is the density of that tail under F₂.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import conformal_core as cc
from conformal_plugins.betting import cells

POINTS = 2**15
UNIFORM = 1e-4


def remembered(make: Callable[..., cc.Floats]) -> Callable[..., cc.Floats]:
    """Keep the latest tables, so that monitors with equal settings share one."""
    cached = functools.lru_cache(maxsize=32)(make)

    def table(setting: cc.Setting, *others: Any) -> cc.Floats:
        arguments = (cc.Setting(setting.measure, setting.likelihoods), *others)
        try:
            hash(arguments)
        except TypeError:  # a plugin with a list or an array among its parameters
            return make(*arguments)
        return cached(*arguments)

    return table


def densities(setting: cc.Setting, shares: cc.Floats, count: int) -> cc.Floats:
    """(shares, count): the best bet on each cell, for each share w."""
    _, before, after = masses_by_score(setting)
    tails = [np.concatenate([[0], np.cumsum(mass[::-1])]) for mass in (before, after)]
    edges = cells.edges(count)
    laws = [np.interp(edges, w * tails[0] + (1 - w) * tails[1], tails[1]) for w in shares]
    return cells.densities(np.array(laws), UNIFORM)


def masses_by_score(setting: cc.Setting) -> tuple[cc.Floats, cc.Floats, cc.Floats]:
    """Distinct scores in rising order, with their probabilities before and after the change."""
    laws = setting.before_and_after()
    if any(law.features != 1 for law in laws):
        raise cc.ConformalError("it needs one-dimensional likelihoods.")
    edges = cells.edges(POINTS)
    points = np.concatenate([_quantiles(law, (edges[1:] + edges[:-1]) / 2) for law in laws])
    # The points stand for F₁ + F₂. The ratio of the densities divides each one's mass exactly.
    ratios = cc.Tracks(points, None, laws).log_ratio(0).clip(-500, 500)
    masses = np.tile(np.diff(edges), 2)
    scores, where = np.unique(setting.score(points), return_inverse=True)
    before, after = (np.bincount(where, masses / (1 + np.exp(s * ratios))) for s in (1, -1))
    return scores, before / before.sum(), after / after.sum()


def _quantiles(law: cc.Likelihood, levels: cc.Floats) -> cc.Floats:
    try:
        return law.quantile(levels)
    except NotImplementedError:
        pass
    # Integrate the density: first far and wide to find its mass, then finely over that.
    edges = 1e-6 * np.sinh(np.linspace(-42, 42, 2**20))
    for wanted in (np.concatenate([[1e-12], levels, [1 - 1e-12]]), levels):
        with np.errstate(all="ignore"):
            masses = np.exp(law.log_density((edges[1:] + edges[:-1]) / 2)) * np.diff(edges)
        if not 0 < masses.sum() < np.inf:
            break
        found = np.interp(wanted, np.concatenate([[0], np.cumsum(masses)]) / masses.sum(), edges)
        edges = np.union1d(found, np.linspace(found[0], found[-1], 2**18))
    if not abs(masses.sum() - 1) < 0.02:
        raise cc.ConformalError(
            f"{type(law).__name__} needs a quantile method, as its density does not integrate to 1."
        )
    return found
