"""Settings are declared once, mean the same everywhere, and are never ignored."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest

import conformal_core as cc
from conformal_core import cli
from conformal_core.study import compare
from tests.data import RATIOS, STAND_IN, autoregression, stand_in

LAWS = ("gaussian", "gaussian(sd=3)")


@pytest.mark.parametrize(
    ("command", "job", "spelled_apart"),
    [
        ("monitor", cc.Monitor, {"likelihoods", "categorical", "train_labels", "max_pending"}),
        ("classify", cc.TrackClassifier, {"likelihoods", "epsilon"}),
    ],
)
def test_a_command_has_each_setting_with_pythons_default(command, job, spelled_apart):
    options = {one.name: one.default for one in cli.application(command).commands[command].params}
    for name, parameter in inspect.signature(job).parameters.items():
        assert name in spelled_apart or options[name] == parameter.default


def test_likelihoods_groups_and_labels_act_as_in_the_command(conformal, rng):
    table = pl.DataFrame({"x": rng.normal(size=60), "g": ["a", "b"] * 30, "y": ["u"] * 60})
    table.write_csv("a.csv")
    for options, trace in (
        ("--before gaussian --after gaussian(sd=3)", cc.Monitor(likelihoods=LAWS).run(table["x"])),
        ("--group g", cc.Monitor().run(table["x"], groups=table["g"])),
        ("--label y", cc.Monitor().run(table["x"], table["y"])),
        ("--label y --group g", cc.Monitor().run(table, "y", groups="g")),
    ):
        printed = conformal("monitor", "a.csv", "--column", "x", "--json", *options.split()).json
        assert printed["settings"] == trace.settings != cc.Monitor().settings


def test_a_classifier_bounds_its_error_within_the_groups_that_it_is_given(rng, tmp_path):
    (tracks, labels), groups = stand_in(rng, 200), rng.integers(2, size=200)
    cc.TrackClassifier(STAND_IN).save(tmp_path / "state")
    found = cc.load(tmp_path / "state").run(tracks, labels, groups=groups)
    stated = cc.TrackClassifier(STAND_IN, taxonomy="combined([label, group])")
    np.testing.assert_array_equal(
        found.p_values, stated.run(tracks, labels, groups=groups).p_values
    )


def after(owner, *arguments):
    owner.run(*arguments)
    return owner


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: cc.Monitor("value", likelihoods=LAWS),
        lambda: cc.Monitor(level=0.1, mean_time_between_false_alarms=1000),
        lambda: cc.Monitor(taxonomy="label").run([1.0], ["a"], groups=["b"]),
        lambda: cc.Monitor(taxonomy="pooled").run([1.0], ["a"]),
        lambda: after(cc.Monitor(), [1.0]).update(2.0, group="a"),
        lambda: cc.TrackClassifier(STAND_IN, taxonomy="pooled").run([[1.0]], groups=["a"]),
        lambda: after(cc.TrackClassifier(STAND_IN), [[1.0]]).observe("a", 1.0, group="b"),
        lambda: compare({}, jobs=2, scheduler="tcp://127.0.0.1:1"),
    ],
)
def test_an_argument_that_would_have_no_effect_is_an_error(misuse):
    with pytest.raises(cc.ConformalError, match="would have no effect"):
        misuse()


def test_an_option_for_another_kind_of_file_is_an_error(conformal):
    pl.DataFrame({"x": [1, 2]}).write_parquet("a.parquet")
    for option in "--sheet", "--encoding":
        assert "no effect" in conformal("monitor", "a.parquet", option, "cp1252").complaint


def test_a_failed_batch_leaves_no_category_and_settles_no_taxonomy(rng):
    class Fussy(cc.BettingFunction):
        def bet(self, p_values, state):
            return np.full(len(p_values), np.nan if len(p_values) == 3 else 0.0), state

    monitor = cc.Monitor(betting=Fussy())
    for expected in [], ["a"]:
        with pytest.raises(cc.ConformalError):
            monitor.run([1, 2, 3], groups=["x", "y", "z"])
        assert (monitor.categories, bool(monitor.settings["taxonomy"])) == (
            expected,
            bool(expected),
        )
        monitor.run([1], groups=["a"])
    classifier = cc.TrackClassifier(STAND_IN, taxonomy="group", epsilon={0: 0.1, 1: 0.2})
    with pytest.raises(cc.ConformalError, match="separates the labels"):
        classifier.run([[1.0]], groups=["x"])
    assert classifier.needed == {0: 9, 1: 4}


def test_a_study_measures_what_a_monitor_does_about_dependence(rng, tmp_path):
    pd.DataFrame({"x": autoregression(rng, 0.6, 1500)}).to_csv(tmp_path / "a.csv")
    methods = [{"name": "default"}, {"name": "plain", "decorrelate": False}]
    scenario = {"file": str(tmp_path / "a.csv"), "column": "x"}
    result = compare({"seeds": 1, "scenarios": [scenario], "methods": methods}, jobs=1)
    assert result.to_frame()["false_alarm"].to_list() == [0, 1]
    assert repr(result) == "<Comparison: 1 scenario, 2 methods, 1 seed>"
    assert result.plot().axes


def test_a_classifier_skips_missing_values_as_the_command_does(conformal, rng):
    tracks, labels = stand_in(rng, 150, length=4)
    tracks[rng.random(tracks.shape) < 0.1] = np.nan
    table = pl.DataFrame(
        {"track": np.arange(600) // 4, "label": labels.repeat(4), "x": tracks.ravel()}
    )
    table.write_csv("a.csv")
    options = "--llr", "x", "--skip-missing", "--json", "--output", "out.csv"
    printed = conformal("classify", "a.csv", *options).json
    for given in (table,), (tracks, labels):
        result = cc.TrackClassifier(RATIOS, skip_missing=True).run(*given, progress=True)
        assert result.to_frame().equals(
            pl.read_csv("out.csv").with_columns(set=result.to_frame()["set"])
        )
        assert result.skipped == printed["skipped"] == np.isnan(tracks).sum()
    assert list(result.by_class()[1].error.interval) == printed["classes"]["1"]["error"]["interval"]
    live = cc.TrackClassifier(RATIOS, "track_mean", skip_missing=True)
    assert [live.observe("a", x).measurements for x in (np.nan, [1, np.nan, 2])] == [0, 2]
