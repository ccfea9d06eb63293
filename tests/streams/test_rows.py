"""Keys, times and skipped rows, which Python and the command share."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import conformal_core as cc
from tests.data import step

HOURS = pd.date_range("2024-03-20", periods=400, freq="h")


@pytest.fixture
def values(rng):
    return step(rng, 300, 100, shift=4)


@pytest.fixture
def fleet(rng):
    """Two hosts and two metrics, of which one pair changes. A few values are missing."""
    table = pd.DataFrame({"host": ["a", "a", "b", "b"] * 400, "metric": [1, 2] * 800})
    table["when"], table["x"] = HOURS.repeat(4), rng.normal(10 * table.metric)
    table.loc[(table.index >= 1200) & (table.host == "b") & (table.metric == 1), "x"] += 4
    table.loc[rng.choice(1600, 30, replace=False), "x"] = np.nan
    return table


@pytest.mark.parametrize(
    "index",
    [
        HOURS,
        HOURS.as_unit("ns") + pd.Timedelta(7, "ns"),
        HOURS.as_unit("s"),
        HOURS.tz_localize("UTC").tz_convert("Europe/Paris"),
        HOURS.tz_localize("+05:30"),
        HOURS - HOURS[0],
        pd.Index(pd.date_range("2024", periods=400).date),
    ],
)
def test_a_time_index_dates_the_alarms_across_a_save(values, index, tmp_path):
    series, (plain,) = pd.Series(values, index), cc.Monitor().run(values).alarms
    (monitor := cc.Monitor()).run(series.iloc[:302])
    monitor.save(tmp_path / "state")
    trace = cc.load(tmp_path / "state").run(series.iloc[302:].to_frame("x"))
    (alarm,) = trace.alarms
    assert (index[plain.index], index[plain.change]) == (alarm.time, alarm.change_time)
    assert getattr(alarm.time, "tzinfo", None) is None or alarm.time.hour == index[plain.index].hour
    assert (len(trace.to_frame("polars")), plain.time) == (98, None)
    assert trace.plot().axes[-1].get_xlabel() == "time"


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("zone", [None, datetime.UTC])
def test_a_column_of_dates_is_the_time_and_is_not_watched(values, make, zone):
    times = [time.replace(tzinfo=zone) for time in HOURS.to_pydatetime()]
    trace = cc.Monitor().run(make({"when": times, "x": values}))
    (alarm,) = trace.alarms
    assert (trace.p_values.shape, alarm.change_time) == ((400,), times[300])
    with pytest.raises(cc.ConformalError, match="Which of"):
        cc.Monitor().run(make({"when": times, "until": times, "x": values}))


def test_times_may_start_stop_or_change_their_type(values):
    monitor = cc.Monitor()
    monitor.run(values[:100])
    monitor.run(pd.Series(values[100:200], HOURS[100:200].to_period()))
    monitor.run(values[200:299])
    monitor.run(values[299:301], times=["late", "later"])
    (alarm,) = filter(None, (monitor.update(x, time=n) for n, x in enumerate(values[301:], 301)))
    assert (alarm.change_time, alarm.time) == ("later", alarm.index)


def test_each_key_is_a_stream_of_its_own(fleet):
    trace = cc.Monitor(skip_missing=True).run(fleet, by=["host", "metric"])
    (alarm,) = trace.alarms
    assert (alarm.stream, alarm.kind, alarm.change) == (("b", 1), "level_up", 1202)
    assert (alarm.change_time, trace.skipped, trace.missing) == (HOURS[300], 30, {"x": 30})
    assert np.array_equal(np.isnan(trace.p_values), fleet.x.isna())
    own = fleet[(fleet.host == "a") & (fleet.metric == 2)].dropna()
    alone = cc.Monitor().run(own[["x", "host", "metric"]], by=["host", "metric"])
    np.testing.assert_array_equal(trace.p_values[own.index], alone.p_values)


def test_tied_streams_do_not_share_their_draws():
    p_values = cc.Monitor().run(np.zeros(400), by=np.arange(400) % 2).p_values
    assert abs(np.corrcoef(p_values[::2], p_values[1::2])[0, 1]) < 0.25


def test_the_command_is_the_same_engine(fleet, conformal):
    fleet.to_csv("a.csv", index=False)
    options = "--by", "host", "--by", "metric", "--time", "when", "--skip-missing"
    document = conformal("monitor", "a.csv", *options, "--json").json
    (alarm,) = cc.Monitor(skip_missing=True).run(fleet, by=["host", "metric"]).alarms
    (printed,) = document["alarms"]
    assert (printed["index"], printed["time"]) == (alarm.index, str(alarm.time))
    assert (printed["stream"], document["missing"]) == (["b", "1"], {"x": 30})
    assert 'of "b", "1"' in conformal("monitor", "a.csv", *options, "--plot", "a.png").out


@given(st.integers(0, 20), st.lists(st.integers(0, 400), max_size=4))
def test_any_chunks_or_single_updates_of_keyed_rows_agree(seed, cuts):
    rng = np.random.default_rng(seed)
    keys, values = rng.choice(["a", "b"], 400), step(rng, 250, 150, shift=5)
    values[rng.random(400) < 0.1] = np.nan
    whole, pieces, single = (cc.Monitor(skip_missing=True) for _ in range(3))
    expected = whole.run(values, by=keys, times=HOURS, progress=True).alarms
    parts = np.split(np.arange(400), sorted(cuts))
    traces = [pieces.run(values[rows], by=keys[rows], times=HOURS[rows]) for rows in parts]
    assert [alarm for trace in traces for alarm in trace.alarms] == expected != []
    rows = zip(values.tolist(), keys.tolist(), HOURS, strict=True)
    assert [*filter(None, (single.update(x, stream=k, time=t) for x, k, t in rows))] == expected


def test_a_missing_key_label_or_group_is_named_or_skipped():
    table = pl.DataFrame({"x": [1, 2, 3, 4], "k": ["a", None, "a", "a"], "g": [1, 1, None, 1]})
    with pytest.raises(cc.ConformalError, match='position 1: "k" is missing'):
        cc.Monitor().run(table, by="k", groups="g")
    monitor = cc.Monitor(skip_missing=True)
    assert monitor.run(table, by="k", groups="g").missing == {"k": 1, "g": 1}
    assert (monitor.rows, monitor.observations, monitor.streams) == (4, 2, ["a"])
    with pytest.raises(cc.ConformalError, match="Earlier rows came with keys"):
        monitor.update(1.0, group=1)
    with pytest.raises(cc.ConformalError, match="position 1"):
        cc.Monitor(skip_missing=True).run([1, "typo"])


def test_a_trace_reads_as_a_frame_a_line_and_a_figure(fleet, tmp_path):
    trace = cc.Monitor(skip_missing=True).run(fleet.assign(y=0.0), by=["host", "metric"])
    frame, (alarm,) = trace.to_frame(), trace.alarms
    assert isinstance(frame, pd.DataFrame)
    assert frame.alarm.dropna().to_dict() == {alarm.index: "level_up"}
    np.testing.assert_array_equal(frame[["p_value_x", "p_value_y"]], trace.p_values)
    assert (frame.time == fleet.when).all() and frame.stream[2] == ("b", 1)
    assert trace.to_frame("polars").columns == list(frame)
    assert repr(trace) == f"<Trace: 1,600 rows, 30 missing, 1 alarm: level_up at {alarm.time}>"
    assert trace.plot(tmp_path / "a.svg")._repr_png_().startswith(b"\x89PNG")
    assert "2024-Apr" in (tmp_path / "a.svg").read_text()


def test_no_label_is_drawn_over_the_data_or_another_label(rng):
    values = rng.normal(np.repeat([0, 9, 0, 9, 0], [2000, 40, 40, 40, 200]))
    figure = cc.Monitor().run(values).plot()
    figure.draw_without_rendering()
    panel = figure.axes[0]
    boxes = [text.get_window_extent() for text in panel.texts]
    assert len(boxes) == 4
    assert all(box.count_overlaps([*boxes, panel.get_window_extent()]) == 1 for box in boxes)
