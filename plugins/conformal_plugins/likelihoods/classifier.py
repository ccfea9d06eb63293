from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods.gaussians import as_rows

SMALLEST = 1e-12  # no single measurement rules a class out


@attrs.frozen
class Classifier(cc.Likelihood):
    """A scikit-learn classifier's calibrated score: log P(class | x) - log P(class).

    `estimator` defaults to logistic regression on standardised features. A fit calibrates it on
    folds that keep each track whole, and gives each label's copy the result as `model`. The
    estimator gets your labels and a table's column names, and the classifier's seed if it has none.
    """

    estimator: Any = None
    model: Any = None
    column: int = cc.integer(0, at_least=0)
    prior: float = cc.number(1.0, above=0, at_most=1)

    @classmethod
    def example(cls) -> Self:
        labels = np.arange(40) % 2
        values = np.random.default_rng(0).normal(labels)
        return cls().fit_classes(cc.Tracks(values), labels)[0]

    @property
    def features(self) -> int | None:
        return getattr(self.model, "n_features_in_", None)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return self.log_densities([self], values)[0]

    @classmethod
    def log_densities(cls, likelihoods: Sequence[Self], values: cc.Floats) -> list[cc.Floats]:
        models = {id(each.model): each.model for each in likelihoods}
        if id(None) in models:
            raise cc.ConformalError(
                "it must be fitted first: use TrackClassifier.train or --train."
            )
        chances = {key: model.predict_proba(as_rows(values)) for key, model in models.items()}
        return [
            np.log(np.maximum(chances[id(each.model)][:, each.column], SMALLEST) / each.prior)
            for each in likelihoods
        ]

    def fit_classes(self, tracks: cc.Tracks, labels: cc.Ints) -> list[Self]:
        try:
            from conformal_plugins.likelihoods.estimators import calibrated
        except ImportError as error:
            raise cc.ConformalError("it needs scikit-learn: pip install scikit-learn.") from error

        if np.bincount(labels).min() < 2:
            raise cc.ConformalError("it needs at least two tracks of each label to fit on.")
        model = calibrated(self.estimator, tracks, labels)
        priors = np.bincount(labels, tracks.lengths) / len(tracks.values)
        return [type(self)(None, model, column, prior) for column, prior in enumerate(priors)]
