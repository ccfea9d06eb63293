import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import conformal_core as cc
from conformal_core.inference.draws import uniforms
from tests.data import RATIOS, STAND_IN, real, stand_in


def test_a_score_beyond_three_calibration_tracks_gets_a_quarter():
    classifier = cc.TrackClassifier(RATIOS, "track_mean")
    classifier.run([[1], [2], [3]], [0, 0, 0])
    answer = classifier.predict("new", [9])
    assert answer.p_values == {0: 0.25, 1: 1.0}
    assert (answer.labels, answer.best, answer.confidence, answer.credibility) == (
        {0, 1},
        1,
        0.75,
        1,
    )
    assert classifier.needed == {0: 16, 1: 19}


@pytest.mark.parametrize("form", ["finite", "paper", "smoothed"])
def test_p_values_follow_the_definition_with_occasional_feedback(rng, form):
    ratios, labels = rng.integers(-5, 6, 400), rng.choice([0, 1, None], 400)
    result = cc.TrackClassifier(RATIOS, "track_mean", p_value=form).run(ratios[:, None], labels)
    draws = uniforms(cc.random_key(0, "tracks"), np.arange(800)).reshape(400, 2)
    for i in range(400):
        for label, sign in enumerate([1, -1]):
            bag, score = sign * ratios[:i][labels[:i] == label], sign * ratios[i]
            expected = {
                "finite": ((bag >= score).sum() + 1) / (len(bag) + 1),
                "paper": (bag >= score).mean() if len(bag) else 1,
                "smoothed": ((bag > score).sum() + draws[i, label] * ((bag == score).sum() + 1))
                / (len(bag) + 1),
            }
            assert result.p_values[i, label] == pytest.approx(expected[form])


def test_selective_labels_are_weighted_by_their_inverse_rate(rng):
    classifier, kinds, scores = cc.TrackClassifier(RATIOS, "track_mean"), [], []
    for number, ratio in enumerate(rng.normal(size=600)):
        answer = classifier.predict(number, [ratio])
        kinds.append((answer.best, min(len(answer.labels), 2)))
        if answer.best == 1 or number % 4 == 3:
            classifier.feedback(number, label := int(ratio > rng.normal()))
            scores.append((kinds[-1], label, ratio))
    weights = {
        kind: kinds.count(kind) / sum(row[0] == kind for row in scores) for kind, _, _ in scores
    }
    own = np.array([(weights[kind], ratio >= 0.3) for kind, label, ratio in scores if label == 0])
    miss = max(weight for (best, size), weight in weights.items() if best != 0 or not size)
    expected = (own[:, 0] @ own[:, 1] + miss) / (own[:, 0].sum() + miss)
    assert classifier.predict("new", [0.3]).p_values[0] == pytest.approx(expected)


def test_late_feedback_is_not_taken_for_selective(rng):
    (tracks, labels), classifier = stand_in(rng, 400), cc.TrackClassifier(STAND_IN, "s_tau")
    for number in range(400):
        classifier.predict(number, tracks[number])
        if number >= 150:
            classifier.feedback(number - 150, labels[number - 150])
    assert (classifier.saved()["labelling"]["weights"] == 1).all()


def test_anytime_answers_stop_at_the_first_look_that_leaves_one_label(rng):
    tracks, labels = rng.normal(size=(300, 12)), rng.integers(2, size=300)
    tracks += 0.6 * (2 * labels[:, None] - 1)
    result = cc.TrackClassifier(RATIOS, "anytime_s").run(tracks, labels, early=True)
    peaks = [np.maximum.accumulate(sign * tracks.cumsum(axis=1), axis=1) for sign in (1, -1)]
    for i in range(300):
        bags = [peak[:i, -1][labels[:i] == y] for y, peak in enumerate(peaks)]
        p = np.array(
            [
                ((bag[:, None] >= peak[i]).sum(0) + 1) / (len(bag) + 1)
                for bag, peak in zip(bags, peaks, strict=True)
            ]
        )
        stop = np.append((p > 0.05).sum(axis=0)[:-1] <= 1, True).argmax()
        assert result.measurements[i] == stop + 1
        np.testing.assert_allclose(result.p_values[i], p[:, stop])


@given(
    st.lists(st.integers(0, 300), max_size=5),
    st.sampled_from(["adaptive", "extended_s"]),
    st.integers(0, 9),
)
def test_any_chunking_gives_identical_results(cuts, measure, seed):
    rng = np.random.default_rng(seed)
    tracks, labels = stand_in(rng, 300, length=5)
    labels = np.where(rng.random(300) < 0.8, labels, None)
    whole, pieces = (cc.TrackClassifier(STAND_IN, measure, p_value="smoothed") for _ in range(2))
    parts = zip(np.split(tracks, sorted(cuts)), np.split(labels, sorted(cuts)), strict=True)
    joined = np.concatenate([pieces.run(*part).p_values for part in parts])
    np.testing.assert_array_equal(joined, whole.run(tracks, labels).p_values)


@pytest.mark.parametrize("measure", ["adaptive", "extended_s", "track_mean"])
def test_batch_single_and_live_use_agree(rng, measure):
    tracks, labels = stand_in(rng, 200, length=4)
    batch, single, live = (cc.TrackClassifier(STAND_IN, measure, audit=0.3) for _ in range(3))
    result = batch.run(tracks, labels, early=True)
    for number, (track, label) in enumerate(zip(tracks, labels, strict=True)):
        assert single.predict(number, track, early=True) == result[number]
        looks = [live.observe(number, part) for part in (track[0], track[1:3], track[3])]
        assert live.end(number) == result[number]
        assert all(look == result[number] for look in looks if look.decided)
        single.feedback(number, label), live.feedback(number, label)
    assert live.pending == [] and not live.saved()["open"]["ids"]


@pytest.mark.parametrize("names", [(7, 30), ("bird", "drone"), (False, True), (("a", 1), ("b", 0))])
def test_the_labels_names_make_no_difference(rng, names):
    tracks, labels = stand_in(rng, 300)
    renamed = cc.TrackClassifier({names[1]: STAND_IN[1], names[0]: STAND_IN[0]})
    result = renamed.run(tracks, [names[label] for label in labels])
    assert result.labels == list(names)
    np.testing.assert_array_equal(
        result.p_values, cc.TrackClassifier(STAND_IN).run(tracks, labels).p_values
    )


def test_every_shape_of_tracks_gives_one_result(rng):
    tracks, labels = stand_in(rng, 150, length=3)
    expected = cc.TrackClassifier(STAND_IN).run(tracks, labels).p_values
    interleaved = {
        "track": np.tile(np.arange(150), 3),
        "label": np.tile(labels, 3),
        "x": tracks.T.ravel(),
    }
    forms = [
        (form, labels)
        for form in (tracks.tolist(), list(tracks), tracks[:, :, None], np.asfortranarray(tracks))
    ]
    forms += [
        (pd.DataFrame(tracks), pd.Series(labels)),
        ([*map(pl.Series, tracks)], pl.Series(labels)),
    ]
    for form in [
        *forms,
        (interleaved,),
        (pd.DataFrame(interleaved),),
        (pl.DataFrame(interleaved),),
    ]:
        np.testing.assert_array_equal(cc.TrackClassifier(STAND_IN).run(*form).p_values, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1], []], [0, 0]), "track 1 has no measurements"),
        (([[1], [1, 2, np.nan, 3]], [0, 0]), "track 1, position 2"),
        (([[1], [1, "x"]], [0, 0]), "track 1, position 1"),
        (([[1], [2]], [0, 5]), "position 1: the label 5"),
        (([[1], [2]], [0]), "Expected 2 labels"),
        ((cc.Tracks(np.zeros(6), np.array([0, 3, 99])),), "offsets must rise"),
        (([1, 2], [0, 0]), "Expected tracks"),
        (([[[1, 2], [3, 4]]], [0]), "takes 1 features, not 2"),
        (({"track": [1, 1], "label": [0, 1], "x": [1, 2]},), "track 1 has two labels"),
    ],
)
def test_bad_tracks_are_named_and_change_nothing(arguments, message):
    classifier = cc.TrackClassifier(STAND_IN)
    with pytest.raises(cc.ConformalError, match=message):
        classifier.run(*arguments)
    assert classifier.saved()["tracks"] == classifier.saved()["refitting"]["labelled"] == 0


def test_a_batch_that_fails_at_a_refit_is_not_counted(rng, monkeypatch):
    tracks, labels = stand_in(rng, 400)
    classifier = cc.TrackClassifier(STAND_IN)
    classifier.run(tracks[:50], labels[:50])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            type(classifier.measure), "fit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        classifier.run(-tracks, labels)
    expected = cc.TrackClassifier(STAND_IN).run(tracks, labels).p_values[50:]
    np.testing.assert_array_equal(classifier.run(tracks[50:], labels[50:]).p_values, expected)


def test_a_track_too_short_for_its_score_gets_every_label_and_joins_no_calibration():
    classifier = cc.TrackClassifier(RATIOS, "extended_s")
    result = classifier.run([[9], [9, 1], [0.1, 0.1]], [1, 1, 1])
    assert result.decided.tolist() == [False, True, False]
    assert result.best == [1, 1, 1]
    assert result.sets.all() and classifier.needed[1] == 18
    assert classifier.run([], []).sets.shape == (0, 2)


@pytest.mark.parametrize("measure", ["s_tau", "adaptive", "track_mean"])
def test_zero_density_under_one_class_or_both_is_defined(rng, measure):
    laws = {"low": "almost_uniform(1)", "high": "exponential"}
    labels = rng.choice(list(laws), 300)
    tracks = np.where(
        labels[:, None] == "low", rng.random((300, 4)), rng.exponential(size=(300, 4))
    )
    tracks[::7, 0] = -1
    classifier = cc.TrackClassifier(laws, measure)
    assert np.isfinite(classifier.run(tracks, labels).p_values).all()
    assert classifier.predict("far", [5, 6]).best == "high"


def test_feedback_for_an_unknown_forgotten_or_labelled_track_is_refused():
    classifier = cc.TrackClassifier(STAND_IN, max_pending=2)
    for name in "abc":
        classifier.predict(name, [1.0])
    classifier.feedback("c", 1)
    for name in "a", "c", "z":
        with pytest.raises(cc.ConformalError, match="awaits no feedback"):
            classifier.feedback(name, 1)
    with pytest.raises(cc.ConformalError, match="not one of"):
        classifier.feedback("b", 9)
    with pytest.raises(cc.ConformalError, match="in use"):
        classifier.predict("b", [2.0])
    assert (classifier.pending, classifier.needed[1]) == (["b"], 18)


def test_thresholds_give_the_sets(rng):
    classifier = cc.TrackClassifier(STAND_IN, "s_tau")
    classifier.run(*stand_in(rng, 1000))
    (a, b), result = classifier.thresholds, classifier.run(stand_in(rng, 1000)[0])
    np.testing.assert_array_equal(
        result.sets, np.column_stack([result.scores[:, 0] <= a, result.scores[:, 0] >= b])
    )


@pytest.mark.parametrize(
    "likelihood", ["multivariate_gaussian", "gaussian_mixture", "kernel_density", "classifier"]
)
def test_training_copes_with_a_constant_feature_and_keeps_its_tracks_apart(rng, likelihood):
    labels = np.array(["a", "b", "c"] * 200)
    tracks = rng.normal(2.0 * np.tile([0, 1, 2], 200)[:, None, None], size=(600, 5, 3))
    tracks[:, :, 2] = 4
    classifier = cc.TrackClassifier.train(tracks[:300], labels[:300], likelihood, ids=range(300))
    result = classifier.run(tracks[300:], labels[300:])
    assert result.errors.mean() < 0.09 and result.sets.sum(axis=1).mean() < 1.1
    with pytest.raises(cc.ConformalError, match="used in training"):
        classifier.predict(7, tracks[7])


def test_features_are_matched_by_name(rng):
    table = pd.DataFrame({"track": np.arange(400), "label": np.arange(400) % 2})
    table = table.assign(a=rng.normal(3 * table.label), b=rng.normal(-3 * table.label))
    classifier = cc.TrackClassifier.train(table[:200])
    assert classifier.run(table[200:][["b", "a", "track", "label"]]).errors.mean() < 0.12
    with pytest.raises(cc.ConformalError, match="Expected the columns"):
        classifier.run(table[200:].rename(columns={"a": "c"}))


def test_a_live_track_of_the_wrong_width_is_refused_at_once():
    with pytest.raises(cc.ConformalError, match="expected 1 features"):
        cc.TrackClassifier(STAND_IN, "track_mean").observe("a", [[1, 2], [3, 4]])


def test_nine_speakers_are_told_apart(rng):
    table = pd.read_csv(real("japanese_vowels.csv"))
    train, test = (table[table.split == name].drop(columns="split") for name in ("train", "test"))
    test = test.set_index("track").loc[rng.permutation(test.track.unique())].reset_index()
    result = cc.TrackClassifier.train(train, taxonomy="pooled").run(test)
    assert abs(result.errors.mean() - 0.05) < 0.025
    assert result.sets.sum(axis=1).mean() <= 1.1


def test_a_result_gives_rates_with_wilsons_intervals_a_line_and_a_figure(rng):
    tracks, labels = stand_in(rng, 500)
    classifier = cc.TrackClassifier(STAND_IN, "s_tau")
    result, limits = classifier.run(pd.DataFrame(tracks), labels), classifier.thresholds
    classifier.run(-tracks, labels)
    own = result.by_class()[0]
    wilson = stats.binomtest(result.errors[labels == 0].sum(), own.tracks).proportion_ci(
        0.95, "wilson"
    )
    assert own.error.interval == pytest.approx(tuple(wilson), abs=1e-4)
    assert tuple(result.summary()["thresholds"].values()) == limits
    assert repr(result).startswith(f"<TrackResult: 500 tracks, {result.errors.mean():.1%} error")
    assert result.to_frame().best.tolist() == result.best
    assert len(result.plot().axes) == 4


def test_training_twice_with_one_seed_gives_the_same_sets(rng):
    tracks, labels = stand_in(rng, 120, length=3)
    forest = cc.component("classifier", estimator=RandomForestClassifier(5))
    first, second = (cc.TrackClassifier.train(tracks, labels, forest, seed=3) for _ in range(2))
    np.testing.assert_array_equal(first.run(tracks).scores, second.run(tracks).scores)


def test_an_estimator_gets_the_users_labels_and_names(rng):
    table = pd.DataFrame({"track": np.arange(600) // 2, "label": np.repeat(["ant", "bee"], 300)})
    table = table.assign(noise=rng.normal(size=600), size=rng.normal(4.0 * (table.label == "bee")))
    columns = ColumnTransformer([("only", "passthrough", ["size"])])
    weighted = make_pipeline(columns, LogisticRegression(class_weight={"ant": 1, "bee": 3}))

    class ArraysOnly(LogisticRegression):
        def fit(self, rows, labels):
            return super().fit(rows[:, :], labels + 0)

    for estimator in weighted, ArraysOnly():
        classifier = cc.TrackClassifier.train(
            table, likelihood=cc.component("classifier", estimator=estimator)
        )
        assert classifier.run([[[0, 0]] * 2, [[0, 4]] * 2]).best == ["ant", "bee"]


def test_an_anytime_measure_needs_only_its_evidence(rng):
    class Running(cc.AnytimeMeasure):
        def evidence(self, tracks, label):
            return tracks.running_log_ratio(label)

    tracks, labels = stand_in(rng, 100)
    ours, built_in = (
        cc.TrackClassifier(STAND_IN, m).run(tracks, labels) for m in (Running(), "anytime_s")
    )
    np.testing.assert_array_equal(ours.p_values, built_in.p_values)


def test_a_live_track_is_not_answered_before_its_category_is_known(rng):
    """Short tracks score low and long ones high, so a long one's start looks like an outlier."""
    classifier = cc.TrackClassifier(RATIOS, "anytime_s", "combined([label, length_band([3])])")
    classifier.run([[-1.0]] * 30 + [[5.0, 0, 0]] * 30, [0] * 60)
    assert classifier.observe("long", 4.0).labels == {0, 1}
    classifier.observe("long", [0.0, 0.0])
    assert 0 in classifier.end("long").labels


def test_a_dropped_label_never_comes_back():
    laws = {label: f"gaussian({label})" for label in range(3)}
    classifier = cc.TrackClassifier(laws, "anytime_s")
    classifier.run([[0.0]] * 30, [0] * 30)
    assert classifier.observe("live", 1.5).labels == {1, 2}
    classifier.run([[9.0]] * 30, [0] * 30)  # against these its score is nothing unusual
    assert classifier.observe("live", 1.5).labels == classifier.end("live").labels == {1, 2}


@pytest.mark.parametrize("policy", ["auto", "blind", "by_answer"])
@pytest.mark.parametrize("score", [-0.4, 0.3])
def test_each_labelling_policy_gives_its_own_p_value(rng, policy, score):
    classifier, kinds, rows = cc.TrackClassifier(RATIOS, "track_mean", labelling=policy), [], []
    for number, ratio in enumerate(rng.normal(size=900)):
        answer = classifier.predict(number, [ratio])
        kinds.append((answer.best, min(len(answer.labels), 2)))
        if number == 899 or rng.random() < (0.8 if answer.best == 1 else 0.2):
            classifier.feedback(number, label := int(ratio > rng.normal()))
            rows.append((kinds[-1], label, ratio))
    weights = {kind: kinds.count(kind) / sum(row[0] == kind for row in rows) for kind, _, _ in rows}
    for label, sign in enumerate([1, -1]):
        own = np.array([(weights[k], sign * x >= sign * score) for k, y, x in rows if y == label])
        miss = max(weight for (best, size), weight in weights.items() if best != label or not size)
        plain = (own[:, 1].sum() + 1) / (len(own) + 1)
        weighted = (own[:, 0] @ own[:, 1] + miss) / (own[:, 0].sum() + miss)
        expected = {"auto": max(plain, weighted), "blind": plain, "by_answer": weighted}[policy]
        assert abs(plain - weighted) > 0.002
        assert classifier.predict(("new", label), [score]).p_values[label] == pytest.approx(
            expected
        )


def test_an_undecided_track_leaves_the_p_values_as_they_were():
    plain, mixed = (cc.TrackClassifier(RATIOS, "s_tau") for _ in range(2))
    plain.run([[-5], [-6], [9]], [0] * 3)
    result = mixed.run([[-5], [0.1], [0.2], [-6], [9]], [0] * 5)
    assert result.p_values[-1, 0] == 1 / 3
    assert mixed.predict("a", [-5.5]).p_values == plain.predict("a", [-5.5]).p_values


class Shifted(cc.NonconformityMeasure):
    """Its fit moves every score, and it stops at the first measurement until then."""

    stops_early = True
    fewest_tracks = 0

    def __init__(self, is_fitted=False):
        self.is_fitted = is_fitted

    def score(self, tracks, label):
        used = np.minimum(tracks.lengths, 1 + self.is_fitted)
        values = tracks.values[tracks.offsets[:-1] + used - 1] + 100 * self.is_fitted
        return cc.Scores(values, used, used == 1 + self.is_fitted)

    def fit(self, tracks, labels):
        return Shifted(True)


def test_a_refit_scores_the_calibration_afresh_and_leaves_enough_of_it(rng):
    classifier = cc.TrackClassifier(RATIOS, Shifted(), epsilon=0.03)
    classifier.run(rng.normal(size=(80, 2)), [0] * 80)
    scores = classifier.saved()["calibration"]["scores"]
    assert (scores > 90).all()
    assert len(scores) == 2 * 33


def test_a_pending_track_keeps_what_a_later_fit_or_its_category_needs(rng):
    classifier = cc.TrackClassifier(RATIOS, Shifted())
    classifier.predict("early", [0.0, 7.0])
    classifier.run(rng.normal(size=(80, 2)), [0] * 80)
    classifier.feedback("early", 0)
    assert classifier.saved()["calibration"]["scores"][-1] == 107
    banded = cc.TrackClassifier(RATIOS, "anytime_s(horizon=2)", "length_band([4])", epsilon=0.4)
    banded.predict("long", [1.0] * 5)
    banded.feedback("long", 0)
    assert banded.needed == {1: 1}
