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


class Family(NamedTuple):
    laws: list[cc.Floats]  # distribution functions of p, at the edges
    share: float
    wait: float  # with `slope`, when the capital wakes: see accounts.py
    slope: float


@attrs.frozen
class Universal(cc.BettingFunction):
    """Bets on a change of unknown kind, size and time.

    48 accounts each bet the p-values' density after one change: a shift or a change of scale in
    normal or heavy-tailed data, a new rate in binary data, or serial dependence. Each wakes its
    capital over the span in which its change can be told from chance. Near the alarm threshold,
    what a bet would win beyond the threshold is staked on other outcomes. A small share bets on an
    abrupt step within the first 128 observations.
    """

    def start(self, setting: cc.Setting) -> cc.State:
        return dict(_opened(setting.renewing, setting.goal))

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        return accounts.bet(p_values, state, False)


@functools.lru_cache(16)  # a state is never changed, so monitors can share their first one
def _opened(renewing: bool, goal: float) -> cc.State:
    state = accounts.open_accounts(*_accounts(), renewing, goal)
    state["ledger"][accounts.CLOCK, accounts.SEPARATING] = 0 if renewing else SEPARATING
    return state


def _families() -> list[Family]:
    heavy = [_heavy(shift=size) for size in (0.65, -0.65, 1.7, -1.7)]
    return [
        Family(_shifts(0.225), 0.1, 1700, 0.8),
        Family(_shifts(0.49, 1.0, 2.05), 0.21, 1500, 0.8),
        Family(_scales(1.52, 0.59), 0.105, 1500, 0.8),
        Family(_scales(1.2, 2.3, 0.8, 0.35), 0.03, 1300, 1),
        Family(_shifts(1.2, 2.6), 0.015, 50, 1),  # only a large change shows in a short stream
        Family(_shifts(0.08) + _scales(1.08, 0.92), 0.02, 40_000, 2),  # a slight one needs a long
        Family([*heavy, _heavy(scale=2), _heavy(scale=0.5)], 0.12, 700, 0.7),
        Family([law for rate in range(1, 10) for law in _new_rates(rate / 10)], 0.36, 750, 0.6),
    ]


@functools.cache
def _accounts() -> tuple[cc.Floats, cc.Floats, cc.Floats, cc.Floats]:
    rows = [
        ([law] * BANDS, share / len(laws), wait, slope)
        for laws, share, wait, slope in _families()
        for law in laws
    ]
    rows += [(_dependent(correlation), 0.012, 100, 2) for correlation in (0.5, -0.5)]
    laws, shares, waits, slopes = map(np.array, zip(*rows, strict=True))
    return cells.densities(laws, 1e-3).transpose(1, 2, 0).copy(), shares, waits, slopes


def _normal(shift: float = 0.0, scale: float = 1.0) -> cc.Floats:
    inner = [NORMAL.cdf((NORMAL.inv_cdf(edge) + shift) / scale) for edge in EDGES[1:-1].tolist()]
    return np.array([0, *inner, 1])


def _shifts(*sizes: float) -> list[cc.Floats]:
    return [_normal(shift=sign * size) for size in sizes for sign in (1, -1)]


def _scales(*sizes: float) -> list[cc.Floats]:
    return [_normal(scale=size) for size in sizes]


def _heavy(shift: float = 0.0, scale: float = 1.0) -> cc.Floats:
    """For Student's t with 2 degrees of freedom, which has a closed form."""
    inner = EDGES[1:-1]
    moved = ((2 * inner - 1) / np.sqrt(2 * inner * (1 - inner)) + shift) / scale
    return np.array([0, *(0.5 + moved / (2 * np.sqrt(2 + moved**2))), 1])


def _new_rates(rate: float) -> list[cc.Floats]:
    """Ones, or zeros, become more common than `rate`: by a fixed step on the arcsine scale."""
    new = math.sin(math.asin(math.sqrt(rate)) + 0.23) ** 2
    diluted = rate + 0.05 * (new - rate)  # the new values soon move the edge between the two
    law = np.interp(EDGES, [0, diluted, 1], [0, new, 1])
    return [law, 1 - law[::-1]]


def _dependent(correlation: float) -> list[cc.Floats]:
    """One law for each band of the previous p-value."""
    previous = [NORMAL.inv_cdf((band + 0.5) / BANDS) for band in range(BANDS)]
    return [_normal(-correlation * z, math.sqrt(1 - correlation**2)) for z in previous]
