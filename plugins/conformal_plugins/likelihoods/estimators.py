"""Fit a scikit-learn classifier with the labels, feature names and seed that the user gave."""

import importlib.util
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metaestimators import available_if

import conformal_core as cc
from conformal_plugins.likelihoods.gaussians import as_rows

FOLDS = 5


class AsGiven(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Turns label numbers back into `labels`, and arrays into frames with these `columns`."""

    def __init__(self, estimator: Any, labels: Any, columns: Any) -> None:
        self.estimator, self.labels, self.columns = estimator, labels, columns

    def fit(self, rows: cc.Floats, numbers: cc.Ints) -> Self:
        self.classes_, self.n_features_in_ = np.unique(numbers), rows.shape[1]
        self.fitted_ = clone(self.estimator).fit(self._frame(rows), self.labels[numbers])
        return self

    def predict(self, rows: cc.Floats) -> Any:
        return self.labels.searchsorted(self.fitted_.predict(self._frame(rows)))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, rows: cc.Floats) -> Any:
        return self.fitted_.predict_proba(self._frame(rows))

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, rows: cc.Floats) -> Any:
        return self.fitted_.decision_function(self._frame(rows))

    def _frame(self, rows: cc.Floats) -> Any:
        if self.columns is None:
            return rows
        library = "pandas" if importlib.util.find_spec("pandas") else "polars"
        return importlib.import_module(library).DataFrame(
            dict(zip(self.columns, rows.T, strict=True))
        )


def calibrated(estimator: Any, tracks: cc.Tracks, labels: cc.Ints) -> Any:
    """The estimator, fitted and then calibrated on folds that keep each track whole."""
    folds = labels.argsort(kind="stable").argsort() % FOLDS  # deals each label's tracks evenly

    def fitted(model: Any) -> Any:
        split = PredefinedSplit(np.repeat(folds, tracks.lengths))
        calibration = CalibratedClassifierCV(model, cv=split, ensemble=False)
        return calibration.fit(as_rows(tracks.values), np.repeat(labels, tracks.lengths))

    if estimator is None:
        return fitted(make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)))
    estimator = seeded(estimator, tracks.seed)
    try:
        return fitted(AsGiven(estimator, names_of(tracks, labels), tracks.feature_names))
    except Exception as error:
        try:
            return fitted(estimator)  # some take only arrays, or only the labels 0, 1, ...
        except Exception:
            raise error from None


def names_of(tracks: cc.Tracks, labels: cc.Ints) -> Any:
    """Each label as the user gave it, if scikit-learn takes its type and sorts it as we do."""
    numbers, firsts = np.unique(labels, return_index=True)
    names = [] if tracks.labels is None else tracks.labels[firsts].tolist()
    return np.array(names) if {type(name) for name in names} in ({str}, {int}, {bool}) else numbers


def seeded(estimator: Any, seed: int) -> Any:
    """A copy, with this seed wherever it has none."""
    parameters = estimator.get_params().items()
    unseeded = [
        name for name, value in parameters if name.endswith("random_state") and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
