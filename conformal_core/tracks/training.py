"""Fit on some labelled tracks, and leave the rest for calibration."""

from typing import Any, NamedTuple

import numpy as np

from conformal_core.data.batch import Tracks, width_of
from conformal_core.data.inputs import as_tags
from conformal_core.data.reading import Given
from conformal_core.inference.draws import random_key
from conformal_core.interfaces import Likelihood, learns
from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import Spec, component, resolve
from conformal_core.streams.results import Alarm
from conformal_core.tracks import refitting
from conformal_core.tracks.calibration import fewest_tracks
from conformal_core.tracks.settings import ClassifierSettings, ordered
from conformal_core.types import Bools, ConformalError, Ints, blame

GAUSSIAN = "conformal_core.multivariate_gaussian"
FEWEST_FITTED = 8  # tracks of a label, which calibration must leave


class Trained(NamedTuple):
    settings: dict[str, Any]  # for the constructor
    calibration: Given  # a random share of the tracks, which no fit has seen


def fit(given: Given, model: Any, share: float, settings: dict[str, Any]) -> Trained:
    """`model` is a likelihood, an estimator, or None for the default."""
    share = as_number("calibration_share", share, at_least=0, below=1)
    if None in given.labels:
        place = given.labels.index(None)
        name = place if given.ids is None else given.ids[place]
        raise ConformalError(f"track {name!r} has no label, and every training track needs one.")
    labels = ordered(dict.fromkeys(given.labels))
    if len(labels) < 2:
        raise ConformalError(f"Training needs at least two labels, not {labels}.")
    likelihood, settings = _model(model, settings)
    config = ClassifierSettings(dict.fromkeys(labels, likelihood), **settings)
    columns = {label: column for column, label in enumerate(labels)}
    truth = np.array([columns[label] for label in given.labels])
    shuffled = np.random.default_rng(random_key(config.seed, "training")).permutation(len(truth))
    is_held_out = _held_out(truth[shuffled], share, config, given.tracks)
    used, rest = np.sort(shuffled[~is_held_out]), shuffled[is_held_out]
    fitting = given.tracks.select(used)
    fitting.labels = as_tags([given.labels[row] for row in used], len(used), "labels")
    fitting.feature_names, fitting.seed = given.features, random_key(config.seed, "fitting") % 2**32
    fitting.likelihoods = _laws(likelihood, fitting, truth[used], len(labels))
    settings = settings | {"likelihoods": dict(zip(labels, fitting.likelihoods, strict=True))}
    if learns(config.measure):
        settings["measure"] = refitting.fit(config.measure, fitting, truth[used])
    tracks, held_labels = given.tracks.select(rest), [given.labels[row] for row in rest]
    return Trained(settings, Given(tracks, held_labels, None, given.features))


def outdated(config: ClassifierSettings, alarms: list[Alarm]) -> list[str]:
    """A caveat once the tracks have drifted from a user's estimator, which is fitted only once."""
    fits = [getattr(law, "model", None) for law in config.likelihoods.values()]
    if not alarms or not (
        getattr(config.measure, "estimators", None) or any(hasattr(fit, "fit") for fit in fits)
    ):
        return []
    return [
        "The tracks have drifted, and the estimator is not refitted. The sets are calibrated "
        "afresh, but may be large, and the best label may be wrong. Train again on recent tracks."
    ]


def _model(model: Any, settings: dict[str, Any]) -> tuple[Likelihood, dict[str, Any]]:
    is_estimator = hasattr(model, "get_params") and not isinstance(model, Likelihood)
    if is_estimator and isinstance(model, type):
        name = model.__name__
        raise ConformalError(f"{name} is a class. Pass an instance of it, such as {name}().")
    if is_estimator and settings.get("measure") is not None:
        raise ConformalError("Give an estimator or a measure, not both.")
    if is_estimator or (model is None and settings.get("measure") is None):
        settings = settings | {"measure": component("conformal_core.prefixes", estimator=model)}
    spec: Spec = GAUSSIAN if is_estimator or model is None else model
    return resolve(spec, "likelihood"), settings


def _held_out(truth: Ints, share: float, config: ClassifierSettings, tracks: Tracks) -> Bools:
    """For tracks in random order. Labels are split apart only if they are ranked apart."""
    config, is_held_out = config.for_input(), np.zeros(len(truth), bool)
    labels = np.asarray(as_tags(list(config.epsilon), len(config.epsilon), "labels"))
    try:
        found = config.taxonomy.categories(tracks.select(np.zeros(len(labels), np.int64)), labels)
    except Exception as error:
        raise blame(config.taxonomy, error) from error
    parts = [(np.arange(len(truth)), min(config.epsilon.values()))]
    if len(set(np.asarray(found).tolist())) == len(labels):
        parts = [
            (np.flatnonzero(truth == n), rate) for n, rate in enumerate(config.epsilon.values())
        ]
    for rows, epsilon in parts:
        # Between one size at which a further error is allowed and the next, tracks add nothing.
        errors = max(round((share * len(rows) + 1) * epsilon), 1)
        size = fewest_tracks(epsilon / errors)
        if not share or size > len(rows) - FEWEST_FITTED:
            size = int(share * len(rows))
        is_held_out[rows[:size]] = True
    return is_held_out


def _laws(likelihood: Likelihood, tracks: Tracks, truth: Ints, labels: int) -> tuple[Any, ...]:
    """A label with no track to fit on is impossible."""
    present, numbers = np.unique(truth, return_inverse=True)
    try:
        if likelihood.features == 1 < (width := width_of(tracks.values)):
            raise ConformalError(f"it takes one feature, not {width}.")
        laws = dict(zip(present.tolist(), likelihood.fit_classes(tracks, numbers), strict=True))
    except Exception as error:
        raise blame(likelihood, error) from error
    return tuple(
        laws.get(label) or component("conformal_core.impossible") for label in range(labels)
    )
