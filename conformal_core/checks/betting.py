"""Checks of a betting function."""

import copy
from collections.abc import Iterator

import numpy as np

from conformal_core.checks.common import expect, expect_resumption, laws
from conformal_core.interfaces import BettingFunction, Setting
from conformal_core.plugin.specs import resolve
from conformal_core.streams.monitor import Monitor
from conformal_core.types import Floats, State

MEASURE = "conformal_core.likelihood_ratio"


def _start(betting: BettingFunction) -> State:
    return betting.start(Setting(resolve(MEASURE), laws(), goal=100.0))


def _p_values(power: float, count: int = 300) -> Floats:
    return (1 - np.random.default_rng(0).random(count)) ** power


def _bets(betting: BettingFunction, points: Floats) -> Iterator[tuple[int, Floats]]:
    """After each of several histories, the log bet that each point would get."""
    for power, count in (1, 0), (1, 1), (1, 150), (0.7, 60), (1.5, 30), (1.5, 120), (1.3, 300):
        state = (
            betting.bet(_p_values(power, count), _start(betting))[1] if count else _start(betting)
        )
        with np.errstate(all="ignore"):
            yield (
                count,
                np.array([betting.bet(p.copy(), dict(state))[0][0] for p in points[:, None]]),
            )


def leaves_its_inputs_alone(betting: BettingFunction) -> None:
    p_values, state = _p_values(1), _start(betting)
    before = copy.deepcopy(state)
    factors, _ = betting.bet(p_values, state)
    expect(np.shape(factors) == p_values.shape, "It must return one log factor for each p-value.")
    expect(np.array_equal(p_values, _p_values(1)), "It changes the p-values that it is given.")
    is_same = state.keys() == before.keys() and all(
        np.array_equal(state[k], before[k]) for k in state
    )
    expect(is_same, "It changes the state that it is given. Copy it, and return the copy.")


def does_not_peek(betting: BettingFunction) -> None:
    p_values = _p_values(1.5)
    factors = betting.bet(p_values.copy(), _start(betting))[0]
    for cut in 1, 30, 150, 299:
        other = np.concatenate([p_values[:cut], 1 - p_values[cut:] / 2])
        changed = betting.bet(other, _start(betting))[0]
        expect(np.array_equal(changed[:cut], factors[:cut]), "A bet depends on later p-values.")


def integrates_to_one(betting: BettingFunction) -> None:
    even = np.linspace(0, 1, 2**13 + 1)
    warped = even**3 / (even**3 + (1 - even) ** 3)  # fine at the ends, where bets are steep
    for count, logs in _bets(betting, warped[1::2]):
        total = float(np.exp(logs) @ np.diff(warped[::2]))
        expect(
            0.96 < total < 1.003,  # a steep bet may keep some mass below the smallest point
            f"After {count} p-values its bet integrates to {total:.3f}. It must be a density, "
            "chosen without peeking at its own p-value, and returned as a natural log.",
        )


def is_never_zero(betting: BettingFunction) -> None:
    points = np.concatenate([[2.0**-53, 1e-9], np.linspace(0, 1, 201)[1:]])
    for count, logs in _bets(betting, points):
        p = points[np.isfinite(logs).argmin()]
        expect(
            np.isfinite(logs).all(),
            f"After {count} p-values its bet on p = {p:.3g} is zero or not finite, which ends the "
            "capital for good. Mix in a little of the uniform density.",
        )


def ignores_chunking(betting: BettingFunction) -> None:
    whole = betting.bet(_p_values(1.5), _start(betting))[0]
    state, pieces = _start(betting), []
    for chunk in np.split(_p_values(1.5), [1, 2, 5, 40, 41, 170]):
        factors, state = betting.bet(chunk.copy(), state)
        pieces.append(factors)
    expect(
        np.array_equal(np.concatenate(pieces), whole),
        "Its bets depend on how p-values are chunked.",
    )


def survives_saving(betting: BettingFunction) -> None:
    values = np.random.default_rng(0).normal(np.arange(300) // 100)
    monitor = Monitor(MEASURE, betting, likelihoods=laws(), restart=False)
    monitor.run(values[:150])
    expect_resumption(monitor, lambda twin: twin.run(values[150:]).log10_martingale)


CHECKS = [
    leaves_its_inputs_alone,
    does_not_peek,
    integrates_to_one,
    is_never_zero,
    ignores_chunking,
    survives_saving,
]
