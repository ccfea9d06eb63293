"""What a release saved opens whole, and goes on."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import conformal_core as cc
from conformal_core.state.codec import Decoder
from tests.data import released

FIXTURES = Path(__file__).with_name("fixtures")
MONITORS = ["plain", "mid_change", "dependent", "columns", "mahalanobis", "groups"]


def as_written(path):
    with zipfile.ZipFile(path) as archive:
        return Decoder(archive, []).decode(json.loads(archive.read("state.json")))


@pytest.mark.parametrize("name", MONITORS)
def test_a_released_monitor_keeps_its_scores_and_capital_and_finds_a_change(name, rng, tmp_path):
    old = as_written(path := released(f"{name}.state"))["progress"]
    cc.load(path).save(tmp_path / "again")
    monitor = cc.load(tmp_path / "again")
    assert (monitor.observations, monitor.categories) == (old["observations"], old["categories"])
    if name != "dependent":
        for lane, column in zip(
            old["lanes"], monitor.saved()["streams"][None]["columns"], strict=True
        ):
            np.testing.assert_array_equal(column["bag"]["scores"], lane["scores"])
            assert column["capital"]["log_statistic"] == lane["log_statistic"]
        largest = max(lane["log_capital"] for lane in old["lanes"])
        assert monitor.log10_martingale == pytest.approx(largest / np.log(10))
    groups = np.arange(200) % 6 if name == "groups" else None
    alarm = monitor.run(rng.normal(30, 1, (200, len(old["columns"]))), groups=groups).alarms[0]
    assert alarm.kind == "level_up"
    assert old["observations"] <= alarm.index < old["observations"] + 40


@pytest.mark.parametrize("name", ["classifier", "trained", "tracks"])
def test_a_released_classifier_keeps_all_that_it_learned(name):
    old = as_written(path := released(f"{name}.state"))["progress"]
    new, known = cc.load(path).saved(), old["knowledge"]
    np.testing.assert_array_equal(new["calibration"]["scores"], known["scores"])
    np.testing.assert_array_equal(new["labelling"]["labelled"], known["tallies"][2])
    np.testing.assert_array_equal(new["refitting"]["tracks"]["values"], known["archive"]["values"])
    assert (
        new["drift"]["streams"]["labelled", None]["observations"] == known["watch"]["observations"]
    )
    for part in "open", "pending":
        assert new[part]["ids"] == old[part]["ids"]
        np.testing.assert_array_equal(new[part]["p_values"], old[part]["p_values"])


def test_a_released_classifiers_open_and_pending_tracks_go_on():
    classifier = cc.load(released("classifier.state"))
    classifier.feedback("waiting", "bird")
    assert classifier.observe("open", [2.0] * 8).labels == {"drone"}
    classifier.feedback("open", "drone")
    assert classifier.saved()["refitting"]["labelled"] == 702


def test_the_monitor_command_goes_on_from_a_released_state(conformal, rng):
    shutil.copyfile(released("hosts.state"), "s")
    later = {"time": "2026-01-01T10:00", "host": ["a", "b", "c"] * 40}
    later = pl.DataFrame(later | {"value": rng.normal([0, 5, 0] * 40).round(3)})
    rows = pl.read_csv(released("hosts.csv"))
    options = "monitor", "a.csv", "--column", "value", "--time", "time", "--by", "host", "--json"
    rows.write_csv("a.csv")
    assert conformal(*options, "--state", "s").json["new_rows"] == 0
    pl.concat([rows, later]).write_csv("a.csv")
    document = conformal(*options, "--state", "s", "--skip-missing").json
    (alarm,), (whole,) = document["alarms"], conformal(*options).json["alarms"]
    assert (document["new_rows"], alarm["stream"], alarm["change"]) == (120, "b", whole["change"])
    assert cc.load("s").streams == ["a", "b", "c"]


def test_the_classify_command_goes_on_from_a_released_state(conformal):
    for name in "tracks.state", "answers.csv":
        shutil.copyfile(released(name), name)
    rows = pl.read_csv(released("tracks.csv"))
    more = rows[:60].with_columns(pl.col("track") + 300)
    pl.concat([rows, rows[-1:], more]).write_csv("a.csv")  # its last track has grown, too
    options = "classify", "a.csv", "--llr", "llr", "--json", "--output"
    assert conformal(*options, "answers.csv", "--state", "tracks.state").json["tracks"] == 11
    conformal(*options, "whole.csv")
    ours, whole = (
        pl.read_csv(name)[299:, ["track", "best"]] for name in ("answers.csv", "whole.csv")
    )
    assert ours.equals(whole)


def test_a_released_state_takes_back_its_half_written_line(conformal):
    """It was saved from `cut.csv` less its last three bytes, with settings that had no effect."""
    shutil.copyfile(FIXTURES / "cut-1.state", "s")
    shutil.copyfile(FIXTURES / "cut.csv", "a.csv")
    options = "monitor", "a.csv", "--by", "site", "--time", "day", "--skip-missing", "--json"
    options += "--mean-time-between-false-alarms", 1e6
    assert conformal(*options, "--state", "s").json["new_rows"] == 1
    conformal(*options, "--state", "whole")
    for key in "ab":
        ours, whole = (cc.load(name).saved()["streams"][key] for name in ("s", "whole"))
        assert ours["timeline"]["times"][-1] == whole["timeline"]["times"][-1]
        np.testing.assert_array_equal(
            *(one["columns"][0]["bag"]["scores"] for one in (ours, whole))
        )


def test_a_state_holds_no_path_and_moves_with_its_input(conformal, tmp_path):
    Path("job").mkdir()
    Path("job/a.csv").write_text("x\n" + "0\n" * 50)
    conformal("monitor", tmp_path / "job/a.csv", "--state", tmp_path / "job/s")
    assert tmp_path.name.encode() not in Path("job/s").read_bytes()
    Path("job").rename("moved")
    assert conformal("monitor", "moved/a.csv", "--state", "moved/s", "--json").json["new_rows"] == 0
    shutil.copy("moved/a.csv", "moved/b.csv")  # another quiet day
    assert (
        conformal("monitor", "moved/b.csv", "--state", "moved/s", "--json").json["new_rows"] == 50
    )
