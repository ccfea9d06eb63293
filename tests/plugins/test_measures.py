import math

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import conformal_core as cc
from conformal_plugins.measures import track_mixture
from tests.data import RATIOS, STAND_IN, class_errors, real, stand_in

A, B = math.log(0.1 / 0.98), math.log(0.9 / 0.02)  # for alpha = 0.02 and beta = 0.1


def batch(tracks, laws=RATIOS):
    offsets = np.cumsum([0, *map(len, tracks)])
    return cc.Tracks(np.concatenate(tracks), offsets, tuple(map(cc.resolve, laws.values())))


@pytest.fixture
def tracks(rng):
    return [rng.normal(0, 2, length) for length in rng.integers(1, 15, 300)]


@pytest.mark.parametrize(
    ("spec", "d", "c", "clip"),
    [
        ("s_tau(0.02, 0.1)", 0, 0, 99),
        ("extended_s(0.02, 0.1, d=2, c=3)", 2, 3, 99),
        ("clipped_sprt(0.02, 0.1, 1.5)", 0, 0, 1.5),
    ],
)
def test_stopped_scores_follow_the_papers_equations(tracks, spec, d, c, clip):
    for_0, for_1 = (cc.resolve(spec).score(batch(tracks), label) for label in (0, 1))
    for i, track in enumerate(tracks):
        sums = track.clip(-clip, clip).cumsum()
        tau = np.append((sums <= A) | (sums >= B), True).argmax()
        assert for_0.decided[i] == (tau + d < len(track))
        if for_0.decided[i]:
            assert (
                for_0.values[i]
                == -for_1.values[i]
                == pytest.approx(sums[tau + d] + c * np.sign(sums[tau]))
            )
            assert for_0.measurements[i] == tau + d + 1


def test_extended_s_orders_by_side_of_exit_first_and_stays_out_of_the_gap(tracks):
    default, far = (
        cc.resolve(f"extended_s(0.02, 0.1, 3, {c})").score(batch(tracks), 0) for c in (None, 1000)
    )
    scores = default.values[default.decided]
    np.testing.assert_array_equal(scores.argsort(), far.values[far.decided].argsort())
    assert ((scores <= A) | (scores >= B)).all()


def test_with_three_labels_the_test_stops_when_one_leads_both_others(tracks):
    laws = {mean: f"gaussian({mean}, 2)" for mean in (-2, 0, 2)}
    scores = cc.resolve("s_tau(0.05, 0.05)").score(batch(tracks, laws), 1)
    for i in np.flatnonzero(scores.decided):
        sums = stats.norm.logpdf(tracks[i][:, None], list(laws), 2).cumsum(axis=0)
        tau = (np.diff(np.sort(sums))[:, -1] >= math.log(19 * 2)).argmax()
        assert scores.values[i] == pytest.approx(max(sums[tau, [0, 2]]) - sums[tau, 1])


@pytest.mark.parametrize(
    ("spec", "plain"),
    [
        ("track_mean", np.mean),
        ("likelihood_ratio", np.sum),
        ("anytime_s(5)", lambda x: x[:5].cumsum().max()),
    ],
)
def test_whole_track_scores(tracks, spec, plain):
    np.testing.assert_allclose(
        cc.resolve(spec).score(batch(tracks), 1), [plain(-x) for x in tracks]
    )


def terms_of(track):
    step = np.arange(len(track))
    previous = np.append(0, track[:-1])
    second = np.where(step > 1, np.roll(previous, 1), previous)
    time = step / (step + 8)
    return np.column_stack(
        [
            step == 0,
            step > 0,
            previous,
            second,
            previous.cumsum() / np.maximum(step, 1),
            4 * time,
            4 * time**2,
            track,
        ]
    )


def test_adaptive_evidence_is_the_mixtures_log_odds(rng, tracks):
    fitted = cc.resolve("adaptive").fit(batch(tracks), rng.integers(2, size=300))
    track = max(tracks, key=len)
    terms, steps = terms_of(ratios := track / fitted.scales[0]), np.arange(len(track))
    products = track_mixture.moments(ratios, np.array([0, len(track)]))[0]
    np.testing.assert_allclose(
        products, [np.outer(terms[0], terms[0]), terms[1:].T @ terms[1:]], atol=1e-12
    )

    def log_likelihood(rows):
        means, sds = rows[:, :7] @ terms[:, :7].T, np.sqrt(rows[:, 7 + np.minimum(steps, 1)])
        return special.logsumexp(
            rows[:, 9:] + stats.norm.logpdf(ratios, means, sds).cumsum(axis=1), axis=0
        )

    odds = log_likelihood(fitted.mixtures[0, 1]) - log_likelihood(fitted.mixtures[0, 0])
    for label, sign in enumerate([1, -1]):
        expected = sign * odds + (sign * ratios.cumsum() / 2 - 4) / np.sqrt(steps + 1)
        np.testing.assert_allclose(fitted.evidence(batch([track]), label), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("outliers", "type_1", "multi_label"),
    [(0.05, 3.26, (0, 0)), (0.15, 9.27, (23.09, 2.4)), (0.2, 12.44, (32.6, 11.3))],
)
def test_the_papers_table_1(rng, outliers, type_1, multi_label):
    data = [stand_in(rng, 5000, outliers) for _ in range(20)]
    for measure, published in zip(("s_tau", "extended_s"), multi_label, strict=True):
        results = [cc.TrackClassifier(STAND_IN, measure, p_value="paper").run(*run) for run in data]
        assert np.mean([class_errors(result) for result in results], 0) == pytest.approx(
            0.05, abs=0.005
        )
        assert 100 * np.mean([result.sets.all(axis=1) for result in results]) == pytest.approx(
            published, abs=4.5
        )
    results = [cc.TrackClassifier(STAND_IN, "s_tau").run(x, y) for x, y in data]
    wrong = [result.by_class()[0].sprt_error.rate for result in results]
    assert 100 * np.mean(wrong) == pytest.approx(type_1, abs=0.7)


@pytest.mark.parametrize("measure", ["s_tau", "extended_s"])
@pytest.mark.parametrize("mean", [0.3, 2.4])
def test_the_lemma_thresholds_lie_outside_walds_so_no_set_is_multi_label(rng, measure, mean):
    labels = rng.integers(2, size=6000)
    tracks = rng.normal(mean * (2 * labels[:, None] - 1), size=(6000, 200))
    classifier = cc.TrackClassifier(
        {0: f"gaussian({-mean})", 1: f"gaussian({mean})"}, measure, p_value="paper"
    )
    result = classifier.run(tracks, labels)
    assert (
        classifier.thresholds.a
        <= math.log(0.03 / 0.97)
        < math.log(0.97 / 0.03)
        <= classifier.thresholds.b
    )
    assert not result.sets[3000:].all(axis=1).any()


@pytest.mark.parametrize(("law", "most"), [((0.7, 2.5), 2.1), ((0, 4), 2.1), ((1.5, 1), 4)])
def test_adaptive_learns_the_outliers(rng, law, most):
    result = cc.TrackClassifier(STAND_IN).run(*stand_in(rng, 5000, law=law), early=True)
    assert result.sets[2500:].all(axis=1).mean() <= 0.01
    assert result.measurements[2500:].mean() <= most


def test_without_outliers_adaptive_is_as_quick_as_the_sprt(rng):
    data = stand_in(rng, 5000, outliers=0)
    adaptive, sprt = (
        cc.TrackClassifier(STAND_IN, name).run(*data, early=True) for name in ("adaptive", "s_tau")
    )
    assert adaptive.measurements[2500:].mean() <= sprt.measurements[2500:].mean()


@pytest.mark.parametrize("name", ["vowel_scores.csv", "arabic_scores.csv"])
def test_on_real_tracks_adaptive_is_the_least_ambiguous(name):
    table = pl.read_csv(real(name))
    adaptive, *papers = (
        cc.TrackClassifier(RATIOS, m).run(table, early=True)
        for m in ("adaptive", "s_tau", "extended_s")
    )
    assert adaptive.sets.all(axis=1).mean() < min(
        result.sets.all(axis=1).mean() for result in papers
    )
    assert adaptive.measurements.sum() < 0.8 * len(table)


def test_vector_scores(rng):
    train, rows = rng.normal(size=(50, 3)) * [1, 5, 0.1], rng.normal(size=(9, 3))
    distance, neighbours = (
        cc.resolve(spec).fit(cc.Tracks(train), np.zeros(50, int))
        for spec in ("mahalanobis(1e-12)", "nearest_neighbours(2)")
    )
    offsets = rows - train.mean(axis=0)
    squares = np.einsum("ij,jk,ik->i", offsets, np.linalg.inv(np.cov(train.T, ddof=0)), offsets)
    np.testing.assert_allclose(distance.score(cc.Tracks(rows), 0), np.sqrt(squares))
    apart = np.linalg.norm((rows[:, None] - train) / train.std(axis=0), axis=2)
    np.testing.assert_allclose(
        neighbours.score(cc.Tracks(rows), 0), np.sort(apart)[:, :2].mean(axis=1)
    )


def test_equal_lengths_make_one_band():
    assert len(set(cc.resolve("length_band").categories(batch([np.ones(5)] * 4), None))) == 1


def test_clusters_name_the_nearest_centre_or_none(rng):
    train = rng.normal(size=(600, 5)) + 20 * rng.integers(3, size=(600, 1))
    measure = cc.resolve("clusters(3)").fit(cc.Tracks(train), np.zeros(600, int))
    np.testing.assert_allclose(np.sort(measure.centres.mean(axis=1)), [0, 20, 40], atol=0.2)
    rows = rng.normal(size=(400, 5)) + 10 * rng.integers(5, size=(400, 1))
    distances = np.linalg.norm(rows[:, None] - measure.centres, axis=2)
    expected = np.where(distances.min(axis=1) > measure.reach, -1, distances.argmin(axis=1))
    np.testing.assert_array_equal(measure.score(cc.Tracks(rows), 0), expected)
    assert 0.35 < (expected < 0).mean() < 0.52
