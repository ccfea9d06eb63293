"""Delays, false alarms and track ambiguity, beside the peers'. An argument sets the first seed."""

import sys

import joblib
import numpy as np
import polars as pl
from crepes import martingales as crepes

import conformal_core as cc
from tests.benchmarks import peers
from tests.benchmarks.timing import table
from tests.data import RATIOS, REAL, STAND_IN, autoregression, class_errors, stand_in

FIRST = int(sys.argv[1]) if "benchmarks" in sys.argv[0] and sys.argv[1:] else 0
AFTER = 2000  # observations after the change; a miss counts as this many
NORMAL = [(0.25, 1), (0.5, 1), (-1, 1), (2, 1), (0, 1.5), (0, 0.6)]
FAMILIES = {
    "normal": [("gaussian", f"gaussian({mean}, {sd})") for mean, sd in NORMAL],
    "Student's t(3)": [
        ("scipy('t', [3])", f"scipy('t', [3], {loc}, {scale})")
        for loc, scale in [(0.5, 1), (-1, 1), (2, 1), (0, 2), (0, 0.5)]
    ],
    "Cauchy": [
        ("scipy('cauchy')", f"scipy('cauchy', [], {loc}, {scale})")
        for loc, scale in [(0.5, 1), (-1, 1), (2, 1), (0, 2), (0, 0.5)]
    ],
    "skewed": [
        ("exponential", "exponential(0.5)"),
        ("exponential", "exponential(2)"),
        ("scipy('lognorm', [1])", "scipy('lognorm', [1], 0, 1.65)"),
    ],
    "binary": [
        (f"bernoulli({a})", f"bernoulli({b})")
        for a, b in [(0.5, 0.7), (0.3, 0.5), (0.1, 0.3), (0.3, 0.1), (0.05, 0.2), (0.25, 0.5)]
    ],
    "counts": [(f"poisson({a})", f"poisson({b})") for a, b in [(3, 4), (3, 2), (2, 4), (0.5, 1)]],
}
PEERS = {
    "crepes Sleeper/Stayer": lambda p: peers.crepes_path(crepes.SleeperStayer, p),
    # The tests hold these two to crepes' and online-cp's paths, and they are far quicker to run.
    "Simple Jumper": lambda p: cc.martingale(p, "simple_jumper"),
    "Composite Jumper": lambda p: cc.martingale(p, "composite_jumper"),
}


def over_seeds(function, count, *arguments):
    runs = (joblib.delayed(function)(FIRST + seed, *arguments) for seed in range(count))
    return np.array(joblib.Parallel(-1)(runs), float)


def oracle_path(values, before, after):
    """The true likelihood ratios, with sqrt(100 / (n + 100)) of the capital left unspent."""
    sums = np.concatenate([[0], np.cumsum(after.log_density(values) - before.log_density(values))])
    unspent = np.sqrt(100 / (np.arange(len(sums)) + 100))
    staked = sums[1:] + np.logaddexp.accumulate(np.log(-np.diff(unspent)) - sums[:-1])
    return np.logaddexp(np.log(unspent[1:]), staked) / np.log(10)


def delays(seed, change, before, after, rivals=PEERS):
    """The oracle's and ours, then each peer's on x and on |x|. A false alarm gives NaN."""
    rng, laws = np.random.default_rng([seed, change]), (cc.resolve(before), cc.resolve(after))
    values = np.concatenate([laws[0].sample(rng, change), laws[1].sample(rng, AFTER)])
    ours = cc.Monitor(seed=seed, restart=False).run(values)
    folded = cc.Monitor(seed=seed, restart=False).run(np.abs(values)).p_values
    paths = [oracle_path(values, *laws), ours.log10_martingale]
    paths += [peer(p) for peer in rivals.values() for p in (ours.p_values, folded)]
    firsts = np.array([np.append(path >= 2, True).argmax() for path in paths]) + 1.0 - change
    return np.where(firsts > 0, firsts, np.nan)


def delay_rows():
    cases = [("normal", 200), ("normal", 1000), ("normal", 10_000)]
    for family, change in cases + [(name, 1000) for name in list(FAMILIES)[1:]]:
        medians = [
            np.nanmedian(over_seeds(delays, 300 if change > 1000 else 600, change, *laws), 0)
            for laws in FAMILIES[family]
        ]
        better = [[*row[:2], *row[2:].reshape(-1, 2).min(axis=1)] for row in medians]
        oracle, ours, *others = np.exp(np.log(better).mean(axis=0))
        yield [family, f"{change:,}", oracle, ours, ours / oracle, *others]


VIEWS = {
    "": lambda x, rng: x,
    ", binary": lambda x, rng: x > 0.5,
    ", rounded to 1 sd": lambda x, rng: x.round(),
    ", log-normal": lambda x, rng: np.exp(x),
    ", plus noise": lambda x, rng: x + rng.normal(0, 0.6, len(x)),
}


def false_alarms(seed, coefficient, view):
    rng = np.random.default_rng([seed, 1])
    hidden = autoregression(rng, coefficient, 3000)
    values, shifted = (VIEWS[view](hidden + s * (np.arange(3000) >= 2000), rng) for s in (0, 1.5))
    kinds = [alarm.kind for alarm in cc.Monitor(seed=seed).run(values).alarms]
    p_values = crepes.semi_online_p_values(values, seed=seed) if seed < FIRST + 100 else None
    theirs = [
        np.nan if p_values is None else (peer(p_values) >= 2).any() for peer in PEERS.values()
    ]
    later = cc.Monitor(seed=seed).run(shifted).alarms
    is_found = any(alarm.index >= 2000 and alarm.kind != "dependence" for alarm in later)
    return [any(kind != "dependence" for kind in kinds), "dependence" in kinds, is_found, *theirs]


def false_alarm_rows():
    cases = [(0, ""), (0, ", binary"), *((c, "") for c in (-0.5, 0.2, 0.5, 0.7, 0.9))]
    cases += [
        (0.5, ", rounded to 1 sd"),
        (0.7, ", log-normal"),
        (0.8, ", binary"),
        (0.9, ", plus noise"),
    ]
    for coefficient, view in cases:
        rates = np.nanmean(over_seeds(false_alarms, 1000, coefficient, view), axis=0)
        yield [(f"AR(1), {coefficient}" if coefficient else "independent") + view, *100 * rates]


def covered(seed, mean, sd):
    rng = np.random.default_rng([seed, 2])
    values = np.concatenate([rng.normal(size=1000), rng.normal(mean, sd, AFTER)])
    alarms = cc.Monitor(seed=seed).run(values).alarms
    if not alarms or alarms[0].index < 1000:
        return [np.nan] * 3
    kind = (
        ("level_up" if mean > 0 else "level_down")
        if mean
        else "spread_up"
        if sd > 1
        else "spread_down"
    )
    return [
        alarms[0].interval[0] <= 1000 <= alarms[0].interval[1],
        alarms[0].kind == kind,
        len(alarms) == 1,
    ]


def figures(result, start=0):
    multi_label = (result.sets[start:].sum(axis=1) > 1).mean()
    return [
        *100 * class_errors(result, start),
        100 * multi_label,
        result.measurements[start:].mean(),
    ]


def simulated_tracks(seed, measure, options):
    tracks, labels = stand_in(np.random.default_rng([seed, 3]), 5000, **options)
    return figures(
        cc.TrackClassifier(STAND_IN, measure, seed=seed).run(tracks, labels, early=True), 2500
    )


def track_rows():
    measures = ("s_tau", "extended_s", "adaptive")
    laws = {
        "no outliers": {"outliers": 0},
        "20% N(0.7, 2.5²)": {},
        "20% N(1.5, 1)": {"law": (1.5, 1)},
        "20% N(0, 4²)": {"law": (0, 4)},
        "15% in both classes": {"outliers": 0.15, "in_both": True},
    }
    for name, options in laws.items():
        for measure in measures:
            yield [
                name,
                f"`{measure}`",
                *over_seeds(simulated_tracks, 40, measure, options).mean(axis=0),
            ]
    for name in "vowel_scores.csv", "arabic_scores.csv":
        for measure in measures if (REAL / name).exists() else ():
            result = cc.TrackClassifier(RATIOS, measure).run(pl.read_csv(REAL / name), early=True)
            yield [name, f"`{measure}`", *figures(result)]


if __name__ == "__main__":
    table("Delay", ["Data", "T", "Oracle", "`universal`", "Ratio", *PEERS], delay_rows())
    header = ["Stream", "Called a change", "Dependence reported", "Later shift found", *PEERS]
    table("False alarms in 3,000 values, % of runs", header, false_alarm_rows())
    rows = (
        [f"N({m}, {s}²)", *100 * np.nanmean(over_seeds(covered, 500, m, s), 0)] for m, s in NORMAL
    )
    table("Alarms, % of runs", ["After", "Interval covers", "Right kind", "One alarm only"], rows)
    header = ["Tracks", "Measure", "Error 0, %", "Error 1, %", "Multi-label, %", "Measurements"]
    table("Tracks", header, track_rows())
