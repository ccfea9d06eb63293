"""A model's predictions are watched at once, and their errors when the labels come."""

import numpy as np
import pandas as pd
import pytest

import conformal_core as cc
from tests.streams.test_guarantees import assert_rate_within


def classified(rng, size, skill=2.0, confidence=None):
    """A calibrated model's probabilities of class 1, unless its `confidence` is another."""
    labels = rng.integers(2, size=size)
    evidence = rng.normal(2 * labels - 1.0, 2 / skill) * (confidence or skill) ** 2 / 2
    return 1 / (1 + np.exp(-evidence)), labels


def test_a_batch_without_labels_is_no_change_but_can_show_one(rng):
    monitor = cc.Monitor("class_probability")
    assert not monitor.run(*classified(rng, 1000)).alarms
    assert not monitor.run(classified(rng, 1000)[0]).alarms
    (alarm,) = monitor.run(classified(rng, 300, skill=0.7)[0]).alarms
    assert (alarm.kind, alarm.watched, monitor.awaiting) == ("level_up", "predictions", 1300)


def test_errors_are_watched_when_labels_come_in_any_order(rng, tmp_path):
    predictions = rng.normal(size=1500)
    responses = rng.normal(predictions + 2 * (np.arange(1500) >= 1000))
    table = pd.DataFrame({"guess": predictions, "request": [f"r{n}" for n in range(1500)]})
    table.index = pd.date_range("2024", periods=1500, freq="h")
    monitor = cc.Monitor("residual")
    assert not monitor.run(table, ids="request").alarms
    arrival, alarms = np.argsort(np.arange(1500) + rng.exponential(30, 1500)), []
    for rows in np.split(arrival, 15):
        monitor.save(tmp_path / "state")
        monitor = cc.load(tmp_path / "state")
        alarms += monitor.feedback(table.request.iloc[rows], responses[rows])
    (alarm,) = alarms
    assert (alarm.kind, alarm.watched, monitor.awaiting) == ("level_up", None, 0)
    assert abs(alarm.change - 1000) < 30 and alarm.change_time == table.index[alarm.change]


def test_the_level_holds_with_late_and_absent_labels(rng):
    alarmed = []
    for seed in range(150):
        monitor = cc.Monitor("class_probability", level=0.1, seed=seed)
        chances, labels = classified(rng, 900)
        is_late = rng.random(900) < 0.7
        alarms = monitor.run(chances, np.where(is_late, np.nan, labels)).alarms
        for rows in np.array_split(rng.permutation(np.flatnonzero(is_late))[50:], 4):
            alarms += monitor.feedback(rows, labels[rows])
        alarmed.append(bool(alarms))
    assert_rate_within(alarmed, 0.1)


def test_bad_feedback_changes_nothing():
    monitor = cc.Monitor("class_probability", max_pending=3)
    monitor.run([0.1, 0.2, 0.3, 0.4])
    for ids, labels, message in (
        ([0], [1], "older than"),
        ([1, 1], [0, 0], "twice"),
        ([1, 2], [0, 7], "7 is not"),
    ):
        with pytest.raises(cc.ConformalError, match=message):
            monitor.feedback(ids, labels)
    with pytest.raises(cc.ConformalError, match="the id 3 is in use"):
        monitor.run([0.5], ids=[3])
    assert (monitor.awaiting, monitor.feedback(1, 0), monitor.awaiting) == (3, [], 2)
    with pytest.raises(cc.ConformalError, match="a model's errors"):
        cc.Monitor().feedback(0, 1)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_model_that_improves_raises_nothing_and_one_that_decays_does(rng, is_late):
    def regressed(bias, noise):
        predictions = rng.normal(0, 3 - noise, 600)
        return predictions, rng.normal(predictions + bias, noise)

    cases = [
        ("class_probability", classified(rng, 600, 1), classified(rng, 600, 3)),
        ("residual", regressed(-2, 1), regressed(0, 1)),
        ("residual", regressed(2, 1), regressed(0, 1)),
        ("residual", regressed(0, 2), regressed(0, 0.5)),
    ]
    for measure, poor, good in cases:
        for order, is_raised in ((poor, good), False), ((good, poor), True):
            predictions, labels = map(np.concatenate, zip(*order, strict=True))
            monitor = cc.Monitor(measure, direction="up")
            alarms = monitor.run(predictions, None if is_late else labels).alarms
            alarms += monitor.feedback(np.arange(1200), labels) if is_late else []
            assert bool(alarms) == is_raised


def test_errors_are_ranked_against_those_of_training(rng):
    guesses = rng.normal(size=600)
    table = pd.DataFrame(
        {"guess": guesses, "truth": rng.normal(guesses + 2 * (np.arange(600) >= 500))}
    )
    by_name = cc.Monitor("residual", train=table[:500]).run(table[500:], "truth").alarms
    monitor = cc.Monitor("residual", train=table.guess[:500], train_labels=table.truth[:500])
    for (alarm,) in by_name, monitor.run(table.guess[500:], table.truth[500:]).alarms:
        assert (alarm.kind, alarm.index < 15) == ("level_up", True)
    assert monitor.drifted == ["guess"]
