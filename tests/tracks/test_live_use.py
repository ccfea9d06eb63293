"""The error stays at ε as tracks really come."""

import numpy as np
import pytest

import conformal_core as cc
from tests.data import RATIOS, STAND_IN, figures, offset_laws, offset_tracks, stand_in

README = {"bird": "gaussian(-1)", "drone": "gaussian(1)"}


def birds(rng, count, length=10):
    labels = rng.choice(list(README), count)
    return rng.normal(np.where(labels == "bird", -1, 1)[:, None], size=(count, length)), labels


def in_use(seeds, early=True, **keys):
    scenario = {"scenario": "offset_tracks"} | keys
    return figures(scenario, seeds, ["error:worst", "drifts"], early=early)


def test_pooled_training_calibrates_on_rare_classes_too(rng):
    errors = []
    for seed in range(60):
        labels = np.append(np.arange(1, 7).repeat(2), [0] * 68)
        labels = np.append(labels, rng.choice(labels, 300))
        tracks = rng.normal(3.0 * (labels[:, None] > 0), size=(380, 3))
        classifier = cc.TrackClassifier.train(
            tracks[:80], labels[:80], "gaussian", taxonomy="pooled", measure="track_mean", seed=seed
        )
        errors.append(1 - classifier.run(tracks[80:]).sets[np.arange(300), labels[80:]].mean())
    assert 0.02 < np.mean(errors) < 0.06


@pytest.mark.parametrize("skip", [0, 400])
def test_tracks_that_open_together_are_not_judged_by_the_short_ones(skip):
    keys = {"length": 5, "offset": 0, "ragged": True, "live": 400}
    assert in_use(4, tracks=400 + skip, skip=skip, **keys)["error:worst"] < 0.055


def test_tracks_that_are_cut_off_once_decided():
    assert 0.03 < in_use(4, live=1, cut_off=True)["overall_error"] < 0.052


def test_tracks_that_get_shorter_as_they_are_decided_sooner_are_no_drift(rng):
    classifier = cc.TrackClassifier(README)
    for name, (track, label) in enumerate(zip(*birds(rng, 1200), strict=True)):
        for value in track + rng.normal(0, 0.7):
            if len(classifier.observe(name, value).labels) < 2:
                break
        classifier.end(name)
        classifier.feedback(name, label)
    assert classifier.alarms == []


def test_a_few_audits_keep_the_unflagged_classes_error():
    found = in_use(10, tracks=800, flagged=0, labelled=0.05)
    assert found["error:1"] < 0.06 and found["error:0"] < 0.03


DRIFT = {"tracks": 3000, "change": 1500, "shift": 0.3}


@pytest.mark.parametrize(("classes", "early"), [(2, True), (2, False), (4, True)])
def test_it_recovers_from_drift_and_says_so_once(classes, early):
    found = in_use(16, early, classes=classes, skip=1750, **DRIFT)
    assert found["error:worst"] < 0.06 and found["drifts"] == pytest.approx(1, abs=0.07)


def test_it_recovers_from_drift_that_selective_labels_hide():
    found = in_use(4, skip=2000, flagged=0, labelled=0.05, **DRIFT)
    assert found["error:worst"] < 0.06 and found["drifts"] == 1


def test_a_drift_too_slight_to_find_is_tracked(rng):
    errors = []
    for _ in range(20):
        classifier = cc.TrackClassifier(offset_laws(10))
        classifier.run(*offset_tracks(rng, 3000, 10))
        tracks, labels = offset_tracks(rng, 3000, 10, shift=0.12)
        errors.append(classifier.run(tracks, labels).errors[1000:][labels[1000:] == 0].mean())
    assert np.mean(errors) < 0.068


def test_errors_that_are_labelled_sooner_than_the_rest_are_no_drift(rng):
    for seed in range(3):
        tracks, labels = offset_tracks(rng, 1500, 2)
        classifier = cc.TrackClassifier(offset_laws(2), seed=seed)
        for number, track in enumerate(tracks):
            if labels[number] not in classifier.predict(number, track, early=True).labels:
                classifier.feedback(number, labels[number])
            if number >= 500 and number - 500 in classifier.pending[:1]:
                classifier.feedback(number - 500, labels[number - 500])
        assert not classifier.alarms and not classifier.caveats


@pytest.mark.parametrize("count", [60, 500])
@pytest.mark.parametrize("is_trained", [False, True])
def test_a_track_far_from_every_class_gets_an_empty_set(rng, count, is_trained):
    tracks, labels = birds(rng, count * (1 + is_trained), 20)
    classifier = (
        cc.TrackClassifier.train(tracks, labels) if is_trained else cc.TrackClassifier(README)
    )
    classifier.run(*birds(rng, count, 20))
    for answer in classifier.predict(0, [1000.0] * 20), classifier.observe(1, [1000.0] * 20):
        assert answer.labels == set() and answer.credibility <= 0.05


def test_a_whole_track_is_answered_from_all_of_it(rng):
    tracks, labels = birds(rng, 3000)
    whole, early = (
        cc.TrackClassifier(README).run(tracks, labels, early=flag) for flag in (False, True)
    )
    assert (whole.measurements == 10).all() and early.measurements[100:].mean() < 2.5
    assert np.mean(whole.best != labels) < 0.003 and (whole.sizes[100:] == 1).mean() > 0.995
    assert whole.sets[np.arange(3000), whole.best_index][whole.sizes > 0].all()


def test_a_whole_tracks_p_values_rank_its_final_evidence(rng):
    labels = rng.integers(2, size=300)
    tracks = rng.normal(0.2 * (2 * labels[:, None] - 1), size=(300, 6))
    result, sums = cc.TrackClassifier(RATIOS, "anytime_s").run(tracks, labels), tracks.sum(axis=1)
    for row in range(300):
        bags = [sign * sums[:row][labels[:row] == y] for y, sign in enumerate([1, -1])]
        expected = [
            ((bag >= s).sum() + 1) / (len(bag) + 1)
            for bag, s in zip(bags, [sums[row], -sums[row]], strict=True)
        ]
        np.testing.assert_allclose(result.p_values[row], expected)


@pytest.mark.parametrize(
    ("means", "shares", "count"),
    [((-1, 0, 1), None, 2000), ((-1, 0, 1), None, 400), ((-2, 0, 2), (0.49, 0.49, 0.02), 2000)],
)
def test_adaptive_is_no_worse_than_right_likelihoods(rng, means, shares, count):
    laws, rates = {mean: f"gaussian({mean})" for mean in means}, []
    for _ in range(10):
        labels = rng.choice(means, count, p=shares)
        tracks = rng.normal(labels[:, None], size=(count, 10))
        runs = (
            cc.TrackClassifier(laws, name).run(tracks, labels, early=True)
            for name in ("adaptive", "anytime_s")
        )
        rates.append([(run.sizes[count // 2 :] > 1).mean() for run in runs])
    ours, plain = np.mean(rates, axis=0)
    assert ours < plain + 0.02


def test_a_rare_class_does_not_stop_the_others_from_being_learned(rng):
    classifier = cc.TrackClassifier(STAND_IN | {2: "gaussian(30)"})
    tracks, labels = stand_in(rng, 2000)
    assert classifier.run(tracks, labels, early=True).sets[1000:, :2].all(axis=1).mean() < 0.03


def test_a_live_track_keeps_the_calibration_of_its_birth_across_a_save(rng, tmp_path):
    classifier, track = cc.TrackClassifier(STAND_IN), [0.1, -0.1, 0.2, 0.3, 2.0, 2.0]
    classifier.run(*stand_in(rng, 150))
    expected = classifier.predict("twin", track, early=True)
    for name, count in ("a", 10), ("b", 80):
        assert not classifier.observe(name, track[0]).decided
        classifier.run(*stand_in(rng, count))
    classifier.observe("young", track)
    classifier.feedback("young", 1)
    classifier.save(tmp_path / "state")
    classifier, labelled = cc.load(tmp_path / "state"), 240
    assert classifier.observe("a", track[1:]).p_values == expected.p_values
    for name, admitted in ("a", 0), ("b", 1):
        classifier.end(name)
        assert classifier.saved()["refitting"]["labelled"] == labelled + admitted


def test_a_track_that_is_never_ended_does_not_hold_up_the_labels(rng):
    classifier = cc.TrackClassifier(STAND_IN, "anytime_s")
    classifier.observe("lost", 0.0)
    for number, (track, label) in enumerate(zip(*stand_in(rng, 100, length=3), strict=True)):
        for value in track:
            classifier.observe(number, value)
        classifier.feedback(number, label)
    assert classifier.saved()["refitting"]["labelled"] == 100


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_class_can_be_added(rng, is_trained, tmp_path):
    tracks, labels = birds(rng, 400)
    classifier = (
        cc.TrackClassifier.train(tracks, labels) if is_trained else cc.TrackClassifier(README)
    )
    classifier.run(*birds(rng, 200))
    classifier.predict("odd", rng.normal(5, 1, 10)), classifier.observe("open", 0.0)
    with pytest.raises(cc.ConformalError, match="add_label"):
        classifier.feedback("odd", "crow")
    classifier.add_label("crow", None if is_trained else "gaussian(5)")
    classifier.feedback("odd", "crow"), classifier.feedback("open", "drone")
    assert classifier.needed == {"crow": 18}
    classifier.save(tmp_path / "state")
    classifier = cc.load(tmp_path / "state")
    classifier.run(rng.normal(5, 1, (40, 10)), ["crow"] * 40)
    answers = classifier.run(
        np.repeat([[-1.0], [5], [1]], 10, axis=1) + rng.normal(0, 0.7, (3, 10))
    )
    np.testing.assert_array_equal(answers.sets, np.eye(3))


@pytest.mark.parametrize("is_heard_again", [True, False])
def test_one_track_that_stays_open_does_not_stop_the_learning(rng, is_heard_again):
    classifier = cc.TrackClassifier(README)
    classifier.observe("long", 0.1)
    for number, (track, label) in enumerate(zip(*birds(rng, 250), strict=True)):
        if is_heard_again:
            classifier.observe("long", 0.1)
        classifier.observe(number, track)
        classifier.end(number)
        classifier.feedback(number, label)
    assert classifier.predict("new", [1.0] * 10).labels == {"drone"}


def test_the_error_stays_near_epsilon_while_a_class_drifts_slowly():
    errors = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=5000)
        means = labels * np.linspace(1, 0.1, 5000)
        classifier = cc.TrackClassifier(offset_laws(2), seed=seed)
        result = classifier.run(rng.normal(means[:, None], size=(5000, 8)), labels)
        errors.append(1 - result.sets[labels == 1, 1].mean())
    assert np.mean(errors) < 0.054


@pytest.mark.parametrize(("audit", "is_said"), [(0.0, True), (0.05, False), (0.5, True)])
def test_a_gap_in_labels_is_a_caveat_unless_it_is_ordinary_at_the_audit_rate(rng, audit, is_said):
    classifier = cc.TrackClassifier(README, "anytime_s", audit=audit)
    classifier.run(*birds(rng, 200))
    tracks, labels = birds(rng, 200)  # about 100 birds: 0.95 ** 100 is 0.6%
    result = classifier.run(tracks, np.where(labels == "drone", labels, None))
    assert bool(result.withheld) == bool(classifier.caveats) == is_said


def test_after_a_drift_only_the_tracks_since_are_calibrated_on(rng):
    classifier = cc.TrackClassifier(offset_laws(2))
    classifier.run(*offset_tracks(rng, 1000, 2))
    classifier.run(*offset_tracks(rng, 500, 2, shift=0.6))
    numbers = classifier.saved()["calibration"]["numbers"]
    assert classifier.alarms and len(numbers) > 200 and min(numbers) > 950


def test_each_measurement_of_an_undecided_track_is_scored_once(rng):
    sizes = []

    class Counting(cc.Likelihood):
        def log_density(self, values):
            sizes.append(len(values))
            return 0 * values

    for measure in "adaptive", "s_tau":
        classifier = cc.TrackClassifier({0: Counting(), 1: Counting()}, measure)
        assert not [classifier.observe(0, value) for value in rng.normal(size=50)][-1].decided
    assert sizes == [1] * 200


@pytest.mark.parametrize("prefix", [False, True])
def test_a_live_track_gets_its_batch_answer_under_a_fitted_measure(rng, prefix):
    tracks, labels = stand_in(rng, 700, 0.3, (1.5, 1), 8)
    sums = tracks.cumsum(axis=1) / 3 if prefix else tracks
    chances = 1 / (1 + np.exp(np.stack([sums, -sums], axis=2)))
    batch, live = (cc.TrackClassifier.from_probabilities([0, 1], prefix=prefix) for _ in range(2))
    for classifier in batch, live:
        classifier.run(chances[:600], labels[:600], early=True)
    assert live.measure.mixtures is not None
    for number, expected in enumerate(batch.run(chances[600:], early=True)):
        *_, answer = (live.observe(number, row) for row in chances[600 + number])
        assert (answer.p_values, answer.measurements) == (expected.p_values, expected.measurements)
