"""Bets that are constant on each cell of [0, 1], and so integrate to 1 exactly.

Cells narrow towards both ends, where most of the evidence of a change lies.
"""

import math

import numpy as np

import conformal_core as cc


def edges(count: int) -> cc.Floats:
    """The `count` + 1 edges of an even number of cells."""
    lower = 0.5 * np.linspace(0, 1, count // 2 + 1) ** 2
    return np.concatenate([lower, 1 - lower[-2::-1]])


def densities(distributions: cc.Floats, uniform: float) -> cc.Floats:
    """Bets from distribution functions at the edges, along the last axis.

    A share `uniform` is spread evenly, since one zero bet would end the capital for good.
    """
    masses = np.diff(distributions).clip(min=0)
    masses /= masses.sum(axis=-1, keepdims=True)
    return np.asarray(uniform + (1 - uniform) * masses / np.diff(edges(masses.shape[-1])))


@cc.helper
def cell_of(p: float, count: int) -> int:
    from_end = min(int(math.sqrt(2 * min(p, 1 - p)) * (count // 2)), count // 2 - 1)
    return from_end if p < 0.5 else count - 1 - from_end


@cc.helper
def width_of(cell: int, count: int) -> float:
    return (4 * min(cell, count - 1 - cell) + 2) / count**2
