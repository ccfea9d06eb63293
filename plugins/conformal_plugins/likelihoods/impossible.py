import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Impossible(cc.Likelihood):
    """A density of zero. It stands in for a label that there is nothing yet to fit on."""

    @property
    def features(self) -> None:
        return None

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return np.full(len(values), -np.inf)
