from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods.gaussians import as_rows

FOLDS = 5
SMALLEST = 1e-12  # no single measurement rules a class out


@attrs.frozen
class Classifier(cc.Likelihood):
    """A scikit-learn classifier's calibrated score: log P(class | x) - log P(class).

    `estimator` defaults to logistic regression on standardised features. A fit calibrates it on
    folds that keep each track whole, and gives each label's copy the result as `model`.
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
            from sklearn.calibration import CalibratedClassifierCV
            from sklearn.linear_model import LogisticRegression
            from sklearn.model_selection import PredefinedSplit
            from sklearn.pipeline import make_pipeline
            from sklearn.preprocessing import StandardScaler
        except ImportError as error:
            raise cc.ConformalError("it needs scikit-learn: pip install scikit-learn.") from error

        if np.bincount(labels).min() < 2:
            raise cc.ConformalError("it needs at least two tracks of each label to fit on.")
        estimator = self.estimator
        if estimator is None:
            estimator = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        folds = labels.argsort(kind="stable").argsort() % FOLDS  # deals each label's tracks evenly
        split = PredefinedSplit(np.repeat(folds, tracks.lengths))
        owners = np.repeat(labels, tracks.lengths)
        model = CalibratedClassifierCV(estimator, cv=split, ensemble=False)
        model.fit(as_rows(tracks.values), owners)
        priors = np.bincount(owners) / len(owners)
        return [type(self)(None, model, column, prior) for column, prior in enumerate(priors)]
