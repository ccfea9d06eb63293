"""Drifts of a real table beside tests on batches, then categories and embeddings.

An argument sets the first seed.
"""

import numpy as np
import polars as pl
from scipy import stats

import conformal_core as cc
from tests.benchmarks.power import oracle_path, over_seeds
from tests.benchmarks.series import read
from tests.benchmarks.timing import table
from tests.data import REAL, embeddings

TRAIN, QUIET, AFTER, BATCH = 4000, 4000, 4000, 500


def favouring(condition, odds):
    def drift(rows, rng):
        weights = np.where(rows.select(condition.fill_null(False)).to_series(), odds, 1.0)
        return rows[rng.choice(len(rows), AFTER, p=weights / weights.sum())]

    return drift


def rewriting(name, cells):
    def drift(rows, rng):
        return rows[:AFTER].with_columns(cells(pl.col(name), pl.lit(rng.random(AFTER))).alias(name))

    return drift


DRIFTS = {
    "Ages over 50, at twice the odds": favouring(pl.col("age") > 50, 2),
    "Women, at twice the odds": favouring(pl.col("sex") == "Female", 2),
    "One country, from 2% to 8%": favouring(pl.col("country") == "Mexico", 4),
    "Hours are 2 higher": rewriting("hours", lambda hours, _: hours + 2),
    "A new occupation, in 3% of rows": rewriting(
        "occupation",
        lambda cells, draws: pl.when(draws < 0.03).then(pl.lit("Pilot")).otherwise(cells),
    ),
    "10% of ages are missing": rewriting(
        "age", lambda ages, draws: pl.when(draws > 0.1).then(ages)
    ),
}


def smallest_p_value(train, batch):
    """Kolmogorov-Smirnov for numbers, and chi-square for text, on the cells that are present."""
    p_values = []
    for before, after in zip(train, batch, strict=True):
        before, after = before.drop_nulls(), after.drop_nulls()
        if before.dtype.is_numeric():
            p_values.append(stats.ks_2samp(before, after, method="asymp").pvalue)
        else:
            counts = [dict(cells.value_counts().iter_rows()) for cells in (before, after)]
            names = counts[0] | counts[1]
            p_values.append(
                stats.chi2_contingency([[one.get(x, 0) for x in names] for one in counts])[1]
            )
    return min(p_values)


def adult(seed, name):
    """For each method, whether it alarmed before the drift, and its delay."""
    rng, rows = (
        np.random.default_rng([seed, 5]),
        read("adult.csv").sample(fraction=1, shuffle=True, seed=seed),
    )
    train, live = (
        rows[:TRAIN],
        pl.concat([rows[TRAIN : TRAIN + QUIET], DRIFTS[name](rows[TRAIN + QUIET :], rng)]),
    )
    alarms = cc.Monitor(seed=seed, train=train, skip_missing=True).run(live).alarms
    ends = np.arange(BATCH, len(live) + 1, BATCH)
    smallest = np.array([smallest_p_value(train, live[end - BATCH : end]) for end in ends.tolist()])
    found = [
        [alarm.index for alarm in alarms],
        *(ends[smallest < p] - 1 for p in (0.05, 0.01 / live.width)),
    ]
    return [
        [
            any(row < QUIET for row in own),
            min((row + 1 - QUIET for row in own if row >= QUIET), default=AFTER),
        ]
        for own in found
    ]


def adult_rows():
    runs = {name: over_seeds(adult, 50, name) for name in DRIFTS}
    for name, figures in runs.items():
        yield [name, *np.median(figures[..., 1], axis=0)]
    yield ["Runs with a false alarm, %", *100 * next(iter(runs.values()))[..., 0].mean(axis=0)]


def rare(seed, before, after, categories):
    rng, laws = (
        np.random.default_rng([seed, 6]),
        [cc.resolve(f"bernoulli({x})") for x in (before, after)],
    )
    cells = flags = (rng.random(6000) < np.repeat([before, after], 3000)) * 1.0
    if categories > 1:
        cells = [f"{seed}/{n}" for n in np.where(flags, 0, rng.integers(1, categories, 6000))]
    paths = (
        oracle_path(flags, *laws),
        cc.Monitor(seed=seed, restart=False).run(cells).log10_martingale,
    )
    levels = np.log10(100 * categories), 2
    return [
        np.append(path[3000:] >= level, True).argmax() + 1
        for path, level in zip(paths, levels, strict=True)
    ]


def rare_rows():
    for before, after, categories in (
        (0.05, 0.1, 1),
        (0.01, 0.03, 1),
        (0.002, 0.02, 1),
        (0.05, 0.1, 20),
    ):
        oracle, ours = np.median(over_seeds(rare, 1000, before, after, categories), axis=0)
        name = f"{before:.1%} to {after:.0%}" + f", one of {categories} categories" * (
            categories > 1
        )
        yield [name, oracle, ours, ours / oracle]


def embedded(seed, measure):
    rows = embeddings(np.random.default_rng([seed, 7]))
    monitor = cc.Monitor(measure, seed=seed, train=rows(0.1, 1000))
    return bool(monitor.run(rows(0.1, 500)).alarms), bool(monitor.run(rows(0.55, 100)).alarms)


if __name__ == "__main__":
    if REAL.exists():
        header = [
            "Median delay",
            "Ours",
            "Batches, each test at 5%",
            "Batches, 1% over the columns",
        ]
        table("The Adult table", header, adult_rows())
    table("Rare events", ["Rate", "Oracle", "Ours", "Ratio"], rare_rows())
    measures = "clusters", "nearest_neighbours", "mahalanobis"
    rows = ([f"`{name}`", *100 * over_seeds(embedded, 100, name).mean(axis=0)] for name in measures)
    table("Embeddings", ["Measure", "False alarm, %", "Found within 100 rows, %"], rows)
