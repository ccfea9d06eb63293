import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.detectors.inputs import library


@attrs.frozen
class CrepesForest(study.Predictor):
    """A random forest on whole tracks, calibrated class by class with crepes.

    Every track is resampled to the length of the shortest training track.
    """

    trees: int = cc.integer(100, at_least=1)
    calibration_share: float = cc.number(0.35, above=0, below=1)

    def sets(
        self, train: cc.Tracks, labels: cc.Ints, tracks: cc.Tracks, epsilon: float
    ) -> cc.Bools:
        forest = library("sklearn.ensemble").RandomForestClassifier(
            self.trees, random_state=train.seed
        )
        model, points = library("crepes").WrapClassifier(forest), train.lengths.min()
        rows, cut = _resampled(train, points), int((1 - self.calibration_share) * len(train))
        model.fit(rows[:cut], labels[:cut])
        is_kept = np.isin(labels[cut:], labels[:cut])
        model.calibrate(
            rows[cut:][is_kept], labels[cut:][is_kept], class_cond=True, seed=train.seed
        )
        sets = np.ones((len(tracks), labels.max() + 1), bool)  # a label it never fitted stays
        p_values = model.predict_p(_resampled(tracks, points), smoothing=False)
        sets[:, forest.classes_] = p_values > epsilon
        return sets


def _resampled(tracks: cc.Tracks, points: int) -> cc.Floats:
    places = np.linspace(tracks.offsets[:-1], tracks.offsets[1:] - 1, points).T
    columns = tracks.values.reshape(len(tracks.values), -1).T
    return np.hstack([np.interp(places, np.arange(len(cells)), cells) for cells in columns])
