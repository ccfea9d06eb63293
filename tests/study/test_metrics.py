import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import drift
from scipy import stats

import conformal_core as cc
from conformal_core import study
from conformal_core.study import compare
from conformal_core.study.overall import critical_difference
from tests.data import autoregression, figures

ROWS = st.sets(st.integers(1, 59), max_size=6)


def figure(name, alarms, length=60, **truth):
    rows = np.array(sorted(alarms), np.int64)
    outcome = study.StreamOutcome(study.Stream(np.zeros(length), **truth), rows, rows)
    return cc.resolve(name, "metric").of(outcome)


@given(ROWS, st.lists(ROWS, min_size=1, max_size=3))
def test_covering_is_as_defined(found, marked):
    def pieces(changes):
        return [set(range(*ends)) for ends in itertools.pairwise(sorted({0, *changes, 60}))]

    scores = [
        sum(len(a) * max(len(a & b) / len(a | b) for b in pieces(found)) for a in pieces(truth))
        for truth in marked
    ]
    assert figure("covering", found, annotations=marked) == pytest.approx(np.mean(scores) / 60)


def test_f1_matches_each_estimate_once():
    precision, recall = 2 / 3, (2 / 3 + 1) / 2
    found = figure("f1", [21, 50], annotations=[[20, 22], []])
    assert found == pytest.approx(2 * precision * recall / (precision + recall))


def test_the_nab_score_follows_the_standard_profile():
    def score(*alarms):
        total, windows = figure("nab", alarms, 1000, windows=[(400, 499), (800, 899)])
        return total / windows

    assert (score(), score(400, 450, 800), score(100)) == (0, pytest.approx(100), 0)
    assert score(200) == pytest.approx(-100 * 0.11 / 4)
    assert score(549) == pytest.approx(100 * 0.11 * (2 / (1 + np.exp(2.5)) - 1) / 4)


def test_each_change_has_its_own_delay_and_a_miss_counts_its_regime():
    truth = {"changes": [10, 30, 50]}
    assert figure("delay", [12, 14, 55], **truth) == pytest.approx((3 + 20 + 6) / 3)
    assert figure("delay", [5, 12, 55], **truth) == (20 + 6) / 2
    assert figure("stationary_delay", [5, 12, 55], **truth) == pytest.approx((3 + 20 + 6) / 3)
    assert figure("missed", [12, 55], **truth) == figure("found(4)", [12, 55], **truth) == 1 / 3


def test_the_run_length_of_cusum_is_the_textbooks_though_most_runs_are_censored():
    scenario = {"before": "gaussian", "length": 300, "train": 20_000}
    assert figures(scenario, 600, [], detector="cusum(trained=true)")[
        "run_length"
    ] == pytest.approx(465, rel=0.13)


def test_cusum_is_as_defined(rng):
    values, normal, alarms, sums = rng.normal(0.4, 1, 500), rng.normal(size=50), [], np.zeros(2)
    for row, z in enumerate((values - normal.mean()) / normal.std()):
        sums = (sums + np.array([z, -z]) - 0.5).clip(min=0)
        if sums.max() > 5:
            alarms, sums = [*alarms, row], np.zeros(2)
    assert (
        cc.resolve("cusum(trained=true)").detect(values, study.Context(train=normal))
        == alarms
        != []
    )


def test_adwin_is_rivers(rng):
    values, peer = rng.normal(np.arange(2000) // 500), drift.ADWIN(0.01)
    theirs = [row for row, x in enumerate(values) if peer.update(x) or peer.drift_detected]
    assert cc.resolve("adwin(0.01)").detect(values, study.Context()) == theirs != []


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"decorrelate": False},
        {"spikes": True},
        {"direction": "down"},
        {"min_change": 9.0},
        {"restart": False},
    ],
)
def test_a_study_records_the_alarms_that_a_monitor_raises(rng, settings):
    values = autoregression(rng, 0.6, 1500) + 4 * (np.arange(1500) // 500 % 2)
    values[1300] = 40
    expected = [a.index for a in cc.Monitor(**settings).run(values).alarms if a.pattern is None]
    metrics = {"agrees": lambda outcome: outcome.alarms.tolist() == expected}
    assert figures({"scenario": lambda rng: values}, 1, metrics, **settings)["agrees"]


def after(values, rows, every=10**6):
    """An alarm so many rows after the step, and false ones at a fixed interval before it."""
    change = int(values.argmax()) or len(values)
    return [*range(every - 1, change, every), *[change + rows - 1] * bool(values.any())]


def step(rng, change=100):
    return 1.0 * (np.arange(400) >= change), [change] * (change < 400)


def test_sweeps_meet_at_equal_run_lengths_and_are_never_extended():
    def trading(values, every):
        return after(values, every // 10, every)

    methods = [{"detector": trading, "sweep": {"every": [20, 80, 320]}}]
    scenarios = [{"scenario": step, "grid": {"change": [10, 400]}}]
    plan = {"seeds": 2, "scenarios": scenarios, "methods": methods, "curve": {"at": [40, 999]}}
    result = compare(plan, jobs=1)
    assert [row["stationary_delay"] for row in result.meetings] == [(pytest.approx(5), None), None]
    (line,) = result.plot().axes[0].containers
    assert line[0].get_xydata().tolist() == [[20, 2], [80, 8], [320, 32]]


def test_a_run_length_with_no_false_alarm_is_only_a_bound():
    plan = {
        "seeds": 3,
        "scenarios": [{"before": "gaussian", "length": 100}],
        "metrics": ["run_length"],
    }
    assert (
        compare(plan | {"methods": [{"detector": "no_changes"}]}, jobs=1).tables()[0].cells[1][2]
        == ">100"
    )


def test_mean_ranks_share_ties_and_put_a_failure_last():
    def fragile(values):
        return after(values, 1 // (values.argmax() != 50))

    methods = [{"detector": after, "grid": {"rows": [5, 9]}}, {"detector": fragile}]
    methods += [{"name": "twin", "detector": lambda values: after(values, 5)}]
    scenarios = [{"scenario": step, "grid": {"change": [50, 60, 70, 80]}}]
    with np.errstate(divide="raise"):
        result = compare({"seeds": 1, "scenarios": scenarios, "methods": methods}, jobs=1)
    assert [row["ranks"]["delay"] for row in result.overall] == [2.25, 3.75, 1.75, 2.25]
    assert result.overall[2]["counts"]["delay"] == 3


def test_the_critical_difference_is_demsars():
    assert critical_difference(4, 14) == pytest.approx(1.25, abs=0.01)


def test_the_intervals_of_ratios_and_medians_cover(rng):
    from conformal_core.study.estimates import of_median, of_ratio

    waits = rng.exponential(100, (400, 200))
    ratios = [of_ratio(np.column_stack([w.clip(max=80), w < 80])) for w in waits]
    for found, truth in (ratios, 100), (map(of_median, waits), stats.expon.median(scale=100)):
        assert np.mean([abs(mean - truth) <= margin for mean, margin in found]) == pytest.approx(
            0.95, abs=0.035
        )
