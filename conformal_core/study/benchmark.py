"""The yardstick for a martingale's capital."""

import math
from typing import Any

import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.inputs import as_floats
from conformal_core.plugin import specs
from conformal_core.plugin.parameters import as_number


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
