import math
from typing import Any

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study


@attrs.frozen
class Oracle(study.Detector):
    """It knows the laws before and after the change, and bets their ratio until it has 1 / `level`.

    After n rows a share sqrt(`wait` / (n + `wait`)) of its capital is still unspent. It raises one
    alarm at most.
    """

    level: float = cc.number(0.01, above=0, below=1)
    wait: float = cc.number(100.0, above=0)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        if len(context.likelihoods) != 2:
            raise cc.ConformalError("it needs a scenario whose laws before and after are known.")
        ratios = cc.Tracks(np.asarray(values, np.float64), None, context.likelihoods).log_ratio(0)
        sums = np.append(0, ratios.cumsum())
        unspent = np.sqrt(self.wait / (np.arange(len(sums)) + self.wait))
        staked = sums[1:] + np.logaddexp.accumulate(np.log(-np.diff(unspent)) - sums[:-1])
        capital = np.logaddexp(np.log(unspent[1:]), staked)
        return [*np.flatnonzero(capital >= -math.log(self.level))[:1]]
