"""A test martingale's capital, in log space, and the three rules that turn it into alarms."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from conformal_core.compiled import helper
from conformal_core.data.inputs import as_floats
from conformal_core.inference.ranks import LARGEST
from conformal_core.interfaces import BettingFunction, Setting
from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import Spec, resolve
from conformal_core.state.validation import floats, require
from conformal_core.types import ConformalError, Floats, State, blame

RULES = ("ville", "cusum", "shiryaev_roberts")
VILLE, CUSUM, SHIRYAEV_ROBERTS = range(3)
LOG10_E = math.log10(math.e)
SMALLEST_P = 2.0**-53
NEVER, BROKEN = -1, -2  # in place of a crossing; BROKEN if a log factor was not finite


@attrs.define(eq=False)
class Capital:
    """A martingale's state. It is never changed: each update returns a new one."""

    bets: State
    log_value: float
    log_statistic: float  # what the rule compares with its threshold

    def saved(self, initial: "Capital") -> dict[str, Any]:
        # Tables of bets never change, and the plugin makes them again.
        changed = {
            name: value
            for name, value in self.bets.items()
            if not np.array_equal(value, initial.bets.get(name, ()))
        }
        return {"bets": changed, "log_value": self.log_value, "log_statistic": self.log_statistic}

    @classmethod
    def restored(cls, saved: dict[str, Any], initial: "Capital") -> "Capital":
        for name, value in saved["bets"].items():
            first = initial.bets.get(name, value)
            require(value.dtype == first.dtype, "bets")
            require(value.shape == first.shape or not first.size, "bets")  # an empty one may grow
        logs = floats(np.array([saved["log_value"], saved["log_statistic"]]))
        return cls(initial.bets | saved["bets"], *logs.tolist())


class Martingale:
    """A betting function, and the rule that says when its capital is too large for chance."""

    def __init__(self, betting: BettingFunction, setting: Setting, rule: str = "ville") -> None:
        self.betting, self.rule = betting, RULES.index(rule)
        try:
            bets = betting.start(setting)
        except Exception as error:
            raise blame(betting, error) from error
        self.initial = Capital(bets, 0.0, -LARGEST if self.rule == SHIRYAEV_ROBERTS else 0.0)

    def update(
        self, capital: Capital, p_values: Floats, log_threshold: float, path: Floats
    ) -> tuple[Capital, int]:
        """Bet on each p-value, and write the log10 capital to `path`, up to any crossing.

        Returns the next state, and the step at which the threshold was reached or `NEVER`.
        """
        try:
            factors, bets = self.betting.bet(p_values, capital.bets)
            if type(factors) is not np.ndarray or factors.dtype is not p_values.dtype:
                factors = np.asarray(factors, np.float64)
            if factors.ndim != 1 or len(factors) != len(p_values):
                raise ConformalError(f"it returned shape {factors.shape}, not {p_values.shape}.")
            value, statistic, crossing = _compound(
                factors, capital.log_value, capital.log_statistic, self.rule, log_threshold, path
            )
            if crossing == BROKEN:
                raise ConformalError("it returned a log factor that is NaN or infinite.")
            if NEVER < crossing < len(factors) - 1:  # take back the bets after the crossing
                _, bets = self.betting.bet(p_values[: crossing + 1], capital.bets)
        except Exception as error:
            raise blame(self.betting, error) from error
        return Capital(bets, value, statistic), crossing


def martingale(
    p_values: Any,
    betting: Spec = "universal",
    *,
    level: float = 0.01,
    likelihoods: Sequence[Spec] | None = None,
    measure: Spec = "likelihood_ratio",
) -> Floats:
    """The log10 capital after each of your own p-values.

    A p-value of 0 counts as 2⁻⁵³ and one of 1 as 1 - 2⁻⁵³, so the capital stays finite.
    `level` tells the bet which capital matters, 1 / level, as it would in a `Monitor`.
    `likelihoods` and `measure` tell a bet on a known change how the p-values were made.
    """
    given = as_floats(p_values)
    if given.ndim != 1:
        raise ConformalError(f"Expected one p-value an observation, not shape {given.shape}.")
    if (outside := (given < 0) | (given > 1)).any():
        position = outside.argmax()
        raise ConformalError(f"position {position}: {given[position]} is not between 0 and 1.")
    bet, goal = resolve(betting, "betting"), 1 / as_number("level", level, above=0, below=1)
    setting = Setting(resolve(measure, "measure"), before_and_after(likelihoods), False, goal)
    process, path = Martingale(bet, setting), np.empty(len(given))
    if len(given):
        process.update(process.initial, given.clip(SMALLEST_P, 1 - SMALLEST_P), math.inf, path)
    return path


def before_and_after(likelihoods: Sequence[Spec] | None) -> tuple[Any, ...]:
    if likelihoods is None:
        return ()
    if not isinstance(likelihoods, list | tuple) or len(likelihoods) not in (0, 2):
        raise ConformalError("likelihoods must be a pair: (before, after).")
    return tuple(resolve(spec, "likelihood") for spec in likelihoods)


def ignores_likelihoods(betting: BettingFunction, setting: Setting) -> bool:
    """Whether the bet starts alike without them. Afterwards it sees only its own state."""
    try:
        without = betting.start(setting._replace(likelihoods=()))
        given = betting.start(setting)
    except Exception:
        return False
    return given.keys() == without.keys() and all(
        np.array_equal(given[name], without[name]) for name in given
    )


@helper
def _compound(
    factors: Floats, capital: float, statistic: float, rule: int, threshold: float, path: Floats
) -> tuple[float, float, int]:
    for i in range(len(factors)):
        if not abs(factors[i]) < np.inf:
            return capital, statistic, BROKEN
        if rule == CUSUM:
            statistic = max(statistic, 0.0)
        elif rule == SHIRYAEV_ROBERTS:
            statistic = max(statistic, 0.0) + math.log1p(math.exp(-abs(statistic)))
        statistic += factors[i]
        capital += factors[i]
        path[i] = capital * LOG10_E
        if statistic >= threshold:
            return capital, statistic, i
    return capital, statistic, NEVER
