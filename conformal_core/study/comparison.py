"""Run a study, and summarise it."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from conformal_core.data.frames import make_frame
from conformal_core.files import writing
from conformal_core.plugin.settings import no_effect
from conformal_core.progress_bar import progress
from conformal_core.study import workers
from conformal_core.study.cache import fingerprint, open_cache
from conformal_core.study.curves import meetings
from conformal_core.study.grids import in_words
from conformal_core.study.overall import overall
from conformal_core.study.plan import Plan, read_plan
from conformal_core.study.runs import Row
from conformal_core.study.summary import plain, summarize
from conformal_core.study.tables import Table, tables
from conformal_core.study.typesetting import as_latex, as_markdown
from conformal_core.types import ConformalError, counted

FORMATS = (".csv", ".json", ".md", ".tex")


@attrs.frozen(eq=False, repr=False)
class Comparison:
    """A finished study.

    Attributes:
        reused: how many runs came from the cache.
    """

    _plan: Plan
    _runs: list[Row]  # keys that start with an underscore are for plots and flags
    reused: int

    @property
    def rows(self) -> list[Row]:
        """One tidy row a run, for `pandas.DataFrame(rows)` or `polars.DataFrame(rows)`."""
        names = [name for name in {name: 0 for run in self._runs for name in run} if name[0] != "_"]
        return [{name: run.get(name) for name in names} for run in self._runs]

    @functools.cached_property
    def summary(self) -> list[Row]:
        """One row for each scenario and method, with an `Estimate` of each metric.

        "differences" holds paired differences from the baseline, and "exceeds" names each error
        rate that is clearly above its guarantee. "counts" and "paired_counts" have the number of
        runs behind each estimate, and "sds" the standard deviations over seeds.
        """
        return summarize(self._runs, self._plan)

    @property
    def overall(self) -> list[Row]:
        """One row for each group of scenarios and method, with its "figures" and mean "ranks"."""
        return overall(self.summary, self._plan)

    @property
    def meetings(self) -> list[Row]:
        """For sweeps: each method's figure on the curve's y axis, at equal values of its x."""
        return meetings(self.summary, self._plan)

    @property
    def failures(self) -> list[str]:
        """One sentence for each method that failed on a scenario."""
        causes: dict[tuple[str, str], list[str]] = {}
        for run in self._runs:
            if "failure" in run:
                causes.setdefault((run["method"], run["scenario"]), []).append(run["failure"])
        seeds = counted(len(self._plan.seeds), "seed")
        return [
            f'"{method}" failed on "{scenario}" for {len(own)} of {seeds}: {own[-1]}'
            for (method, scenario), own in causes.items()
        ]

    def tables(self) -> list[Table]:
        """To print: the means, and any paired differences, meetings of curves and ranks."""
        return tables(self.summary, self.failures, self._plan)

    def document(self) -> dict[str, Any]:
        """Everything, as plain data for JSON."""
        return {
            "summary": plain(self.summary),
            "overall": self.overall,
            "meetings": plain(self.meetings),
            "failures": self.failures,
            "reused": self.reused,
            "runs": self.rows,
        }

    def write(self, path: str | Path) -> None:
        """Write .csv (the tidy rows), .json (everything), or .md or .tex (the tables)."""
        suffix = check_format(Path(path))
        if suffix == ".csv":
            text = writing.as_csv(self.rows)
        elif suffix == ".json":
            text = json.dumps(self.document(), indent=2)
        else:
            render = as_markdown if suffix == ".md" else as_latex
            text = "\n".join(render(table.cells, table.caption) for table in self.tables())
        writing.write(Path(path), text)

    def to_frame(self, library: str = "polars") -> Any:
        """`rows`, as a "polars" or a "pandas" frame."""
        rows = self.rows
        return make_frame({name: [row[name] for row in rows] for name in rows[0]}, library)

    def plot(self, path: str | Path | None = None) -> Any:
        """A matplotlib figure, also saved to any `path`.

        It has the curves of any sweeps. Otherwise it has capital paths and delays for streams,
        ambiguity against cost for tracks, or each metric and its ranks for many or real series.
        """
        from conformal_core.study.plots import draw_study

        runs = [run for run in self._runs if "failure" not in run]
        return draw_study(runs, self.summary, self._plan, path)

    def __repr__(self) -> str:
        names = "scenario", "method", "seed"
        parts = [counted(len({run[name] for run in self._runs}), name) for name in names]
        parts += [counted(len(self.failures), "failure")] * bool(self.failures)
        return f"<Comparison: {', '.join(parts)}>"


def check_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise ConformalError(f"Cannot write {path}: its name must end in {', '.join(FORMATS)}.")
    return path.suffix.lower()


def compare(
    study: str | Path | Mapping[str, Any] | Plan,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    cache: str | Path | None = None,
    quick: bool = False,
    data: str | Path | None = None,
) -> Comparison:
    """Run every method on every scenario and seed.

    Args:
        study: a TOML file, or a dict of the same shape.
        jobs: how many processes to use; one a core by default.
        scheduler: the address of a dask.distributed scheduler to use instead.
        cache: a folder that keeps finished runs, so that an interrupted study resumes.
        quick: use `quick_seeds`, and skip the methods that are marked slow.
        data: the folder in which its files are, if not its own.
    """
    import joblib

    if jobs and scheduler:
        raise no_effect("jobs", "A scheduler's own workers do the runs.")
    plan = study if isinstance(study, Plan) else read_plan(study, quick, data)
    jobs = jobs or joblib.cpu_count()
    work = plan.jobs
    with open_cache(None if cache is None else Path(cache)) as kept:
        pairs = zip(work, plan.cells, strict=True)
        keys = ["" if cache is None else fingerprint(job, cell.data) for job, cell in pairs]
        found = [kept.get(key) for key in keys]
        missing = [[seed for seed in plan.seeds if seed not in rows] for rows in found]
        size = plan.batch or min(max(sum(map(len, missing)) // (16 * jobs), 1), 50)
        batches = [
            (cell, seeds[first : first + size])
            for cell, seeds in enumerate(missing)
            for first in range(0, len(seeds), size)
        ]
        tasks = [(work[cell], seeds) for cell, seeds in batches]
        finished = (
            workers.on_cluster(tasks, scheduler) if scheduler else workers.on_cores(tasks, jobs)
        )
        for number, rows in progress(finished, len(tasks), "Running") if tasks else ():
            cell, seeds = batches[number]
            found[cell] |= (fresh := dict(zip(seeds, rows, strict=True)))
            if cache is not None:
                kept.put(keys[cell], fresh)
    runs = [
        {"scenario": case.name, "method": method.name, "seed": seed}
        | ({"group": case.group} if case.group else {})
        | {f"grid:{key}": _as_cell(x) for key, x in (method.point | case.grid).items()}
        | rows[seed]
        for (case, method, _), rows in zip(plan.cells, found, strict=True)
        for seed in plan.seeds
    ]
    return Comparison(plan, runs, len(runs) - sum(map(len, missing)))


def _as_cell(value: Any) -> Any:
    return value if isinstance(value, int | float) else in_words(value)
