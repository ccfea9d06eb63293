import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.measures import sprt


@attrs.frozen
class ExtendedS(cc.NonconformityMeasure):
    """S at `d` measurements past the stop of Wald's test, moved by `c` away from its gap.

    The score is S_{τ+d} + c after an exit above, and S_{τ+d} - c after one below: equation (12)
    of Pekala, Wang and Llorens. No finite c keeps every score out of the gap, so by default
    scores are ordered by the side of exit first, and then by S_{τ+d}.
    """

    accepts = ("tracks",)
    reads = ("likelihoods",)
    resumes = True
    stops_early = True
    alpha: float = cc.number(0.03, above=0, below=1)
    beta: float = cc.number(0.03, above=0, below=1)
    d: int = cc.integer(1, at_least=0, at_most=10**9)
    c: float | None = cc.number(None, at_least=0)

    def __attrs_post_init__(self) -> None:
        sprt.check_rates(self.alpha, self.beta)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Scores:
        leads = sprt.margins(self.alpha, self.beta, len(tracks.likelihoods))
        scores, winners = sprt.run(tracks, label, leads, extra=self.d)
        side = np.where(winners == label, -1.0, 1.0)
        if self.c is not None:
            return scores._replace(values=scores.values + side * self.c)
        # exp(arsinh(x)) / 2 rises with x, is always positive, and is nearly x when x is large.
        beyond = np.exp(np.arcsinh(side * scores.values - leads[winners])) / 2
        return scores._replace(values=side * (leads[winners] + beyond))
