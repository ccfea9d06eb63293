import attrs

import conformal_core as cc


@attrs.frozen
class LogOdds(cc.Likelihood):
    """For measurements that are log-likelihood ratios already: the log density is weight · x.

    Give the label that positive ratios favour `log_odds`, and the other `log_odds(weight=0)`.
    """

    weight: float = cc.number(1.0)

    def log_density(self, values: cc.Floats) -> cc.Floats:
        return self.weight * values
