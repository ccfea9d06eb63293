"""Remove serial dependence from scores, with an autoregression fitted to earlier ones."""

from typing import NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.inference.draws import uniforms
from conformal_core.types import Floats, Ints

WINDOW = 4096  # the most scores that a fit uses
HIGHEST_ORDER = 8
DITHER_KEYS = 2**61  # keeps these draws apart from those that break ties


class Whitener(NamedTuple):
    coefficients: Floats  # for lags 1, 2, ...
    centres: Floats  # each category's mean
    grain: float  # the spacing of rounded scores, or 0
    fitted_on: int
    recent: Floats  # the latest scores, less their centres

    @property
    def is_idle(self) -> bool:
        """Whether a fair number of scores showed no dependence."""
        return not len(self.coefficients) and self.fitted_on >= 60

    def apply(self, scores: Floats, categories: Ints, key: int) -> tuple[Floats, "Whitener"]:
        """The residuals of the next scores, and the whitener that follows them."""
        joined = np.concatenate([self.recent, scores - self.centres.take(categories, mode="clip")])
        residuals = np.empty(len(scores))
        _subtract_forecasts(joined, self.coefficients, residuals)
        if self.grain:  # or the residuals form clusters, within which their order shows the level
            residuals += self.grain * uniforms(-key - DITHER_KEYS, -np.arange(len(scores)))
        return residuals, Whitener(*self[:4], joined[-WINDOW:].copy())

    def latest(self, categories: Ints) -> Floats:
        """The latest scores as they came, one for each of `categories`."""
        return self.recent[-len(categories) :] + self.centres.take(categories, mode="clip")


def fit_whitener(scores: Floats, categories: Ints) -> Whitener:
    """Fit by least squares, with the order that the Bayesian information criterion prefers."""
    values, centres = centred(scores, categories)
    highest = min(HIGHEST_ORDER, 1 + len(values) // 32)
    coefficients = np.zeros(0)
    if len(values) > 2:
        lagged = np.lib.stride_tricks.sliding_window_view(standardized(values), highest + 1)[
            :, ::-1
        ]
        products = np.einsum("ti,tj->ij", lagged, lagged) + 1e-9 * np.eye(highest + 1)
        fits = [
            np.linalg.solve(products[1 : order + 1, 1 : order + 1], products[1 : order + 1, 0])
            for order in range(highest + 1)
        ]

        def criterion(fit: Floats) -> float:
            left = max(products[0, 0] - fit @ products[1 : len(fit) + 1, 0], 1e-9)
            return float(len(lagged) * np.log(left) + len(fit) * np.log(len(lagged)))

        coefficients = min(fits, key=criterion)
    gaps = np.diff(np.sort(scores))
    gaps = gaps[gaps > 1e-9 * np.abs(scores).max()]
    grain = float(np.median(gaps)) if 0 < len(gaps) < len(scores) / 2 else 0.0
    return Whitener(coefficients, centres, grain, len(scores), np.empty(0))


def centred(scores: Floats, categories: Ints) -> tuple[Floats, Floats]:
    """Scores less their category's mean, with the few wildest pulled in; and those means."""
    trimmed = min(1 + len(scores) // 40, (len(scores) - 1) // 2)
    low, high = np.sort(scores)[[trimmed, -1 - trimmed]]
    tame = scores.clip(low, high)
    centres = np.bincount(categories, tame) / np.maximum(np.bincount(categories), 1)
    return tame - centres[categories], centres


def standardized(values: Floats) -> Floats:
    """Values scaled to at most 1 in size, so that their squares cannot overflow."""
    return values / (np.abs(values).max() or 1.0)


@helper
def _subtract_forecasts(values: Floats, coefficients: Floats, residuals: Floats) -> None:
    first = len(values) - len(residuals)
    for i in range(first, len(values)):
        residual = values[i]
        for lag in range(1, min(len(coefficients), i) + 1):
            residual -= coefficients[lag - 1] * values[i - lag]
        residuals[i - first] = residual
