from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields

SAMPLE = {
    "track": np.arange(600) // 3,
    "label": np.arange(600) // 300,
    "llr": np.arange(600) / 99 - 3,
}


@attrs.frozen
class TrackFile(study.Scenario):
    """Tracks from a file or a data frame with one row a measurement, which each seed shuffles.

    `llr` names a column of ready log-likelihood ratios. Otherwise the features are `column`, by
    default all the numbers, and methods learn from training tracks unless `likelihoods` are given.
    `split` names a column that says "train" for the tracks that the data set means for training.
    """

    caveat = "For a file of tracks, seeds vary only their order and the random draws."
    file: Any
    track: str = "track"
    label: str = "label"
    llr: str | None = None
    column: tuple[str, ...] = fields.listed(str)
    likelihoods: dict[Any, cc.Likelihood] = attrs.field(factory=dict, converter=fields.laws)
    split: str | None = None
    given: Any = fields.loaded(
        lambda self: study.read_tracks(
            self.file, self.track, self.label, [self.llr] if self.llr else self.column, self.split
        )
    )

    def __attrs_post_init__(self) -> None:
        if self.llr and (self.column or self.likelihoods):
            raise cc.ConformalError("llr takes the place of column and likelihoods.")

    @classmethod
    def example(cls) -> Self:
        return cls(SAMPLE, llr="llr")

    def draw(self, rng: np.random.Generator) -> study.TrackSet:
        tracks, labels, *_ = self.given
        order, train = rng.permutation(len(tracks)), 0
        if self.split:
            is_later = np.array([str(part).lower() != "train" for part in tracks.groups[order]])
            order, train = order[is_later.argsort(kind="stable")], int((~is_later).sum())
            if not train:
                raise cc.ConformalError(f'no track has "train" in the column "{self.split}".')
        laws = study.log_ratio_laws(labels) if self.llr else self.likelihoods
        return study.TrackSet(tracks.select(order), [labels[n] for n in order], laws or None, train)
