import collections
from typing import Any

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study


@attrs.frozen
class BatchTests(study.Detector):
    """Tests each column of each `size` rows against the training rows, as drift dashboards do.

    The tests are Kolmogorov-Smirnov's for numbers and chi-square for text, on the cells that are
    present. Each is at `level`, which with `corrected` is divided among the columns.
    """

    size: int = cc.integer(500, at_least=2)
    level: float = cc.number(0.05, above=0, below=1)
    corrected: bool = cc.flag(False)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        if context.train is None:
            raise cc.ConformalError("it needs a scenario with training rows.")
        pairs = list(zip(map(_present, _columns(context.train)), _columns(values), strict=True))
        level = self.level / (len(pairs) if self.corrected else 1)
        return [
            stop - 1
            for stop in range(self.size, len(values) + 1, self.size)
            if any(
                _p_value(old, _present(new[stop - self.size : stop])) < level for old, new in pairs
            )
        ]


def _columns(table: Any) -> list[Any]:
    if hasattr(table, "columns"):
        return [table[name].to_numpy() for name in table.columns]
    return list(np.reshape(table, (len(table), -1)).T)


def _present(cells: Any) -> Any:
    """Numbers as an array, and text as counts."""
    if cells.dtype.kind in "biuf":
        return cells[~np.isnan(cells)]
    return collections.Counter(cell for cell in cells.tolist() if isinstance(cell, str))


def _p_value(before: Any, after: Any) -> float:
    from scipy import stats

    if not len(before) or not len(after):
        return 1.0
    if isinstance(before, np.ndarray):
        return float(stats.ks_2samp(before, after, method="asymp").pvalue)
    names = list(before | after)
    return float(stats.chi2_contingency([[one[x] for x in names] for one in (before, after)])[1])
