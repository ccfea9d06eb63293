from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields
from conformal_plugins.scenarios.track_file import SAMPLE


@attrs.frozen
class ResampledTracks(study.Scenario):
    """The track paper's experiment: each measurement is drawn from a pool of real scores.

    Half of the `tracks` are "target", from all the `llr` of the file's later label, and half are
    "clutter", from the earlier label's. The `hardest` share of that label's tracks, by mean score,
    are a pool apart, from which a share `outlier_rate` of the clutter tracks are drawn.
    """

    caveat = "Seeds draw afresh from the same pools of scores."
    file: Any
    track: str = "track"
    label: str = "label"
    llr: str = "llr"
    tracks: int = cc.integer(5000, at_least=2)
    length: int = cc.integer(30, at_least=1)
    outlier_rate: float = cc.number(0.0, at_least=0, at_most=1)
    hardest: float = cc.number(0.2, above=0, below=1)
    pools: list[cc.Floats] = fields.loaded(lambda self: self._pools())

    def __attrs_post_init__(self) -> None:
        fields.check_size(self.tracks, self.length)

    @classmethod
    def example(cls) -> Self:
        return cls(SAMPLE, tracks=200, outlier_rate=0.1)

    def draw(self, rng: np.random.Generator) -> study.TrackSet:
        is_target = rng.permutation(self.tracks) % 2 == 1
        sources = np.where(is_target, 2, rng.random(self.tracks) < self.outlier_rate)
        values = np.empty((self.tracks, self.length))
        for number, pool in enumerate(self.pools):
            values[sources == number] = rng.choice(pool, ((sources == number).sum(), self.length))
        labels = np.where(is_target, "target", "clutter").tolist()
        return study.TrackSet(values, labels, study.log_ratio_laws(["clutter", "target"]))

    def _pools(self) -> list[cc.Floats]:
        """Usual clutter, outlier clutter, and targets."""
        tracks, labels, *_ = study.read_tracks(self.file, self.track, self.label, [self.llr])
        clutter, target = (
            np.flatnonzero([one == label for one in labels])
            for label in study.log_ratio_laws(labels)
        )
        if len(clutter) < 2:
            raise cc.ConformalError("it needs at least two tracks of the earlier label.")
        clutter = clutter[(tracks.total(tracks.values) / tracks.lengths)[clutter].argsort()]
        usual = min(max(round((1 - self.hardest) * len(clutter)), 1), len(clutter) - 1)
        return [tracks.select(rows).values for rows in (clutter[:usual], clutter[usual:], target)]
