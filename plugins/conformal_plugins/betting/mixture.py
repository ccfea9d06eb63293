import math
from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc


def _bets(specs: Any) -> tuple[cc.BettingFunction, ...]:
    if not isinstance(specs, list | tuple) or not specs:
        raise cc.ConformalError("parts must be a list of betting functions.")
    return tuple(cc.resolve(spec, "betting") for spec in specs)


@attrs.frozen
class Mixture(cc.BettingFunction):
    """The weighted mean of the parts' capitals: `mixture([universal, power], weights=[3, 1])`.

    All the parts bet on the same p-values, so the mean is a martingale. Weights default to equal.
    """

    parts: tuple[cc.BettingFunction, ...] = attrs.field(converter=_bets)
    weights: tuple[float, ...] = cc.numbers((), above=0)

    def __attrs_post_init__(self) -> None:
        if len(self.weights) not in (0, len(self.parts)):
            raise cc.ConformalError("give one weight for each part.")

    @classmethod
    def example(cls) -> Self:
        return cls(["simple_jumper", "power"], (3.0, 1.0))

    def start(self, setting: cc.Setting) -> cc.State:
        weights = np.array(self.weights or [1.0] * len(self.parts))
        state = {"log_shares": np.log(weights / weights.sum())}
        setting = setting._replace(goal=math.inf)  # no one part's capital raises the alarm
        for number, part in enumerate(self.parts):
            state |= {f"{number}.{name}": value for name, value in part.start(setting).items()}
        return state

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        following = {"log_shares": state["log_shares"].copy()}
        parts, factors = np.empty((len(self.parts), len(p_values))), np.empty(len(p_values))
        for number, part in enumerate(self.parts):
            prefix = f"{number}."
            own = {name[len(prefix) :]: x for name, x in state.items() if name.startswith(prefix)}
            parts[number], own = part.bet(p_values, own)
            following |= {prefix + name: value for name, value in own.items()}
        _blend(parts, following["log_shares"], factors)
        return factors, following


@cc.helper
def _blend(parts: cc.Floats, log_shares: cc.Floats, factors: cc.Floats) -> None:
    for i in range(len(factors)):
        largest, total = -np.inf, 0.0
        for j in range(len(parts)):
            log_shares[j] += parts[j, i]
            largest = max(largest, log_shares[j])
        for j in range(len(parts)):
            total += math.exp(log_shares[j] - largest)
        factors[i] = largest + math.log(total)
        for j in range(len(parts)):
            log_shares[j] -= factors[i]
