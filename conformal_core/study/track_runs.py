"""Run a classifier, or a rival, on one set of tracks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import reading
from conformal_core.data.batch import Tracks
from conformal_core.inference.draws import random_key
from conformal_core.plugin import specs
from conformal_core.plugin.parameters import as_number
from conformal_core.study.delivery import Answers, Delivery
from conformal_core.study.interfaces import TrackOutcome, TrackSet
from conformal_core.study.stopwatch import Stopwatch
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.settings import EPSILON, ClassifierSettings, ordered
from conformal_core.tracks.summary import sprt_errors
from conformal_core.types import ConformalError, unknown

Row = dict[str, Any]
OWN = ("early", "likelihood", "model", "calibration_share")
KEYS = [*(name for name in ClassifierSettings.declarations() if name != "seed"), *OWN]
TRAINING_SHARE = 0.7  # of tracks that come without likelihoods


class Part(NamedTuple):
    tracks: Tracks
    labels: list[Any]


def checked(drawn: TrackSet) -> TrackSet:
    """With its tracks as one batch."""
    given = reading.read(drawn.tracks, reading.Layout(drawn.labels))
    return drawn._replace(tracks=given.tracks, labels=given.labels)


def check_delivery(drawn: TrackSet, delivery: Delivery) -> None:
    known = sorted({str(label) for label in drawn.labels} | set(map(str, drawn.likelihoods or ())))
    for name in {*delivery.unseen, *delivery.flagged} - set(known):
        raise unknown("label", name, known)
    if (left := len(drawn.labels) - _training_size(drawn, delivery)) <= delivery.skip:
        raise ConformalError(
            f"train and skip must leave some tracks. After train there are {left}."
        )


def check_settings(drawn: TrackSet, delivery: Delivery, settings: Row) -> None:
    """Raise for settings that no run could use."""
    if "predictor" in settings:
        if others := [key for key in settings if key not in ("predictor", "epsilon")]:
            raise ConformalError(f"a predictor takes no {others[0]}. Give it its own parameters.")
        as_number("epsilon", settings.get("epsilon", EPSILON), above=0, below=1)
    else:
        laws = drawn.likelihoods or dict.fromkeys(set(drawn.labels) - {None}, "gaussian")
        ClassifierSettings(**_for_classifier(settings, likelihoods=laws))
        _model(settings)
    if _trains(drawn, settings) and not _training_size(drawn, delivery):
        raise ConformalError("it needs tracks to learn from. Give the scenario train = 0.5, say.")


def run(drawn: TrackSet, delivery: Delivery, settings: Row, seed: int) -> tuple[TrackOutcome, Row]:
    """The outcome, and what else the summary needs to know."""
    size = _training_size(drawn, delivery)
    is_seen = [y is not None and str(y) not in delivery.unseen for y in drawn.labels[:size]]
    train, test = (
        Part(drawn.tracks.select(rows), [drawn.labels[row] for row in rows.tolist()])
        for rows in (np.flatnonzero(is_seen), np.arange(size, len(drawn.labels)))
    )
    classifier = None
    with Stopwatch() as watch:
        if "predictor" in settings:
            labels = ordered(set(train.labels))
            answers = _predicted(train, test, labels, settings, seed)
        else:
            classifier = _classifier(drawn, train, settings, seed)
            labels, share = classifier.labels, delivery.labelled
            share = float(not size and not delivery.flagged) if share is None else share
            draws = np.random.default_rng(random_key(seed, "feedback")).random(len(test.labels))
            known = [label if label in labels else None for label in test.labels]
            early = settings.get("early", True)  # a study sets size against measurements
            answers = delivery.answers(classifier, test.tracks, known, draws < share, early)
    columns, rows = {label: n for n, label in enumerate(labels)}, slice(delivery.skip, None)
    truth = np.array([columns.get(label, -1) for label in test.labels])
    is_new = np.array([label is not None for label in test.labels]) & (truth < 0)
    outcome = TrackOutcome(
        labels=labels,
        sets=answers.sets[rows],
        truth=truth[rows],
        is_new=is_new[rows],
        measurements=answers.measurements[rows],
        lengths=test.tracks.lengths[rows],
        seconds=watch.seconds,
    )
    if classifier is None:
        return outcome, {"_settings": specs.record(settings), "_labels": len(labels)}
    if not _trains(drawn, settings):
        test.tracks.likelihoods = tuple(classifier.likelihoods.values())
        wrong = sprt_errors(classifier.measure, test.tracks, truth)
        outcome = outcome._replace(sprt_errors=wrong[rows])
    bounds = {"overall_error": max(classifier.epsilon.values())}
    if "label" in classifier.settings["taxonomy"]:
        bounds = {f"error:{label}": rate for label, rate in classifier.epsilon.items()}
    notes: Row = {"_settings": classifier.settings, "_bounds": bounds, "_labels": len(labels)}
    sizes = np.bincount(outcome.truth + 1, minlength=len(labels) + 1)[1:].tolist()
    trials = {f"error:{label}": size for label, size in zip(labels, sizes, strict=True)}
    notes["_trials"] = trials | {"overall_error": sum(sizes)}
    return outcome._replace(drifts=len(classifier.alarms)), notes


def _training_size(drawn: TrackSet, delivery: Delivery) -> int:
    train = delivery.train
    if train is None:
        train = drawn.train or (0 if drawn.likelihoods else TRAINING_SHARE)
    return int(train if train >= 1 else train * len(drawn.labels))


def _trains(drawn: TrackSet, settings: Row) -> bool:
    has_laws = drawn.likelihoods or "likelihoods" in settings
    return not has_laws or bool(settings.keys() & {"likelihood", "model", "predictor"})


def _for_classifier(settings: Row, **defaults: Any) -> Row:
    return defaults | {key: value for key, value in settings.items() if key not in OWN}


def _classifier(drawn: TrackSet, train: Part, settings: Row, seed: int) -> TrackClassifier:
    arguments = _for_classifier(settings, seed=seed)
    if _trains(drawn, settings):
        share = {key: settings[key] for key in settings.keys() & {"calibration_share"}}
        return TrackClassifier.train(
            train.tracks, train.labels, _model(settings), **share, **arguments
        )
    classifier = TrackClassifier(**_for_classifier(arguments, likelihoods=drawn.likelihoods))
    if train.labels:
        classifier.run(*train)
    return classifier


def _model(settings: Row) -> Any:
    """The likelihood to fit, or the estimator, which may be named from scikit-learn's."""
    if "likelihood" in settings and "model" in settings:
        raise ConformalError("give a likelihood or a model, not both.")
    model = settings.get("model", settings.get("likelihood"))
    if "model" not in settings or not isinstance(model, str | Mapping):
        return model
    try:
        from sklearn.utils import all_estimators
    except ImportError as error:
        raise ConformalError("a model needs scikit-learn: pip install scikit-learn.") from error
    parameters = {"name": model} if isinstance(model, str) else dict(model)
    name, classifiers = parameters.pop("name", None), dict(all_estimators("classifier"))
    if name not in classifiers:
        raise unknown("scikit-learn classifier", name, classifiers)
    try:
        return classifiers[name](**parameters)
    except TypeError as error:
        raise ConformalError(f"{error}.") from error


def _predicted(train: Part, test: Part, labels: list[Any], settings: Row, seed: int) -> Answers:
    truth = np.array([labels.index(label) for label in train.labels])
    train.tracks.seed = random_key(seed, "fitting") % 2**32
    epsilon, shape = settings.get("epsilon", EPSILON), (len(test.labels), len(labels))
    sets = np.asarray(settings["predictor"].sets(train.tracks, truth, test.tracks, epsilon))
    if sets.shape != shape or sets.dtype != bool:
        raise ConformalError(f"A predictor must return booleans of shape {shape}.")
    return Answers(sets, test.tracks.lengths)
