"""A study's figures as text. The first two columns of a table are names, and the rest numbers."""

import math
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

from conformal_core.study.curves import meetings
from conformal_core.study.estimates import Estimate
from conformal_core.study.overall import critical_difference, overall
from conformal_core.study.plan import Plan
from conformal_core.study.runs import Row
from conformal_core.study.summary import printed_columns
from conformal_core.study.typesetting import as_text
from conformal_core.types import counted

NAMED_FAILURES = 3  # in a caption
FIXED = "Some scenario gives the same data for every seed, so intervals show only random draws."
UNENDING = "Capital is with no restart, so a pattern raises it too."
SPELLINGS = {"multi_label": "multi-label", "sprt": "SPRT", "nab": "NAB score", "f1": "F1"}


class Table(NamedTuple):
    caption: str
    cells: list[list[str]]  # the header first

    def __str__(self) -> str:
        return f"{self.caption}\n{as_text(self.cells)}"


class Column(NamedTuple):
    """How one figure is printed. All its numbers have the same decimals, so that they align."""

    name: str
    heading: str
    unit: int
    digits: int = 0

    @classmethod
    def of(cls, name: str, plan: Plan) -> "Column":
        family, _, label = name.partition(":")
        if family == "seconds":
            return cls(name, "ms", 1000)
        for word, spelling in SPELLINGS.items():
            family = spelling + family[len(word) :] if family.startswith(word) else family
        heading = f"{family.replace('_', ' ')} {label}".strip()
        is_rate = plan.figures.of(name).is_rate
        return cls(name, heading + " %" * is_rate, 100 if is_rate else 1)

    def fitted(self, found: Iterable[Estimate | None]) -> "Column":
        """With two digits of the usual margin or three of the least mean, and four at most."""
        known = [one for one in found if one and math.isfinite(one.mean)]
        margins = [one.margin * self.unit for one in known if one.margin and self._has_margin(one)]
        means = [abs(one.mean) * self.unit for one in known]
        if not margins and all(mean == round(mean) for mean in means):
            return self
        largest = math.floor(math.log10(max(means) or 1))
        smallest = math.floor(math.log10(min(filter(None, means), default=1)))
        wanted = (
            1 - math.floor(math.log10(statistics.median_low(margins))) if margins else 2 - smallest
        )
        return self._replace(digits=max(min(wanted, 3 - largest, 3 - (self.unit > 1)), 0))

    def _has_margin(self, found: Estimate) -> bool:
        return (found.margin or 0) > 1e-12 * abs(found.mean) and self.name != "seconds"

    def number(self, value: float | None, sign: str = "") -> str:
        return "-" if value is None else f"{value * self.unit:{sign}z.{self.digits}f}"

    def estimate(self, found: Estimate | None, sign: str = "") -> str:
        if found is None or not self._has_margin(found):
            return self.number(found and found.mean, sign)
        return f"{self.number(found.mean, sign)} ± {self.number(found.margin)}"


def tables(summary: list[Row], failures: list[str], plan: Plan) -> list[Table]:
    columns = [Column.of(name, plan) for name in printed_columns(summary, plan.figures)]
    made = [
        _means(summary, failures, plan, columns),
        _differences(summary, plan, columns),
        _meetings(summary, plan),
        _overall(summary, plan, columns),
    ]
    return [table for table in made if len(table.cells) > 1]


def _means(summary: list[Row], failures: list[str], plan: Plan, columns: list[Column]) -> Table:
    published = {(row["scenario"], row["method"]): row for row in plan.published}
    rows = {(row["scenario"], row["method"]): row for row in summary}
    columns = [one.fitted(_shown(row, one.name, plan) for row in summary) for one in columns]
    lines = [["scenario", "method", *(column.heading for column in columns)]]
    for case, method, _ in plan.cells:
        if (row := rows.get(names := (case.name, method.name))) is None:
            lines.append([*names, *["- (n = 0)"] * len(columns)])
        else:
            cells = [_mean(row, one, plan, published.get(names, {})) for one in columns]
            lines.append([case.name, method.name + " !" * bool(row["exceeds"]), *cells])
    text, shown = str(lines[1:]), [column.name for column in columns]
    spread = "standard deviations in parentheses" if plan.shows_sd else "95% intervals"
    notes = [plan.title and f"{plan.title}."]
    if len(plan.seeds) > 1:
        notes += [f"Means over {len(plan.seeds)} seeds, with {spread}."]
        fixed = {row["scenario"] for row in summary if row["_is_fixed"]}
        notes += dict.fromkeys(x.scenario.caveat or FIXED * (x.name in fixed) for x in plan.cases)
    notes += ["n counts the runs behind a figure, where some failed or have none."] * (
        "(n = " in text
    )
    notes += ["> marks a 95% lower bound, where no run had a false alarm."] * ("'>" in text)
    notes += ["Published figures are in brackets."] * bool(published)
    notes += ["A miss counts as the rest of its regime."] * any("delay" in name for name in shown)
    notes += [UNENDING] * ("log10_capital" in shown)
    rivals = [method.settings.get("detector") for _, method, _ in plan.cells]
    if {"f1", "covering"} & set(shown) and any(one and not one.is_offline for one in rivals):
        notes += ["F1 and covering take an online detector's alarms for its estimates."]
    absent = [x for x in plan.figures.asked if not any(one.startswith(x) for one in shown)]
    notes += [f"No run has a figure for {', '.join(absent)}."] * bool(absent)
    notes += ["! marks errors that exceed the guarantee."] * any(row["exceeds"] for row in summary)
    return Table(" ".join(filter(None, [*notes, plan.note, *failures[:NAMED_FAILURES]])), lines)


def _shown(row: Row, name: str, plan: Plan) -> Estimate | None:
    if name in row and plan.shows_sd:
        return Estimate(row[name].mean, row["sds"].get(name))
    return row.get(name)


def _mean(row: Row, column: Column, plan: Plan, paper: dict[str, Any]) -> str:
    name, found = column.name, _shown(row, column.name, plan)
    text = ">" * (name in row["lower_bounds"]) + column.estimate(found)
    if plan.shows_sd and " ± " in text:
        text = text.replace("± ", "(") + ")"
    text += _count(row["counts"].get(name), plan)
    if name in paper:
        mean, *sds = paper[name] if isinstance(paper[name], list) else [paper[name]]
        text += f" [{mean * column.unit:g}{''.join(f' ({sd * column.unit:g})' for sd in sds)}]"
    return text + " !" * (name in row["exceeds"])


def _differences(summary: list[Row], plan: Plan, columns: list[Column]) -> Table:
    rows = [row for row in summary if row["differences"]]
    columns = [one for one in columns if any(one.name in row["differences"] for row in rows)]
    columns = [one.fitted(row["differences"].get(one.name) for row in rows) for one in columns]
    lines = [["scenario", "method", *(column.heading for column in columns)]]
    for row in rows:
        cells = [
            one.estimate(row["differences"].get(one.name), "+")
            + _count(row["paired_counts"].get(one.name), plan)
            for one in columns
        ]
        lines.append([row["scenario"], row["method"], *cells])
    return Table(f'Paired differences from "{plan.baseline}".', lines)


def _meetings(summary: list[Row], plan: Plan) -> Table:
    if not (rows := meetings(summary, plan)) or plan.curve is None:
        return Table("", [])
    x, y = Column.of(plan.curve.x, plan), Column.of(plan.curve.y, plan)
    y = y.fitted(row[y.name] for row in rows)
    at = dict.fromkeys(f"{row[x.name] * x.unit:,.6g}" for row in rows)
    lines: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        lines.setdefault((row["scenario"], row["method"]), []).append(y.estimate(row[y.name]))
    header = ["scenario", "method", *(f"{x.heading} {one}" for one in at)]
    caption = f"The {y.heading} at equal {x.heading}, between the points of each sweep."
    return Table(caption, [header, *([*names, *cells] for names, cells in lines.items())])


def _overall(summary: list[Row], plan: Plan, columns: list[Column]) -> Table:
    if not (rows := overall(summary, plan)):
        return Table("", [])
    lines = [["scenarios", "method"]]
    lines += [[f"{row['group']} ({row['scenarios']})", row["method"]] for row in rows]
    for column in columns:
        figures = [row["figures"].get(column.name) for row in rows]
        column = column.fitted(Estimate(one, None) for one in figures if one is not None)
        how = plan.figures.of(column.name).overall
        is_ranked = any(column.name in row["ranks"] for row in rows)
        words = {"geometric": ", geometric mean", "sum": ", in all"}.get(how, "")
        lines[0] += [column.heading + words] + ["mean rank"] * is_ranked
        for line, row, figure in zip(lines[1:], rows, figures, strict=True):
            count, rank = row["counts"].get(column.name), row["ranks"].get(column.name)
            line.append(column.number(figure) + f" (n = {count})" * bool(count))
            line += ["-" if rank is None else f"{rank:.2f}"] * is_ranked
    caption = "Over the scenarios."
    if any(row["ranks"] for row in rows):
        caption += " Rank 1 is the best, and a method is last where it has no figure."
    caption += " A method that has figures for only n scenarios has none for them all." * any(
        row["counts"] for row in rows
    )
    methods, sizes = len({row["method"] for row in rows}), {row["scenarios"] for row in rows}
    if "Rank" in caption and len(sizes) == 1 and (size := sizes.pop()) >= 5:
        caption += (
            f" Over {counted(size, 'scenario')}, mean ranks differ by Nemenyi's test at 5%"
            f" if they are {critical_difference(methods, size):.2f} apart."
        )
    return Table(caption, lines)


def _count(runs: int | None, plan: Plan) -> str:
    return f" (n = {runs})" if runs and runs < len(plan.seeds) else ""
