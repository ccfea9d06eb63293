"""Compare methods on the same data: `compare("study.toml")` returns a `Comparison`."""

from conformal_core.study.comparison import Comparison, compare
from conformal_core.study.estimates import Estimate, likelihood_ratio_benchmark

__all__ = ["Comparison", "Estimate", "compare", "likelihood_ratio_benchmark"]
