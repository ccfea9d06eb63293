import attrs

import conformal_core as cc
from conformal_plugins.measures import sprt


@attrs.frozen
class STau(cc.NonconformityMeasure):
    """The log-likelihood ratio when Wald's test stops: -(2y - 1) · S_τ for label y.

    τ is the first k with S_k ≤ log(β / (1 - α)) or S_k ≥ log((1 - β) / α). A track that ends
    sooner is undecided. Equation (3) of Pekala, Wang and Llorens, "Conformal predictors for
    online track classification".
    """

    accepts = ("tracks",)
    reads = ("likelihoods",)
    resumes = True
    stops_early = True
    alpha: float = cc.number(0.03, above=0, below=1)
    beta: float = cc.number(0.03, above=0, below=1)

    def __attrs_post_init__(self) -> None:
        sprt.check_rates(self.alpha, self.beta)

    def score(self, tracks: cc.Tracks, label: int) -> cc.Scores:
        leads = sprt.margins(self.alpha, self.beta, len(tracks.likelihoods))
        return sprt.run(tracks, label, leads)[0]
