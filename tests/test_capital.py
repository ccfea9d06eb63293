import math

import numpy as np
import pytest

import conformal_core as cc
from conformal_core.inference.martingale import Martingale


@pytest.mark.parametrize("p", [1.5, -0.5, math.nan])
def test_a_p_value_outside_the_unit_interval_is_named(p):
    with pytest.raises(cc.ConformalError, match="position 1"):
        cc.martingale([0.5, p])


def test_no_p_values_give_no_capital():
    assert cc.martingale([]).shape == (0,)


@pytest.mark.parametrize("betting", ["universal", "simple_jumper"])
def test_a_monitors_capital_is_the_martingale_of_its_p_values(rng, betting):
    trace = cc.Monitor(betting=betting, restart=False).run(rng.normal(np.arange(600) // 300))
    np.testing.assert_array_equal(trace.log10_martingale, cc.martingale(trace.p_values, betting))


@pytest.mark.parametrize(
    ("rule", "start", "recursion"),
    [
        ("ville", 1, lambda value: value),
        ("cusum", 1, lambda value: max(value, 1)),
        ("shiryaev_roberts", 1e-300, lambda value: value + 1),
    ],
)
def test_each_rule_follows_its_recursion(rng, rule, start, recursion):
    p_values, value, steps = rng.random(500) ** np.repeat([1, 3], [30, 470]), start, 0
    while value < 200:
        value, steps = recursion(value) * 0.5 / p_values[steps] ** 0.5, steps + 1
    martingale = Martingale(cc.resolve("power(0.5)"), cc.Setting(cc.resolve("value")), rule)
    capital, crossing = martingale.update(
        martingale.initial, p_values, math.log(200), np.empty(500)
    )
    assert (crossing + 1, capital.log_statistic) == (steps, pytest.approx(math.log(value)))
