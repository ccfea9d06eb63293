"""The bet, the crossing policy and the reporting for each role of channel."""

import math
from typing import NamedTuple

from conformal_core.inference.martingale import Martingale
from conformal_core.plugin.specs import resolve
from conformal_core.streams.channels import JOINT, MISSING, PREDICTION, VALUE
from conformal_core.streams.crossing import Restart
from conformal_core.streams.patterns.learning import LearnPattern
from conformal_core.streams.patterns.pattern import PatternModel
from conformal_core.streams.reporting import Reporter
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.shares import Shares
from conformal_core.streams.step import ConformalMartingale

BANDS_AND_RATES = "conformal_core.mixture([conformal_core.bands, conformal_core.rates], [4, 1])"


class Rules(NamedTuple):
    """What all the channels of one role share."""

    policy: Restart
    reporter: Reporter
    log_threshold: float
    surprise: float

    @classmethod
    def of(cls, config: MonitorSettings, role: str, share: float) -> "Rules":
        """For channels that each have this share of the level."""
        is_measures = role in (VALUE, PREDICTION)
        is_nominal = config.measure.nominal if is_measures else role != JOINT
        betting, log_threshold = config.betting, math.log(config.threshold(share))
        if is_nominal or role != VALUE:  # the user's bet may be on a known change of the values
            own = BANDS_AND_RATES if is_nominal else "conformal_core.universal"
            betting = resolve("conformal_core.rates" if role == MISSING else own, "betting")
        capital = Martingale(betting, config.for_bet(share), config.rule)
        martingale = ConformalMartingale(capital, config.memory, config.is_full and role == VALUE)
        has_spikes = config.spikes and role == VALUE
        policy = Restart(martingale, config.restart, has_spikes)
        if is_nominal:
            policy = Shares(martingale, log_threshold, config.learns_patterns)
        elif config.learns_patterns and not martingale.is_full:
            model = PatternModel(config.forecaster, config.surprise(share))
            policy = LearnPattern(martingale, has_spikes, model)
        reporter = Reporter(config, share, policy, role if is_measures and not is_nominal else None)
        return cls(policy, reporter, log_threshold, config.surprise(share))
