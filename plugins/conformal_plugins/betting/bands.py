import functools
import math

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting.rates import new_shares, wait_for

WIDTHS = 0.008 * 1.5 ** np.arange(10)
SHARES = (4, 1, 2)  # for a rise, a leap and a fall: a leap soon makes up for a small one
OVERLAP = 3  # bands of one width over each point
PERIOD = 16  # steps between two settlements of every band
WIDTH, STRIDE, FIRST, COUNT, INSIDE, OUTSIDE, WAIT, HELD, SHARE = range(9)  # rows of the plan
ASLEEP, AWAKE, SCALE, WOKEN, STEP = range(5)  # rows of the ledger


@attrs.frozen
class Bands(cc.BettingFunction):
    """Bets that some narrow band of p-values gains or loses a share, wherever it lies.

    One category among many holds such a band. There is an account for each width, new share and
    position. Those of one width and new share differ only in the few that a p-value falls in, so
    account b holds scale · (own[b] + woken), and a step costs the same however many there are.
    """

    def start(self, setting: cc.Setting) -> cc.State:
        plan = _plan(setting.renewing)
        ledger = np.zeros((5, plan.shape[1]))
        ledger[ASLEEP], ledger[SCALE] = plan[SHARE] / plan[SHARE].sum(), 1
        return {"plan": plan, "ledger": ledger, "own": np.zeros(int(plan[COUNT].sum()))}

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        ledger, own, factors = state["ledger"].copy(), state["own"].copy(), np.empty(len(p_values))
        _settle(p_values, state["plan"], ledger, own, factors)
        return factors, {"plan": state["plan"], "ledger": ledger, "own": own}


@functools.cache
def _plan(renewing: bool) -> cc.Floats:
    columns, first = [], 0
    for width in WIDTHS.tolist():
        count = math.ceil(OVERLAP * (1 - width) / width) + 1
        for new, share in zip(new_shares(width), SHARES, strict=False):
            place = width, (1 - width) / (count - 1), first, count
            bets = new / width, (1 - new) / (1 - width)
            columns.append((*place, *bets, wait_for(width, new), not renewing, share))
            first += count
    return np.array(columns, np.float64).T.copy()


@cc.summing_helper
def _settle(
    p_values: cc.Floats, plan: cc.Floats, ledger: cc.Floats, own: cc.Floats, factors: cc.Floats
) -> None:
    for i in range(len(p_values)):
        p, step, before, after = p_values[i], ledger[STEP, 0], 0.0, 0.0
        for j in range(plan.shape[1]):
            # A renewing rule shares out a new unit at each step, and holds nothing back.
            asleep, holds, count = ledger[ASLEEP, j] + 1e-280, plan[HELD, j], plan[COUNT, j]
            woken = asleep / (plan[WAIT, j] + step) if holds else asleep
            ledger[WOKEN, j] += woken / (count * ledger[SCALE, j])
            staked, inside = ledger[AWAKE, j] + woken, 0.0
            lowest = max(math.floor((p - plan[WIDTH, j]) / plan[STRIDE, j]) + 1, 0)
            for band in range(lowest, int(min(p / plan[STRIDE, j] + 1, count))):
                held = max(own[int(plan[FIRST, j]) + band] + ledger[WOKEN, j], 0.0)
                own[int(plan[FIRST, j]) + band] += held * (plan[INSIDE, j] / plan[OUTSIDE, j] - 1)
                inside += held * ledger[SCALE, j]
            won = inside * plan[INSIDE, j] + max(staked - inside, 0.0) * plan[OUTSIDE, j]
            ledger[AWAKE, j], ledger[ASLEEP, j] = won, asleep - woken * holds
            ledger[SCALE, j] *= plan[OUTSIDE, j]
            before += staked + (asleep - woken) * holds
            after += won + (asleep - woken) * holds
        ledger[STEP, 0], factors[i] = step + 1, math.log(after / before)
        if (step + 1) % PERIOD == 0:
            _settle_all(plan, ledger, own, 1.0 if 1e-10 < after < 1e10 else after)


@cc.summing_helper
def _settle_all(plan: cc.Floats, ledger: cc.Floats, own: cc.Floats, unit: float) -> None:
    """Write each account's capital out, before rounding errors can grow."""
    for j in range(plan.shape[1]):
        scale, woken, total = ledger[SCALE, j] / unit, ledger[WOKEN, j], 0.0
        bands = own[int(plan[FIRST, j]) : int(plan[FIRST, j] + plan[COUNT, j])]
        for band in range(len(bands)):
            bands[band] = max(scale * (bands[band] + woken), 1e-280)
            total += bands[band]
        ledger[AWAKE, j], ledger[SCALE, j], ledger[WOKEN, j] = total, 1.0, 0.0
        ledger[ASLEEP, j] /= unit
