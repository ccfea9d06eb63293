"""However rows are delivered, and wherever a run dies, the result is one whole run's."""

import contextlib
import io
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import conformal_core as cc
from conformal_core.files import checkpoint
from conformal_core.files.classifying import Columns as TrackColumns
from conformal_core.files.classifying import classify_file
from conformal_core.files.monitoring import Columns, monitor_file

ROWS = 600
RATIO = TrackColumns(llr="llr")


def steps(seed=0, per_time=1):
    rows, rng = np.arange(ROWS), np.random.default_rng(seed)
    values = (rng.normal(size=ROWS) + 4 * (rows // 200)).round(4)
    return pl.DataFrame({"t": rows // per_time, "k": rng.choice(["a", "b"], ROWS), "v": values})


def interleaved(seed=0):
    rng = np.random.default_rng(seed)
    track = (np.arange(ROWS) // 4 + rng.integers(0, 4, ROWS)).astype(int)
    label = rng.integers(0, 2, ROWS)[track]
    ratios = rng.normal(label - 0.5, 1).round(4)
    return pl.DataFrame({"t": range(ROWS), "track": track, "label": label, "llr": ratios})


class Killed(BaseException):
    pass


@contextlib.contextmanager
def dying_before(write):
    """The run is killed just before its output or its state is written for this time."""
    count = iter(range(100))

    def guarded(function):
        def call(*arguments):
            if next(count) == write:
                raise Killed
            return function(*arguments)

        return call

    with (
        mock.patch.object(checkpoint.writing, "write", guarded(checkpoint.writing.write)),
        mock.patch.object(cc.Monitor, "save", guarded(cc.Monitor.save)),
        mock.patch.object(cc.TrackClassifier, "save", guarded(cc.TrackClassifier.save)),
        contextlib.suppress(Killed),
    ):
        yield


deliveries = st.lists(
    st.fixed_dictionaries(
        {
            "stop": st.integers(20, ROWS),
            "overlap": st.sampled_from([0, 5, 60, ROWS]),
            "name": st.sampled_from(["a.csv", "b.csv"]),
            "death": st.sampled_from([None, 0, 1, 2]),
            "is_retried": st.booleans(),
        }
    ),
    min_size=1,
    max_size=4,
)


def deliver(run, table, plan, folder, arrange=lambda rows: rows):
    """The output of those deliveries, and that of one whole run."""
    paths, taken = {"state": folder / "state", "output": folder / "out.csv"}, 0
    last = plan[0] | {"stop": ROWS, "is_retried": True}
    for one in [*sorted(plan, key=lambda one: one["stop"]), last]:
        if not len(rows := table[max(taken - one["overlap"], 0) : one["stop"]]):
            continue
        arrange(rows).write_csv(file := folder / one["name"])
        with dying_before(one["death"]):
            run(file, **paths)
            taken = one["stop"]
        if one["is_retried"]:
            run(file, **paths)
            taken = one["stop"]
    table.write_csv(folder / "whole.csv")
    run(folder / "whole.csv", output=folder / "whole_out.csv")
    return (pl.read_csv(folder / name) for name in ("out.csv", "whole_out.csv"))


@settings(max_examples=40)
@given(deliveries, st.integers(0, 99), st.sampled_from(["plain", "by", "ties", "backwards", None]))
def test_any_deliveries_give_the_whole_runs_alarms(tmp_path_factory, plan, seed, form):
    columns = Columns(["v"], time=form and "t", by=["k"] * (form == "by"))
    found, whole = deliver(
        lambda file, **paths: monitor_file(file, columns, **paths),
        steps(seed, 3 if form == "ties" else 1),
        plan,
        tmp_path_factory.mktemp("run"),
        pl.DataFrame.reverse if form == "backwards" else pl.DataFrame.clone,
    )
    numbers = ["index", "change"] * (form == "backwards")  # those are each file's own
    assert len(whole) >= 2 and found.drop(numbers).rows() == whole.drop(numbers).rows()


@settings(max_examples=30)
@given(deliveries, st.integers(0, 99), st.sampled_from(["t", None]))
def test_any_deliveries_give_the_whole_runs_answers(tmp_path_factory, plan, seed, time):
    laws, columns = {"0": "gaussian(-0.5)", "1": "gaussian(0.5)"}, TrackColumns(features=["llr"])
    found, whole = deliver(
        lambda file, **paths: classify_file(file, columns._replace(time=time), laws, **paths),
        interleaved(seed),
        plan,
        tmp_path_factory.mktemp("run"),
    )
    assert found.rows() == whole.rows()


def resume(conformal, table, *options, name="a.csv"):
    table.write_csv(name)
    return conformal("monitor", name, "--column", "v", "--state", "s", "--json", *options).json


@pytest.mark.parametrize("options", [[], ["--time", "t"]])
def test_rows_that_come_again_are_not_new(conformal, monkeypatch, options):
    table = steps()
    assert resume(conformal, table[:500], *options)["new_rows"] == 500
    assert resume(conformal, table[10:500], *options)["new_rows"] == 0
    corrected = table.with_columns(v=table["v"].scatter(12, 9.0))
    assert resume(conformal, corrected[:550], *options)["new_rows"] == 50
    piped = io.TextIOWrapper(io.BufferedReader(io.BytesIO(corrected.write_csv().encode())))
    monkeypatch.setattr(sys, "stdin", piped)
    words = "monitor", "-", "--column", "v", "--state", "s", "--json", *options
    assert conformal(*words).json["new_rows"] == 50


def test_a_replaced_file_of_few_values_is_told_by_its_times(conformal):
    resume(conformal, pl.DataFrame({"t": range(300), "v": 0}), "--time", "t")
    later = pl.DataFrame({"t": range(300, 600), "v": [0] * 150 + [1] * 150})
    assert [one["kind"] for one in resume(conformal, later, "--time", "t")["alarms"]] == [
        "level_up"
    ]


@pytest.mark.parametrize("content", ["", "t,k,v\n"])
@pytest.mark.parametrize("options", [[], ["--time", "t", "--by", "k", "--output", "o.csv"]])
def test_an_empty_file_has_no_new_rows(conformal, content, options):
    for new in ROWS, 0:
        Path("a.csv").write_text(content)
        words = "monitor", "a.csv", "--column", "v", "--state", "s", "--json", *options
        report = conformal(*words).json
        assert (report["new_rows"], report["alarms"]) == (0, [])
        assert resume(conformal, steps(), *options)["new_rows"] == new


def test_a_state_does_not_grow_with_the_text_of_its_rows(conformal, rng):
    times = pl.Series(np.arange(40_000).astype("datetime64[m]").astype("datetime64[us]"))
    table = pl.DataFrame({"t": times.dt.to_string("%d %B %Y %T"), "v": rng.normal(size=40_000)})
    resume(conformal, table, "--time", "t")
    assert Path("s").stat().st_size < 40 * len(table)


@pytest.mark.parametrize("options", [[], ["--time", "t"]])
def test_labels_filled_in_on_scattered_rows_are_taken(conformal, rng, options):
    table = steps().with_columns(y=pl.col("v") + rng.normal(size=ROWS))
    options = [*options, "--label", "y", "--measure", "residual"]
    resume(conformal, table.with_columns(y=pl.when(pl.col("t") % 3 > 0).then("y")), *options)
    assert cc.load("s").awaiting == 200
    assert resume(conformal, table, *options)["new_rows"] == cc.load("s").awaiting == 0


def test_the_plot_of_a_resumed_run_has_the_recent_past(conformal):
    resume(conformal, steps()[:500], "--time", "t")
    steps()[500:].write_csv("a.csv")
    report = monitor_file("a.csv", Columns(["v"], time="t"), state="s", plot="a.png")
    assert sum(len(trace.p_values) for trace in report.traces) >= 190  # since its last alarm


def answer(conformal, table, *options, name="a.csv"):
    Path(name).write_text(table if isinstance(table, str) else table.write_csv())
    return conformal(
        "classify", name, "--llr", "llr", "--state", "s", "--output", "o.csv", *options
    )


def whole(table, **columns):
    table.write_csv("whole.csv")
    classify_file("whole.csv", RATIO._replace(**columns), output="whole_out.csv")
    return Path("whole_out.csv").read_text()


@pytest.mark.parametrize("missing", range(1, 14, 2))
def test_a_half_written_line_is_taken_again(conformal, missing):
    table = interleaved()
    assert answer(conformal, table[:400].write_csv()[:-missing]).status == 0
    assert answer(conformal, table).status == 0
    assert Path("o.csv").read_text() == whole(table)


def test_a_new_state_keeps_an_old_output(conformal):
    Path("o.csv").write_text("earlier answers\n")
    assert "Move it" in answer(conformal, interleaved()).complaint
    assert Path("o.csv").read_text() == "earlier answers\n"


def test_ids_that_a_second_day_reuses_need_a_wider_key(conformal):
    days = [interleaved(day).with_columns(day=day) for day in (0, 1)]
    answer(conformal, days[0])
    before = Path("o.csv").read_text()
    assert "--track day --track id" in answer(conformal, days[1]).complaint
    assert Path("o.csv").read_text() == before
    Path("o.csv").unlink(), Path("s").unlink()
    for day in days:
        answer(conformal, day, "--track", "day", "--track", "track")
    assert Path("o.csv").read_text() == whole(pl.concat(days), track=["day", "track"])


def test_late_and_corrected_labels_are_learned_and_reach_the_output(conformal):
    table, track = interleaved(), pl.col("track")
    monday, tuesday = table.filter(track < 80), table.filter(track >= 80)
    wrong = pl.when(track == 3).then(1 - pl.col("label")).when(track < 40).then("label")
    answer(conformal, monday.with_columns(label=wrong), name="monday.csv")
    answer(conformal, tuesday, name="tuesday.csv")
    assert "41 labels came late" in answer(conformal, monday, name="monday.csv").out
    whole(pl.concat([monday, tuesday]))
    found, expected = (pl.read_csv(name)["track", "label"] for name in ("o.csv", "whole_out.csv"))
    assert found.equals(expected) and not cc.load("s").pending


def test_a_label_that_is_too_late_is_named(conformal, monkeypatch):
    monkeypatch.setattr("conformal_core.files.window.MOST_TRACKS", 10)
    table = interleaved()
    early = table.with_columns(label=pl.when(pl.col("track") > 9).then("label"))
    paths = {"state": "s", "output": "o.csv", "max_pending": 4}
    early.write_csv("a.csv"), classify_file("a.csv", RATIO, **paths)
    table.write_csv("a.csv")
    news = classify_file("a.csv", RATIO, **paths).news
    assert len(news.labels) == table.filter(pl.col("track") <= 9)["track"].n_unique()
    assert len(news.unlearned) == len(news.labels) - 4
    assert not pl.read_csv("o.csv")["label"].has_nulls()


@pytest.mark.parametrize("options", [[], ["--time", "t"]])
def test_a_file_that_outgrows_the_window_gives_the_whole_runs_answers(
    conformal, monkeypatch, options
):
    monkeypatch.setattr("conformal_core.files.window.MOST_TRACKS", 20)
    table = interleaved()
    for stop in 200, 210, 210, ROWS:
        assert answer(conformal, table[:stop], *options).status == 0
    assert Path("o.csv").read_text() == whole(table)
    assert len(cc.load("s").notes["window"]["ids"]) == 20


def test_rows_that_are_tracks_are_numbered_across_files(conformal):
    table = interleaved().select("label", "llr")
    for name, rows in {"a.csv": table[:200], "b.csv": table[:400], "c.csv": table[400:]}.items():
        assert answer(conformal, rows, "--rows", name=name).status == 0
    assert Path("o.csv").read_text() == whole(table, rows=True)
    words = "classify", "c.csv", "--rows", "--column", "llr", "--train", "b.csv", "--json"
    assert conformal(*words).json["tracks"] == 200


@pytest.mark.parametrize("options", [[], ["--time", "t"]])
def test_a_track_that_is_delivered_again_with_corrections_is_replaced(conformal, options):
    table = interleaved().sort("track", maintain_order=True).with_columns(t=pl.int_range(ROWS))
    row = table.with_row_index().filter(pl.len().over("track") > 5)["index"][2]
    first = table.with_columns(llr=table["llr"].scatter(row + 1, 9.0)).filter(pl.col("t") != row)
    answer(conformal, first, *options)
    answer(conformal, table, *options)
    assert Path("o.csv").read_text() == whole(table)


def test_a_rotated_file_needs_no_final_newline(conformal):
    table = interleaved().select("label", "llr")
    for rows in table[:50], table[50:100]:
        answer(conformal, rows.write_csv().rstrip(), "--rows")
    assert Path("o.csv").read_text() == whole(table[:100], rows=True)


def test_rows_of_one_time_may_come_one_by_one(conformal):
    rows = steps(per_time=3)[:9].iter_slices(1)
    assert [resume(conformal, row, "--time", "t")["new_rows"] for row in rows] == [1] * 9


def test_times_that_come_again_with_other_values_are_named(conformal):
    resume(conformal, steps(), "--time", "t")
    (note,) = resume(conformal, steps(1)[:5], "--time", "t")["notes"]
    assert note.startswith("5 rows left out, as their times were taken with other values")
    steps(1).write_csv("a.csv")
    words = "monitor", "a.csv", "--column", "v", "--time", "t", "--state", "s"
    assert "taken its times already" in conformal(*words).complaint


def test_an_overlap_in_a_flat_stretch_is_refused_or_named(conformal, rng):
    def flat_ends():
        return pl.DataFrame({"v": np.pad(rng.normal(size=50), 20)})

    resume(conformal, flat_ends())
    flat_ends().write_csv("a.csv")
    assert "first 20 rows equal" in conformal("monitor", "a.csv", "--state", "s").complaint
    report = resume(conformal, flat_ends(), name="b.csv")
    assert report["new_rows"] == 90 and "taken as new" in report["notes"][0]


def test_a_mistyped_year_does_not_make_all_later_rows_late(conformal):
    days = [f"2024-01-{day:02}" for day in range(1, 30)]
    pl.DataFrame({"t": [*days[:9], "2042-01-10", *days[10:]], "v": 1}).write_csv("a.csv")
    complaint = conformal("monitor", "a.csv", "--time", "t", "--state", "s").complaint
    assert 'line 11, column "t": "2042-01-10" is far later' in complaint


def test_a_flat_file_that_equals_the_last_is_named(conformal):
    flat = pl.DataFrame({"v": [0] * 30})
    assert not resume(conformal, flat)["notes"]
    report = resume(conformal, flat)
    assert report["new_rows"] == 0 and "first 30 rows may be the last" in report["notes"][0]


def test_an_unchanged_file_that_varies_leaves_no_doubt(conformal):
    resume(conformal, steps())
    assert not resume(conformal, steps())["notes"]


def test_a_short_overlap_of_few_values_is_named(conformal):
    resume(conformal, pl.DataFrame({"v": [0, 1] * 20 + [1, 1, 0]}))
    report = resume(conformal, pl.DataFrame({"v": [1, 1, 0, 0, 0, 1]}), name="b.csv")
    assert report["new_rows"] == 6 and "first 3 rows may be the last" in report["notes"][0]


def test_a_short_overlap_of_a_tracks_few_values_is_named(conformal):
    table = interleaved().with_columns(llr=pl.col("llr").sign())
    answer(conformal, table[:300])
    assert "taken as new, though equal" in answer(conformal, table[298:]).out


@pytest.mark.parametrize(("start", "is_named"), [(100, True), (90, False)])
def test_equal_events_that_a_rotation_may_have_split_are_named(conformal, start, is_named):
    events = pl.DataFrame({"t": np.arange(200) // 3, "v": np.arange(200) // 7 % 2})
    resume(conformal, events[:100], "--time", "t")
    notes = resume(conformal, events[start:], "--time", "t", name="b.csv")["notes"]
    assert any("split between inputs: 99 (33)" in note for note in notes) == is_named


def test_a_tracks_equal_rows_that_a_rotation_may_have_split_are_named(conformal):
    head = "t,track,label,llr\n"
    answer(conformal, head + "1,a,0,-1\n1,a,0,-2\n2,a,0,-1\n1,b,1,1\n", "--time", "t")
    printed = answer(conformal, head + "2,a,0,-1\n3,a,0,-3\n", "--time", "t").out
    assert "split between inputs: a." in printed
