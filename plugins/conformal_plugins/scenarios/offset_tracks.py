import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields


@attrs.frozen
class OffsetTracks(study.Scenario):
    """The likelihood of label k is N(k, 1), but each track has an offset that it knows nothing of.

    `offset` is the sd of those. With `ragged`, lengths are geometric with mean `length`, and a
    longer track is noisier: its sd is 0.4, plus its length over that mean. All labels but 0
    together have any share `rare`. From track `change` on, label 0 is moved by `shift`.
    """

    classes: int = cc.integer(2, at_least=2, at_most=10**4)
    tracks: int = cc.integer(1500, at_least=1)
    length: int = cc.integer(12, at_least=1)
    offset: float = cc.number(0.25, at_least=0)
    ragged: bool = cc.flag(False)
    rare: float | None = cc.number(None, above=0, below=1)
    change: int = cc.integer(0, at_least=0)
    shift: float = cc.number(0.0)

    def __attrs_post_init__(self) -> None:
        fields.check_size(self.tracks, self.length)

    def draw(self, rng: np.random.Generator) -> study.TrackSet:
        count, others = self.tracks, self.classes - 1
        shares = self.rare and [1 - self.rare, *[self.rare / others] * others]
        labels = rng.choice(self.classes, count, p=shares or None)
        means = rng.normal(labels, self.offset)
        means += self.shift * ((labels == 0) & (np.arange(count) >= self.change))
        lengths = (
            rng.geometric(1 / self.length, count) if self.ragged else np.full(count, self.length)
        )
        sds = 0.4 + lengths / self.length if self.ragged else np.ones(count)
        values = rng.normal(means.repeat(lengths), sds.repeat(lengths))
        laws = {label: f"conformal_core.gaussian({label})" for label in range(self.classes)}
        return study.TrackSet(cc.Tracks(values, np.append(0, lengths.cumsum())), labels, laws)
