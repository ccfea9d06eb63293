"""Checks of a forecaster."""

import copy
from collections.abc import Iterator

import numpy as np

from conformal_core.checks.common import agree, expect, expect_resumption
from conformal_core.data.series import Series
from conformal_core.interfaces import Forecaster
from conformal_core.streams.monitor import Monitor
from conformal_core.types import Floats, State

ROWS = 600


def _series() -> Iterator[Series]:
    """A cycle on a trend with a gap, and a counter."""
    rng, steps = np.random.default_rng(0), np.arange(ROWS) + 5 * (np.arange(ROWS) > 300)
    yield Series(rng.normal(5 * np.sin(steps * np.pi / 12) + steps / 100), steps)
    yield Series(rng.poisson(5, ROWS).cumsum() * 1.0, np.arange(ROWS))


def _forecasts(forecaster: Forecaster, series: Series, values: Floats) -> Floats:
    return forecaster.forecast(values.copy(), series.steps, forecaster.fit(series))[0]


def _alike(first: Floats, second: Floats) -> bool:
    return agree(np.nan_to_num(first, nan=1e99), np.nan_to_num(second, nan=1e99))


def leaves_its_inputs_alone(forecaster: Forecaster) -> None:
    for series in _series():
        values, state = series.values.copy(), forecaster.fit(series)
        before: State = copy.deepcopy(state)
        forecasts, _ = forecaster.forecast(values, series.steps, state)
        expect(np.shape(forecasts) == (ROWS,), "It must return one forecast for each value.")
        expect(np.array_equal(values, series.values), "It changes the values that it is given.")
        is_same = all(
            np.array_equal(state[key], part, equal_nan=True) for key, part in before.items()
        )
        expect(is_same, "It changes the state that it is given. Copy it, and return the copy.")


def does_not_peek(forecaster: Forecaster) -> None:
    for series in _series():
        whole = _forecasts(forecaster, series, series.values)
        for cut in 1, 50, 450:
            other = _forecasts(forecaster, series, series.values + 9 * (np.arange(ROWS) >= cut))
            expect(
                _alike(other[: cut + 1], whole[: cut + 1]),
                "A forecast depends on its own value, or a later one.",
            )


def ignores_chunking(forecaster: Forecaster) -> None:
    for series in _series():
        state, pieces = forecaster.fit(series), []
        whole = forecaster.residuals(series.values.copy(), series.steps, state)[0]
        for rows in np.split(np.arange(ROWS), [1, 2, 5, 40, 41, 301, 450]):
            left, state = forecaster.residuals(series.values[rows], series.steps[rows], state)
            pieces.append(left)
        is_same = np.array_equal(np.concatenate(pieces), whole, equal_nan=True)
        expect(is_same, "Its forecasts depend on how values are chunked.")


def copes_with_little(forecaster: Forecaster) -> None:
    for values in np.zeros(1), np.array([1.0, 2.0]), np.ones(100):
        series = Series(values, np.arange(len(values)))
        expect(
            not np.isinf(_forecasts(forecaster, series, values)).any(), "A forecast is infinite."
        )
        expect(
            isinstance(forecaster.describe(forecaster.fit(series)), str),
            "describe must return text.",
        )


def survives_saving(forecaster: Forecaster) -> None:
    values = next(_series()).values
    monitor = Monitor(forecaster=forecaster)
    monitor.run(values[:400])
    expect_resumption(monitor, lambda twin: twin.run(values[400:]).log10_martingale)


CHECKS = [
    leaves_its_inputs_alone,
    does_not_peek,
    ignores_chunking,
    copes_with_little,
    survives_saving,
]
