import attrs
import numpy as np

import conformal_core as cc


@attrs.frozen
class Residual(cc.NonconformityMeasure):
    """The response less a model's prediction: `monitor.run(predictions, responses)`.

    The sign is kept, so bias shows as a change of level, and growing noise as one of spread.
    Without responses the score is the prediction.
    """

    accepts = ("values",)
    reads = ("labels",)
    late_labels = signed = True

    def score(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        if tracks.labels is None:
            return tracks.values
        if not (finite := np.isfinite(responses := tracks.labels.astype(np.float64))).all():
            raise cc.ConformalError(f"the response at position {finite.argmin()} is not finite.")
        return responses - tracks.values
