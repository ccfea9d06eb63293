"""Read a study, and name any mistake before a run starts."""

import contextlib
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from conformal_core.plugin.parameters import as_number
from conformal_core.study import cache, entries, figures
from conformal_core.study.entries import Case, Method, check_keys
from conformal_core.study.figures import Curve, Figures
from conformal_core.study.grids import MOST_RUNS, TOO_MANY, Table
from conformal_core.study.interfaces import Stream
from conformal_core.study.runs import Job
from conformal_core.types import ConformalError, unknown

KEYS = [
    *("title", "note", "seeds", "quick_seeds", "batch", "baseline", "metrics", "spread"),
    *("curve", "scenarios", "methods", "published"),
]
MOST_PANELS = 12  # scenarios that a plot shows one by one


class Cell(NamedTuple):
    """One method on one scenario."""

    case: Case
    method: Method
    data: str  # a digest of one draw


class Plan(NamedTuple):
    cells: list[Cell]
    seeds: list[int]
    batch: int | None
    baseline: str | None
    figures: Figures
    curve: Curve | None
    shows_sd: bool
    published: list[Table]
    title: str
    note: str

    @property
    def cases(self) -> list[Case]:
        return list({cell.case.name: cell.case for cell in self.cells}.values())

    @property
    def jobs(self) -> list[Job]:
        """One for each cell."""
        metrics, keeps_path = self.figures.metrics, len(self.cases) <= MOST_PANELS
        return [
            Job(case.scenario, case.delivery, method.settings, metrics, keeps_path)
            for case, method, _ in self.cells
        ]


def read_plan(
    study: str | Path | Mapping[str, Any], quick: bool = False, data: str | Path | None = None
) -> Plan:
    if isinstance(study, Mapping):
        return _plan(dict(study), Path(data or ""), quick)
    with _within(str(study)):
        try:
            table = tomllib.loads(Path(study).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            raise ConformalError(f"{getattr(error, 'strerror', error)}.") from error
        return _plan(table, Path(data or Path(study).parent), quick)


def _plan(study: Table, folder: Path, quick: bool) -> Plan:
    check_keys(study, KEYS)
    seeds = study.get("quick_seeds", 5) if quick else study.get("seeds", 20)
    if not isinstance(seeds, list | range) or not seeds:
        seeds = range(as_number("seeds", seeds, whole=True, at_least=1, at_most=MOST_RUNS))
    seeds = list(dict.fromkeys(as_number("each seed", seed, whole=True) for seed in seeds))
    cells, usual = _cells(study, folder, MOST_RUNS // len(seeds))
    known = list(dict.fromkeys(cell.method.name for cell in cells))
    if (baseline := study.get("baseline")) not in [None, *known]:
        raise unknown("baseline", baseline, known)
    has_sweep = any(cell.method.curve for cell in cells)
    chosen, curve = figures.read(study, usual, has_sweep)
    published = _tables(study, "published") if "published" in study else []
    for row in published:
        _check_published(row, [cell.case.name for cell in cells], known, chosen)
    if not (cells := [cell for cell in cells if not (quick and cell.method.is_slow)]):
        raise ConformalError("every method is slow, so a quick study has no runs.")
    if (spread := study.get("spread", "interval")) not in ("interval", "sd"):
        raise unknown("spread", spread, ["interval", "sd"])
    batch = study.get("batch")
    batch = None if batch is None else as_number("batch", batch, whole=True, at_least=1)
    title, note = (str(study.get(key, "")) for key in ("title", "note"))
    return Plan(
        cells, seeds, batch, baseline, chosen, curve, spread == "sd", published, title, note
    )


def _cells(study: Table, folder: Path, most: int) -> tuple[list[Cell], figures.Usual]:
    cases: list[tuple[int, Case]] = []
    for number, entry in enumerate(_tables(study, "scenarios", "scenario"), 1):
        with _within(f"scenario {number}"):
            for case in entries.scenarios(entry, folder):
                cases.append((number, case._replace(name=case.name or f"scenario {number}")))
                if len(cases) > most:
                    raise ConformalError(TOO_MANY)
    cells: dict[tuple[str, str], Cell] = {}
    jobs, usual = set(), []
    for number, case in cases:
        with _within(f"scenario {number}"):
            drawn = entries.sample(case)
        jobs.add("streams" if isinstance(drawn, Stream) else "tracks")
        if len(jobs) > 1:
            raise ConformalError("a study's scenarios are all of streams or all of tracks.")
        usual += figures.usual_for(drawn)
        data = cache.digest_of(drawn)
        for place, entry in enumerate(_tables(study, "methods"), 1):
            with _within(f"method {place}"):
                for method in entries.methods(entry, case, drawn):
                    if (case.name, method.name) in cells:
                        raise ConformalError(
                            f'"{method.name}" meets "{case.name}" twice. Name each apart.'
                        )
                    cells[case.name, method.name] = Cell(case, method, data)
                    if len(cells) > most:
                        raise ConformalError(TOO_MANY)
    return list(cells.values()), figures.Usual(jobs.pop(), set(usual))


def _tables(study: Table, key: str, short: str | None = None) -> list[Table]:
    """`short` is the key that an item stands for, if it is no table."""
    tables = study.get(key)
    if isinstance(tables, list | tuple) and tables:
        tables = [{short: one} if short and not isinstance(one, dict) else one for one in tables]
        if all(isinstance(one, dict) for one in tables):
            return tables
    raise ConformalError(f"it needs at least one [[{key}]] table.")


def _check_published(row: Table, scenarios: list[str], methods: list[str], known: Figures) -> None:
    for key, names in ("scenario", scenarios), ("method", methods):
        if row.get(key) not in names:
            raise unknown(f"published {key}", row.get(key), dict.fromkeys(names))
    for key in row.keys() - {"scenario", "method"}:
        if figures.family_of(key) not in known.metrics:
            raise unknown("published metric", key, known.metrics)
        for value in row[key] if isinstance(row[key], list) and len(row[key]) == 2 else [row[key]]:
            as_number(key, value)


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except ConformalError as error:
        raise ConformalError(f"{place}: {error}") from error
