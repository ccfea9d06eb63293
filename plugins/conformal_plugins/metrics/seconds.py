from typing import Any

from conformal_core import study


class Seconds(study.Metric):
    """The median time of a run, without compiling or the setting up of a bet."""

    average = "median"

    def of(self, outcome: Any) -> study.Figure:
        return float(outcome.seconds)
