"""Streams with cycles, trends and bursts: one notice, and alarms for what breaks the pattern."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conformal_core as cc
from conformal_plugins.scenarios.pattern import FAMILIES, Pattern
from tests.data import autoregression, benchmark, figures, real


def kinds(values, **options):
    return [alarm.kind for alarm in cc.Monitor(**options).run(values).alarms]


def changes(values, **options):
    return [a for a in cc.Monitor(**options).run(values).alarms if a.kind != "dependence"]


def cycle(rng, period, rows, amplitude=5):
    return rng.normal(amplitude * np.sin(2 * np.pi * np.arange(rows) / period))


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_of_pattern_is_quiet_until_its_step(name):
    metrics = {"false": "false_alarms(start=750)", "found": "found(within=300)"}
    means = figures({"scenario": "pattern", "family": name}, 40, metrics)
    is_regular = name in list(FAMILIES)[8:14]  # the cycles and the slope
    assert means["false"] <= {"bursts": 1.5}.get(name, 0.34)
    assert means["found"] >= (1 if is_regular else 0.5)


def test_dependent_data_that_is_skewed_or_binary_stays_quiet_and_shows_a_shift(rng):
    hidden = [autoregression(rng, 0.7, 3000) for _ in range(60)]
    assert np.mean([bool(changes(np.exp(values))) for values in hidden]) < 0.45
    runs = [changes(values + 1.5 * (np.arange(3000) >= 2000) > 0.5) for values in hidden]
    assert np.mean([any(alarm.index >= 2000 for alarm in run) for run in runs]) > 0.9


def test_a_moderate_change_of_spread_in_dependent_data_is_found(rng):
    runs = [
        changes(autoregression(rng, 0.5, 3000) * np.repeat([1, 1.5], [2400, 600]))
        for _ in range(30)
    ]
    assert sum(any(a.kind == "spread_up" and a.index > 2400 for a in run) for run in runs) >= 26


def test_steps_at_even_intervals_are_no_cycle(rng):
    levels = np.cumsum(rng.choice([-1, 1], (50, 7)) * rng.uniform(2, 5, (50, 7)), axis=1)
    assert sum("dependence" in kinds(rng.normal(one.repeat(300))) for one in levels) <= 12


def test_the_benchmark_of_real_series_holds():
    real("nab")
    plain, with_spikes = (row["figures"] for row in benchmark("nab", [0, 1]).overall)
    assert plain["windows_hit"] >= 23 and plain["alarms_outside"] <= 15
    assert with_spikes["windows_hit"] >= 45 and with_spikes["alarms_outside"] <= 50
    f1 = {row["scenario"]: row["f1"].mean for row in benchmark("tcpd", [2]).summary}
    assert f1["well_log"] >= 0.8 and f1["run_log"] >= 0.9


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (lambda rng: np.arange(1e6), "a trend of +1 a row"),
        (lambda rng: cycle(rng, 288, 6000), "a cycle of 288 rows"),
        (lambda rng: cycle(rng, 7.3, 2000), "a cycle of 7.3 rows"),
        (
            lambda rng: cycle(rng, 24, 3000) + np.arange(3000) / 50,
            "a cycle of 24 rows and a trend of +0.02",
        ),
        (lambda rng: autoregression(rng, 0.7, 5000), "an autocorrelation of 0."),
        (lambda rng: rng.poisson(9, 1000).cumsum(), "a running total"),
    ],
)
def test_a_pattern_gets_one_notice_that_says_what_it_is(rng, make, pattern):
    monitor = cc.Monitor()
    alarms = monitor.run(make(rng)).alarms
    (notice,) = [alarm for alarm in alarms if alarm.kind == "dependence"]
    assert notice.pattern.startswith(pattern) and monitor.patterns == {(None, None): notice.pattern}
    assert all(alarm.index <= notice.index for alarm in alarms)
    assert "no exact bound" in monitor.guarantee


def test_two_cycles_are_found_together(rng):
    monitor = cc.Monitor()
    monitor.run(cycle(rng, 24, 5000) + 4 * np.sin(2 * np.pi * np.arange(5000) / 107.5))
    (pattern,) = monitor.patterns.values()
    assert pattern.count("a cycle") == 2 or "5160" in pattern


def test_ten_years_of_temperatures_give_one_notice_and_show_an_added_step():
    table = pl.read_csv(real("melbourne_minimum.csv"), try_parse_dates=True)
    (notice,) = cc.Monitor().run(table).alarms
    assert notice.pattern == "a cycle of 365 rows (one year)"
    for row in 1500, 1825, 2000, 2190, 2500, 2800, 3000:
        (alarm,) = changes(table["value"] + 3 * (np.arange(len(table)) >= row))
        assert row <= alarm.index < row + 365 and alarm.kind.endswith("up")


def test_a_counter_whose_traffic_stops_gives_one_alarm_then(rng):
    totals = rng.poisson(np.repeat([20, 0], [2000, 300])).cumsum()
    totals[900:] -= totals[900] - 7  # a reset
    (alarm,) = changes(totals)
    assert (alarm.kind, alarm.change, alarm.after) == ("trend_down", 2000, 0)
    assert alarm.before == pytest.approx(20, abs=2)


@pytest.mark.parametrize("gaps", ["dates", "text", "missing"])
def test_a_gap_does_not_shift_the_phase(rng, gaps):
    table = pd.DataFrame({"x": cycle(rng, 48, 3000, 20) + 4 * (np.arange(3000) >= 2500)})
    table.index = pd.date_range("2024-01-01", periods=3000, freq="30min")
    is_kept = np.arange(3000) % 700 > 22
    trace = {
        "dates": lambda: cc.Monitor().run(table[is_kept]),
        "text": lambda: cc.Monitor().run(
            table.x.to_numpy()[is_kept], times=table.index[is_kept].strftime("%d/%m/%Y %H:%M")
        ),
        "missing": lambda: cc.Monitor(skip_missing=True).run(np.where(is_kept, table.x, np.nan)),
    }[gaps]()
    (alarm,) = [alarm for alarm in trace.alarms if alarm.index > 200 and alarm.kind[:5] == "level"]
    row = alarm.change if gaps == "missing" else np.flatnonzero(is_kept)[alarm.change]
    assert (alarm.kind, abs(row - 2500) <= 2) == ("level_up", True)


@pytest.mark.parametrize(
    ("spec", "make"),
    [
        ("autoregression", lambda rng: autoregression(rng, 0.8, 3000)),
        ("seasonal(period=50.5)", lambda rng: cycle(rng, 50.5, 3000)),
        ("seasonal", lambda rng: cycle(rng, 100, 3000)),
        ("trend", lambda rng: rng.normal(np.arange(3000) / 10)),
    ],
)
def test_each_forecaster_shows_a_step_and_its_size(rng, spec, make):
    values = make(rng) + 5 * (np.arange(3000) >= 2500)
    (alarm,) = [alarm for alarm in changes(values, forecaster=spec) if alarm.index > 500]
    assert (alarm.kind, abs(alarm.change - 2500) <= 2) == ("level_up", True)
    assert alarm.after - alarm.before == pytest.approx(5, abs=1.5)
    assert alarm.before == pytest.approx(250 if spec == "trend" else 0, abs=1.5)


def test_a_level_sets_the_sensitivity_on_a_pattern(rng):
    streams = [cycle(rng, 24, 3000) + (np.arange(3000) >= 2000) for _ in range(10)]
    loose, strict = (
        [next((a.index for a in changes(x, level=level) if a.index > 2000), 3000) for x in streams]
        for level in (0.1, 1e-6)
    )
    assert 2000 < np.median(loose) < np.median(strict) - 10


def test_a_change_of_slope_or_spread_is_named(rng):
    slope = np.append(np.zeros(1000), 0.2 * np.arange(1500))
    ramps = [changes(rng.normal(slope)) for _ in range(20)]
    named = [ramp[-1] for ramp in ramps if ramp[-1].kind == "trend_up" and len(ramp) <= 3]
    assert len(named) >= 18
    sizes = np.median([(alarm.before, alarm.after) for alarm in named], axis=0)
    assert sizes == pytest.approx((0, 0.2), abs=0.03)
    for _ in range(5):
        (wider,) = changes(autoregression(rng, 0.5, 3000) * np.repeat([1, 2], [2000, 1000]))[-1:]
        assert wider.index > 2000


def test_a_large_step_does_not_hide_a_small_one(rng):
    values = cycle(rng, 24, 4000) + np.repeat([0, 200, 202], [2000, 1000, 1000])
    assert [
        abs(a.change - row) < 9 for a, row in zip(changes(values), (2000, 3000), strict=True)
    ] == [True] * 2


@pytest.mark.parametrize(
    ("means", "lengths", "least"),
    [([0, 5], [12, 60], 0.9), ([0, 10, 20], [200, 10, 80], 0.9), ([0, 6, 0], [500, 10, 80], 0.9)],
)
def test_abrupt_changes_are_found_after_few_rows(rng, means, lengths, least):
    rows = np.cumsum(lengths)[:-1]
    runs = [changes(rng.normal(np.repeat(means, lengths)), seed=seed) for seed in range(100)]
    assert (
        np.mean(
            [
                len(run) == len(rows) and np.allclose([a.change for a in run], rows, atol=2)
                for run in runs
            ]
        )
        >= least
    )


def test_a_step_between_constants_is_always_found():
    for seed in range(40):
        (alarm,) = changes([40] * 22 + [90] * 13, seed=seed)
        assert (alarm.change, alarm.before, alarm.after) == pytest.approx((22, 40, 90))


@pytest.mark.parametrize("amplitude", [0, 5])
def test_spikes_are_reported_only_if_asked_and_a_step_is_none(rng, amplitude):
    values = cycle(rng, 100, 3000, amplitude)
    values[[1000, 1001, 1002]], values[1500], values[2000] = 1e9, -30, 40
    values[2500:] += 20
    found = [a for a in changes(values, spikes=True, level=1e-3) if a.index > 900]
    assert [(a.kind, a.change) for a in found] == [
        ("spike_up", 1000),
        ("spike_down", 1500),
        ("spike_up", 2000),
        ("level_up", 2500),
    ]
    assert found[0].after == 1e9
    assert [kind for kind in kinds(values) if kind.startswith("spike")] == []


def test_false_spikes_are_rarer_than_records(rng):
    """The nth value is a record on one side or the other with a chance of 2 / n."""
    counts = [len(kinds(rng.normal(size=3000), spikes=True)) for _ in range(40)]
    assert np.mean(counts) < np.log(3000 / 32) / 2


@pytest.mark.parametrize("amplitude", [0, 5])
def test_direction_leaves_out_the_other_way(rng, amplitude):
    values = cycle(rng, 24, 3000, amplitude) + np.repeat([0, -4, 0], 1000)
    assert [(a.kind, a.change // 100) for a in changes(values, direction="up")] in (
        [("level_up", 20)],
        [("level_up", 19)],
    )
    assert [a.kind for a in changes(values, direction="down")] == ["level_down"]


@pytest.mark.parametrize("amplitude", [0, 5])
def test_small_steps_are_reported_once_they_add_up(rng, amplitude):
    base = cycle(rng, 24, 4000, amplitude) + 100
    assert changes(base + 2 * (np.arange(4000) >= 1500), min_change=3) == []
    (alarm,) = changes(base + np.repeat([0, 2, 4, 4], 1000), min_change=3)
    assert (alarm.kind, 2000 <= alarm.index < 2200) == ("level_up", True)
    assert (alarm.before, alarm.after) == pytest.approx((100, 104), abs=0.9)
    assert changes(base + np.repeat([0, 2, 0, 2], 1000), min_change=3) == []
    assert len(changes(base + 3.4 * (np.arange(4000) >= 1500), min_change=3)) == 1


@settings(max_examples=25)
@given(
    st.sampled_from(list(FAMILIES)),
    st.integers(0, 5),
    st.lists(st.integers(0, 2500), min_size=1, max_size=4),
    st.sampled_from([{}, {"spikes": True, "min_change": 1.0}, {"memory": 500}]),
)
def test_any_saves_between_chunks_give_the_whole_run(tmp_path_factory, name, seed, cuts, options):
    values = Pattern(name).draw(np.random.default_rng(seed)).values[2200:4700]
    path = tmp_path_factory.mktemp("s") / "state"
    times = np.datetime64("2024-01-01T00") + np.arange(2500) + 7 * (np.arange(2500) > 900)
    whole = cc.Monitor(**options).run(values, times=times)
    monitor = cc.Monitor(**options)
    traces = []
    for rows in np.split(np.arange(2500), sorted(cuts)):
        traces.append(monitor.run(values[rows], times=times[rows]))
        monitor.save(path)
        monitor = cc.load(path)
    assert [alarm for trace in traces for alarm in trace.alarms] == whole.alarms
    np.testing.assert_array_equal(
        np.concatenate([t.log10_martingale for t in traces]), whole.log10_martingale
    )


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.floats(-1e308, 1e308), st.floats(-5, 5), st.integers(1, 90)),
        min_size=1,
        max_size=8,
    ),
    st.booleans(),
)
def test_any_broken_line_is_taken_without_error(pieces, spikes):
    values = np.concatenate([start + slope * np.arange(rows) for start, slope, rows in pieces])
    for alarm in cc.Monitor(spikes=spikes).run(values).alarms:
        assert 0 <= alarm.interval[0] <= alarm.change <= alarm.interval[1] <= alarm.index
    for change in cc.changepoints(values):
        assert 0 < change.interval[0] <= change.change <= change.interval[1] < len(values)


def test_a_notice_does_not_set_the_exit_status_and_the_summary_says_what_holds(conformal, rng):
    pl.DataFrame({"x": cycle(rng, 24, 1000)}).write_csv("a.csv")
    outcome = conformal("monitor", "a.csv", "--alarm-status", 9, "--plot", "a.png")
    assert (outcome.status, "at most" in outcome.out, "no alarm" in outcome.out) == (0, False, True)
    assert 'The pattern of "x" is a cycle of 24 rows.' in outcome.out
    assert conformal("monitor", "a.csv", "--alarm-status", 9, "--no-decorrelate").status == 9
