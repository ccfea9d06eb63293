"""Fit likelihoods on some labelled tracks, and leave the rest for calibration."""

from typing import Any

import numpy as np

from conformal_core.data.batch import width_of
from conformal_core.data.inputs import as_tags
from conformal_core.data.reading import Given
from conformal_core.inference.draws import random_key
from conformal_core.interfaces import Likelihood
from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import Spec, resolve
from conformal_core.tracks.settings import ordered
from conformal_core.types import ConformalError, blame


def fit(given: Given, spec: Spec, share: float, seed: int) -> tuple[dict[Any, Likelihood], Given]:
    """Each label's likelihood, and a random `share` of its tracks that the fit never saw."""
    share = as_number("calibration_share", share, at_least=0, below=1)
    likelihood = resolve(spec, "likelihood")
    if None in given.labels:
        place = given.labels.index(None)
        name = place if given.ids is None else given.ids[place]
        raise ConformalError(f"track {name!r} has no label, and every training track needs one.")
    labels = ordered(dict.fromkeys(given.labels))
    if len(labels) < 2:
        raise ConformalError(f"Training needs at least two labels, not {labels}.")
    columns = {label: column for column, label in enumerate(labels)}
    truth = np.array([columns[label] for label in given.labels])
    shuffled = np.random.default_rng(random_key(seed, "training")).permutation(len(truth))
    is_held_out = np.zeros(len(truth), bool)
    for column in columns.values():
        own = shuffled[truth[shuffled] == column]
        is_held_out[own[: int(share * len(own))]] = True
    used, rest = np.flatnonzero(~is_held_out), shuffled[is_held_out[shuffled]]
    width = width_of(given.tracks.values)
    fitting = given.tracks.select(used)
    fitting.labels = as_tags([given.labels[row] for row in used], len(used), "labels")
    fitting.feature_names, fitting.seed = given.features, random_key(seed, "fitting") % 2**32
    try:
        if likelihood.features == 1 < width:
            raise ConformalError(f"it takes one feature, not {width}.")
        laws = likelihood.fit_classes(fitting, truth[used])
    except Exception as error:
        raise blame(likelihood, error) from error
    calibration = Given(
        given.tracks.select(rest), [given.labels[row] for row in rest], None, given.features
    )
    return dict(zip(labels, laws, strict=True)), calibration
