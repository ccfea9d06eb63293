"""Simulations that fail if a monitor's promise is broken."""

import numpy as np
import pytest
from scipy import stats

import conformal_core as cc


def assert_rate_within(alarmed, level):
    assert stats.binomtest(sum(alarmed), len(alarmed), level, "greater").pvalue > 0.001


@pytest.mark.parametrize("betting", ["universal", "simple_jumper", "sleeper_stayer"])
@pytest.mark.parametrize("law", ["gaussian", "bernoulli(0.5)", "poisson(0.7)"])
def test_false_alarms_stay_within_the_level(rng, law, betting):
    streams = cc.resolve(law).sample(rng, 400 * 3000).reshape(400, -1)
    alarmed = [
        bool(cc.Monitor(betting=betting, level=0.1, seed=n).run(x).alarms)
        for n, x in enumerate(streams)
    ]
    assert any(alarmed)
    assert_rate_within(alarmed, 0.1)


def test_columns_share_one_level(rng):
    alarmed = [
        bool(cc.Monitor(level=0.1, seed=n).run(rng.normal(size=(2000, 6))).alarms)
        for n in range(300)
    ]
    assert_rate_within(alarmed, 0.1)


def test_the_level_holds_in_fixed_memory(rng):
    monitors = (cc.Monitor(level=0.1, seed=seed, memory=128) for seed in range(300))
    assert_rate_within(
        [bool(monitor.run(rng.normal(size=2000)).alarms) for monitor in monitors], 0.1
    )


def test_the_level_holds_again_after_a_restart(rng):
    values = (rng.normal(np.repeat([0, 6], [200, 2000])) for _ in range(300))
    counts = [len(cc.Monitor(level=0.1, seed=n).run(x).alarms) for n, x in enumerate(values)]
    assert min(counts) == 1
    assert_rate_within([count > 1 for count in counts], 0.1)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("rule", ["cusum", "shiryaev_roberts"])
def test_false_alarms_are_at_least_the_mean_time_apart(rng, rule, columns):
    monitor = cc.Monitor(mean_time_between_false_alarms=100, rule=rule, decorrelate=False)
    assert 0 < len(monitor.run(rng.normal(size=(60_000, columns))).alarms) < 600 * 1.1


def test_a_mean_time_rule_stays_alert_after_a_long_quiet(rng):
    values = rng.normal(np.repeat([0, 1], [200_000, 100]))
    last = cc.Monitor(mean_time_between_false_alarms=10**7).run(values).alarms[-1]
    assert 200_000 < last.index < 200_080


def test_a_daily_cycle_raises_nothing_within_its_hours(rng):
    hours = np.arange(4800) % 24
    streams = [rng.normal(5 * np.sin(hours / 24 * 2 * np.pi)) for _ in range(60)]
    assert all(cc.Monitor().run(values).alarms for values in streams[:5])
    monitors = [cc.Monitor(taxonomy="group", level=0.05, seed=seed) for seed in range(60)]
    alarmed = [bool(m.run(x, groups=hours).alarms) for m, x in zip(monitors, streams, strict=True)]
    assert_rate_within(alarmed, 0.05)
    (alarm,) = monitors[alarmed.index(False)].run(streams[-1][:200] + 2, groups=hours[:200]).alarms
    assert (alarm.kind, abs(alarm.change - 4800) < 5) == ("level_up", True)


def test_a_drifting_mix_of_labels_raises_nothing_within_them(rng):
    labels = np.where(rng.random(3000) < np.linspace(0, 1, 3000), "big", "small")
    values = rng.normal(4.0 * (labels == "big"))
    assert cc.Monitor().run(values).alarms
    assert not cc.Monitor(taxonomy="label").run(values, labels).alarms


@pytest.mark.parametrize(("columns", "threshold"), [(1, 300), (2, 1200), (3, 1800)])
def test_with_several_columns_each_is_held_to_twice_their_number_of_mean_times(columns, threshold):
    class Steady(cc.BettingFunction):
        """Never bets, so the Shiryaev-Roberts statistic counts the observations."""

        def bet(self, p_values, state):
            return np.zeros(len(p_values)), state

    monitor = cc.Monitor(betting=Steady(), mean_time_between_false_alarms=299.99, decorrelate=False)
    assert monitor.run(np.zeros((2000, columns))).alarms[0].index + 1 == threshold
