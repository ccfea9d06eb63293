"""Learning from prefixes, users' own models, and the containers that tracks come in."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from crepes import ConformalClassifier
from crepes.extras import hinge
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import conformal_core as cc
from conformal_core.inference.draws import uniforms
from conformal_plugins.measures import misfit, prefix_features, prefix_models
from tests.data import real_tracks, split


def shapes(rng, count, length=30, features=()):
    """A bump comes early or late, so the order of the measurements alone tells them apart."""
    labels = rng.integers(2, size=count)
    bumps = 3.0 * (np.abs(np.arange(length) / length - 0.2 - 0.5 * labels[:, None]) < 0.1)
    return rng.normal(
        bumps.reshape(count, length, *[1] * len(features)), size=(count, length, *features)
    ), labels


@pytest.mark.parametrize(
    ("name", "seeds", "size", "share"),
    [
        ("italy_power.csv", 1, 1.02, 0.45),
        ("gun_point.csv", 8, 1.05, 0.28),
        ("osu_leaf.csv", 1, 2, 0.9),
        ("japanese_vowels.csv", 1, 1.07, 0.35),
    ],
)
def test_real_shapes_are_told_apart_early(name, seeds, size, share):
    figures, data = [], real_tracks(name)
    for seed in range(seeds):
        train, labels, test, truth = split(*data, seed)
        result = cc.TrackClassifier.train(train, labels, epsilon=0.1, seed=seed).run(
            test, truth, early=True
        )
        figures.append(
            [
                result.errors.mean(),
                result.sizes.clip(1).mean(),
                result.measurements.sum() / sum(map(len, test)),
            ]
        )
    assert (np.mean(figures, axis=0) <= [0.16, size, share]).all()


def test_the_default_errs_within_epsilon_on_noise(rng):
    """Its kernels could fit any labels, so a leak of calibration tracks would show."""
    errors = []
    for seed in range(12):
        tracks, labels = rng.normal(size=(400, 4)), rng.integers(2, size=400)
        tracks[:, 0] += labels
        classifier = cc.TrackClassifier.train(tracks[:150], labels[:150], epsilon=0.1, seed=seed)
        errors.append(
            1 - classifier.run(tracks[150:], early=True).sets[np.arange(250), labels[150:]].mean()
        )
    assert 0.06 < np.mean(errors) < 0.13


def test_ragged_tracks_agree_in_batches_live_and_after_a_save(rng, tmp_path):
    tracks, labels = shapes(rng, 230, features=(2,))
    tracks = [track[: rng.integers(1, 31)] for track in tracks]
    cc.TrackClassifier.train(tracks[:200], labels[:200], epsilon=0.1).save(tmp_path / "state")
    batch, single = (cc.load(tmp_path / "state") for _ in range(2))
    early, whole = batch.run(tracks[200:], early=True), batch.run(tracks[200:])
    for number, track in enumerate(tracks[200:]):
        assert single.predict(("whole", number), track) == whole[number]
        for measurement in track:
            single.observe(number, measurement)
        assert single.end(number) == early[number]


class Series(BaseEstimator):
    """As aeon's classifiers do, it takes (tracks, features, steps), and refuses short ones."""

    __module__ = "aeon.classification"

    def fit(self, series, labels):
        if series.shape[1:2] != (1,) or series.shape[2] < 9:
            raise ValueError("too short")
        self.inner_ = LogisticRegression().fit(series[:, 0], labels)
        return self

    def predict_proba(self, series):
        return self.inner_.predict_proba(series[:, 0])


@pytest.mark.parametrize("estimator", [ExtraTreesClassifier(20), RidgeClassifier(), Series()])
def test_any_estimator_can_take_the_defaults_place(rng, estimator, tmp_path):
    tracks, labels = shapes(rng, 500)
    classifier = cc.TrackClassifier.train(
        tracks[:300], np.array(["a", "b"])[labels[:300]], estimator
    )
    classifier.save(tmp_path / "state")
    result = cc.load(tmp_path / "state", [classifier.measure.estimators]).run(
        tracks[300:], early=True
    )
    assert result.sets[np.arange(200), labels[300:]].mean() > 0.88 and result.sizes.mean() < 1.1
    assert result.measurements.mean() < 20


def test_training_fits_a_learning_measure_and_later_fits_wait_for_every_class(rng):
    fits = []

    class Counting(cc.NonconformityMeasure):
        def score(self, tracks, label):
            return tracks.total_log_ratio(label)

        def fit(self, tracks, labels):
            fits.append(np.bincount(labels, minlength=2).min())
            return Counting()

    cc.TrackClassifier.train(*shapes(rng, 200), "gaussian", measure=Counting())
    assert len(fits) == 1
    cc.TrackClassifier({0: "gaussian", 1: "gaussian(1)"}, Counting()).run(
        rng.normal(size=(900, 2)), (rng.random(900) < 0.1) * 1
    )
    assert len(fits) > 1 and min(fits) >= 10


def test_training_on_few_tracks_calibrates_if_it_can_and_else_says_what_it_needs(rng):
    labels = np.arange(100) % 2
    tracks = rng.normal(3 * labels[:, None], size=(100, 4))
    assert (cc.TrackClassifier.train(tracks, labels).run(tracks).sizes == 1).mean() > 0.8
    assert (
        cc.TrackClassifier.train(tracks[:40], labels[:40]).caveats[0].startswith("0 needs 12 more")
    )


def test_each_layout_gives_one_result_and_a_doubtful_one_is_named(rng):
    tracks, labels = shapes(rng, 120, 12, (3,))
    expected = cc.TrackClassifier.train(tracks, labels, epsilon=0.1)
    turned, p_values = tracks.swapaxes(1, 2), expected.run(tracks).p_values
    with pytest.warns(UserWarning, match='3 steps of 12 features.*"channels_first"'):
        cc.TrackClassifier.train(turned, labels)
    stated = cc.TrackClassifier.train(turned, labels, epsilon=0.1, layout="channels_first")
    np.testing.assert_array_equal(stated.run(turned).p_values, p_values)
    assert stated.predict("one", turned[0]) == expected.predict("one", tracks[0])
    nested = pd.DataFrame([[pd.Series(channel) for channel in track] for track in turned])
    stacked = pd.DataFrame(
        tracks.reshape(-1, 3), pd.MultiIndex.from_product([range(120), range(12)])
    )
    for form in turned, list(turned), nested, stacked:
        np.testing.assert_array_equal(expected.run(form).p_values, p_values)
    ragged = [track[:, : 6 + number % 5] for number, track in enumerate(turned)]
    assert cc.TrackClassifier.train(ragged, labels).run(ragged).measurements.max() == 10


def test_plain_rows_are_tracks_of_one():
    table = load_digits(as_frame=True).frame.sample(900, random_state=0)
    train, test = table[:700], table[700:]
    with pytest.warns(UserWarning, match='layout="rows"'):
        cc.TrackClassifier.train(train[:60].drop(columns="target"), train.target[:60], "gaussian")
    by_name = cc.TrackClassifier.train(train, "target", layout="rows").run(
        test[test.columns[::-1]], "target"
    )
    arrays = cc.TrackClassifier.train(train.to_numpy()[:, :-1], train.target, layout="rows")
    np.testing.assert_array_equal(
        arrays.run(test.to_numpy()[:, :-1], test.target).sets, by_name.sets
    )
    assert by_name.errors.mean() < 0.09 and by_name.sizes.mean() < 1.15


@pytest.fixture
def chances(rng):
    """Rounded, so that many tie, with labels drawn from them."""
    rows = rng.multinomial(20, rng.dirichlet([0.5] * 4, 600)) / 20
    return rows, (rng.random((600, 1)) > rows.cumsum(axis=1)[:, :-1]).sum(axis=1)


def test_lac_gives_crepes_p_values(chances):
    rows, labels = chances
    classifier = cc.TrackClassifier.from_probabilities(range(4), measure="lac", taxonomy="pooled")
    classifier.run(rows[:400], labels[:400])
    theirs = ConformalClassifier().fit(hinge(rows[:400], np.arange(4), labels[:400]))
    np.testing.assert_allclose(
        classifier.run(rows[400:]).p_values, theirs.predict_p(hinge(rows[400:]), smoothing=False)
    )


@pytest.mark.parametrize(("measure", "penalty"), [("aps", 0), ("raps(0.1, 2)", 0.1)])
def test_aps_and_raps_follow_their_definitions_with_seeded_draws(chances, measure, penalty):
    rows, labels = chances
    classifier = cc.TrackClassifier.from_probabilities(range(4), measure=measure, seed=3)
    results = [classifier.run(rows[part], labels[part]) for part in (slice(250), slice(250, None))]
    order = np.argsort(-rows, axis=1, kind="stable")
    ranks, draws = order.argsort(axis=1), uniforms(cc.random_key(3, "draws"), np.arange(600))
    through = np.take_along_axis(np.take_along_axis(rows, order, 1).cumsum(axis=1), ranks, 1)
    expected = through - (1 - draws[:, None]) * rows + penalty * np.maximum(ranks - 1, 0)
    np.testing.assert_allclose(np.vstack([one.scores for one in results]), expected, atol=1e-8)
    assert 0.02 < results[1].errors.mean() < 0.08


def test_probabilities_of_measurements_and_of_prefixes_agree(rng):
    labels = rng.integers(3, size=300)
    logs = -0.5 * (rng.normal(labels[:, None], size=(300, 5))[..., None] - np.arange(3)) ** 2
    results = []
    for prefix, odds in (False, np.exp(logs)), (True, np.exp(logs.cumsum(axis=1))):
        classifier = cc.TrackClassifier.from_probabilities(
            [2, 1, 0], prefix=prefix, measure="anytime_s"
        )
        results.append(
            classifier.run((odds / odds.sum(axis=2, keepdims=True))[..., ::-1], labels, early=True)
        )
    np.testing.assert_array_equal(results[0].sets, results[1].sets)
    assert np.mean(results[0].best == labels) > 0.7
    with pytest.raises(cc.ConformalError, match="is not a probability"):
        classifier.run(logs)


def test_the_command_takes_probabilities_and_answers_early(conformal, chances):
    rows, labels = chances
    table = pl.DataFrame(rows, schema=[*"abcd"]).with_columns(label=labels)
    (
        table.write_csv("rows.csv"),
        table.with_row_index("track").select(pl.all().repeat_by(3).explode()).write_csv("long.csv"),
    )
    options = [word for n, name in enumerate("abcd") for word in ("--probability", f"{n}={name}")]
    expected = cc.TrackClassifier.from_probabilities(range(4), measure="aps").run(rows, labels)
    for file in ["rows.csv"], ["long.csv", "--prefix"]:
        document = conformal("classify", *file, *options, "--measure", "aps", "--json").json
        assert document["set_size"] == expected.sizes.mean()
    used = [
        conformal("classify", "long.csv", *options, *flag, "--json").json["measurements"]
        for flag in ([], ["--early"])
    ]
    assert used[1] < used[0] == 3


def test_outlines_and_filters_follow_their_definitions(rng):
    rows, offsets = rng.normal(size=(70, 2)), np.array([0, 30, 70])
    (outline,) = prefix_features.outlines(rows, offsets[1:2], np.array([10]), 4)
    own = rows[30:40]
    summary = [
        own.mean(0),
        own.std(0),
        np.abs(np.diff(own, axis=0)).sum(0) / 10,
        own.min(0) / 2,
        own.max(0) / 2,
    ]
    np.testing.assert_allclose(
        outline, [*own.repeat(4, axis=0).reshape(4, 10, 2).mean(axis=1), *summary]
    )
    filters = prefix_features.random_filters(rows, offsets, rng)
    found = prefix_features.shares(rows, offsets, filters, np.array([20, 35]))
    for number, (dilation, *taps) in enumerate(filters[:40, :10]):
        spaced = np.zeros(8 * int(dilation) + 1)
        spaced[:: int(dilation)] = taps
        outputs = np.correlate(rows[30:65] @ filters[number, 13:], spaced)
        expected = (outputs[:, None] > filters[number, 10:13]).mean(axis=0)
        np.testing.assert_allclose(found[1, 1, 3 * number : 3 * number + 3], expected)
    np.testing.assert_allclose(
        prefix_features.distances(own, rows), np.linalg.norm(own[:, None] - rows, axis=2)
    )
    np.testing.assert_allclose(prefix_features.products(own, rows), own @ rows.T)


def test_a_ridges_scores_leave_each_track_out(rng, monkeypatch):
    monkeypatch.setattr(prefix_models, "RIDGES", [0.5])
    points, targets = rng.normal(size=(20, 5)), rng.normal(size=(20, 2))
    kernel = points @ points.T
    expected = kernel[0, 1:] @ np.linalg.solve(kernel[1:, 1:] + 0.5 * np.eye(19), targets[1:])
    np.testing.assert_allclose(prefix_models._ridge(kernel, targets)[1][0], expected)


def test_oddness_is_the_mean_shortfall_less_the_fence(rng):
    tracks = cc.Tracks(rng.normal(0, 4, 40), np.array([0, 15, 40]), (cc.resolve("gaussian"),) * 2)
    counts = tracks.accumulate(np.ones(40))
    means = tracks.accumulate(np.log1p(tracks.values**2 / 2 + np.log(2 * np.pi) / 2)) / counts
    found = misfit.oddness(tracks, np.array([0, 2.5, 1.5]))
    np.testing.assert_allclose(found, means - 1.5 - 1 / np.sqrt(counts))


def test_an_estimators_class_is_told_from_an_instance(rng):
    with pytest.raises(cc.ConformalError, match=r"is a class.*LogisticRegression\(\)"):
        cc.TrackClassifier.train(*shapes(rng, 60), LogisticRegression)


@pytest.mark.parametrize("model", [LogisticRegression(), "classifier"])
def test_an_estimator_that_the_tracks_have_drifted_from_is_a_caveat(rng, model):
    labels = rng.integers(2, size=600)
    tracks = rng.normal(1.5 * labels[:, None], size=(600, 3))
    classifier = cc.TrackClassifier.train(tracks, labels, model)
    assert not classifier.caveats
    result = classifier.run(tracks + 3, labels)
    assert result.alarms and "Train again" in result.caveats[-1] and not result.withheld
