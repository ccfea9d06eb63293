"""Yardsticks and intervals."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.inputs import as_floats
from conformal_core.plugin import specs
from conformal_core.plugin.parameters import as_number
from conformal_core.tracks.classifier import TrackClassifier
from conformal_core.tracks.scoring import true_scores
from conformal_core.types import Bools, Ints


class Estimate(NamedTuple):
    """A mean over seeds, and half the width of its 95% interval. One seed gives no margin."""

    mean: float
    margin: float | None


def estimate(values: Sequence[float], confidence: float = 0.95) -> Estimate:
    from scipy.special import stdtrit

    if len(values) < 2:
        return Estimate(float(values[0]), None)
    spread = np.std(values, ddof=1) / math.sqrt(len(values))
    return Estimate(
        float(np.mean(values)), float(stdtrit(len(values) - 1, (1 + confidence) / 2) * spread)
    )


def wilson(events: int, trials: int, z: float = 1.96) -> tuple[float, float]:
    """Wilson's interval for a rate; 95% by default."""
    centre = events + z * z / 2
    reach = z * math.sqrt(events * (trials - events) / trials + z * z / 4)
    return max((centre - reach) / (trials + z * z), 0.0), min(
        (centre + reach) / (trials + z * z), 1.0
    )


def likelihood_ratio_benchmark(
    values: Any, before: specs.Spec, after: specs.Spec, change: int
) -> float:
    """The changepoint paper's benchmark, in log10, for a change after `change` observations.

    It is the likelihood of the true change over that of the nearest exchangeable law, the blend
    of the two densities. It bounds a martingale's mean log capital, not each path.
    """
    floats = as_floats(values)
    change = as_number("change", change, whole=True, above=0, below=len(floats))
    laws = specs.resolve(before, "likelihood"), specs.resolve(after, "likelihood")
    first, second = Tracks(floats, None, laws).log_densities
    share = change / len(floats)
    blend = np.logaddexp(math.log(share) + first, math.log1p(-share) + second)
    return float(first[:change].sum() + second[change:].sum() - blend.sum()) / math.log(10)


def sprt_errors(
    classifier: TrackClassifier, tracks: Tracks, truth: Ints
) -> tuple[Bools, list[float]]:
    """Where Wald's test alone decides wrongly, and the two rates that it promises."""
    given = specs.parameters_of(classifier.measure)
    rates = {name: given[name] for name in ("alpha", "beta") if name in given}
    test = specs.component("conformal_core.s_tau", **rates if len(rates) == 2 else {})
    laws = tuple(classifier.likelihoods.values())
    against, decided = true_scores(test, Tracks(tracks.values, tracks.offsets, laws), truth)
    return decided & (against > 0), [test.alpha, test.beta]
