"""For each method, over a group of scenarios: its pooled figures, and its mean ranks."""

import math

import numpy as np

from conformal_core.study import estimates
from conformal_core.study.interfaces import Metric
from conformal_core.study.plan import Plan
from conformal_core.study.runs import Row
from conformal_core.study.summary import printed_columns

EVERY = "all"  # the group of scenarios that name none


def overall(summary: list[Row], plan: Plan) -> list[Row]:
    """No rows for one scenario, a paper's own table, or sweeps, which meet on their curves."""
    groups: dict[str, list[str]] = {}
    for case in plan.cases:
        groups.setdefault(case.group or EVERY, []).append(case.name)
    methods = list(dict.fromkeys(cell.method.name for cell in plan.cells))
    if plan.curve or plan.published or len(plan.cases) < 2:
        return []
    cells = {(row["scenario"], row["method"]): row for row in summary}
    rows = []
    for group, scenarios in groups.items():
        own: list[Row] = [
            {"group": group, "method": name, "scenarios": len(scenarios)}
            | {"figures": {}, "ranks": {}, "counts": {}}
            for name in methods
        ]
        for name in printed_columns(summary, plan.figures):
            table = [[cells.get((one, method), {}) for one in scenarios] for method in methods]
            _add(own, name, plan.figures.of(name), table)
        rows += own
    return rows


def _add(rows: list[Row], name: str, metric: Metric, table: list[list[Row]]) -> None:
    """`table` has each method's row of the summary, by scenario."""
    from scipy.stats import rankdata

    means = np.array([[x[name].mean if name in x else np.nan for x in own] for own in table])
    has_any, is_measured = ~np.isnan(means).all(axis=1), ~np.isnan(means).all(axis=0)
    for row, own, figures in zip(rows, table, means, strict=True):
        known = figures[~np.isnan(figures)]
        pairs = [pair for cell in own for pair in cell.get("_ratios", {}).get(name, [])]
        if 0 < len(known) < is_measured.sum():  # a mean of the easy ones would flatter it
            row["counts"][name] = len(known)
        elif pairs and not metric.is_censored and (ratio := estimates.of_ratio(pairs)):
            row["figures"][name] = ratio.mean
        elif len(known):
            row["figures"][name] = _pooled(known, metric.overall)
    if metric.better and has_any.sum() > 1:
        # A method comes last where it has no figure, or failing on the hard cases would pay.
        losses = means[has_any][:, is_measured] * (1 if metric.better == "lower" else -1)
        ranks = rankdata(np.nan_to_num(losses, nan=np.inf), axis=0).mean(axis=1)
        for place, rank in zip(np.flatnonzero(has_any), ranks.tolist(), strict=True):
            rows[place]["ranks"][name] = rank


def _pooled(figures: np.ndarray, how: str) -> float:
    if how == "geometric" and (figures > 0).all():
        return float(np.exp(np.log(figures).mean()))
    return float(figures.sum() if how == "sum" else figures.mean())


def critical_difference(methods: int, scenarios: int) -> float:
    """Nemenyi's: two mean ranks that are further apart differ, at the level 0.05."""
    from scipy.stats import studentized_range

    quantile = float(studentized_range.ppf(0.95, methods, np.inf))
    return quantile * math.sqrt(methods * (methods + 1) / (12 * scenarios))
