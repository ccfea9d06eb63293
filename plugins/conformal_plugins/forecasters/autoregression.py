import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.forecasters.centring import winsorized, within_pieces

RIDGE = 2.0  # rows' worth of belief that a weight is 0, for each row of its span
SPANS = 3.0 ** np.arange(32)
NOTABLE = 0.1  # the least autocorrelation worth naming


@attrs.frozen
class Autoregression(cc.Forecaster):
    """Each value follows the ones before it.

    A value is regressed on moving averages of earlier ones, over spans from 1 row to 2,187. That
    covers autoregressions, noisy ones, long memory and random walks. The other built-in
    forecasters do the same with whatever they leave unexplained.
    """

    def fit(self, series: cc.Series) -> cc.State:
        return {"autocorrelation": np.array([autocorrelation(series)])}

    def forecast(
        self, values: cc.Floats, steps: cc.Ints, state: cc.State
    ) -> tuple[cc.Floats, cc.State]:
        return np.zeros(len(values)), state

    def persistence(self, gaps: cc.Floats) -> cc.Floats:
        products = gaps.T @ gaps
        # The longer an average, the less the data says of its weight, so the more it is shrunk.
        noise = min(products[-1, -1], products[-1, -1] - 2 * products[0, -1] + products[0, 0])
        ridge = RIDGE * SPANS[: len(products) - 1] * noise / max(len(gaps), 1)
        penalised = products[:-1, :-1] + np.diag(ridge + (1e-12 * products.trace() + 1e-300))
        return np.asarray(np.linalg.solve(penalised, products[:-1, -1]))

    def describe(self, state: cc.State) -> str:
        found = state["autocorrelation"].item()
        return f"an autocorrelation of {found:.2f}" if abs(found) > NOTABLE else ""

    def is_regular(self, state: cc.State) -> bool:
        return "autocorrelation" not in state and super().is_regular(state)


def autocorrelation(series: cc.Series) -> float:
    """At lag 1, within the pieces between changes."""
    centred = within_pieces(winsorized(series.values), series.changes)
    return float(
        np.einsum("i,i", centred[1:], centred[:-1]) / (np.einsum("i,i", centred, centred) or 1.0)
    )
