from collections.abc import Callable
from typing import NamedTuple

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios.fields import MOST_VALUES, autoregression, changes_of

Rng = np.random.Generator


class Family(NamedTuple):
    draw: Callable[[Rng, int], np.ndarray]
    noise: float = 0.0  # the sd of normal noise that is added
    unit: float = 1.0  # of a step


def _sine(rng: Rng, rows: int, period: int) -> cc.Floats:
    return np.sin(2 * np.pi * (np.arange(rows) / period + rng.random()))


def _garch(rng: Rng, rows: int) -> cc.Floats:
    values = rng.normal(size=rows)
    _scale(values)
    return values


@cc.helper
def _scale(values: cc.Floats) -> None:
    variance = 1.0
    for i in range(len(values)):
        values[i] *= np.sqrt(variance)
        variance = 0.05 + 0.1 * values[i] ** 2 + 0.85 * variance


def _fractional(rng: Rng, rows: int, d: float = 0.3) -> cc.Floats:
    from scipy.signal import fftconvolve

    lags = np.arange(1, rows)
    weights = np.cumprod(np.append(1, (lags - 1 + d) / lags))
    noise = rng.normal(size=2 * rows - 1)
    return np.asarray(fftconvolve(noise, weights / np.linalg.norm(weights), "valid"))


def _bursts(rng: Rng, rows: int) -> cc.Floats:
    heights = rng.exponential(8, rows) * (rng.random(rows) < 1 / 150)
    return np.convolve(heights, np.ones(12))[:rows]


def _week(rng: Rng, rows: int) -> cc.Floats:
    hours = np.arange(rows) + rng.integers(168)
    daily: cc.Floats = 3 + 3 * np.sin(2 * np.pi * hours / 24)
    return daily * np.where(hours % 168 < 120, 2, 0.7)


FAMILIES = {
    "independent": Family(lambda rng, n: rng.normal(size=n)),
    "ar_0.5": Family(lambda rng, n: autoregression(rng, 0.5, n)),
    "ar_0.9": Family(lambda rng, n: autoregression(rng, 0.9, n)),
    "exp_ar": Family(lambda rng, n: np.exp(autoregression(rng, 0.7, n)), unit=2.16),
    "noisy_ar": Family(lambda rng, n: autoregression(rng, 0.95, n) * 0.5**0.5, 0.5**0.5),
    "garch": Family(_garch),
    "fractional": Family(_fractional),
    "bursts": Family(_bursts, 1, 3),
    "short_sine": Family(lambda rng, n: 5 * _sine(rng, n, 24), 1),
    "long_sine": Family(lambda rng, n: 5 * _sine(rng, n, 288) + autoregression(rng, 0.5, n)),
    "square_wave": Family(lambda rng, n: 8.0 * ((np.arange(n) + rng.integers(288)) % 288 < 110), 1),
    "day_and_week": Family(_week, 1),
    "poisson_cycle": Family(lambda rng, n: rng.poisson(6 + 5 * _sine(rng, n, 288)) * 1.0, 0, 2.45),
    "slope": Family(lambda rng, n: 0.02 * np.arange(n), 1),
    "random_walk": Family(lambda rng, n: rng.normal(size=n).cumsum(), unit=5),
}


@attrs.frozen
class Pattern(study.Scenario):
    """A stream with a pattern, and from row `change` on a step of ± `step` units, or 0 for none.

    Noise is N(0, 1), autoregressions have unit variance, phases are random, and the unit is 1
    unless given. `family` is one of:

    - `independent`, `ar_0.5`, `ar_0.9`; `exp_ar`, exp of AR(0.7), unit 2.16; `noisy_ar`, AR(0.95)
      plus noise, over √2; `garch`, GARCH(0.05, 0.1, 0.85); `fractional`, noise with d = 0.3
    - `bursts`, noise plus Exp(mean 8) for 12 rows, which start once in 150, unit 3
    - `short_sine`, amplitude 5 and period 24, plus noise; `long_sine`, period 288, plus AR(0.5)
    - `square_wave`, 8 for 110 rows in 288, plus noise; `day_and_week`, a daily sine that is lower
      for two days in seven, plus noise; `poisson_cycle`, mean 6 + 5 sin, period 288, unit 2.45
    - `slope`, 0.02 a row, plus noise; `random_walk`, unit 5
    """

    family: str = "long_sine"
    length: int = cc.integer(6000, at_least=2, at_most=MOST_VALUES)
    change: int = cc.integer(4000, at_least=1)
    step: float = cc.number(2.0, at_least=0)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.family, str) or self.family not in FAMILIES:
            raise cc.ConformalError(f"family must be one of {', '.join(FAMILIES)}.")
        if self.step:
            changes_of(self.change, (), self.length)

    def draw(self, rng: Rng) -> study.Stream:
        draw, noise, unit = FAMILIES[self.family]
        values = draw(rng, self.length) + (rng.normal(0, noise, self.length) if noise else 0)
        values[self.change :] += rng.choice([-1, 1]) * self.step * unit
        changes = [self.change] if self.step else []
        return study.Stream(values, changes, is_exchangeable=self.family == "independent")
