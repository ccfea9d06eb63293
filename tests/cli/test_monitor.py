import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import conformal_core as cc
from conformal_core.files import text
from tests.data import real, step

COMMAND = [sys.executable, "-m", "conformal_core.cli", "monitor"]


@pytest.fixture
def values(rng):
    return np.concatenate([step(rng, 300, 300, shift=4), rng.normal(size=300)]).round(4)


def write(name, **columns):
    pl.DataFrame(columns).write_csv(name)
    return name


def test_the_nile_falls_and_the_control_stream_is_quiet(conformal):
    (alarm,) = conformal(
        "monitor", real("nile.csv"), "--column", "value", "--time", "time", "--json"
    ).json["alarms"]
    assert alarm["index"] <= 60 and abs(alarm["change"] - 28) <= 3
    assert (alarm["kind"], int(alarm["change_time"])) == ("level_down", 1871 + alarm["change"])
    assert (
        conformal("monitor", real("quality_control_5.csv"), "--column", "value", "--json").json[
            "alarms"
        ]
        == []
    )


def test_the_command_agrees_with_python_in_any_blocks(conformal, values, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 500)
    document = conformal("monitor", write("a.csv", x=values), "--json").json
    expected = [
        (a.index, a.change, list(a.interval), a.kind) for a in cc.Monitor().run(values).alarms
    ]
    assert [
        (a["index"], a["change"], a["interval"], a["kind"]) for a in document["alarms"]
    ] == expected
    assert (document["rows"], len(expected)) == (900, 2)
    assert conformal("monitor", "a.csv", "--alarm-status", 9).status == 9


def test_skipped_rows_are_counted_and_alarms_keep_the_files_rows(conformal, values):
    write("a.csv", n=np.arange(1800), x=np.column_stack([np.full(900, np.nan), values]).ravel())
    assert "--skip-missing" in conformal("monitor", "a.csv", "--column", "x").complaint
    document = conformal("monitor", "a.csv", "--column", "x", "--skip-missing", "--json").json
    assert document["skipped"] == 900
    assert [a["index"] for a in document["alarms"]] == [
        2 * a.index + 1 for a in cc.Monitor().run(values).alarms
    ]


def test_each_sensor_is_watched_apart_and_names_stay_text(conformal, values, rng):
    names = [r"$\frac$ [red]", "007"]
    write("a.csv", sensor=names * 900, x=np.column_stack([values, rng.normal(50, 1, 900)]).ravel())
    outcome = conformal("monitor", "a.csv", "--by", "sensor", "--plot", "a.svg")
    assert outcome.out.count(f'of "{names[0]}"') == outcome.out.count("Alarm") == 2
    assert names[0] in Path("a.svg").read_text()


def test_groups_residuals_training_data_and_known_changes(conformal, values, rng):
    hours = np.arange(900) % 24
    write("a.csv", hour=hours, x=values + hours, y=rng.normal(size=900), v=values)
    write("train.csv", v=rng.normal(size=200), y=rng.normal(size=200))
    for options in (
        "--column x --group hour",
        "--column hour --label x --measure residual",
        "--column y --column v",
        "--column v --column y --measure mahalanobis --train train.csv",
        "--column v --before gaussian --after gaussian(4) --betting unknown_time",
        "--column v --mean-time-between-false-alarms 1e5 --rule cusum",
    ):
        alarm = conformal("monitor", "a.csv", *options.split(), "--json", "--plot", "a.png").json[
            "alarms"
        ][0]
        assert (abs(alarm["change"] - 300) < 4, alarm["kind"]) == (True, "level_up"), options


@pytest.mark.parametrize("by", [[], ["--by", "site"]])
@pytest.mark.parametrize("grows", [True, False])
def test_runs_with_a_state_add_up_to_one_run(conformal, values, grows, by):
    table = pl.DataFrame(
        {"site": ["a", "b"] * 450, "day": [f"d{n}" for n in range(900)], "x": values}
    )
    options = ["--column", "x", "--time", "day", "--json", *by]
    table.write_csv("whole.csv")
    alarms = []
    for start, stop in (0, 50), (50, 302), (302, 700), (700, 900):
        table[0 if grows else start : stop].write_csv("a.csv")
        for new_rows in stop - start, 0:
            document = conformal("monitor", "a.csv", *options, "--state", "s").json
            assert document["new_rows"] == new_rows
            alarms += document["alarms"]
    assert alarms == conformal("monitor", "whole.csv", *options).json["alarms"] != []


def test_a_file_that_is_cut_inside_a_line_adds_up_to_one_run(conformal, values):
    content = Path(write("whole.csv", x=values)).read_bytes()
    ends = [place for place, byte in enumerate(content) if byte == ord("\n")]
    alarms = []
    for stop in ends[20] - 2, ends[20] - 2, ends[20] - 1, ends[200], ends[400] - 3, len(content):
        Path("a.csv").write_bytes(content[:stop])
        alarms += conformal("monitor", "a.csv", "--state", "s", "--json").json["alarms"]
    assert alarms == conformal("monitor", "whole.csv", "--state", "whole", "--json").json["alarms"]
    assert cc.load("s").log10_martingale == cc.load("whole").log10_martingale


def test_a_log_that_was_just_rotated_has_nothing_new(conformal, values):
    conformal("monitor", write("a.csv", x=values), "--state", "s")
    for content in "", "x\n":
        Path("a.csv").write_text(content)
        assert conformal("monitor", "a.csv", "--state", "s", "--json").json["new_rows"] == 0
    assert (
        "Rows count from 900" in conformal("monitor", write("a.csv", x=[1, 2]), "--state", "s").out
    )


def test_a_live_stream_can_skip_junk():
    with start("--skip-missing") as process:
        assert '2 in "x"' in process.communicate("x\n1\n2\nERR\nx\n4\n", 60)[0]


def test_a_state_is_kept_safe_from_every_mistake(conformal, values):
    conformal("monitor", write("a.csv", x=values, y=values), "--column", "x", "--state", "s")
    before = Path("s").read_bytes()

    def complaint(*options):
        return conformal("monitor", "a.csv", "--state", "s", *options).complaint

    assert "different settings: level was 0.01" in complaint("--column", "x", "--level", 0.05)
    assert "different settings: columns" in complaint("--column", "y")
    write("a.csv", x=np.append(values[:500], values[:499:-1]))
    assert "has changed" in complaint()
    write("a.csv", x=np.append(values, np.nan))
    assert "line 902" in complaint()
    assert Path("s").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("missing.csv", "No such file"),
        (". --column x", "Is a directory"),
        ("a.csv", "--column. It has: x, y"),
        ("a.csv --column x --level 2", "level must be"),
        ("a.csv --level high", "--level"),
        ("a.csv --colum x", "--column"),
        ("a.csv --betting universl", 'Did you mean "universal"'),
        ("a.csv --before gaussian", "go together"),
        ("a.csv --state a.csv", "also an input"),
        ("a.csv --plot no/a.png", "folder that exists"),
        ("a.csv --plot a.txt", "must end in"),
        ("a.csv --encoding hex", "not a text encoding"),
    ],
)
def test_bad_input_gets_one_line(conformal, options, message):
    write("a.csv", x=[1, 2], y=[3, 4])
    assert message in conformal("monitor", *options.split()).complaint


def start(*options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A shell leaves Ctrl-C ignored in its background jobs, and so in their children.
    return subprocess.Popen(
        [*COMMAND, "-", *map(str, options)],
        text=True,
        **pipes,
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_live_alarm_comes_with_its_row_and_an_interrupt_saves(values, tmp_path, stop):
    alarm = cc.Monitor().run(values).alarms[0]
    with start("--state", tmp_path / "s") as process:
        print(*values[: alarm.index + 1], sep="\n", file=process.stdin, flush=True)
        assert process.stdout.readline().startswith(f"Alarm at row {alarm.index}:")
        process.send_signal(stop)
        assert process.wait(60) == 130
        assert "Traceback" not in process.stderr.read()
    assert cc.load(tmp_path / "s").observations == alarm.index + 1


def test_a_closed_pipe_ends_quietly(values):
    with start() as process:
        process.stdout.close()
        print(*values, sep="\n", file=process.stdin)
        process.stdin.close()
        assert process.wait(60) == 141
        assert "Error" not in process.stderr.read()


def test_live_rows_before_a_bad_one_are_kept(tmp_path):
    with start("--state", tmp_path / "s") as process:
        assert "line 5" in process.communicate("x\n1\n2\n3\noops\n4\n", 60)[1]
    assert cc.load(tmp_path / "s").observations == 3
