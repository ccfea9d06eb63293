"""Bets that all new scores lie above all earlier ones, or all below.

If that began k scores ago, the nth p-value is at most k / n. Nothing else shows an abrupt change
after a few rows, where the new scores soon make up much of the bag. One account wakes for each
side at each early step, and ends with its first miss.
"""

import conformal_core as cc

FIRST, LAST = 4, 128  # the steps at which accounts wake
SPAN = 8.0  # half of the capital wakes within this many steps of the first
UP, DOWN = range(2)


@cc.helper
def settle(p: float, step: int, share: float, accounts: cc.Floats) -> tuple[float, float]:
    """`accounts` is (2, lifetime), by the step of waking. `share` is what they all start with.

    Returns their capital, asleep and awake, before the bet and after it.
    """
    lifetime, since = accounts.shape[1], max(min(step, LAST) - FIRST, 0)
    asleep = share * SPAN / (SPAN + since) if step < LAST else 0.0
    woken = asleep / (SPAN + since + 1) if step >= FIRST else 0.0
    before = after = asleep - woken
    for side in UP, DOWN:
        accounts[side, step % lifetime] = woken / 2
        for slot in range(lifetime):
            if accounts[side, slot]:
                edge = ((step - slot) % lifetime + 1) / (step + 1)
                before += accounts[side, slot]
                accounts[side, slot] *= ((1 - p if side == DOWN else p) <= edge) / edge
                after += accounts[side, slot]
    return before, after
