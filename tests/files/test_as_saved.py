"""Files as people save them give the clean file's result, or a message that names the cause."""

import datetime as dt
import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

from conformal_core.files.table import Options
from tests.data import read_numbers

COMMAND = [sys.executable, "-m", "conformal_core.cli"]
TIMED = ["--column", "v", "--time", "t", "--json"]


@pytest.fixture
def step(rng):
    times = pl.datetime_range(dt.datetime(2024, 1, 1), dt.datetime(2024, 2, 1), "1h", eager=True)
    values = rng.normal(size=600) + 2 * (np.arange(600) >= 400)
    return pl.DataFrame({"t": times[:600], "v": values.round(4)})


def found(report):
    return [(alarm["id"], alarm["kind"], alarm["after"]) for alarm in report["alarms"]]


def watch(conformal, table, *options):
    table.write_csv("a.csv")
    return conformal("monitor", "a.csv", *TIMED, *options).json


def test_rows_are_taken_in_time_order_and_keep_their_numbers(conformal, step):
    clean = watch(conformal, step)
    assert [alarm["kind"] for alarm in clean["alarms"]] == ["level_up"]
    backwards = watch(conformal, step.reverse())
    assert found(backwards) == found(clean)
    assert backwards["alarms"][0]["index"] == 599 - clean["alarms"][0]["index"]
    assert found(watch(conformal, step.sample(fraction=1, shuffle=True, seed=1))) == found(clean)
    assert found(watch(conformal, pl.concat([step, step]))) == found(clean)
    assert "600 repeated rows left out" in conformal("monitor", "a.csv", *TIMED[:-1]).out


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%FT%TZ",
        "%s",
        "%a %b %e %T %Y",
        "%Y%m%dT%H%M%SZ",
        "%F %T +0000 UTC",
    ],
)
def test_the_usual_spellings_give_one_order(conformal, step, spelling):
    spelled = step.with_columns(pl.col("t").dt.to_string(spelling)).reverse()
    (alarm,), (clean,) = watch(conformal, spelled)["alarms"], watch(conformal, step)["alarms"]
    assert (alarm["kind"], alarm["time"]) == ("level_up", spelled["t"][599 - clean["index"]])


def test_a_rare_spelling_that_runs_backwards_needs_its_format(conformal, step):
    spelled = step.with_columns(pl.col("t").dt.to_string("%b %d %T")).reverse()
    (alarm,) = watch(conformal, spelled, "--time-format", "%b %d %H:%M:%S")["alarms"]
    assert alarm["kind"] == "level_up"
    assert "run backwards. Pass --time-format" in conformal("monitor", "a.csv", *TIMED).complaint


def test_offsets_count(conformal, step):
    local = pl.when(pl.int_range(600) % 2 == 0).then(pl.col("t").dt.to_string("%FT%T+00:00"))
    ahead = (pl.col("t") + dt.timedelta(hours=5.5)).dt.to_string("%FT%T+05:30")
    mixed = step.with_columns(t=local.otherwise(ahead))
    assert found(watch(conformal, mixed)) == found(watch(conformal, step))


def test_day_and_month_in_doubt_are_named(conformal):
    Path("a.csv").write_text("t,v\n01/02/2024,1\n02/01/2024,2\n03/01/2024,3\n")
    assert "--time-format" in conformal("monitor", "a.csv", *TIMED).complaint
    assert conformal("monitor", "a.csv", *TIMED, "--time-format", "%d/%m/%Y").json["rows"] == 3


def test_dates_that_run_backwards_are_named_without_time(conformal, step):
    step.reverse().write_csv("a.csv")
    assert '"t" run backwards' in conformal("monitor", "a.csv", "--column", "v").complaint


def test_gaps_silent_streams_and_keys_alike_are_named(conformal, step):
    parts = {"a": pl.concat([step[:100], step[200:]]), "A": step[:300]}
    pl.concat(rows.with_columns(k=pl.lit(key)) for key, rows in parts.items()).write_csv("a.csv")
    printed = conformal("monitor", "a.csv", *TIMED[:-1], "--by", "k").out
    assert "1 long gap, the longest first: 2024-01-05T03:00" in printed
    assert "gone silent: 'A' since 2024-01-13T11:00" in printed
    assert "look alike, but are separate" in printed
    assert "look alike" in conformal("monitor", "a.csv", *TIMED, "--by", "k").err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("".join(f"{n} {500 + n}\n" for n in range(1, 60)), "--column|space"),
        ("t,v\n1,5\n2,6\n#3,7\n4,8\n", "starts with #"),
        (",\n".join(map(str, range(21))) + ",1.5\n" + "21,2.5\n" * 30, "cell is empty"),
        *(
            (f"t,v\n2024-01-01,1\n2024-01-02,2\n{word},3\n", "line 4.*summary")
            for word in ("Totals", "Subtotal", "Total (kg)")
        ),
    ],
)
def test_a_guess_that_could_change_the_result_stops_the_run(conformal, content, message):
    Path("a.csv").write_text(content)
    options = TIMED if content[0] == "t" else ["--column", "2"] * ("," in content)
    assert re.search(message, conformal("monitor", "a.csv", *options).complaint)


@pytest.fixture
def tracks(rng):
    attack = np.arange(300) % 2 == 1
    ratios = rng.normal(np.where(attack, 2, -2), 2).round(3)
    return pl.DataFrame(
        {"track": range(300), "label": np.where(attack, "attack", "normal"), "llr": ratios}
    )


def classify(conformal, name, *options):
    return conformal("classify", name, "--llr", "llr", "--json", *options)


@pytest.mark.parametrize("labels", [("bird", "Bird"), ("1", "1.0")])
def test_labels_that_differ_only_in_spelling_are_named(conformal, labels):
    Path("a.csv").write_text("track,label,llr\n1,{},1\n2,{},2\n3,0,-1\n".format(*labels))
    assert "spell them alike" in classify(conformal, "a.csv").complaint


def test_a_ratio_that_points_the_wrong_way_is_named(conformal, tracks):
    tracks.write_csv("a.csv")
    assert '--positive "attack"' in classify(conformal, "a.csv").complaint
    report = classify(conformal, "a.csv", "--positive", "attack").json
    assert max(report["sprt_error"].values()) < 0.3


def test_labels_may_be_absent_in_any_way(conformal, tracks):
    def report(name, blank):
        late = pl.when(pl.col("track") >= 225).then("label").otherwise(pl.lit(blank, pl.String))
        table = tracks.with_columns(label=late)
        rows = [{k: v for k, v in row.items() if v is not None} for row in table.to_dicts()]
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        Path(name).write_text(table.write_csv() if name.endswith("csv") else lines)
        return classify(conformal, name, "--positive", "attack").json | {"file": None}

    clean = report("a.csv", None)
    assert report("a.csv", "NA") == report("a.csv", "NaN") == report("a.jsonl", None) == clean


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        ("a.csv", 'track,llr,label\n"a, ""b""",1,y\nc,0,x\n', 'a, "b"'),
        ("a.tsv", 'track\tllr\tlabel\n12" pipe\t1\ty\n6" pipe\t0\tx\n', '12" pipe'),
        ("a.csv", "x^,track,llr,label\nx^,x^,1,y\nx^,c,0,x\n", "x^"),
    ],
)
def test_text_is_read_as_typed(conformal, name, content, key):
    Path(name).write_text(content)
    classify(conformal, name, "--output", "out.csv")
    assert pl.read_csv("out.csv")["track"][0] == key


def test_json_and_compressed_files_are_read(tmp_path):
    contents = {
        "a.jsonl": b'{"v": 1, "msg": "got {\\"a\\": NaN}"}\n{"v": 2.5, "msg": NaN}\n',
        "a.json": b'[\n{"v": 1},\n{"v": 2.5}]',
        "a.csv.gz": gzip.compress(b"v\n1\n2.5\n"),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        assert read_numbers(tmp_path / name, ["v"]).tolist() == [[1], [2.5]]


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["v"]), book.active.append([99])
    book.active.sheet_state = "hidden"
    book.create_sheet("empty")
    for row in (sheet := book.create_sheet("data")) and rows:
        sheet.append(row)
    book.active = sheet
    book.save(path)
    return path


def test_a_workbook_keeps_its_types_and_its_first_visible_data_is_read(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["v", "note"], [1.234, "#SPILL!"], [2, "x"]])
    assert read_numbers(path, ["v"], Options(decimal=",")).tolist() == [[1.234], [2]]


def test_an_error_cell_of_a_workbook_is_a_missing_value(conformal):
    workbook("a.xlsx", [["v"], [1], ["#N/A"], [2]])
    assert "row 3" in conformal("monitor", "a.xlsx").complaint
    assert conformal("monitor", "a.xlsx", "--skip-missing", "--json").json["rows"] == 3


def test_times_of_day_in_a_workbook_have_no_date(conformal):
    rows = [[dt.time(n // 60, n % 60), n * 37 % 11 + 50 * (n > 200)] for n in range(300)]
    workbook("a.xlsx", [["t", "v"], *rows])
    assert conformal("monitor", "a.xlsx", *TIMED).json["alarms"][-1]["time"].startswith("03:")


def test_parquet_keeps_its_types(conformal, step):
    zoned = step.with_columns(
        zoned=pl.col("t").dt.replace_time_zone("Asia/Kolkata"),
        span=pl.duration(milliseconds=pl.col("v") * 1000),
        nested=pl.concat_list("v", "v"),
    )
    zoned.write_parquet("a.parquet")
    clean = watch(conformal, step)
    assert found(conformal("monitor", "a.parquet", *TIMED).json) == found(clean)
    report = conformal("monitor", "a.parquet", "--column", "span", "--time", "zoned", "--json").json
    assert report["alarms"][0]["after"] == pytest.approx(clean["alarms"][0]["after"], abs=0.3)
    assert '"nested" holds' in conformal("monitor", "a.parquet", "--column", "nested").complaint


def test_standard_output_is_appended_to_and_any_backend_plots(step, tmp_path):
    step.write_csv(tmp_path / "a.csv")
    (log := tmp_path / "log").write_text("earlier\n")
    words = ["monitor", "a.csv", *TIMED[:-1], "--output", "/dev/stdout", "--plot", "a.png"]
    with log.open("a") as file:
        backend = os.environ | {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
        subprocess.run([*COMMAND, *words], cwd=tmp_path, stdout=file, env=backend, check=True)
    assert log.read_text().startswith("earlier\n") and "id,time,index" in log.read_text()
    assert (tmp_path / "a.png").stat().st_size


@pytest.mark.parametrize("timed", [[], ["--time", "t"]])
def test_a_live_monitor_prints_each_alarm_at_once_and_outlasts_bad_lines(step, timed):
    words = ["monitor", "-", "--column", "v", *timed, "--jsonl", "--skip-missing"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *words], text=True, **pipes) as process:
        process.stdin.write(step[:300].write_csv() + "1,2,3\n")
        process.stdin.write(step[300:].write_csv(include_header=False))
        process.stdin.flush()
        alarm = json.loads(process.stdout.readline())
        rest, notes = process.communicate("2024-01-02T00:30:00,0.5\n")
    assert alarm["kind"] == "level_up" and alarm["after"] > alarm["before"] and alarm["id"]
    assert (rest, process.returncode) == ("", 0)
    assert "Line 302" in notes and ("1 late row left out" in notes) == bool(timed)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%F %T"])
def test_a_later_block_settles_the_spelling(conformal, monkeypatch, step, spelling):
    spelled = step.with_columns(pl.col("t").dt.to_string(spelling))
    clean = watch(conformal, step)
    monkeypatch.setattr("conformal_core.files.text.BLOCK", 1000)
    assert found(watch(conformal, spelled, "--state", "s")) == found(clean)


def test_a_mistyped_year_is_found_in_any_block(conformal, monkeypatch, step):
    monkeypatch.setattr("conformal_core.files.text.BLOCK", 1000)
    step.with_columns(t=step["t"].scatter(450, dt.datetime(2042, 1, 1))).write_csv("a.csv")
    assert "line 452" in conformal("monitor", "a.csv", *TIMED, "--state", "s").complaint
