import numpy as np
import polars as pl
import pytest
from scipy import stats

import conformal_core as cc
from conformal_core.inference.draws import uniforms
from conformal_core.streams.describing import scan, step_evidence
from tests.data import autoregression, real, step


@pytest.mark.parametrize(
    ("shift", "scale", "kind"),
    [
        (5, 1, "level_up"),
        (-5, 1, "level_down"),
        (0.5, 1, "level_up"),
        (0, 2, "spread_up"),
        (0, 0.5, "spread_down"),
    ],
)
def test_one_step_gives_one_alarm_of_its_kind_whose_interval_covers_it(rng, shift, scale, kind):
    runs = [
        cc.Monitor(seed=seed).run(step(rng, 500, 1000, shift, scale)).alarms for seed in range(200)
    ]
    assert np.mean([[alarm.kind for alarm in alarms] == [kind] for alarms in runs]) > 0.9
    assert np.mean([alarms[0].interval[0] <= 500 <= alarms[0].interval[1] for alarms in runs]) > 0.9


@pytest.mark.parametrize(("coefficient", "most"), [(-0.5, 0.05), (0.5, 0.06), (0.9, 0.07)])
def test_dependence_is_reported_once_and_a_later_shift_is_found(rng, coefficient, most):
    called_a_change = found = reported_once = 0
    for seed in range(200):
        monitor, values = cc.Monitor(seed=seed), autoregression(rng, coefficient, 2600)
        kinds = [alarm.kind for alarm in monitor.run(values[:2000]).alarms]
        later = [alarm.kind for alarm in monitor.run(values[2000:] + 2).alarms]
        called_a_change += any(kind != "dependence" for kind in kinds)
        reported_once += (kinds + later).count("dependence") == 1
        found += "level_up" in later
    assert called_a_change <= most * 200
    assert reported_once >= 190 and found >= (180 if coefficient == 0.9 else 190)


@pytest.mark.parametrize(
    ("name", "column", "changes", "most_alarms"),
    [
        ("quality_control_2.csv", "value", [97], 1),
        ("coal_intervals.csv", "interval_days", [124], 1),
        ("well_log.csv", "value", [179, 255, 281], 12),
        ("run_log.csv", "pace", [60, 96, 204, 240, 258, 317], 12),
    ],
)
def test_real_changes_are_placed(name, column, changes, most_alarms):
    alarms = cc.Monitor().run(pl.read_csv(real(name), infer_schema_length=None)[column]).alarms
    assert len(alarms) <= most_alarms
    for change in changes:
        assert min(abs(alarm.change - change) for alarm in alarms) <= 6


def test_rounding_does_not_turn_dependence_into_changes(rng):
    runs = [
        cc.Monitor(seed=n).run(autoregression(rng, 0.5, 20_000).round()).alarms for n in range(150)
    ]
    assert np.mean([any(alarm.kind != "dependence" for alarm in alarms) for alarms in runs]) <= 0.06


def test_normal_scores_come_from_ranks_within_categories(rng):
    scores, categories = rng.normal(size=200), rng.integers(2, size=200)
    normal, draws = scan.Scan(scores, categories, 5).normal, uniforms(5, np.arange(200))
    for own in categories == 0, categories == 1:
        levels = (stats.rankdata(scores[own]) - 1 + draws[own]) / own.sum()
        np.testing.assert_allclose(normal[own], 4.91 * stats.tukeylambda.ppf(levels, 0.14) * 0.14)


@pytest.mark.parametrize("k", [1, 17, 39])
def test_bayes_factors_follow_their_formulas(rng, k):
    z, factors = rng.normal(size=40), np.empty((4, 40))
    scan._log_bayes_factors(z, factors)

    def fit(squares, count):
        return -(count + 2) / 2 * np.log((squares + 2) / (count + 2))

    before, after, size = z[:k], z[k:], k * (40 - k) / 40
    shrink, between = 2 * size / (1 + 2 * size), size * (after.mean() - before.mean()) ** 2
    shift_cost = np.log(1 + 2 * size) / 2
    scale_cost = np.log(1 + size / 2) / 2 + fit(40 * z.var() + 2, 42)
    left = after @ after - (after @ z[k - 1 : -1]) ** 2 / (z[k - 1 : -1] @ z[k - 1 : -1] + 2)
    expected = [
        -20 * np.log(1 - shrink * between / (40 * z.var())) - shift_cost,
        fit(before @ before, k) + fit(after @ after, 40 - k) - scale_cost,
        fit(k * before.var(), k)
        + fit((40 - k) * after.var(), 40 - k)
        - scale_cost
        - shift_cost
        - (1 - shrink) * between / 2,
        fit(left, 40 - k) - fit(after @ after, 40 - k) - np.log(1 + (40 - k) / 2) / 2,
    ]
    np.testing.assert_allclose(factors[:, k], expected)


def test_the_evidence_of_a_wander_is_its_definition(rng):
    values, lags = rng.normal(size=40).cumsum(), np.abs(np.arange(40)[:, None] - np.arange(40))

    def log_likelihood(phi, share):
        inverse = np.linalg.inv(share * phi**lags + (1 - share) * np.eye(40))
        left = values @ inverse @ values - (inverse @ values).sum() ** 2 / inverse.sum()
        return (np.linalg.slogdet(inverse)[1] - np.log(inverse.sum()) - 39 * np.log(left)) / 2

    factors = [np.exp(log_likelihood(*one) - log_likelihood(0, 0)) for one in step_evidence.WANDERS]
    assert step_evidence.weigh_wander(values) == pytest.approx(np.log(np.mean(factors)))


def test_the_first_swing_of_a_level_that_wanders_under_noise_is_seldom_a_change(rng):
    def first_kind(values):
        return next((alarm.kind for alarm in cc.Monitor().run(values).alarms), None)

    wandering = [autoregression(rng, 0.95, 600) + rng.normal(size=600) for _ in range(200)]
    stepping = [rng.normal(np.arange(600) >= 100) for _ in range(200)]
    assert np.mean([first_kind(values) == "dependence" for values in wandering]) > 0.7
    assert np.mean([first_kind(values) == "level_up" for values in stepping]) > 0.93
