from typing import Any

import attrs
import numpy as np

import conformal_core as cc


def _listed(classes: Any) -> tuple[Any, ...]:
    return tuple(classes.tolist() if isinstance(classes, np.ndarray) else classes)


@attrs.frozen
class ClassProbability(cc.NonconformityMeasure):
    """One less the probability that a model gave the true class: `monitor.run(chances, labels)`.

    `classes` names the columns, as a scikit-learn model's `classes_` does; the default is 0, 1,
    and so on. Without labels the score is one less the largest probability.
    """

    accepts = ("vectors",)
    reads = ("labels",)
    late_labels = True
    classes: tuple[Any, ...] = attrs.field(default=(), converter=_listed)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        chances = tracks.values
        if chances.ndim == 1:  # the probability of the second of two classes
            chances = np.column_stack([1 - chances, chances])
        if tracks.labels is None:
            return np.asarray(1 - chances.max(axis=1))
        names = self.classes or range(chances.shape[1])
        if len(names) != chances.shape[1]:
            raise cc.ConformalError(f"{len(names)} classes need as many columns of probabilities.")
        columns = {name: column for column, name in enumerate(names)}
        if strangers := set(tracks.labels.tolist()) - columns.keys():
            raise cc.ConformalError(f"the label {strangers.pop()!r} is not in classes={[*names]}.")
        chosen = [columns[name] for name in tracks.labels.tolist()]
        return np.asarray(1 - chances[np.arange(len(chances)), chosen])
