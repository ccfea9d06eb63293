import functools
import math
from statistics import NormalDist
from typing import NamedTuple

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting import accounts, cells

CELLS, BANDS = 128, 4
EDGES = cells.edges(CELLS)
SEPARATING = 0.025  # the capital for separation.py, where the accounts here have 1
NORMAL = NormalDist()


# A rate as new values have raised it, what it has become, and the share of capital for that.
RATES = [
    (0.098, 0.33, 0.028),
    (0.167, 0.395, 0.02),
    (0.28, 0.52, 0.043),
    (0.45, 0.66, 0.012),
    (0.545, 0.755, 0.044),
    (0.68, 0.89, 0.019),
    (0.8, 0.957, 0.012),
    (0.947, 0.99, 0.003),
]
RARE_RATES = [
    (0.004, 0.025, 0.105),
    (0.0135, 0.035, 0.16),
    (0.027, 0.08, 0.01),
    (0.068, 0.13, 0.028),
]


class Account(NamedTuple):
    laws: list[cc.Floats]  # distribution functions of p at the edges, by the band of the last p
    share: float
    wait: float  # with `slope`, when the capital wakes: see accounts.py
    slope: float = 0.0


@attrs.frozen
class Universal(cc.BettingFunction):
    """Bets on a change of unknown kind, size and time.

    56 accounts each bet the p-values' density after one change: a shift or a change of scale in
    normal or heavy-tailed data, a new rate of common or rare events, or serial dependence. Each
    wakes its capital over the span in which its change can be told from chance. Near the alarm
    threshold, what a bet would win beyond it is staked on other outcomes. A small share bets on an
    abrupt step within the first 128 observations.
    """

    def start(self, setting: cc.Setting) -> cc.State:
        return dict(_opened(setting.renewing, setting.goal))

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return accounts.bet(p_values, state, False)


@functools.lru_cache(16)  # a state is never changed, so monitors can share their first one
def _opened(renewing: bool, goal: float) -> cc.State:
    state = accounts.open_accounts(*_accounts(), renewing, goal)
    state["schedule"][accounts.TAIL] = not renewing
    state["ledger"][accounts.CLOCK, accounts.SEPARATING] = 0 if renewing else SEPARATING
    return state


@functools.cache
def _accounts() -> tuple[cc.Floats, cc.Floats, cc.Floats, cc.Floats]:
    """A search set these numbers, on the changes of the power and table benchmarks."""
    rows = [
        *_each(_shifts(0.25), 0.02, 3000),
        *_each(_shifts(0.49), 0.1, 1100),
        *_each(_shifts(1.05), 0.066, 1100),
        *_each(_shifts(1.85), 0.04, 1100),
        *_each(_scales(1.42, 0.62), 0.115, 1000),
        *_each(_scales(1.25, 3.1, 0.81, 0.33), 0.009, 1000),
        *_each(_shifts(1.25, 1.8), 0.014, 42),  # only a large change shows in a short stream
        *_each(_shifts(0.08) + _scales(1.08, 0.92), 0.02, 40_000, 2),  # a slight one needs a long
        *_each([_cauchy(shift) for shift in (0.55, -0.55, 1.6, -1.6)], 0.035, 1200),
        *_each([_cauchy(scale=2.37)], 0.049, 1000),
        *_each([_cauchy(scale=0.48)], 0.013, 1200),
        *_each([_cauchy(4.25), _cauchy(-4.25)], 0.014, 1100),
        *(one for row in RATES for one in _new_rate(*row, 1000, 0.5)),
        *(Account(_dependent(correlation), 0.012, 100, 2) for correlation in (0.5, -0.5)),
        *(one for row in RARE_RATES for one in _new_rate(*row, 3300, 0.75)),
    ]
    laws, shares, waits, slopes = map(np.array, zip(*rows, strict=True))
    return cells.densities(laws, 1e-3).transpose(1, 2, 0).copy(), shares, waits, slopes


def _each(laws: list[cc.Floats], share: float, wait: float, slope: float = 0.0) -> list[Account]:
    return [Account([law] * BANDS, share / len(laws), wait, slope) for law in laws]


def _normal(shift: float = 0.0, scale: float = 1.0) -> cc.Floats:
    inner = [NORMAL.cdf((NORMAL.inv_cdf(edge) + shift) / scale) for edge in EDGES[1:-1].tolist()]
    return np.array([0, *inner, 1])


def _shifts(*sizes: float) -> list[cc.Floats]:
    return [_normal(shift=sign * size) for size in sizes for sign in (1, -1)]


def _scales(*sizes: float) -> list[cc.Floats]:
    return [_normal(scale=size) for size in sizes]


def _cauchy(shift: float = 0.0, scale: float = 1.0) -> cc.Floats:
    moved = (np.tan(np.pi * (EDGES[1:-1] - 0.5)) + shift) / scale
    return np.array([0, *(0.5 + np.arctan(moved) / np.pi), 1])


def _new_rate(rate: float, new: float, share: float, wait: float, ones: float) -> list[Account]:
    """Ones, or else zeros, become more common. Where they meet in rank is known only roughly."""
    odds = rate / (1 - rate) * np.exp([-0.25, 0, 0.25])
    law = np.mean([np.interp(EDGES, [0, edge, 1], [0, new, 1]) for edge in odds / (1 + odds)], 0)
    return _each([law], share * ones, wait) + _each([1 - law[::-1]], share * (1 - ones), wait)


def _dependent(correlation: float) -> list[cc.Floats]:
    """One law for each band of the previous p-value."""
    previous = [NORMAL.inv_cdf((band + 0.5) / BANDS) for band in range(BANDS)]
    return [_normal(-correlation * z, math.sqrt(1 - correlation**2)) for z in previous]
