"""Means over seeds, paired differences, and the tables that show them."""

import math
from typing import Any, NamedTuple

from conformal_core.study.estimates import Estimate, estimate
from conformal_core.study.plan import Plan
from conformal_core.study.runs import STREAM_METRICS, TRACK_METRICS, Row
from conformal_core.study.scenarios import StreamFile, TrackFile

ORDER = list(dict.fromkeys([*STREAM_METRICS[:-1], *TRACK_METRICS]))
USUAL = [metric for metric in ORDER if metric not in ("benchmark", "overall_error", "sprt_error")]
RATES = ("missed", "false_alarm", "error", "overall_error", "sprt_error", "multi_label", "empty")
SURE = 0.999  # how certain an excess over a guarantee must be to be flagged
WHAT_VARIES = {
    StreamFile: "For a file, seeds vary only the random tie-breaks, and not the data.",
    TrackFile: "For a file of tracks, seeds vary only their order and the random draws.",
}


class Table(NamedTuple):
    caption: str
    cells: list[list[str]]


def summarize(runs: list[Row], baseline: str | None) -> list[Row]:
    groups: dict[tuple[str, str], dict[int, Row]] = {}
    for run in runs:
        if "failure" not in run:
            groups.setdefault((run["scenario"], run["method"]), {})[run["seed"]] = run
    rows = []
    for (scenario, method), own in groups.items():
        first = next(iter(own.values()))
        names = {name: 0 for run in own.values() for name in run if _family(name) in ORDER}
        values = {name: [run[name] for run in own.values() if name in run] for name in names}
        others = groups.get((scenario, str(baseline)), {}) if method != baseline else {}
        pairs = [(run, others[seed]) for seed, run in own.items() if seed in others]
        gaps = {
            name: [a[name] - b[name] for a, b in pairs if name in a and name in b] for name in names
        }
        rows.append(
            {"scenario": scenario, "method": method, "runs": len(own)}
            | {name: estimate(listed) for name, listed in values.items()}
            | {
                "counts": {name: len(listed) for name, listed in values.items()},
                "paired_counts": {name: len(listed) for name, listed in gaps.items() if listed},
                "differences": {name: estimate(listed) for name, listed in gaps.items() if listed},
                "exceeds": [
                    n for n, bound in first["_bounds"].items() if _exceeds(n, values, bound)
                ],
                "settings": first["_settings"],
                "_grid": first["_grid"],
            }
        )
    return rows


def _exceeds(name: str, values: dict[str, list[float]], bound: float) -> bool:
    from scipy.special import bdtrc

    listed = values.get(name, [])
    if name == "false_alarm":
        return bool(bdtrc(sum(listed) - 1, len(listed), min(bound, 1)) < 1 - SURE)
    mean, margin = estimate(listed or [0], 2 * SURE - 1)
    return margin is not None and mean - margin > bound


def plain(value: Any) -> Any:
    if isinstance(value, Estimate):
        return value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if key != "_grid"}
    return value


def tables(summary: list[Row], plan: Plan) -> list[Table]:
    present = dict.fromkeys(name for row in summary for name in row)
    names = [
        name for family in plan.metrics or USUAL for name in present if _family(name) == family
    ]
    header = ["scenario", "method", *map(_heading, names)]
    published = {(row["scenario"], row["method"]): row for row in plan.published}
    means, differences = [header], [header]
    for row in summary:
        paper = published.get((row["scenario"], row["method"]), {})
        cells = [
            _cell(name, row.get(name))
            + _count(row["counts"].get(name), plan)
            + (f" [{paper[name] * _unit(name):g}]" if name in paper else "")
            + " !" * (name in row["exceeds"])
            for name in names
        ]
        means.append([row["scenario"], row["method"] + " !" * bool(row["exceeds"]), *cells])
        if row["differences"]:
            cells = [
                _cell(name, row["differences"].get(name), "+")
                + _count(row["paired_counts"].get(name), plan)
                for name in names
            ]
            differences.append([row["scenario"], row["method"], *cells])
    notes = [
        plan.title and f"{plan.title}.",
        f"Means over {len(plan.seeds)} seeds, with 95% intervals." * (len(plan.seeds) > 1),
    ]
    kinds = {type(cell.scenario) for cell in plan.cells if len(plan.seeds) > 1}
    notes += [text for kind, text in WHAT_VARIES.items() if kind in kinds]
    is_short = any("(n = " in cell for line in means[1:] for cell in line[2:])
    notes += ["n counts the runs behind a figure, where some failed or have none."] * is_short
    notes += ["Published figures are in brackets."] * bool(published)
    notes += ["A miss counts as the rest of the stream."] * ("delay" in names)
    notes += ["! marks errors that exceed the guarantee."] * any(row["exceeds"] for row in summary)
    made = [Table(" ".join(filter(None, [*notes, plan.note])), means)]
    return made + [Table(f'Paired differences from "{plan.baseline}".', differences)] * (
        len(differences) > 1
    )


def _count(runs: int | None, plan: Plan) -> str:
    return f" (n = {runs})" if runs and runs < len(plan.seeds) else ""


def _family(name: str) -> str:
    return name.partition(":")[0]


def _unit(name: str) -> int:
    return 100 if _family(name) in RATES else 1000 if name == "seconds" else 1


def _heading(name: str) -> str:
    family, _, label = name.partition(":")
    words = family.replace("multi_", "multi-").replace("sprt", "SPRT").replace("_", " ")
    return "ms" if name == "seconds" else f"{words} {label}".strip() + " %" * (family in RATES)


def _cell(name: str, found: Estimate | None, sign: str = "") -> str:
    if found is None:
        return "-"
    mean, margin = found.mean * _unit(name), (found.margin or 0) * _unit(name)
    digits = min(max(1 - math.floor(math.log10(margin or abs(mean) or 10)), 0), 2)
    return f"{mean:{sign}.{digits}f}" + f" ± {margin:.{digits}f}" * (
        margin > 0 and name != "seconds"
    )
