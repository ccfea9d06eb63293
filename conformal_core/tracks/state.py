"""All that a classifier has learned. It is never changed, so abandoned work leaves no mark."""

from typing import Any, NamedTuple

from conformal_core.data.categories import Categories
from conformal_core.inference.ranks import Bag
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.tracks.calibration import Calibration
from conformal_core.tracks.drift import DriftMonitor
from conformal_core.tracks.labelling import SIZES, Labelling
from conformal_core.tracks.refitting import Refitting
from conformal_core.tracks.tracking import Tracking


class Birth(NamedTuple):
    """A live track is answered with the measure and the calibration that it opened under."""

    measure: NonconformityMeasure
    bag: Bag
    size: int


class CalibrationState(NamedTuple):
    categories: Categories
    calibration: Calibration
    labelling: Labelling
    refitting: Refitting
    drift: DriftMonitor
    tracking: Tracking

    @property
    def birth(self) -> Birth:
        return Birth(self.refitting.measure, self.calibration.largest, self.calibration.size)

    def saved(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).saved() for name in self._fields[1:]}
        return {"categories": self.categories.names} | parts

    def restored(self, saved: dict[str, Any]) -> "CalibrationState":
        categories, kinds = Categories.of(saved["categories"]), len(self.labelling.counts)
        strata = categories.size * kinds
        return CalibrationState(
            categories=categories,
            calibration=self.calibration.restored(saved["calibration"], strata),
            labelling=self.labelling.restored(saved["labelling"]),
            refitting=self.refitting.restored(saved["refitting"], kinds // len(SIZES), strata),
            drift=self.drift.restored(saved["drift"]),
            tracking=Tracking.restored(saved["tracking"], categories.size),
        )
