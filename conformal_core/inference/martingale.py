"""Capital in log space, and the three rules that turn it into alarms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformal_core.compiled import helper
from conformal_core.data.inputs import as_floats
from conformal_core.interfaces import BettingFunction, Setting
from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import Spec, resolve
from conformal_core.types import ConformalError, Floats, State, blame

RULES = ("ville", "cusum", "shiryaev_roberts")
VILLE, CUSUM, SHIRYAEV_ROBERTS = range(3)
LOG10_E = math.log10(math.e)
SMALLEST_P = 2.0**-53
BROKEN = -2  # in place of a crossing: a log factor was not finite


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
    bettor = resolve(betting, "betting")
    goal = 1 / as_number("level", level, above=0, below=1)
    setting = Setting(resolve(measure, "measure"), before_and_after(likelihoods), False, goal)
    state = opening(bettor, setting)
    if not len(given):
        return given
    return gamble(bettor, state, given.clip(SMALLEST_P, 1 - SMALLEST_P), 0.0, 0.0)[0]


def before_and_after(likelihoods: Sequence[Spec] | None) -> tuple[Any, ...]:
    if likelihoods is None:
        return ()
    if not isinstance(likelihoods, list | tuple) or len(likelihoods) not in (0, 2):
        raise ConformalError("likelihoods must be a pair: (before, after).")
    return tuple(resolve(spec, "likelihood") for spec in likelihoods)


def opening(betting: BettingFunction, setting: Setting) -> State:
    try:
        return betting.start(setting)
    except Exception as error:
        raise blame(betting, error) from error


def gamble(
    betting: BettingFunction,
    state: State,
    p_values: Floats,
    capital: float,
    statistic: float,
    rule: int = VILLE,
    threshold: float = math.inf,
) -> tuple[Floats, State, float, float, int]:
    """Bet on a run of p-values, until the rule's statistic reaches the threshold.

    Returns the log10 capital at each step, the next state, the log capital and the log
    statistic at the end, and the step that reached the threshold, or -1.
    """
    path = np.empty(len(p_values))
    try:
        factors, state = betting.bet(p_values, state)
        if (factors := np.asarray(factors, np.float64)).shape != p_values.shape:
            raise ConformalError(f"it returned shape {factors.shape}, not {p_values.shape}.")
        capital, statistic, crossing = _compound(factors, capital, statistic, rule, threshold, path)
        if crossing == BROKEN:
            raise ConformalError("it returned a log factor that is NaN or infinite.")
    except Exception as error:
        raise blame(betting, error) from error
    return path, state, capital, statistic, crossing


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
    return capital, statistic, -1
