from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields


def _lengths(length: Any) -> tuple[int, int]:
    ends = [*map(fields.row, length if isinstance(length, list | tuple) else [length] * 2)]
    if len(ends) != 2 or ends[0] > ends[1]:
        raise cc.ConformalError("length must be a number, or [shortest, longest].")
    return ends[0], ends[1]


@attrs.frozen
class SimulatedTracks(study.Scenario):
    """Tracks whose measurements are drawn from their label's likelihood.

    `length` may be [shortest, longest], for ragged tracks. Labels are equally likely, unless
    `shares` has a weight for each. A share `outlier_rate` of the tracks of a label in `outliers`
    follow that law instead. From track `change` on, a label in `after` follows that law.
    """

    likelihoods: dict[Any, cc.Likelihood] = attrs.field(converter=fields.laws)
    tracks: int = cc.integer(at_least=1)
    length: Any = attrs.field(default=30, converter=_lengths)
    shares: tuple[float, ...] = cc.numbers((), above=0)
    outliers: dict[Any, cc.Likelihood] = attrs.field(factory=dict, converter=fields.laws)
    outlier_rate: float = cc.number(0.0, at_least=0, at_most=1)
    after: dict[Any, cc.Likelihood] = attrs.field(factory=dict, converter=fields.laws)
    change: int | None = cc.integer(None, at_least=1)

    def __attrs_post_init__(self) -> None:
        for label in (self.outliers | self.after).keys() - self.likelihoods.keys():
            raise cc.ConformalError(f'the label "{label}" is not one of {list(self.likelihoods)}.')
        if len(self.shares) not in (0, len(self.likelihoods)):
            raise cc.ConformalError("shares must have one weight for each label.")
        if bool(self.after) != bool(self.change):
            raise cc.ConformalError("after and change go together.")
        fields.check_size(self.tracks, self.length[1])

    @classmethod
    def example(cls) -> Self:
        return cls({"bird": "gaussian(-1)", "drone": "gaussian(1)"}, 200, (3, 20))

    def draw(self, rng: np.random.Generator) -> study.TrackSet:
        labels, count = list(self.likelihoods), self.tracks
        shares = np.divide(self.shares, sum(self.shares)) if self.shares else None
        truth = rng.choice(len(labels), count, p=shares)
        is_odd = rng.random(count) < self.outlier_rate
        lengths = rng.integers(self.length[0], self.length[1] + 1, count)
        is_late = np.arange(count) >= (self.change or count)
        rows, parts = [], []
        for number, (label, usual) in enumerate(self.likelihoods.items()):
            odd, late = self.outliers.get(label), self.after.get(label, usual)
            for law, chosen in (
                (usual, ~is_odd & ~is_late),
                (odd or usual, is_odd & ~is_late),
                (late, ~is_odd & is_late),
                (odd or late, is_odd & is_late),
            ):
                if len(own := np.flatnonzero((chosen & (truth == number)).repeat(lengths))):
                    rows.append(own)
                    parts.append(law.sample(rng, len(own)))
        values = np.concatenate(parts)
        values[np.concatenate(rows)] = values.copy()
        tracks = cc.Tracks(values, np.append(0, lengths.cumsum()))
        return study.TrackSet(tracks, [labels[n] for n in truth], self.likelihoods)
