from concurrent.futures import ThreadPoolExecutor
from typing import Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.betting import known_change

MOST_DRAWS, MOST_CELLS = 10**10, 10**8
WARP = 1.5  # bins narrow towards p = 0, where the density is steep
BATCH = 2**17  # observations that one thread simulates at a time


@attrs.frozen
class Isotonic(cc.BettingFunction):
    """The changepoint paper's recipe: simulate the known change, and bet its p-values' density.

    For each step from `change` to `length`, the p-values of `simulations` runs fill a histogram
    of `bins`, plus one pseudo-observation, which isotonic regression makes decreasing. Elsewhere
    the bet is 1. With `pool` above 1, that many neighbouring steps share a histogram and borrow
    half of the next ones', so far fewer runs are needed. `bins` is 100, or 400 when pooled.
    """

    change: int = cc.integer(at_least=1)
    length: int = cc.integer(at_least=2, at_most=10**8)
    simulations: int = cc.integer(5000, at_least=1)
    bins: int | None = cc.integer(None, at_least=2, at_most=10**4)
    pool: int = cc.integer(1, at_least=1, at_most=10**8)
    seed: int = cc.integer(0)

    def __attrs_post_init__(self) -> None:
        if self.change >= self.length:
            raise cc.ConformalError("change must be below length.")
        if self.length * self.simulations > MOST_DRAWS or self._rows * self._bins > MOST_CELLS:
            raise cc.ConformalError(
                f"the limits are {MOST_DRAWS:,} simulated values (length · simulations) and "
                f"{MOST_CELLS:,} histogram cells."
            )

    @classmethod
    def example(cls) -> Self:
        return cls(20, 400, 50)

    @property
    def _bins(self) -> int:
        return self.bins or (100 if self.pool == 1 else 400)

    @property
    def _rows(self) -> int:
        return -((self.change - self.length) // self.pool)

    def start(self, setting: cc.Setting) -> cc.State:
        return {"table": _fit(setting, self), "step": np.zeros(1, np.int64)}

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        since = state["step"] - self.change + np.arange(len(p_values))
        is_betting = (since >= 0) & (since < self.length - self.change)
        factors = state["table"].take(self._cells(since, p_values), mode="clip") * is_betting
        return factors, {**state, "step": state["step"] + len(p_values)}

    def _cells(self, since: cc.Ints, p_values: cc.Floats) -> cc.Ints:
        bins = np.minimum((p_values ** (1 / WARP) * self._bins).astype(np.int64), self._bins - 1)
        return since // self.pool * self._bins + bins


@known_change.remembered
def _fit(setting: cc.Setting, recipe: Isotonic) -> cc.Floats:
    """The log bet for each row and bin, flattened."""
    import joblib
    from scipy.optimize import isotonic_regression

    before, after = setting.before_and_after()
    _check_order(setting)
    since = np.arange(recipe.length - recipe.change)

    def simulate(runs: range) -> cc.Ints:
        cells = []
        for run in runs:
            key = cc.random_key(recipe.seed, f"isotonic/{run}")
            rng = np.random.default_rng(key)
            parts = before.sample(rng, recipe.change), after.sample(rng, len(since))
            p_values = cc.online_p_values(setting.score(np.concatenate(parts)), key)
            cells.append(recipe._cells(since, p_values[recipe.change :]))
        return np.concatenate(cells)

    runs, size = range(recipe.simulations), max(1, BATCH // recipe.length)
    batches = [runs[first : first + size] for first in runs[::size]]
    counts = np.zeros(recipe._rows * recipe._bins, np.int64)
    pool = ThreadPoolExecutor(joblib.cpu_count())
    try:
        for cells in cc.progress(pool.map(simulate, batches), len(batches), "Simulating"):
            np.add.at(counts, cells, 1)
    finally:
        pool.shutdown(cancel_futures=True)
    widths = np.diff(np.linspace(0, 1, recipe._bins + 1) ** WARP)
    histograms = counts.reshape(-1, recipe._bins) / widths + 1
    if recipe.pool > 1:
        padded = np.pad(histograms, [(1, 1), (0, 0)], mode="edge")
        histograms += (padded[:-2] + padded[2:]) / 2
    fits = np.array(
        [isotonic_regression(row, weights=widths, increasing=False).x for row in histograms]
    )
    return np.asarray(np.log(fits / (fits * widths).sum(axis=1, keepdims=True)).ravel())


def _check_order(setting: cc.Setting) -> None:
    """A decreasing bet would be useless, in silence, unless the change raises the scores."""
    rng = np.random.default_rng(0)
    values = np.concatenate([law.sample(rng, 500) for law in setting.likelihoods])
    ratios = cc.Tracks(values, None, setting.likelihoods).log_ratio(0)
    if np.diff(ratios[np.argsort(setting.score(values))]).min() < -1e-6:
        raise cc.ConformalError('for this change it needs measure="likelihood_ratio".')
