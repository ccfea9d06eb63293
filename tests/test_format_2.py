"""Files of format version 2 open, and go on as they did when they were saved.

They are never to be written again, since users have ones like them. Their `notes` hold the input
that comes next, and what it gave.
"""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import conformal_core as cc

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("name", ["pattern", "trained", "full"])
def test_a_monitor_goes_on(name):
    monitor = cc.load(FIXTURES / f"{name}-2.state")
    following, expected = monitor.notes["next"], monitor.notes["expected"]
    alarms = monitor.run(pl.DataFrame(following["values"]), following.get("labels")).alarms
    assert alarms and [[alarm.kind, alarm.index] for alarm in alarms] == expected["alarms"]
    assert monitor.log10_martingale == pytest.approx(expected["log10_martingale"])


@pytest.mark.parametrize("name", ["classifier", "prefixes"])
def test_a_classifiers_open_and_pending_tracks_go_on(name):
    classifier = cc.load(FIXTURES / f"{name}-2.state")
    following, (opened, new) = classifier.notes["next"], classifier.notes["expected"]
    classifier.feedback("pending", classifier.notes["label"])
    assert classifier.observe("open", following).p_values == pytest.approx(opened)
    assert classifier.predict("new", following).p_values == pytest.approx(new)


def test_the_monitor_command_goes_on(conformal):
    """It was saved after 60 of the file's 80 rows."""
    shutil.copyfile(FIXTURES / "sites-2.state", "s")
    shutil.copyfile(FIXTURES / "sites-2.csv", "a.csv")
    options = "monitor", "a.csv", "--by", "site", "--time", "day", "--json", "--state"
    assert conformal(*options, "s").json["new_rows"] == 20
    conformal(*options, "whole")
    for key in "ab":
        ours, whole = (cc.load(name).saved()["streams"][key] for name in ("s", "whole"))
        np.testing.assert_array_equal(
            *(one["columns"][0]["bag"]["scores"] for one in (ours, whole))
        )


def test_the_classify_command_goes_on(conformal):
    """It was saved after 40 of the file's 50 tracks, and one row of the next."""
    shutil.copyfile(FIXTURES / "tracks-2.state", "s")
    shutil.copyfile(FIXTURES / "tracks-2.csv", "a.csv")
    options = "classify", "a.csv", "--llr", "llr", "--output"
    conformal(*options, "rest.csv", "--state", "s")
    conformal(*options, "whole.csv")
    assert pl.read_csv("rest.csv").equals(pl.read_csv("whole.csv")[40:])
