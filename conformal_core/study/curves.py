"""Join the points of each sweep, so that methods can meet at equal values of one figure."""

from typing import NamedTuple

import numpy as np

from conformal_core.study.estimates import Estimate
from conformal_core.study.figures import Curve
from conformal_core.study.plan import Plan
from conformal_core.study.runs import Row
from conformal_core.types import Floats


class Line(NamedTuple):
    scenario: str
    method: str
    points: list[Row]  # rows of the summary, in order of x. A method with no sweep has one


def lines(summary: list[Row], curve: Curve) -> list[Line]:
    """A stream that never changes gives the best run lengths, so those serve for its group."""
    quiet = {
        (row["_group"], row["method"]): row
        for row in reversed(summary)
        if curve.x == "run_length" and curve.x in row and curve.y not in row
    }
    found: dict[tuple[str, str], list[Row]] = {}
    for row in summary:
        if other := quiet.get((row["_group"], row["method"])):
            counts = row["counts"] | {curve.x: other["counts"][curve.x]}
            row = (
                row | {name: other[name] for name in (curve.x, "lower_bounds")} | {"counts": counts}
            )
        if curve.x in row and curve.y in row:
            found.setdefault((row["scenario"], row["_curve"] or row["method"]), []).append(row)
    return [
        Line(*names, sorted(points, key=lambda row: row[curve.x].mean))
        for names, points in found.items()
    ]


def is_logarithmic(plan: Plan, column: str) -> bool:
    return plan.figures.of(column).overall == "geometric"


def meetings(summary: list[Row], plan: Plan) -> list[Row]:
    """Each line's y at the same values of x. It is never extended past its measured points."""
    if (curve := plan.curve) is None:
        return []
    scale = np.log if is_logarithmic(plan, curve.x) else np.asarray
    measured = {}
    for scenario, method, points in lines(summary, curve):
        known = [row for row in points if curve.x not in row["lower_bounds"]]
        if len(known) > 1:
            measured[scenario, method] = np.transpose(
                [(row[curve.x].mean, row[curve.y].mean, row[curve.y].margin or 0) for row in known]
            )

    def between(x: float, xs: Floats, *columns: Floats) -> Estimate | None:
        mean, margin = (float(np.interp(scale(x), scale(xs), column)) for column in columns)
        return Estimate(mean, margin or None) if xs[0] <= x <= xs[-1] else None

    at = curve.at or _round_values([table[0] for table in measured.values()], scale is np.log)
    return [
        {"scenario": scenario, "method": method, curve.x: x, curve.y: between(x, *table)}
        for (scenario, method), table in measured.items()
        for x in at
    ]


def _round_values(ranges: list[np.ndarray], is_logarithmic: bool) -> list[float]:
    """Three within the range that all lines share, or else within any line's."""
    if not ranges:
        return []
    lows, highs = [xs[0] for xs in ranges], [xs[-1] for xs in ranges]
    low, high = (max(lows), min(highs)) if max(lows) < min(highs) else (min(lows), max(highs))
    spaced = (np.geomspace if is_logarithmic else np.linspace)(low, high, 7)[1::2]
    rounded = [float(f"{x:.2g}") for x in spaced]
    return sorted(
        {x if low <= x <= high else exact for x, exact in zip(rounded, spaced, strict=True)}
    )
