"""Data that tests and benchmarks share."""

import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import conformal_core as cc
from conformal_core.files.table import Options, Table
from conformal_core.study import compare
from conformal_core.study.shipped import BENCHMARKS

ROOT = Path(__file__).parents[1]
REAL = ROOT.parent / "shared" / "data"
STAND_IN = {0: "gaussian(mean=-2.4)", 1: "gaussian(mean=2.4)"}
RATIOS = {0: "log_odds(weight=0)", 1: "log_odds"}


def released(name):
    """A file that was saved with format version 1."""
    if not (path := REAL.parent / "states" / "v1" / name).exists():
        pytest.skip(f"the released state {name} is not beside the checkout")
    return path


def real(name):
    if not (REAL / name).exists():
        pytest.skip(f"the public data set {name} is not beside the checkout")
    return REAL / name


def stand_in(rng, count, outliers=0.2, law=(0.7, 2.5), length=30, in_both=False):
    """Tracks like the track paper's, and their labels. `law` is the outlier clutter's."""
    labels = rng.integers(2, size=count)
    sign = 2.0 * labels[:, None] - 1
    is_odd = (rng.random(count) < outliers) & ((labels == 0) | in_both)
    noise = rng.normal(size=(count, length))
    return np.where(is_odd[:, None], law[1] * noise - sign * law[0], noise + 2.4 * sign), labels


def step(rng, before, after, shift=0.0, scale=1.0):
    return np.concatenate([rng.normal(size=before), rng.normal(shift, scale, after)])


def autoregression(rng, coefficient, length):
    """Stationary, with unit variance."""
    noise = rng.normal(size=length + 200)
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], noise)[200:]


def class_errors(result, start=0):
    errors, truth = result.errors[start:], result.truth[start:]
    return np.array([errors[truth == column].mean() for column in range(len(result.labels))])


def embeddings(rng, width=384, clusters=10):
    """Draws unit vectors in clusters, of which the first has a given share."""
    centres = rng.normal(0, 0.5, (clusters, width))

    def rows(share, size):
        shares = [share, *[(1 - share) / (clusters - 1)] * (clusters - 1)]
        points = centres[rng.choice(clusters, size, p=shares)] + rng.normal(size=(size, width))
        return points / np.linalg.norm(points, axis=1, keepdims=True)

    return rows


def real_tracks(name):
    """A file's tracks as arrays of (steps, features), and their labels from 0."""
    parts = pl.read_csv(real(name), infer_schema_length=None).partition_by("track")
    tracks = [part.drop("track", "label", "split", strict=False).to_numpy() for part in parts]
    return tracks, np.unique([part["label"][0] for part in parts], return_inverse=True)[1]


def split(tracks, labels, seed):
    """70% of the tracks and their labels, and then the others and theirs."""
    order = np.random.default_rng([seed, 8]).permutation(len(labels))
    train, test = np.split(order, [int(0.7 * len(order))])
    return [tracks[n] for n in train], labels[train], [tracks[n] for n in test], labels[test]


def offset_laws(classes):
    return {label: f"gaussian({label})" for label in range(classes)}


def offset_tracks(rng, count, classes, shift=0.0):
    """Each track has an offset of its own, which the likelihoods know nothing of."""
    drawn = cc.component("offset_tracks", classes=classes, tracks=count, shift=shift).draw(rng)
    return drawn.tracks.values.reshape(count, -1), drawn.labels


def benchmark(name, methods, **changes):
    """A benchmark that ships, with only the methods at these places."""
    study = tomllib.loads((BENCHMARKS / f"{name}.toml").read_text(encoding="utf-8")) | changes
    return compare(study | {"methods": [study["methods"][n] for n in methods]}, jobs=1, data=REAL)


def figures(scenario, seeds, metrics, **method):
    """The means of one method on one scenario, by name."""
    study = {"seeds": seeds, "scenarios": [scenario], "methods": [method], "metrics": metrics}
    result = compare(study, jobs=1)
    assert not result.failures
    return {name: result.summary[0][name].mean for name in result.summary[0]["counts"]}


def read_numbers(path, columns, options=None):
    """Whole columns of a file at once, as (rows, columns)."""
    table = Table(path, columns, options or Options())
    chunks = table.chunks([table.find(name) for name in columns], {})
    if not (parts := [chunk.numbers[chunk.is_whole] for chunk in chunks]):
        raise cc.ConformalError(f"{path} has no rows of data.")
    return np.concatenate(parts)
