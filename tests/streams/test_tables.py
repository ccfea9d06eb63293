"""Columns of any type, with gaps, each with its own verdict under one level."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import conformal_core as cc
from conformal_core.streams import channels
from tests.data import step
from tests.streams.test_guarantees import assert_rate_within

NAMES = np.array([f"kind {number}" for number in range(20)])


def doubled(rng, before, after):
    shares = np.append(0.1, np.full(19, 0.9 / 19))
    return np.append(rng.choice(NAMES, before), rng.choice(NAMES, after, p=shares))


def test_one_of_twenty_categories_doubles_and_is_named(rng):
    runs = [cc.Monitor(seed=seed).run(doubled(rng, 3000, 3000)).alarms for seed in range(40)]
    found = [alarms[0] for alarms in runs if alarms and alarms[0].category == "kind 0"]
    assert len(found) >= 24 and {alarm.kind for alarm in found} == {"category"}
    assert np.median([alarm.before for alarm in found]) == pytest.approx(0.05, abs=0.005)
    assert np.median([alarm.after for alarm in found]) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(
    "contain",
    [
        list,
        np.array,
        pd.Series,
        pd.Categorical,
        lambda x: pd.Series(x, dtype="category"),
        lambda x: pd.DataFrame({"x": x}, dtype="string"),
        pl.Series,
        lambda x: pl.DataFrame({"x": x}, {"x": pl.Categorical}),
        lambda x: pl.Series(x, dtype=pl.Enum(["a", "b", "new"])),
        lambda x: {"x": x},
    ],
)
def test_an_unseen_category_is_named_in_any_container(rng, contain):
    cells = [*rng.choice(["a", "b"], 500).tolist(), *rng.choice(["a", "b", "new"], 60).tolist()]
    (alarm,) = cc.Monitor().run(contain(cells)).alarms
    assert (alarm.kind, alarm.category, alarm.before) == ("category", "new", 0)
    assert alarm.interval[0] <= 500 <= alarm.index < 540


def test_numbers_are_categories_if_their_type_or_the_user_says_so(rng):
    codes = np.append(rng.integers(9, size=500), rng.choice([*range(9), 4, 4, 4, 4, 4, 4], 200))
    stated = cc.Monitor(categorical="code").run(pl.DataFrame({"code": codes, "x": 0.0})).alarms
    typed = cc.Monitor().run(pd.DataFrame({"code": pd.Categorical(codes), "x": 0.0})).alarms
    assert stated == typed and [(alarm.column, alarm.category) for alarm in typed] == [("code", 4)]
    with pytest.raises(cc.ConformalError, match='Did you mean "code"'):
        cc.Monitor(categorical="cod").run({"code": codes})


@pytest.mark.parametrize("distinct", [2, 30, 10**9])
@pytest.mark.parametrize("is_trained", [False, True])
def test_the_level_holds_for_any_number_of_categories(rng, distinct, is_trained):
    alarmed = []
    for seed in range(100):
        cells = [f"id{number}" for number in rng.integers(distinct, size=1200).tolist()]
        monitor = cc.Monitor(level=0.1, seed=seed, train=cells[:300] if is_trained else None)
        alarmed.append(bool(monitor.run(cells[300:]).alarms))
    assert_rate_within(alarmed, 0.1)


def test_among_very_many_categories_a_hot_one_and_a_new_set_are_found(rng):
    def users(first, size):
        return np.array([f"user {number}" for number in rng.integers(first, first + 1000, size)])

    monitor = cc.Monitor()
    monitor.run([f"user {number}" for number in range(40_000)])
    (alarm,) = monitor.run(np.where(rng.random(300) < 0.2, "user 7", users(10**6, 300))).alarms
    assert alarm.category == "user 7" and len(monitor.saved()["names"][0]) <= 2**14
    monitor = cc.Monitor(train=users(0, 8000))
    (alarm,) = monitor.run(users(5000, 200)).alarms
    assert (alarm.category, alarm.after > 0.9, monitor.drifted) == (None, True, [0])
    assert "categories that training lacks" in monitor.summary()


@pytest.mark.parametrize("length", [6, 24])
def test_categories_that_come_in_runs_get_one_notice(rng, length):
    states = rng.choice(["idle", "busy", "off"], 1000).repeat(rng.geometric(1 / length, 1000))
    alarms = (monitor := cc.Monitor()).run(states).alarms
    assert [alarm.pattern for alarm in alarms if alarm.pattern] == ["runs of the same value"]
    assert len(alarms) <= 6
    assert monitor.run(["broken"] * 1000).alarms[0].category == "broken"


@pytest.mark.parametrize(
    "cells", [[1.5, 2.5, "3.o"], ["1.5", "2.5", "3.o"], [f"{number} ms" for number in range(30)]]
)
def test_a_typo_in_a_numeric_column_stays_an_error(cells):
    with pytest.raises(cc.ConformalError, match=r"column 'x'.* is not a"):
        cc.Monitor().run(pd.DataFrame({"x": cells, "kind": "a"}))
    (monitor := cc.Monitor()).run({"x": [1.0], "kind": ["a"]})
    with pytest.raises(cc.ConformalError, match="position 0, column 'x'"):
        monitor.update({"kind": 7, "x": "oops"})
    assert monitor.update({"kind": 7, "x": 2}) is None


def test_dates_as_text_are_the_time(rng):
    days = pd.date_range("2024", periods=400).strftime("%Y-%m-%d")
    (alarm,) = cc.Monitor().run(pd.DataFrame({"day": days, "x": step(rng, 300, 100, 4)})).alarms
    assert (alarm.column, alarm.change_time) == (None, days[300])


def test_a_restless_column_does_not_blind_another(rng):
    restless, shifting = rng.normal(np.arange(2000) // 50 % 2 * 6), step(rng, 1500, 500, 0.7)
    found = [
        [
            a.index
            for a in cc.Monitor(decorrelate=False).run(np.column_stack([other, shifting])).alarms
            if a.column == 1
        ]
        for other in (restless, np.zeros(2000))
    ]
    assert found[0] == found[1] != []


def test_one_level_covers_all_streams(rng):
    keys = np.arange(6000) % 30
    runs = (cc.Monitor(level=0.2, seed=n).run(rng.normal(size=6000), by=keys) for n in range(100))
    assert_rate_within([bool(trace.alarms) for trace in runs], 0.2)
    assert 0.85 < sum(channels.share_of(channels.tier_of(number)) for number in range(10**5)) < 1


def test_only_the_missing_cells_are_left_out(rng):
    table = rng.normal(size=(600, 200))
    table[400:, 7] += 2
    table[rng.random(table.shape) < 0.02] = np.nan
    trace = cc.Monitor(skip_missing=True).run(table)
    (alarm,) = trace.alarms
    assert (alarm.column, abs(alarm.change - 400) <= 4, trace.skipped) == (7, True, 0)
    np.testing.assert_array_equal(np.isnan(trace.p_values), np.isnan(table))
    vector = cc.Monitor("mahalanobis", train=table[:400, :40], skip_missing=True)
    assert not np.isnan(vector.run(table[400:, :40]).p_values).any()


@pytest.mark.parametrize("cell", [1.0, "a"])
@pytest.mark.parametrize(("before", "after"), [(0, 1), (0.02, 0.2), (0.5, 0.1)])
def test_the_missing_rate_is_watched(rng, cell, before, after):
    is_missing = rng.random(2000) < np.repeat([before, after], 1000)
    cells = [None if flag else cell for flag in is_missing]
    with pytest.raises(cc.ConformalError, match=f"position {is_missing.argmax()}"):
        cc.Monitor().run(cells)
    (alarm,) = cc.Monitor(skip_missing=True, direction="down").run(cells).alarms
    assert alarm.kind == ("missing_up" if after > before else "missing_down")
    assert abs(alarm.change - 1000) < 50 and alarm.before == pytest.approx(before, abs=0.04)


def test_the_level_holds_with_missing_cells(rng):
    alarmed = []
    for seed in range(200):
        table = np.where(rng.random((1000, 3)) < [0, 0.03, 0.5], np.nan, rng.normal(size=(1000, 3)))
        alarmed.append(bool(cc.Monitor(level=0.1, seed=seed, skip_missing=True).run(table).alarms))
    assert_rate_within(alarmed, 0.1)


def test_a_column_without_values_is_never_quiet_and_may_prove_to_be_text(rng):
    monitor = cc.Monitor(skip_missing=True)
    table = pd.DataFrame({"x": rng.normal(size=300), "y": None})
    assert not monitor.run(table[:20]).alarms
    assert monitor.empty == [(None, "y")] and 'No value at all in "y"' in monitor.summary()
    assert [(a.kind, a.column) for a in monitor.run(table[20:]).alarms] == [("missing_up", "y")]
    assert [a.kind for a in monitor.run(table.assign(y="a")).alarms] == ["missing_down"]
    assert [a.category for a in monitor.run(table.assign(y="b")).alarms] == ["b"]


def test_a_mixed_trace_reads_as_a_frame_and_a_figure(rng):
    table = pl.DataFrame(
        {"x": step(rng, 200, 100, 3), "kind": ["$a$"] * 200 + ["_b"] * 100, "flag": True}
    )
    trace = cc.Monitor().run(table)
    assert trace.to_frame()["value_kind"].to_list() == table["kind"].to_list()
    assert [{alarm.column for alarm in event} for event in trace.events] == [{"x", "kind"}]
    legends = [panel.get_legend() for panel in trace.plot().axes if panel.get_legend()]
    assert [text.get_text() for text in legends[0].get_texts()] == ["_b", "$a$"]
