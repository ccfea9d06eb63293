import math

import attrs
import numpy as np

import conformal_core as cc

BINS = 256


@attrs.frozen
class KernelPlugIn(cc.BettingFunction):
    """A normal kernel estimate from the earlier p-values, reflected at 0 and 1.

    It is held on 256 bins, so a step takes constant time, and starts from `prior` uniform
    pseudo-observations.
    """

    bandwidth: float = cc.number(0.1, at_least=0.001, at_most=0.5)
    prior: float = cc.number(10.0, above=0)

    def start(self, setting: cc.Setting) -> cc.State:
        middles = (np.arange(BINS) + 0.5) / BINS
        images = np.array([middles, -middles, 2 - middles])[:, :, None]
        kernels = np.exp(-0.5 * ((middles - images) / self.bandwidth) ** 2).sum(axis=0)
        kernels /= kernels.mean(axis=1, keepdims=True)
        return {"kernels": kernels, "sums": np.full(BINS + 1, self.prior)}  # the last is the count

    def bet(self, p_values: cc.Floats, state: cc.State) -> tuple[cc.Floats, cc.State]:
        factors, sums = np.empty(len(p_values)), state["sums"].copy()
        _plug_in(p_values, state["kernels"], sums, factors)
        return factors, {**state, "sums": sums}


@cc.helper
def _plug_in(p_values: cc.Floats, kernels: cc.Floats, sums: cc.Floats, factors: cc.Floats) -> None:
    for i in range(len(p_values)):
        cell = min(int(p_values[i] * BINS), BINS - 1)
        factors[i] = math.log(sums[cell] / sums[BINS])
        for j in range(len(kernels)):
            sums[j] += kernels[cell, j]
        sums[BINS] += 1
