"""Simulations that fail if a classifier's promise is broken."""

import numpy as np
import pytest

import conformal_core as cc
from tests.data import STAND_IN, class_errors, stand_in

MEASURES = [
    "s_tau",
    "extended_s",
    "clipped_sprt",
    "track_mean",
    "likelihood_ratio",
    "anytime_s",
    "adaptive",
]


def assert_within(runs, bound):
    """`runs` holds one row of error rates for each independent run."""
    mean, spread = np.mean(runs, axis=0), np.std(runs, axis=0) / np.sqrt(len(runs))
    assert (mean <= bound + 3 * spread).all(), mean
    assert mean.max() > np.max(bound) / 3, "hardly any errors, so the test shows nothing"


def awkward(rng, count):
    """Ragged, dependent and heavy-tailed: nothing like the likelihoods."""
    labels = (rng.random(count) < 0.3).astype(int)
    offsets = rng.standard_t(2, count) + labels
    return [
        np.round(x + rng.normal(size=rng.integers(1, 20)).cumsum() / 2, 1) / 4 for x in offsets
    ], labels


@pytest.mark.parametrize("measure", MEASURES)
def test_each_class_errs_within_epsilon_when_no_model_fits(rng, measure):
    results = [
        cc.TrackClassifier(STAND_IN, measure, epsilon=0.1).run(*awkward(rng, 600))
        for _ in range(25)
    ]
    assert_within([class_errors(result) for result in results], 0.1)


def test_a_learning_measure_is_not_flattered_by_its_own_training_tracks(rng):
    class Memoriser(cc.NonconformityMeasure):
        def __init__(self, seen=()):
            self.seen = seen

        def score(self, tracks, label):
            firsts = tracks.values[tracks.offsets[:-1]]
            return firsts - 100 * np.isin(firsts, self.seen)

        def fit(self, tracks, labels):
            return Memoriser(tracks.values)

    runs = [
        cc.TrackClassifier(STAND_IN, Memoriser()).run(*stand_in(rng, 1500, length=1))
        for _ in range(15)
    ]
    assert_within([class_errors(result) for result in runs], 0.05)


def test_few_calibration_tracks_are_enough_for_the_default_but_not_for_the_papers_form(rng):
    def error(form):
        runs = (
            cc.TrackClassifier(STAND_IN, "track_mean", seed=n, p_value=form) for n in range(600)
        )
        return np.mean([run.run(rng.normal(size=(25, 1)), [0] * 25).errors[20:] for run in runs])

    assert error("finite") < 0.058
    assert 0.038 < error("smoothed") < 0.062
    assert error("paper") > 0.07


def test_each_class_may_have_its_own_epsilon(rng):
    rates = {0: 0.2, 1: 0.02}
    errors = [
        class_errors(
            cc.TrackClassifier(STAND_IN, "track_mean", epsilon=rates).run(*stand_in(rng, 2000))
        )
        for _ in range(15)
    ]
    assert_within(errors, np.array([0.2, 0.02]))
    assert np.mean(errors, axis=0)[0] > 0.18


def test_the_error_holds_within_each_group_and_length_band(rng):
    errors = []
    for _ in range(15):
        labels = rng.integers(2, size=3000)
        groups = rng.choice(["calm", "rough"], 3000)
        lengths = rng.choice([2, 9], 3000)
        sds = np.where(groups == "rough", 6, 1)
        tracks = [rng.normal(y, sd, n) for y, sd, n in zip(labels, sds, lengths, strict=True)]
        classifier = cc.TrackClassifier(
            STAND_IN, "track_mean", "combined([label, group, length_band])"
        )
        missed = classifier.run(tracks, labels, groups=groups).errors
        errors.append(
            [
                missed[(groups == g) & (lengths == n)].mean()
                for g in ("calm", "rough")
                for n in (2, 9)
            ]
        )
    assert_within(errors, 0.05)


@pytest.mark.parametrize("stop_early", [False, True])
def test_the_true_label_is_rarely_dropped_at_any_look(rng, stop_early):
    """Tracks interleave, so the calibration moves while each is open."""
    runs = []
    for _ in range(4):
        tracks, labels = stand_in(rng, 400, length=5)
        classifier = cc.TrackClassifier(STAND_IN, epsilon=0.1)
        dropped, decided = np.zeros((2, 400), bool)
        for tick in range(405):
            for number in range(max(tick - 4, 0), min(tick + 1, 400)):
                if not (stop_early and decided[number]):
                    answer = classifier.observe(number, tracks[number, tick - number])
                    dropped[number] |= labels[number] not in answer.labels
                    decided[number] = answer.decided
            if tick >= 5:
                classifier.feedback(tick - 5, labels[tick - 5])
        runs += [[part.mean()] for part in np.split(dropped, 4)]
    assert_within(runs, 0.1)


def selective(rng, rest, count, measure="s_tau"):
    classifier, missed = cc.TrackClassifier(STAND_IN, measure), []
    tracks, labels = stand_in(rng, count, outliers=0.05, length=6)
    for number, (track, label) in enumerate(zip(tracks, labels, strict=True)):
        answer = classifier.predict(number, track).labels
        missed.append(label not in answer)
        if 1 in answer or rng.random() < rest:
            classifier.feedback(number, label)
    return classifier, [np.mean(missed, where=labels == label) for label in (0, 1)]


def test_errors_hold_when_mostly_flagged_tracks_get_labels(rng):
    classifiers, errors = zip(*(selective(rng, 0.1, 3000) for _ in range(12)), strict=True)
    assert_within(errors, 0.06)
    assert not any(classifier.alarms for classifier in classifiers)


@pytest.mark.parametrize("by", ["class", "time"])
def test_errors_hold_when_labelling_follows_something_other_than_the_answer(rng, by):
    errors = []
    for _ in range(8):
        is_early = np.arange(8000) < 2000
        labels = (rng.random(8000) < np.where(is_early | (by == "class"), 0.5, 0.05)).astype(int)
        is_seen = (labels == 1 if by == "class" else is_early) | (rng.random(8000) < 0.1)
        classifier = cc.TrackClassifier({0: "gaussian(-0.5)", 1: "gaussian(0.5)"})
        tracks = rng.normal(labels[:, None] - 0.5, size=(8000, 10))
        result = classifier.run(tracks, np.where(is_seen, labels, None))
        errors.append([1 - result.sets[~is_early & (labels == y), y].mean() for y in (0, 1)])
        assert not result.caveats
    assert_within(errors, 0.05)


def test_the_guarantee_is_withheld_if_one_kind_of_answer_is_never_labelled(rng):
    assert "was labelled" in selective(rng, 0.0, 400)[0].caveats[0]


def test_audits_are_a_random_share(rng):
    result = cc.TrackClassifier(STAND_IN, audit=0.1).run(*stand_in(rng, 4000))
    for flagged in True, False:
        assert result.audits[result.sets[:, 1] == flagged].mean() == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize("measure", ["s_tau", "adaptive"])
def test_a_drift_in_labelled_tracks_raises_an_alarm(rng, measure):
    tracks, labels = stand_in(rng, 2000, outliers=0)
    classifier = cc.TrackClassifier(STAND_IN, measure)
    assert not classifier.run(tracks[:1500], labels[:1500]).caveats
    result = classifier.run(tracks[1500:] / 2, labels[1500:])
    assert abs(result.alarms[0].change - 1500) < 20
    assert len(result.alarms) == 1 and not result.caveats
    assert classifier.saved()["calibration"]["numbers"].min() >= 1490


def test_training_never_fits_on_its_calibration_tracks(rng):
    """A narrow kernel makes any track that it was fitted on look perfect."""
    errors = []
    for seed in range(12):
        labels = rng.integers(2, size=600)
        tracks = rng.normal(0.3 * labels[:, None, None], size=(600, 2, 6))
        classifier = cc.TrackClassifier.train(
            tracks[:300], labels[:300], "kernel_density(0.3)", seed=seed, layout="steps_first"
        )
        errors.append([1 - classifier.run(tracks[300:]).sets[np.arange(300), labels[300:]].mean()])
    assert_within(errors, 0.05)


def test_a_drifting_mix_of_classes_is_no_drift(rng):
    labels = (rng.random(3000) < np.linspace(0.05, 0.95, 3000)).astype(int)
    tracks = rng.normal(np.where(labels, 6, -1)[:, None], size=(3000, 3))
    assert not cc.TrackClassifier(STAND_IN, "track_mean").run(tracks, labels).alarms


def test_the_drift_monitor_sees_a_fair_sample_of_selective_labels(rng):
    """One class's misses are flagged, so they would be ten times too common among its labels."""
    classifier, _ = selective(rng, 0.1, 3000, "track_mean")
    saved = classifier.saved()
    watched = saved["drift"]["streams"]["labelled", None]["observations"]
    assert watched < 0.3 * saved["refitting"]["labelled"]
    assert watched == pytest.approx(0.1 * 3000, rel=0.5)


def test_training_calibrates_in_a_random_order(rng):
    """A file that is sorted by anything would otherwise pass for drift."""
    labels = np.arange(2000) % 2
    tracks = np.sort(rng.normal(size=2000))[:, None] + 3 * labels[:, None]
    assert not cc.TrackClassifier.train(tracks, labels, "gaussian", measure="track_mean").alarms
