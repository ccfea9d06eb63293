"""Accounts that bet 1 + e · x(p), with a share of the capital spread evenly before each bet."""

from collections.abc import Sequence

import numpy as np

import conformal_core as cc


def open_accounts(bets: Sequence[float], jumps: Sequence[float]) -> cc.State:
    """For each jump rate, a row of equal accounts and then their sum."""
    capital = np.ones((len(jumps), len(bets) + 1))
    capital[:, -1] = len(bets)
    return {"bets": np.array(bets), "jumps": np.array(jumps), "capital": capital}


def bet(signals: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
    """`signals` holds x(p), whose mean is 0 for uniform p. It is overwritten."""
    bets, jumps, capital = state["bets"], state["jumps"], state["capital"].copy()
    _jump(signals, bets, jumps, capital)
    return np.log(signals, signals), {"bets": bets, "jumps": jumps, "capital": capital}


@cc.helper
def _jump(signals: cc.Floats, bets: cc.Floats, jumps: cc.Floats, capital: cc.Floats) -> None:
    for i in range(len(signals)):
        before = after = 0.0
        for row in range(len(jumps)):
            held, stay, signal, total = capital[row, -1], 1 - jumps[row], signals[i], 0.0
            spread = held * (jumps[row] / len(bets)) + 1e-280  # the floor avoids subnormals
            for j in range(len(bets)):
                capital[row, j] = (capital[row, j] * stay + spread) * (1 + bets[j] * signal)
                total += capital[row, j]
            capital[row, -1] = total
            before += held
            after += total
        signals[i] = after / before
        if not 1e-20 < after < 1e20:  # only the proportions matter
            for row in range(len(jumps)):
                for j in range(len(bets) + 1):
                    capital[row, j] /= after
