"""How much a monitor's martingale wins."""

import numpy as np

from conformal_core import study


class Log10Capital(study.Metric):
    """A monitor's capital at the end, with no restart."""

    jobs = ("streams",)

    def of(self, outcome: study.StreamOutcome) -> float | None:
        return None if outcome.log10_capital is None else float(outcome.log10_capital[-1])


class Benchmark(study.Metric):
    """The changepoint paper's likelihood-ratio benchmark, for a step between known laws."""

    jobs = ("streams",)

    def of(self, outcome: study.StreamOutcome) -> float | None:
        stream = outcome.stream
        is_known = len(stream.changes) == 1 and len(stream.likelihoods) == 2 and not stream.ramp
        if not is_known or outcome.log10_capital is None or np.isnan(stream.values).any():
            return None
        before, after = stream.likelihoods
        return study.likelihood_ratio_benchmark(stream.values, before, after, stream.changes[0])


class Gap(Benchmark):
    """How far below that benchmark the log10 capital ends."""

    better = "lower"

    def of(self, outcome: study.StreamOutcome) -> float | None:
        benchmark, capital = super().of(outcome), Log10Capital().of(outcome)
        return None if benchmark is None or capital is None else benchmark - capital
