"""`conformal monitor` on wide files of mixed types."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import conformal_core as cc
from tests.data import real


@pytest.fixture
def table(rng):
    is_late = np.arange(900) >= 600
    return pl.DataFrame(
        {
            "day": pl.date_range(pl.date(2020, 1, 1), pl.date(2022, 6, 18), eager=True),
            "id": np.arange(900),
            "x": rng.normal(3.0 * is_late).round(3),
            "y": np.where(rng.random(900) < 0.02, np.nan, rng.normal(size=900).round(3)),
            "colour": np.where(
                rng.random(900) < 0.1 + 0.5 * is_late, "red", rng.choice(["NA", "7up"], 900)
            ),
            "zip": rng.choice([1000, 2000, 3000], 900),
            "paid": rng.random(900) < 0.5,
        },
        nan_to_null=True,
    )


WIDE = "--all-columns", "--exclude", "id", "--category", "zip", "--skip-missing"


@pytest.mark.parametrize("writer", ["csv", "parquet", "ndjson"])
def test_a_mixed_file_gives_the_frames_alarms(conformal, table, writer):
    getattr(table, f"write_{writer}")(name := f"a.{writer}")
    document = conformal("monitor", name, *WIDE, "--json", "--plot", "a.png").json
    expected = cc.Monitor(categorical="zip", skip_missing=True).run(table.drop("id")).alarms
    found = [(a["index"], a["column"], a.get("category"), a["time"]) for a in document["alarms"]]
    assert found == [(a.index, a.column, a.category, str(a.time)) for a in expected]
    assert {(a.column, a.category) for a in expected} == {("x", None), ("colour", "red")}
    assert (document["skipped"], document["missing"]) == (0, {"y": table["y"].null_count()})


def test_the_summary_ranks_and_groups_what_differs_from_training(conformal, table):
    table[:500].reverse().rename(str.upper).write_csv("train.csv")
    table[500:].write_csv("a.csv")
    out = conformal("monitor", "a.csv", *WIDE, "--train", "train.csv").out
    assert 'Changed together, from about row 100 (2021-08-23): "x" and "colour".' in out
    assert out.index('  "x": level up, from') < out.index('  "colour": category "red", from')


@pytest.mark.parametrize("measure", ["value", "mahalanobis"])
def test_a_trained_state_goes_on_with_its_types(conformal, table, measure):
    table[:400].write_csv("train.csv")
    options, alarms = [*WIDE, "--measure", measure, "--json"], []
    for stop, train in (450, ["--train", "train.csv"]), (610, []), (900, ["--train", "train.csv"]):
        table[400:stop].write_csv("a.csv")
        alarms += conformal("monitor", "a.csv", *options, *train, "--state", "s").json["alarms"]
    whole = conformal("monitor", "a.csv", *options, *train).json
    assert alarms == whole["alarms"] and cc.load("s").drifted == whole["drifted"] == ["x", "colour"]
    table[:300].write_csv("train.csv")
    assert "train was" in conformal("monitor", "a.csv", *options, *train, "--state", "s").complaint


def test_a_file_in_which_no_row_is_whole_is_not_counted_twice(conformal, rng):
    values = np.where(np.eye(3)[np.arange(300) % 3], np.nan, rng.normal(size=(300, 3)))
    pl.DataFrame(values, nan_to_null=True).write_csv("a.csv")
    options = "monitor", "a.csv", "--all-columns", "--skip-missing", "--state", "s", "--json"
    assert [conformal(*options).json["new_rows"] for _ in range(2)] == [300, 0]


def test_an_empty_column_is_never_quiet(conformal, table):
    table.with_columns(y=None).write_csv("a.csv")
    outcome = conformal("monitor", "a.csv", "--column", "y", "--skip-missing", "--alarm-status", 9)
    assert outcome.status == 9 and '"y" has had no value at all' in outcome.out


def test_labels_that_have_not_come_yet_are_awaited(conformal, table):
    table.with_columns(truth=pl.when(pl.col("id") < 500).then(pl.col("x") * 2)).write_csv("a.csv")
    out = conformal(
        "monitor", "a.csv", "--column", "x", "--label", "truth", "--measure", "residual"
    ).out
    assert 'level up in the predictions of "x"' in out and "Awaiting labels: 400" in out


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,y\n1,a\n2.o,b\n3,c\n", "--all-columns", 'line 3, column "x": "2.o" is not a number'),
        ("x,y\n1,a\n2,\n", "--all-columns", 'line 3, column "y": the cell is empty'),
        ("x,y\n2024-01-01,2024-01-02\n", "--all-columns", "Name the time with --time"),
        ("x,y\n1,2024-01-02\n", "--column y", "Name the time with --time"),
        ("x,y\n1,2\n", "--exclude y", "goes with --all-columns"),
        ("x,y\n1,2\n", "--all-columns --exclude z", 'Unknown column "z"'),
        ("x,y\n1,2\n", "--column x --measure residual", "pass --label"),
    ],
)
def test_doubtful_columns_are_named(conformal, content, options, message):
    Path("a.csv").write_text(content)
    assert message in conformal("monitor", "a.csv", *options.split()).complaint


def test_the_adult_table_is_quiet_in_all_its_columns(conformal):
    document = conformal(
        "monitor", real("adult.csv"), "--all-columns", "--skip-missing", "--json"
    ).json
    assert (document["rows"], document["alarms"], document["skipped"]) == (16_000, [], 0)
