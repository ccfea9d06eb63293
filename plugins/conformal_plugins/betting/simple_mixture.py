import math

import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class SimpleMixture(cc.BettingFunction):
    """The `power` martingale, integrated over its exponent from 0 to 1.

    After n p-values with s = -Σ log p, the capital is eˢ · γ(n + 1, s) / sⁿ⁺¹.
    """

    def start(self, setting: cc.Setting) -> cc.State:
        return {"sums": np.array([1.0, 0.0, 0.0])}  # n + 1, s and the log capital

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        factors, sums = np.log(p_values), state["sums"].copy()
        _mix(factors, sums)
        return factors, {"sums": sums}


@cc.helper
def _mix(logs: cc.Floats, sums: cc.Floats) -> None:
    for i in range(len(logs)):
        sums[0] += 1
        sums[1] -= logs[i]
        capital = _log_capital(sums[0], sums[1])
        logs[i], sums[2] = capital - sums[2], capital


@cc.helper
def _log_capital(a: float, s: float) -> float:
    """log(eˢ γ(a, s) / sᵃ). scipy's γ underflows when s is far below a."""
    if s < a - 25 * math.sqrt(a) or (a < 200 and s < 2 * a + 40) or (a < 2000 and s < 0.7 * a):
        term, total, k = 1 / a, 0.0, a
        while term > 1e-17 * total:
            total += term
            k += 1
            term *= s / k
        return math.log(total)
    # Temme's uniform expansion (DLMF 8.12), since that series needs about √a terms here.
    excess = s / a - 1
    half_square = max(excess - math.log1p(excess), 0.0)
    eta = math.copysign(math.sqrt(2 * half_square), excess)
    if abs(eta) < 0.01:
        correction = -1 / 3 + eta / 12 - 2 * eta**2 / 135 + eta**3 / 864 - (1 / 540 + eta / 288) / a
    else:
        u, v = 1 / excess, 1 / eta
        correction = u - v + (v**3 - u**3 - u**2 - u / 12) / a
    remainder = correction * math.exp(-a * half_square) / math.sqrt(math.tau * a)
    share = 0.5 * math.erfc(-eta * math.sqrt(a / 2)) - remainder
    stirling = 1 / (12 * a) - 1 / (360 * a**3) + 1 / (1260 * a**5)
    return a * half_square + stirling + math.log(share * math.sqrt(math.tau / a))
