import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields


@attrs.frozen
class ShiftingShare(study.Scenario):
    """Rows from `clusters` sources. The first one's share moves from `before` to `after`.

    With no `features`, a row is its source's name. Otherwise it is an embedding: a unit vector of
    so many features, near its source's centre.
    """

    before: float = cc.number(0.05, at_least=0, at_most=1)
    after: float = cc.number(0.1, at_least=0, at_most=1)
    clusters: int = cc.integer(20, at_least=2, at_most=10**6)
    features: int = cc.integer(0, at_least=0, at_most=10**4)
    change: int = cc.integer(3000, at_least=1)
    length: int = cc.integer(6000, at_least=2)
    train: int = cc.integer(1000, at_least=2)

    def __attrs_post_init__(self) -> None:
        fields.changes_of(self.change, (), self.length)
        if (self.length + self.train + self.clusters) * (self.features or 1) > fields.MOST_VALUES:
            raise cc.ConformalError(f"it may draw at most {fields.MOST_VALUES:,} values.")

    def draw(self, rng: np.random.Generator) -> study.Stream:
        count = self.train + self.length
        shares = np.where(np.arange(count) < self.train + self.change, self.before, self.after)
        sources = np.where(rng.random(count) < shares, 0, rng.integers(1, self.clusters, count))
        rows: np.ndarray
        if self.features:
            centres = rng.normal(0, 0.5, (self.clusters, self.features))
            rows = centres[sources] + rng.normal(size=(count, self.features))
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        else:  # names differ by seed, since a monitor orders categories by their names' hashes
            rows = np.char.add(f"{rng.integers(10**6)}/", sources.astype(str))
        return study.Stream(rows[self.train :], [self.change], rows[: self.train])
