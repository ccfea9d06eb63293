"""Watch the labelled tracks' scores, since the guarantee needs them to stay exchangeable."""

import functools
from typing import Any, NamedTuple

import attrs

from conformal_core.data.batch import Tracks
from conformal_core.inference.draws import random_key, uniforms
from conformal_core.inference.ranks import LARGEST
from conformal_core.streams.pipeline import Pipeline, StreamState
from conformal_core.streams.results import Alarm
from conformal_core.streams.settings import MonitorSettings
from conformal_core.types import Bools, Floats, Ints

LEVEL = 0.001  # its alarm withdraws the guarantee, so a false one should be rare


class LabelledBatch(NamedTuple):
    """For each track of a batch, what its true label shows."""

    numbers: Ints  # among all of the classifier's tracks
    truth: Ints  # -1 for no label
    strata: Ints
    scores: Floats
    decided: Bools
    acceptance: Floats  # the chance of keeping it that would undo selective labelling


class DriftMonitor(NamedTuple):
    stream: StreamState
    alarms: tuple[Alarm, ...]  # their positions count tracks
    seed: int

    @classmethod
    def start(cls, seed: int) -> "DriftMonitor":
        return cls(_pipeline().start(seed), (), seed)

    def update(self, batch: LabelledBatch, rows: Ints, kinds: int) -> "DriftMonitor":
        """Take a fair sample of the tracks at `rows`, each within its category."""
        draws = uniforms(random_key(self.seed, "watch"), batch.numbers[rows])
        fair = rows[(draws <= batch.acceptance[rows]) & batch.decided[rows]]
        if not len(fair):
            return self
        scores = Tracks(
            batch.scores[fair].clip(-LARGEST, LARGEST), groups=batch.strata[fair] // kinds
        )
        run = _pipeline().run(self.stream, scores, batch.numbers[fair])
        return DriftMonitor(run.stream, (*self.alarms, *run.alarms), self.seed)

    def saved(self) -> dict[str, Any]:
        alarms = [attrs.asdict(alarm, recurse=False) for alarm in self.alarms]
        return {"stream": _pipeline().saved(self.stream), "alarms": alarms}

    def restored(self, saved: dict[str, Any]) -> "DriftMonitor":
        alarms = tuple(Alarm(**fields) for fields in saved["alarms"])
        return DriftMonitor(_pipeline().restored(saved["stream"], self.seed), alarms, self.seed)


@functools.cache
def _pipeline() -> Pipeline:
    config = MonitorSettings(betting="conformal_core.universal", level=LEVEL, decorrelate=False)
    return Pipeline(config.for_input(has_labels=False, has_groups=True))
