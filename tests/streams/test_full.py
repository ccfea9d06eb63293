"""Full conformal measures, whose scores depend on the whole bag."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from online_cp import ConformalNearestNeighboursClassifier
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import conformal_core as cc
from conformal_core.inference.draws import uniforms

RATIO = "nearest_neighbour_ratio"


class FromTheMean(cc.FullMeasure):
    def score(self, tracks, label):
        return np.abs(tracks.values - tracks.values.mean())


def blobs(rng, count, gap=3.0):
    labels = rng.integers(2, size=count)
    return rng.normal(gap * labels[:, None], size=(count, 3)), labels


def test_p_values_are_online_cps_on_digits():
    rows, labels = (part[:400] for part in load_digits(return_X_y=True))
    ours = cc.Monitor(RATIO, restart=False).run(rows, labels).p_values
    draws = iter(uniforms(cc.random_key(0, "stream"), np.arange(400)))
    peer, theirs = ConformalNearestNeighboursClassifier(), []
    peer.rnd_gen = type("SameDraws", (), {"uniform": lambda *_: next(draws)})()
    for row, label in zip(rows, labels, strict=True):
        theirs.append(peer.compute_p_value(row, label))
        peer.learn_one(row, label)
    assert ours == pytest.approx(theirs, abs=1e-12)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.booleans()), min_size=1))
def test_the_ratio_is_as_defined(members):
    table = np.array(members, float)
    rows, labels = table[:, :2].copy(), table[:, 2]
    distances = cdist(rows, rows) + np.diag([np.inf] * len(rows))
    is_same = labels == labels[:, None]
    same, other = (np.where(mask, distances, np.inf).min(axis=1) for mask in (is_same, ~is_same))
    with np.errstate(all="ignore"):
        expected = np.where(np.isnan(same / other), np.inf, same / other)
    assert cc.resolve(RATIO).score(cc.Tracks(rows, labels=labels), 0) == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"memory": 64}, {"taxonomy": "label"}, {"measure": FromTheMean(), "memory": 64}]
)
def test_p_values_are_uniform_and_independent_on_exchangeable_rows(rng, options):
    found = []
    for seed in range(30):
        rows, labels = blobs(rng, 200, 1.0)
        rows = rows[:, 0] if "measure" in options else rows.round()
        monitor = cc.Monitor(**{"measure": RATIO, "seed": seed, "restart": False} | options)
        found.append(monitor.run(rows, labels).p_values)
    p = np.ravel(found)
    assert stats.kstest(p, "uniform").pvalue > 0.01
    assert abs(np.corrcoef(p[1:], p[:-1])[0, 1]) < 0.04


def test_ranking_within_labels_is_blind_to_their_shares(rng):
    labels = rng.random(600) < np.where(np.arange(600) < 400, 0.1, 0.9)
    values = rng.normal(10 * labels)
    assert cc.Monitor(FromTheMean(), taxonomy="pooled").run(values, labels).alarms
    monitor = cc.Monitor(FromTheMean(), taxonomy="label", restart=False)
    assert abs(monitor.run(values, labels).p_values[400:500].mean() - 0.5) < 0.15


def test_labels_that_stop_following_their_rows_raise_one_alarm(rng):
    parts = zip(blobs(rng, 400), blobs(rng, 600, 0.0), strict=True)
    rows, labels = map(np.concatenate, parts)
    (alarm,) = cc.Monitor(RATIO).run(rows, np.array(["cat", "dog"])[labels]).alarms
    assert alarm.kind == "level_up" and abs(alarm.change - 400) < 10 and alarm.index < 440


@pytest.mark.parametrize("is_trained", [False, True])
def test_chunks_and_saving_change_nothing(rng, tmp_path, is_trained):
    rows, labels = map(np.concatenate, zip(blobs(rng, 300), blobs(rng, 400, 0.0), strict=True))
    train = dict(zip(("train", "train_labels"), blobs(rng, 100), strict=True)) if is_trained else {}
    whole, monitor = (cc.Monitor(RATIO, memory=256, **train) for _ in range(2))
    expected, alarms, p_values = whole.run(rows, labels), [], []
    for part in np.split(np.arange(700), [1, 2, 150, 305, 330, 500]):
        trace = monitor.run(rows[part], labels[part])
        alarms, p_values = alarms + trace.alarms, [*p_values, *trace.p_values]
        monitor.save(tmp_path / "state")
        monitor = cc.load(tmp_path / "state")
    assert alarms == expected.alarms != [] and p_values == expected.p_values.tolist()
    assert monitor.status == whole.status


def test_training_rows_open_the_bag_and_tell_drift_from_recovery(rng):
    rows, labels = blobs(rng, 300)
    monitor = cc.Monitor(RATIO, train=rows, train_labels=labels)
    assert monitor.run(*blobs(rng, 400, 0.0)).alarms[0].index < 40 and monitor.drifted
    monitor.run(*blobs(rng, 1500))
    assert not monitor.drifted


@pytest.mark.parametrize("later", [None, ["0", "1"]])
def test_labels_of_another_kind_are_refused(rng, later):
    (monitor := cc.Monitor(RATIO)).run(*blobs(rng, 20))
    with pytest.raises(cc.ConformalError, match="labels of one kind"):
        monitor.run(blobs(rng, 2)[0], later)
    assert monitor.rows == 20
