"""Many fixed bets at once, each with an account that wakes its capital a little at a time.

At step n, account j wakes 1 / (wait[j] + slope[j] · n) of what still sleeps. A slope of 0 wakes
it geometrically, 1 leaves wait / (wait + n) asleep, and 2 about sqrt(wait / (wait + 2n)). With a
tail of 1 it wakes at most 1 / n, so that some is left however long the stream.
"""

import math
from typing import Any

import numpy as np

import conformal_core as cc
from conformal_plugins.betting.cells import cell_of, width_of
from conformal_plugins.betting.separation import LAST, settle

AWAKE, ASLEEP, CLOCK, SEPARATION = range(4)  # rows of the ledger; SEPARATION is the last two
STEP, PREVIOUS_P, TO_GO, SEPARATING = range(4)  # places in the clock; the last is that bet's share
WAIT, SLOPE, HELD, PEAK, TAIL = range(5)  # rows of the schedule
FLOOR = 1e-280  # far below rounding error, and keeps a losing account off the slow subnormals


def open_accounts(
    table: cc.Floats, shares: Any, waits: Any, slopes: Any, renewing: bool, goal: float = math.inf
) -> cc.State:
    """`table` is (bands of the previous p-value, cells, accounts), with at least 4 accounts.

    Until the capital reaches `goal`, what a bet would win beyond that is staked elsewhere.
    """
    ledger, schedule = np.zeros((5, table.shape[-1])), np.zeros((5, table.shape[-1]))
    ledger[ASLEEP] = shares
    ledger[ASLEEP] /= ledger[ASLEEP].sum()
    ledger[CLOCK, :3] = 0, 0.5, goal * (1 + 1e-6)  # the margin outweighs rounding
    # A renewing rule adds a unit of capital at each step. Sharing it out in the same way makes
    # the rule's statistic the sum of every account's own.
    schedule[WAIT], schedule[SLOPE], schedule[HELD] = (1, 0, 0) if renewing else (waits, slopes, 1)
    schedule[PEAK] = table.max(axis=(0, 1))
    return {"table": np.ascontiguousarray(table), "schedule": schedule, "ledger": ledger}


def bet(p_values: cc.Floats, state: cc.State, even_cells: bool) -> tuple[cc.Floats, cc.State]:
    table, schedule, ledger = state["table"], state["schedule"], state["ledger"].copy()
    factors = np.empty(len(p_values) + table.shape[1])  # the spare places are scratch space
    _settle(p_values, table, even_cells, schedule, ledger, factors)
    return factors[: len(p_values)], {"table": table, "schedule": schedule, "ledger": ledger}


@cc.summing_helper
def _settle(
    p_values: cc.Floats,
    table: cc.Floats,
    even_cells: bool,
    schedule: cc.Floats,
    ledger: cc.Floats,
    factors: cc.Floats,
) -> None:
    bands, cells, accounts = table.shape
    for i in range(len(p_values)):
        p, step = p_values[i], ledger[CLOCK, STEP]
        band = min(max(int(ledger[CLOCK, PREVIOUS_P] * bands), 0), bands - 1)
        cell = max(math.ceil(p * cells - 1e-12) - 1, 0) if even_cells else cell_of(p, cells)
        before = after = peak = 0.0
        for j in range(accounts):
            asleep = ledger[ASLEEP, j] + FLOOR
            span = max(schedule[WAIT, j] + schedule[SLOPE, j] * step, schedule[TAIL, j] * step)
            woken = asleep / span
            staked = ledger[AWAKE, j] + woken
            held = (asleep - woken) * schedule[HELD, j]
            won = staked * table[band, cell, j]
            ledger[AWAKE, j], ledger[ASLEEP, j] = won, asleep - woken * schedule[HELD, j]
            before += staked + held
            after += won + held
            peak += staked * schedule[PEAK, j] + held
        factor, to_go = after / before, ledger[CLOCK, TO_GO]
        if ledger[CLOCK, SEPARATING] and step < LAST + accounts:
            stake, prize = settle(p, int(step), ledger[CLOCK, SEPARATING], ledger[SEPARATION:])
            factor = (after + prize) / (before + stake)
            peak = 0.0 if step < LAST or stake else peak  # the boost knows only the table's bets
        if peak > to_go * before:
            densities = factors[len(p_values) :]
            for other in range(cells):
                total = 0.0
                for j in range(accounts):
                    staked = ledger[AWAKE, j] / table[band, cell, j]
                    total += staked * table[band, other, j] + ledger[ASLEEP, j]
                densities[other] = total / before
            factor = min(factor * _boost(densities, to_go), to_go)
        ledger[CLOCK, TO_GO] = to_go / factor if to_go > factor * (1 + 1e-6) else np.inf
        ledger[CLOCK, STEP], ledger[CLOCK, PREVIOUS_P] = step + 1, p
        if not 1e-10 < after < 1e10:  # only the proportions matter
            for j in range(accounts):
                ledger[AWAKE, j] /= after
                ledger[ASLEEP, j] /= after
            ledger[CLOCK, SEPARATING] = 0.0
        factors[i] = factor
    for i in range(len(p_values)):
        factors[i] = math.log(factors[i])


@cc.helper
def _boost(densities: cc.Floats, cap: float) -> float:
    """The b for which min(b · density, cap) still integrates to 1."""
    boost = 1.0
    while True:  # Newton's method on a concave broken line: it rises to the root, and never past
        capped = free = 0.0
        for cell in range(len(densities)):
            if boost * densities[cell] >= cap:
                capped += cap * width_of(cell, len(densities))
            else:
                free += densities[cell] * width_of(cell, len(densities))
        if not (1 - capped) / free > boost * (1 + 1e-12):
            return boost
        boost = (1 - capped) / free
