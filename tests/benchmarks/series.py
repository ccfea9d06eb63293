"""The families of the pattern study, and the scores of NAB and TCPD."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.signal import fftconvolve

from tests.data import REAL, autoregression

ROWS, STEP, WARM, SOON = 6000, 4000, 750, 300


def sine(rng, period):
    return np.sin(2 * np.pi * (np.arange(ROWS) / period + rng.random()))


def garch(rng):
    values, variance = rng.normal(size=ROWS), 1.0
    for row in range(ROWS):
        values[row] *= np.sqrt(variance)
        variance = 0.05 + 0.1 * values[row] ** 2 + 0.85 * variance
    return values


def fractional(rng, d=0.3):
    lags = np.arange(1, ROWS)
    weights = np.cumprod([1, *(lags - 1 + d) / lags])
    return fftconvolve(rng.normal(size=2 * ROWS - 1), weights / np.linalg.norm(weights), "valid")


def bursts(rng):
    heights = rng.exponential(8, ROWS) * (rng.random(ROWS) < 1 / 150)
    return np.convolve(heights, np.ones(12))[:ROWS]


def week(rng):
    hours = np.arange(ROWS) + rng.integers(168)
    return (3 + 3 * np.sin(2 * np.pi * hours / 24)) * np.where(hours % 168 < 120, 2, 0.7)


class Family(NamedTuple):
    draw: object
    unit: float = 1.0
    is_regular: bool = False  # whether it has a cycle or a trend


def noisy(signal):
    return lambda rng: signal(rng) + rng.normal(size=ROWS)


def ar(coefficient):
    return lambda rng: autoregression(rng, coefficient, ROWS)


FAMILIES = {
    "Independent": Family(ar(0)),
    "AR(0.5)": Family(ar(0.5)),
    "AR(0.9)": Family(ar(0.9)),
    "exp of AR(0.7)": Family(lambda rng: np.exp(ar(0.7)(rng)), 2.16),
    "AR(0.95) plus noise": Family(lambda rng: noisy(ar(0.95))(rng) / np.sqrt(2)),
    "GARCH": Family(garch),
    "Fractional noise": Family(fractional),
    "Bursts": Family(noisy(bursts), 3),
    "Sine, period 24": Family(noisy(lambda rng: 5 * sine(rng, 24)), 1, True),
    "Sine, period 288, plus AR(0.5)": Family(
        lambda rng: 5 * sine(rng, 288) + ar(0.5)(rng), 1, True
    ),
    "Square wave": Family(
        noisy(lambda rng: 8 * ((np.arange(ROWS) + rng.integers(288)) % 288 < 110)), 1, True
    ),
    "Day and week": Family(noisy(week), 1, True),
    "Poisson, period 288": Family(
        lambda rng: rng.poisson(6 + 5 * sine(rng, 288)) * 1.0, 2.45, True
    ),
    "Slope 0.02": Family(noisy(lambda _: 0.02 * np.arange(ROWS)), 1, True),
    "Random walk": Family(lambda rng: rng.normal(size=ROWS).cumsum(), 5),
}


def with_step(name, seed):
    rng, family = np.random.default_rng([seed, 11]), FAMILIES[name]
    return family.draw(rng) + rng.choice([-2, 2]) * family.unit * (np.arange(ROWS) >= STEP)


def study_figures(rows):
    """The false alarms among these rows of alarms, and whether the step was found."""
    return sum(WARM <= row < STEP for row in rows), any(STEP <= row < STEP + SOON for row in rows)


def read(name):
    return pl.read_csv(REAL / name, infer_schema_length=None)


def nab_files():
    windows = read("nab_windows.csv")
    for path in sorted((REAL / "nab").glob("*.csv")):
        own = windows.filter(pl.col("file") == path.name)["first", "last"].rows()
        yield path.stem, read(f"nab/{path.name}"), own


def nab_figures(rows, windows, length):
    """Windows, those hit, alarms outside them, and the raw score under the standard profile."""

    def weight(y):
        return 2 / (1 + np.exp(5 * y)) - 1 if y <= 3 else -1

    rows = sorted(row for row in set(rows) if row >= min(0.15 * length, 750))
    hits, outside, total = 0, 0, 0.0
    for first, last in windows:
        inside = [row for row in rows if first <= row <= last]
        hits += bool(inside)
        total += weight((inside[0] - last - 1) / (last - first + 1)) / weight(-1) if inside else -1
    for row in rows:
        if not any(first <= row <= last for first, last in windows):
            outside += 1
            earlier = [(first, last) for first, last in windows if last < row]
            first, last = earlier[-1] if earlier else (0, 0)
            total += 0.11 * (weight((row - last) / (last - first + 1)) if earlier else -1)
    return np.array([len(windows), hits, outside, total])


def nab_summary(figures):
    windows, hits, outside, total = np.sum(figures, axis=0)
    return int(hits), int(outside), 100 * (total + windows) / (2 * windows)


def tcpd_series():
    """Each series' name and values, and the changes that each of its annotators marked."""
    for (name,), marks in read("annotations.csv").group_by("series", maintain_order=True):
        table = read(f"{name}.csv" if (REAL / f"{name}.csv").exists() else f"tcpd/{name}.csv")
        values = (
            table["pace" if name == "run_log" else "value"].cast(float).interpolate().to_numpy()
        )
        yield (
            name,
            values,
            [{0, *own.drop_nulls()["index"]} for _, own in marks.group_by("annotator")],
        )


def f1(found, marked):
    found = {0, *found}

    def matched(truth):
        free, count = set(found), 0
        for change in sorted(truth):
            if near := sorted((abs(change - one), one) for one in free if abs(change - one) <= 5):
                free.remove(near[0][1])
                count += 1
        return count

    precision = matched(set().union(*marked)) / len(found)
    recall = np.mean([matched(truth) / len(truth) for truth in marked])
    return 2 * precision * recall / (precision + recall)


def covering(found, marked, length):
    def pieces(changes):
        edges = np.array(sorted({0, *changes, length}))
        return edges[:-1], edges[1:]

    (starts, stops), scores = pieces(found), []
    for truth in marked:
        first, last = (edge[:, None] for edge in pieces(truth))
        shared = (np.minimum(last, stops) - np.maximum(first, starts)).clip(min=0)
        jaccard = shared / (last - first + stops - starts - shared)
        scores.append((last - first)[:, 0] @ jaccard.max(axis=1) / length)
    return np.mean(scores)
