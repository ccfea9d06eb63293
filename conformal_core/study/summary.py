"""For each scenario and method: figures over seeds, and paired differences from the baseline."""

from typing import Any

import numpy as np

from conformal_core.study import estimates
from conformal_core.study.estimates import AVERAGES, Estimate
from conformal_core.study.figures import WORST, Figures, family_of
from conformal_core.study.plan import Plan
from conformal_core.study.runs import Row

SURE = 0.999  # how certain an excess over a guarantee must be to be flagged
Runs = dict[int, Row]  # those that did not fail, by seed


def summarize(runs: list[Row], plan: Plan) -> list[Row]:
    """A row for each cell in which any run succeeded."""
    cells: dict[tuple[str, str], Runs] = {}
    for run in runs:
        if "failure" not in run:
            cells.setdefault((run["scenario"], run["method"]), {})[run["seed"]] = run
    rows = []
    for case, method, _ in plan.cells:
        if own := cells.get((case.name, method.name)):
            is_other = method.name != plan.baseline
            baseline = cells.get((case.name, str(plan.baseline)), {}) if is_other else {}
            row: Row = {"scenario": case.name, "method": method.name, "runs": len(own)}
            row |= _figures(own, plan.figures) | _differences(own, baseline, plan.figures)
            row["settings"] = next(iter(own.values()))["_settings"]
            rows.append(row | {"_grid": case.grid, "_group": case.group, "_curve": method.curve})
    return rows


def _columns(runs: Runs, figures: Figures) -> list[str]:
    """In the order of the metrics, and then of the labels."""
    names = {name: 0 for run in runs.values() for name in run if family_of(name) in figures.metrics}
    order = list(figures.metrics)
    return sorted(names, key=lambda name: (order.index(family_of(name)), len(name), name))


def _figures(runs: Runs, figures: Figures) -> Row:
    values = {
        name: [run[name] for run in runs.values() if name in run]
        for name in _columns(runs, figures)
    }
    ratios: dict[str, list[Any]] = {}
    for run in runs.values():
        for name, pair in run.get("_ratios", {}).items():
            ratios.setdefault(name, []).append(pair)
    found, bounded = dict[str, Estimate](), []
    for name, listed in values.items():
        if name not in ratios:
            found[name] = AVERAGES[figures.of(name).average](listed)
        elif ratio := estimates.of_ratio(ratios[name]):
            found[name] = ratio
        else:
            found[name] = estimates.lower_bound(ratios[name])
            bounded.append(name)
    bounds = {name: x for run in runs.values() for name, x in run.get("_bounds", {}).items()}
    exceeds = [name for name, bound in bounds.items() if _exceeds(name, runs, bound)]
    for column in figures.printed:
        by_label = [name for name in found if name.startswith(f"{family_of(column)}:")]
        if column.endswith(f":{WORST}") and column not in found and by_label:
            worst = max(by_label, key=lambda name: found[name].mean)
            found[column], values[column] = found[worst], values[worst]
            exceeds += [column] * (worst in exceeds)
    return {
        **found,
        "counts": {name: len(listed) for name, listed in values.items()},
        "sds": {name: float(np.std(x, ddof=1)) for name, x in values.items() if len(x) > 1},
        "lower_bounds": bounded,
        "exceeds": exceeds,
        "_ratios": ratios,
        "_is_fixed": len({run["_data"] for run in runs.values()}) == 1 < len(runs),
    }


def _differences(runs: Runs, baseline: Runs, figures: Figures) -> Row:
    pairs = [(run, baseline[seed]) for seed, run in runs.items() if seed in baseline]
    gaps = {
        name: [a[name] - b[name] for a, b in pairs if name in a and name in b]
        for name in _columns(runs, figures)
        if not figures.of(name).is_censored
    }
    gaps = {name: listed for name, listed in gaps.items() if listed}
    return {
        "differences": {name: AVERAGES[figures.of(name).average](x) for name, x in gaps.items()},
        "paired_counts": {name: len(listed) for name, listed in gaps.items()},
    }


def _exceeds(name: str, runs: Runs, bound: float) -> bool:
    """By the spread over seeds, and as a share of trials. Seeds with the same data add none."""
    from scipy.special import bdtrc

    own = [run for run in runs.values() if name in run]
    if not own:
        return False
    trials = sum({run["_data"]: run.get("_trials", {}).get(name, 1) for run in own}.values())
    mean, margin = estimates.of_mean([run[name] for run in own], 2 * SURE - 1)
    is_steady = name == "false_alarm" or (margin is not None and mean - margin > bound)
    return is_steady and bool(bdtrc(round(mean * trials) - 1, trials, min(bound, 1)) < 1 - SURE)


def printed_columns(summary: list[Row], figures: Figures) -> list[str]:
    """A metric with figures by label alone stands for all of those."""
    present = dict.fromkeys(name for row in summary for name in row["counts"])
    columns: list[str] = []
    for name in figures.printed:
        by_label = [one for one in present if one.startswith(f"{name}:") and WORST not in one]
        columns += [name] if name in present else by_label
    for row in summary:  # a mark needs its figure
        columns += [] if set(row["exceeds"]) & set(columns) else row["exceeds"]
    return list(dict.fromkeys(columns))


def plain(value: Any) -> Any:
    """As data for JSON."""
    if isinstance(value, Estimate):
        return value._asdict()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if not str(key).startswith("_")}
    return value
