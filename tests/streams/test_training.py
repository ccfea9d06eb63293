"""`train` means normal: live rows are ranked against it, and the monitor says what differs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conformal_core as cc
from tests.data import autoregression, embeddings, real
from tests.streams.test_guarantees import assert_rate_within


def pairs(rng, correlation, size, others=0):
    both = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], size)
    return np.column_stack([both, rng.normal(size=(size, others))])


def changes(trace):
    return [alarm for alarm in trace.alarms if alarm.kind != "dependence"]


@pytest.fixture
def wines():
    table = pl.read_csv(real("wine_quality.csv"), infer_schema_length=None)[:, :11]
    return table[:4898], table[4898:]


@pytest.mark.parametrize("measure", ["value", "mahalanobis", "nearest_neighbours", "clusters"])
def test_red_wine_differs_from_white_at_once(wines, measure):
    white, red = wines
    monitor = cc.Monitor(measure, train=white)
    assert monitor.run(red).alarms[0].index < (40 if measure == "clusters" else 15)
    assert len(monitor.drifted) >= 8


def test_each_wine_column_that_changed_is_named_with_the_others(wines):
    trace = cc.Monitor().run(pl.concat(wines))
    event = max(trace.events, key=len)
    assert len({alarm.column for alarm in changes(trace)}) >= 10 and len(event) >= 9
    assert abs(event[0].change - 4898) <= 3


@pytest.mark.parametrize("measure", ["value", "mahalanobis", "nearest_neighbours", "clusters"])
def test_the_level_holds_against_sorted_training_rows(rng, measure):
    alarmed = []
    for seed in range(120):
        train = rng.normal(size=(80, 6))
        monitor = cc.Monitor(measure, level=0.1, seed=seed, train=train[train[:, 0].argsort()])
        alarmed.append(bool(monitor.run(rng.normal(size=(300, 6))).alarms))
    assert_rate_within(alarmed, 0.1)


def test_a_random_split_of_a_real_table_stays_within_the_level():
    table = pl.read_csv(real("adult.csv"))
    alarmed = []
    for seed in range(40):
        rows = table.sample(4000, shuffle=True, seed=seed)
        monitor = cc.Monitor(level=0.1, seed=seed, train=rows[:2000], skip_missing=True)
        alarmed.append(bool(monitor.run(rows[2000:]).alarms or monitor.drifted))
    assert_rate_within(alarmed, 0.1)


def test_the_order_of_training_rows_leaves_no_mark(rng):
    train, live = rng.normal(size=(300, 2)), rng.normal(1, 1, (50, 2))
    one, other = (cc.Monitor(train=rows).run(live) for rows in (train, train[::-1]))
    np.testing.assert_array_equal(one.p_values, other.p_values)
    assert {(alarm.column, alarm.kind) for alarm in one.alarms} == {
        (0, "level_up"),
        (1, "level_up"),
    }
    assert all(alarm.change < 10 for alarm in one.alarms)


@pytest.mark.parametrize(("shift", "scale"), [(3, 1), (-0.7, 1), (0, 2.5)])
def test_a_column_drifts_stays_so_and_comes_back(rng, shift, scale):
    right = 0
    for seed in range(40):
        monitor = cc.Monitor(
            seed=seed, train=pd.DataFrame(rng.normal(size=(1000, 2)), columns=[*"ab"])
        )
        states = []
        for moved in False, True, True, False:
            rows = rng.normal([0, shift * moved], [1, scale**moved], (600, 2))
            monitor.run(pd.DataFrame(rows, columns=[*"ab"]))
            states.append(monitor.drifted)
        is_said = 'Back to what training had: "b"' in monitor.summary()
        right += states == [[], ["b"], ["b"], []] and is_said
    assert right >= 36


def test_a_second_move_is_no_return(rng):
    monitor = cc.Monitor(train=rng.normal(size=500))
    alarms = monitor.run(rng.normal(np.repeat([4, 0.6, -4, 0], 300))).alarms
    assert [alarm.drifted for alarm in (alarms[0], *alarms[-2:])] == [True, True, False]
    assert len(alarms) <= 5 and monitor.drifted == []


def test_a_slow_drift_is_no_mere_pattern(rng):
    for seed in range(20):
        monitor = cc.Monitor(seed=seed, train=rng.normal(size=300))
        found = changes(monitor.run(rng.normal(np.arange(4000) / 1000)))
        assert found[0].kind.endswith("up") and found[0].index < 1500 and monitor.drifted == [0]


@pytest.mark.parametrize("coefficient", [0.6, 0.9])
def test_a_series_that_wanders_as_in_training_has_not_drifted(rng, coefficient):
    quiet = found = 0
    for seed in range(40):
        values = autoregression(rng, coefficient, 4500)
        monitor = cc.Monitor(seed=seed, train=values[:2000])
        quiet += not changes(monitor.run(values[2000:4000])) and not monitor.drifted
        found += bool(changes(monitor.run(values[4000:] + 3)) and monitor.drifted)
    assert quiet >= 32 and found >= 38


def test_a_flipped_correlation_is_found_by_default_and_named(rng):
    right = 0
    for seed in range(30):
        monitor = cc.Monitor(seed=seed, train=pairs(rng, 0.8, 500, 3))
        monitor.run(pairs(rng, 0.8, 200, 3))
        alarms, drifted = monitor.run(pairs(rng, -0.8, 300, 3)).alarms, monitor.drifted
        monitor.run(pairs(rng, 0.8, 400, 3))
        found = [(alarm.kind, alarm.columns, alarm.after < 0 < alarm.before) for alarm in alarms]
        right += (found, drifted, monitor.drifted) == ([("correlation", (0, 1), True)], [0, 1], [])
    assert right >= 27


def test_a_shift_of_one_column_is_not_also_called_joint(rng):
    monitors = [cc.Monitor(seed=seed, train=pairs(rng, 0.7, 500, 2)) for seed in range(30)]
    runs = [
        monitor.run(pairs(rng, 0.7, 300, 2) + np.array([0, 2, 0, 0])).alarms for monitor in monitors
    ]
    assert sum([alarm.column for alarm in alarms] == [1] for alarms in runs) >= 27
    assert sum(monitor.drifted == [1] for monitor in monitors) >= 29


@pytest.mark.parametrize("measure", ["mahalanobis", "nearest_neighbours"])
@pytest.mark.parametrize("gap", [60, 400])
def test_a_vector_measure_finds_a_second_change_and_the_return(rng, measure, gap):
    monitor, starts = cc.Monitor(measure, train=rng.normal(size=(400, 5))), [200, 200 + gap, 900]
    means = np.repeat([0, 4, -4, 0], np.diff([0, *starts, 1300]))
    alarms = monitor.run(rng.normal(means[:, None], size=(1300, 5))).alarms
    np.testing.assert_allclose([alarm.change for alarm in alarms], starts, atol=5)
    assert (alarms[0].kind, alarms[2].kind, monitor.drifted) == ("level_up", "level_down", [])


def test_fitting_again_keeps_the_level(rng):
    counts = []
    for seed in range(150):
        monitor = cc.Monitor("mahalanobis", level=0.1, seed=seed, train=rng.normal(size=(100, 8)))
        counts.append(len(monitor.run(rng.normal(3, 1, (700, 8))).alarms))
    assert min(counts) == 1
    assert_rate_within([count > 1 for count in counts], 0.1)


def test_one_clusters_share_of_embeddings_is_found_soon(rng):
    found = 0
    for seed in range(20):
        rows = embeddings(rng)
        monitor = cc.Monitor("clusters", seed=seed, train=rows(0.1, 1000))
        monitor.run(rows(0.1, 300))
        found += bool(monitor.run(rows(0.55, 100)).alarms)
    assert found >= 19


def test_streams_and_groups_have_their_own_training_rows(rng):
    def table(size):
        hosts, is_night = rng.choice(["a", "b"], size), rng.random(size) < 0.5
        values = rng.normal(9.0 * (hosts == "b") + 5 * is_night)
        return pl.DataFrame({"host": hosts, "night": is_night, "x": values, "unused": 0})

    monitor, roles = cc.Monitor(train=table(800)), {"by": "host", "groups": "night", "columns": "x"}
    assert not monitor.run(table(400), **roles).alarms
    moved = table(200).with_columns(pl.col("x") + 2 * (pl.col("host") == "b"))
    (alarm,) = monitor.run(moved, **roles).alarms
    assert (alarm.stream, [one.stream for one in monitor.status]) == ("b", ["b"])


@pytest.mark.parametrize(
    ("train", "live", "message"),
    [
        ([1, 2], {}, "at least 4 rows"),
        ([1, 2, np.nan, 4], {}, "train, position 2"),
        ({"a": [1, 2, 3, 4], "b": [1, 2, 3, 4]}, {"columns": ["c"]}, "train lacks"),
        ([1, 2, 3, 4], {"groups": [1]}, "train needs them"),
        ([1, 2, 3, 4], {"labels": [1]}, "train_labels"),
    ],
)
def test_training_rows_that_cannot_serve_are_named(train, live, message):
    with pytest.raises(cc.ConformalError, match=message):
        cc.Monitor(train=train).run([1.0], **live)


def mixed(rng, size, moved):
    numbers = pairs(rng, 0.8 - 1.6 * moved, size, 1) + np.array([0, 0, 3 * moved])
    numbers[rng.random(size) < 0.03 + 0.3 * moved, 2] = np.nan
    kinds = rng.choice(["p", "q", "r"], size, p=[0.1 + 0.5 * moved, 0.6 - 0.5 * moved, 0.3])
    return pd.DataFrame(numbers, columns=[*"abc"]).assign(kind=kinds)


@settings(max_examples=12)
@given(
    st.integers(0, 99),
    st.lists(st.integers(0, 600), max_size=4),
    st.sampled_from(["value", "mahalanobis"]),
)
def test_any_chunks_with_saves_between_give_one_runs_result(tmp_path_factory, seed, cuts, measure):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("state") / "s"
    train, live = mixed(rng, 200, 0), pd.concat([mixed(rng, 200, moved) for moved in (0, 1, 0)])
    whole, pieces = (cc.Monitor(measure, train=train, skip_missing=True) for _ in range(2))
    expected, traces = whole.run(live), []
    for rows in np.split(np.arange(600), sorted(cuts)):
        pieces.save(path)
        traces.append((pieces := cc.load(path)).run(live.iloc[rows]))
    assert [alarm for trace in traces for alarm in trace.alarms] == expected.alarms != []
    joined = np.concatenate([trace.log10_martingale for trace in traces if len(trace.p_values)])
    np.testing.assert_array_equal(joined, expected.log10_martingale)
    assert pieces.summary() == whole.summary()


@pytest.mark.parametrize("columns", [["c"], ["a", "c"], ["c", "kind"]])
def test_single_rows_give_the_array_calls_result(rng, columns):
    train, live = mixed(rng, 200, 0), pd.concat([mixed(rng, 150, moved) for moved in (0, 1, 0)])
    whole, single = (cc.Monitor(train=train[columns], skip_missing=True) for _ in range(2))
    expected = whole.run(live[columns]).alarms
    rows = live[columns].to_numpy().tolist() if len(columns) > 1 else live.c.tolist()
    found = [alarm for row in rows if (alarm := single.update(row))]
    assert {alarm.index for alarm in found} == {alarm.index for alarm in expected} != set()
    assert (single.log10_martingale, single.status) == (whole.log10_martingale, whole.status)


@pytest.fixture
def people(rng):
    sex = rng.integers(2, size=3000)
    gains = np.where(rng.random(3000) < 0.08, rng.lognormal(8, 1, 3000), 0)
    table = pd.DataFrame({"sex": sex, "age": rng.normal(40 + 20 * sex, 9).round(), "gain": gains})
    return table[:1500], table[1500:]


def test_keys_find_their_training_rows_however_they_come(people):
    train, live = people
    single = cc.Monitor(train=train.to_dict("records"))
    spelled = cc.Monitor(train=train.astype(float))
    assert not any(
        single.update(row, stream=row.pop("sex")) for row in live[:300].to_dict("records")
    )
    assert not spelled.run(live.drop(columns="sex"), by=live.sex.astype(str)).alarms
    assert single.untrained == spelled.untrained == []
    (partial := cc.Monitor(train=train[train.sex == 0])).run(live, by="sex")
    assert partial.untrained == [(1, "age"), (1, "gain")] and "no rows" in partial.summary()
    with pytest.raises(cc.ConformalError, match="lack train's"):
        cc.Monitor(train=train).run(live.drop(columns="age"))


def test_a_fault_that_goes_on_stays_listed(people):
    train, live = people
    monitors = [cc.Monitor(train=train.age, seed=seed) for seed in range(10)]
    alarmed = [
        monitor
        for monitor in monitors
        if changes(monitor.run(live.age.mask(live.index % 40 == 0, -999)))
    ]
    assert alarmed and all(monitor.drifted for monitor in alarmed)


def test_a_sparse_column_that_recovers_is_no_longer_listed(people, rng):
    (train, live), listed = people, 0
    for seed in range(20):
        monitor = cc.Monitor(train=train.gain, seed=seed)
        monitor.run(np.append(np.zeros(500), rng.choice(live.gain, 3000)))
        listed += bool(monitor.drifted)
    assert listed <= 3


def test_what_is_not_to_be_reported_has_not_drifted(people):
    train, live = people
    for options, drifted in ({}, ["age"]), ({"direction": "down"}, []), ({"min_change": 30}, []):
        (monitor := cc.Monitor(train=train.age, **options)).run(live.age + 10)
        assert monitor.drifted == drifted


def test_a_plain_step_from_training_is_seldom_called_a_pattern(wines):
    monitors = [cc.Monitor(train=wines[0], seed=seed) for seed in range(20)]
    for seed, monitor in enumerate(monitors):
        monitor.run(wines[1].sample(300, shuffle=True, seed=seed))
    assert sum(bool(monitor.patterns) for monitor in monitors) <= 4
