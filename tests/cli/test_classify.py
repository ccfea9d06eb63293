from pathlib import Path

import numpy as np
import polars as pl
import pytest

import conformal_core as cc
from tests.data import RATIOS, STAND_IN, real, stand_in


@pytest.fixture
def table(rng):
    tracks, labels = stand_in(rng, 300, length=4)
    return pl.DataFrame(
        {"track": np.arange(1200) // 4, "label": labels.repeat(4), "x": tracks.ravel()}
    )


def output(name="out.csv"):
    return pl.read_csv(name, infer_schema=False)


@pytest.mark.parametrize("measure", ["adaptive", "s_tau"])
def test_on_real_tracks_the_sprt_breaks_its_promise_and_the_sets_keep_theirs(conformal, measure):
    words = (
        "classify",
        real("vowel_scores.csv"),
        "--track",
        "track",
        "--label",
        "label",
        "--llr",
        "llr",
    )
    summary = conformal(*words, "--measure", measure, "--json", "--plot", "a.png").json
    assert summary["sprt_error"] == pytest.approx({"0": 0.2, "1": 0.15}, abs=0.01)
    assert summary["error"] == pytest.approx({"0": 0.05, "1": 0.05}, abs=0.026)
    assert "at most 5%" in conformal(*words, "--measure", measure).out


def test_the_output_has_pythons_answers(conformal, table):
    table.write_csv("a.csv")
    laws = [
        word for label, spec in STAND_IN.items() for word in ("--likelihood", f"{label}={spec}")
    ]
    conformal(
        "classify", "a.csv", "--column", "x", *laws, "--epsilon", "0=0.2", "--output", "out.csv"
    )
    result = cc.TrackClassifier(STAND_IN, epsilon={0: 0.2, 1: 0.05}).run(table)
    np.testing.assert_array_equal(output()["p_0", "p_1"].cast(float), result.p_values)
    assert output()["measurements"].cast(int).to_list() == result.measurements.tolist()


def test_ids_and_labels_stay_as_typed(conformal):
    Path("a.csv").write_text("track,label,llr\n007,no,1\n7,$_^$,2\n=1+1,,3\n")
    outcome = conformal(
        "classify", "a.csv", "--llr", "llr", "--output", "out.csv", "--plot", "a.svg"
    )
    assert output()["track", "label"].rows() == [("007", "no"), ("7", "$_^$"), ("'=1+1", None)]
    assert '"no" stays in every set, and needs 18 more labelled tracks' in outcome.out


def test_numeric_labels_sort_by_value(conformal, table):
    table.with_columns(label=pl.col("label") * 8 + 2).write_csv("a.csv")
    assert conformal("classify", "a.csv", "--llr", "x", "--json").json["sprt_error"]["10"] < 0.05


def test_no_guarantee_is_printed_if_only_flagged_tracks_have_labels(conformal, table):
    classifier, seen = cc.TrackClassifier(RATIOS), []
    for (track,), rows in table.group_by("track", maintain_order=True):
        if 1 in classifier.predict(track, rows["x"]).labels:
            classifier.feedback(track, rows["label"][0])
            seen.append(track)
    is_seen = pl.col("track").is_in(seen)
    table.with_columns(label=pl.when(is_seen).then("label")).write_csv("a.csv")
    printed = conformal("classify", "a.csv", "--llr", "x").out
    assert "No guarantee can be given" in printed and "at most" not in printed


def test_training_uses_other_tracks(conformal, table):
    table = table.with_columns(
        label=pl.col("track") % 3, site=pl.col("track") % 2, y=pl.col("x") / 9 + pl.col("track") % 3
    )
    table[:800].write_csv("train.csv"), table[800:].write_csv("a.csv")
    options = "--column", "x", "--column", "y", "--train", "train.csv", "--taxonomy", "pooled"
    assert (
        conformal("classify", "a.csv", *options, "--json", "--plot", "a.png").json["set_size"] < 1.1
    )
    assert "used in training" in conformal("classify", "train.csv", *options).complaint
    grouped = *options[:-2], "--group", "site", "--epsilon", 0.001, "--json"
    assert "2 / 1" in conformal("classify", "a.csv", *grouped).json["needed"]


def test_a_file_that_grows_even_inside_a_track_adds_up_to_one_run(conformal, table):
    options, parts = ("--llr", "x", "--output", "out.csv"), []
    for stop in 202, 202, 203, 800, 1200:
        table[:stop].write_csv("a.csv")
        assert (
            conformal("classify", "a.csv", *options, "--state", "s", "--plot", "a.png").status == 0
        )
        parts.append(output())
    assert [len(part) for part in parts] == [51, 51, 51, 200, 300]
    conformal("classify", "a.csv", *options)
    assert parts[-1].equals(output())


def test_tracks_without_a_label_column_are_answered_after_calibration(conformal, table):
    table[:800].write_csv("train.csv"), table[800:].drop("label").write_csv("a.csv")
    summary = conformal("classify", "a.csv", "--llr", "x", "--train", "train.csv", "--json").json
    assert (summary["tracks"], summary["overall_error"]) == (100, None)
    assert summary["answers"]['only "1"'] > 30


def test_labels_filled_in_later_become_feedback(conformal, table):
    table.with_columns(label=pl.when(pl.col("track") < 10).then("label")).write_csv("a.csv")
    assert conformal("classify", "a.csv", "--llr", "x", "--state", "s", "--json").json["needed"]
    table.write_csv("a.csv")
    assert not conformal("classify", "a.csv", "--llr", "x", "--state", "s", "--json").json["needed"]
    assert cc.load("s").pending == []


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("1,a,1\n2,b,2", "", "give --llr alone"),
        ("1,a,1\n2,b,2", "--llr x --output a.csv", "also an input"),
        ("1,a,1\n2,b,2", "--llr x --epsilon five", "--epsilon must be"),
        ("1,a,1\n2,b,2", "--llr x --measure value", "takes values"),
        (
            "1,a,1\n2,b,2",
            "--column x --likelihood a=gaussian --likelihood c=gaussian",
            'Unknown label "b"',
        ),
        ("1,a,1\n2,b,2\n3,c,3", "--llr x", "exactly two labels"),
        ("1,a,1\n1,b,2", "--llr x", "has two labels"),
        ("1,a,1\n,b,2", "--llr x", 'line 3, column "track"'),
    ],
)
def test_bad_input_gets_one_line(conformal, rows, options, message):
    Path("a.csv").write_text(f"track,label,x\n{rows}\n")
    assert message in conformal("classify", "a.csv", *options.split()).complaint
