import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import conformal_core as cc
from conformal_core.offline import exchangeability, partition
from tests.data import autoregression, benchmark, real


@pytest.mark.parametrize("rows", [12, 150])
@pytest.mark.parametrize("law", ["gaussian", "bernoulli(0.1)", "scipy('cauchy')"])
def test_the_test_of_exchangeability_holds_its_level(rng, law, rows):
    draws = cc.resolve(law).sample(rng, 500 * rows).reshape(500, rows)
    count = sum(exchangeability.rejects(values, 0.1, key) for key, values in enumerate(draws))
    assert count > 0 and stats.binomtest(count, 500, 0.1, "greater").pvalue > 0.001


def test_columns_share_one_level_however_wild_they_are(rng):
    """Squared error alone cuts nearly every one of these."""
    found = [bool(cc.changepoints(rng.standard_cauchy((30, 8)), 0.1, seed=n)) for n in range(250)]
    assert stats.binomtest(sum(found), 250, 0.1, "greater").pvalue > 0.001
    rejected = [exchangeability.rejects(rng.standard_cauchy(30), 0.1 / 8, n) for n in range(250)]
    assert sum(rejected) < 10


def test_the_statistic_is_the_largest_over_its_intervals(rng):
    terms, found = stats.zscore(rng.normal(size=40)), []
    for length in 1, 2, 3, 4, 6, 9, 13, 19:
        starts = {*range(0, 41 - length, max(length // 4, 1)), 40 - length}
        most = max(abs(terms[start : start + length].sum()) for start in starts)
        found.append(most / np.sqrt(length * (1 - length / 40)) - np.sqrt(2 * np.log(40 / length)))
    assert exchangeability._largest(terms, np.zeros(41), 1.0) == pytest.approx(max(found))


def test_the_partition_is_the_best_of_all(rng):
    values, penalty = rng.normal(np.array([0] * 5 + [4] * 4 + [8, 6, 4, 2, 0]), 0.5), 2.0

    def cost(edges):
        total = 0
        for piece in (values[a:b] for a, b in itertools.pairwise(edges)):
            line = np.polyval(np.polyfit(np.arange(len(piece)), piece, 1), np.arange(len(piece)))
            total += penalty + min(
                len(piece) * piece.var(), ((piece - line) ** 2).sum() + penalty / 2
            )
        return total

    cuts = (cut for count in range(4) for cut in itertools.combinations(range(3, 12), count))
    best = min((edges for cut in cuts if np.diff(edges := [0, *cut, 14]).min() >= 3), key=cost)
    assert partition.partition(partition.Sums.of(values), penalty).tolist() == best


@pytest.mark.parametrize(
    ("make", "kind", "before", "after"),
    [
        (lambda rng, later: rng.normal(10 + 2 * later), "level_up", 10, 12),
        (lambda rng, later: rng.normal(-0.4 * later), "level_down", 0, -0.4),
        (lambda rng, later: rng.normal(0, 1 + later), "spread_up", 1, 2),
        (lambda rng, later: rng.normal(-0.5 * later.cumsum()), "trend_down", 0, -0.5),
        (lambda rng, later: rng.random(2000) < 0.05 + 0.2 * later, "level_up", 0.05, 0.25),
        (lambda rng, later: autoregression(rng, 0.7, 2000) + 3 * later, "level_up", 0, 3),
        (
            lambda rng, later: rng.normal(5 * np.sin(np.arange(2000) / 4) + 2 * later),
            "level_up",
            0,
            2,
        ),
    ],
)
def test_one_change_is_placed_named_and_sized(rng, make, kind, before, after):
    runs = [cc.changepoints(make(rng, np.arange(2000) >= 1200), seed=seed) for seed in range(20)]
    singles = [run[0] for run in runs if len(run) == 1 and run[0].kind == kind]
    assert len(singles) >= 17
    assert np.mean([one.interval[0] - 1 <= 1200 <= one.interval[1] + 1 for one in singles]) >= 0.8
    sizes = np.median([(one.before, one.after) for one in singles], axis=0)
    assert sizes == pytest.approx((before, after), abs=0.1 * abs(after - before))


def test_a_long_series_is_cut_at_each_step_however_they_differ(rng):
    rows = np.sort(rng.choice(np.arange(100, 50_000, 100), 60, replace=False)) + 7
    jumps = np.zeros(50_000)
    jumps[rows] = rng.choice([-3, 3, -40, 40], 60)
    found = [one.change for one in cc.changepoints(rng.normal(jumps.cumsum()))]
    assert sum(np.abs(np.subtract(found, row)).min() <= 3 for row in rows) >= 58 >= len(found) - 6


def test_a_wandering_series_and_a_straight_line_have_no_change(rng):
    assert cc.changepoints(autoregression(rng, 0.9, 3000)) == []
    assert cc.changepoints(rng.normal(np.arange(1000) / 100)) == []
    assert cc.changepoints([]) == cc.changepoints([1.0] * 50) == cc.changepoints([1, 2]) == []


def test_the_annotated_series_are_matched():
    real("tcpd")
    found = benchmark("tcpd", [0]).overall[0]["figures"]
    assert found["f1"] > 0.84 and found["covering"] > 0.75


def test_the_command_gives_pythons_changes_for_each_column(conformal, rng):
    table = pd.DataFrame(
        rng.normal(size=(300, 3)), pd.date_range("2024", periods=300, name="day"), list("abc")
    )
    table.iloc[100:, 2] += 4
    table.iloc[200:, 0] -= 4
    table.iloc[7, 0] = np.nan
    table.to_csv("a.csv")
    found = cc.changepoints(table, skip_missing=True)
    assert [(one.column, one.change_time) for one in found] == [
        ("c", table.index[100]),
        ("a", table.index[200]),
    ]
    options = "changes", "a.csv", "--time", "day", *(f"--column={name}" for name in "abc")
    assert "--skip-missing" in conformal(*options).complaint
    printed = conformal(*options, "--skip-missing", "--json", "--plot", "a.png").json["changes"]
    assert pl.DataFrame(printed)["change", "kind", "after"].equals(
        found.to_frame("polars")["change", "kind", "after"]
    )
    assert (
        'level up in "c" from about row 100 (2024-04-10)'
        in conformal(*options, "--skip-missing").out
    )
