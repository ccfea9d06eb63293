"""Read a study, expand its grids, and name any mistake before a run starts."""

import contextlib
import inspect
import itertools
import math
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import describe, resolve
from conformal_core.streams.settings import MonitorSettings
from conformal_core.study import runs, scenarios
from conformal_core.study.scenarios import Scenario
from conformal_core.tracks.settings import ClassifierSettings
from conformal_core.types import ConformalError, unknown

KEYS = [
    "title",
    "note",
    "seeds",
    "quick_seeds",
    "batch",
    "baseline",
    "metrics",
    "scenarios",
    "methods",
    "published",
]
KINDS = (
    scenarios.SimulatedStream,
    scenarios.StreamFile,
    scenarios.SimulatedTracks,
    scenarios.TrackFile,
)
# A study sets these itself, or has nothing for them to act on.
UNUSED = {"likelihoods", "seed", "train", "restart", "skip_missing", "audit", "max_pending"}
UNUSED |= {"categorical", "train_labels"}
STREAM_KEYS, TRACK_KEYS = (
    [name for name in settings.declarations() if name not in UNUSED]
    for settings in (MonitorSettings, ClassifierSettings)
)
TRACK_KEYS.append("early")
MOST_RUNS = 10**6
Table = dict[str, Any]


class Cell(NamedTuple):
    """One method on one scenario."""

    scenario_name: str
    method_name: str
    grid: Table  # the scenario's
    scenario: Scenario
    settings: Table


class Plan(NamedTuple):
    cells: list[Cell]
    seeds: list[int]
    batch: int | None
    baseline: str | None
    metrics: list[str]
    published: list[Table]
    title: str
    note: str


def read_plan(study: str | Path | Mapping[str, Any], quick: bool = False) -> Plan:
    if isinstance(study, Mapping):
        return _plan(dict(study), Path(), quick)
    with _within(str(study)):
        try:
            table = tomllib.loads(Path(study).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            raise ConformalError(f"{getattr(error, 'strerror', error)}.") from error
        return _plan(table, Path(study).parent, quick)


def _plan(study: Table, folder: Path, quick: bool) -> Plan:
    _check_keys(study, KEYS)
    seeds = study.get("quick_seeds", 5) if quick else study.get("seeds", 20)
    if not isinstance(seeds, list | range) or not seeds:
        seeds = range(as_number("seeds", seeds, whole=True, at_least=1, at_most=MOST_RUNS))
    seeds = list(dict.fromkeys(as_number("each seed", seed, whole=True) for seed in seeds))
    cells: list[Cell] = []
    known: list[str] = []
    for number, entry in enumerate(_tables(study, "scenarios"), 1):
        with _within(f"scenario {number}"):
            made = [
                (*row, _scenario(row[2], folder)) for row in _expand(entry, {}, _scenario_keys())
            ]
        for name, grid, fields, scenario in made:
            name = name or _default_name(
                fields, ["file", "after", "before", "outlier_rate"], f"scenario {number}"
            )
            for method, settings, is_slow in _methods(study, fields | grid, scenario):
                known.append(method)
                cells += [] if quick and is_slow else [Cell(name, method, grid, scenario, settings)]
                if len(cells) * len(seeds) > MOST_RUNS:
                    raise ConformalError(f"a study may have at most {MOST_RUNS:,} runs.")
    _check_cells(cells)
    if (baseline := study.get("baseline")) not in [None, *known]:
        raise unknown("baseline", baseline, dict.fromkeys(known))
    is_stream = isinstance(cells[0].scenario, scenarios.Streams)
    metrics = study.get("metrics", [])
    for metric in metrics if isinstance(metrics, list) else [None]:
        if metric not in (choices := runs.STREAM_METRICS if is_stream else runs.TRACK_METRICS):
            raise unknown("metric", metric, choices)
    published = _tables(study, "published") if "published" in study else []
    for row in published:
        _check_published(row, [cell.scenario_name for cell in cells], known)
    batch = study.get("batch")
    batch = None if batch is None else as_number("batch", batch, whole=True, at_least=1)
    title, note = (str(study.get(key, "")) for key in ("title", "note"))
    return Plan(cells, seeds, batch, baseline, metrics, published, title, note)


def _scenario_keys() -> list[str]:
    return list({key: 0 for kind in KINDS for key in inspect.signature(kind).parameters})


def _scenario(fields: Table, folder: Path) -> Scenario:
    is_tracks = bool(fields.keys() & {"track", "tracks", "llr", "likelihoods"})
    kind: Any = KINDS[2 * is_tracks + ("file" in fields)]
    parameters = inspect.signature(kind).parameters
    _check_keys(fields, parameters)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in fields:
            raise ConformalError(f'it needs the key "{key}".')
    scenario: Scenario = kind(
        **fields | ({"file": folder / str(fields["file"])} if "file" in fields else {})
    )
    return scenario


def _methods(
    study: Table, variables: Table, scenario: Scenario
) -> Iterator[tuple[str, Table, bool]]:
    keys = STREAM_KEYS if isinstance(scenario, scenarios.Streams) else TRACK_KEYS
    for number, entry in enumerate(_tables(study, "methods"), 1):
        with _within(f"method {number}"):
            for name, _, fields in _expand(entry, variables, [*keys, "slow"]):
                is_slow = bool(fields.pop("slow", False))
                # From the entry as written, so that a method has one name in every scenario.
                name = name or _default_name(entry, keys, "default")
                for kind in fields.keys() & {"measure", "betting", "taxonomy", "forecaster"}:
                    fields[kind] = resolve(fields[kind], kind)
                runs.check_settings(scenario, fields)
                yield name, fields, is_slow


def _expand(entry: Table, variables: Table, keys: list[str]) -> Iterator[tuple[str, Table, Table]]:
    """The name, grid point and fields of each variant. A grid key is a field or a {placeholder}."""
    _check_keys(entry, ["name", "grid", *keys])
    grid = entry.get("grid", {})
    if not isinstance(grid, dict) or not all(isinstance(v, list) and v for v in grid.values()):
        raise ConformalError("grid must be a table of lists, such as { shift = [0.5, 1] }.")
    if math.prod(map(len, grid.values())) > MOST_RUNS:
        raise ConformalError(f"a study may have at most {MOST_RUNS:,} runs.")
    fields = {key: value for key, value in entry.items() if key not in ("name", "grid")}
    for key in grid:
        if key not in keys and f"{{{key}}}" not in str(fields):
            raise ConformalError(f"{unknown('grid key', key, keys)} Or use it, as {{{key}}}.")
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        name = str(
            entry.get(
                "name", _default_name(entry, ["betting", "measure", "after"], "") if point else ""
            )
        )
        unnamed = [f"{key}={value}" for key, value in point.items() if f"{{{key}}}" not in name]
        name = " ".join([str(_fill(name, point, is_strict=False)), *unnamed]).strip()
        filled = _fill(
            fields | {key: point[key] for key in point if key in keys}, variables | point
        )
        yield name, point, filled


def _fill(value: Any, variables: Table, is_strict: bool = True) -> Any:
    def look_up(found: re.Match[str]) -> Any:
        if is_strict and found[1] not in variables:
            raise unknown("placeholder", found[1], variables)
        return variables.get(found[1], found[0])

    if isinstance(value, dict):
        return {key: _fill(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if whole := re.fullmatch(r"\{(\w+)\}", value):
        return look_up(whole)
    return re.sub(r"\{(\w+)\}", lambda found: str(look_up(found)), value)


def _default_name(fields: Table, keys: list[str], otherwise: str) -> str:
    def word(key: str) -> str:
        value = fields[key]
        if isinstance(value, int | float):
            return f"{key}={value}"
        return value if isinstance(value, str) else describe(value)

    return ", ".join(word(key) for key in keys if key in fields) or otherwise


def _tables(study: Table, key: str) -> list[Table]:
    tables = study.get(key)
    if not isinstance(tables, list) or not tables or not all(isinstance(t, dict) for t in tables):
        raise ConformalError(f"it needs at least one [[{key}]] table.")
    return tables


def _check_keys(table: Table, keys: Iterable[str]) -> None:
    for key in table:
        if key not in keys:
            raise unknown("key", key, keys)


def _check_cells(cells: list[Cell]) -> None:
    if len({isinstance(cell.scenario, scenarios.Streams) for cell in cells}) != 1:
        raise ConformalError("a study needs runs, and they are all of streams or all of tracks.")
    seen = set()
    for cell in cells:
        if cell[:2] in seen:
            raise ConformalError(
                f'"{cell.method_name}" meets "{cell.scenario_name}" twice. Name each apart.'
            )
        seen.add(cell[:2])


def _check_published(row: Table, scenario_names: list[str], method_names: list[str]) -> None:
    for key, names in ("scenario", scenario_names), ("method", method_names):
        if row.get(key) not in names:
            raise unknown(f"published {key}", row.get(key), dict.fromkeys(names))
    for key in row.keys() - {"scenario", "method"}:
        if key.partition(":")[0] not in (choices := runs.STREAM_METRICS + runs.TRACK_METRICS):
            raise unknown("published metric", key, choices)
        as_number(key, row[key])


@contextlib.contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except ConformalError as error:
        raise ConformalError(f"{place}: {error}") from error
