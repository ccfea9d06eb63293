"""Build the scenarios and the methods that a study's tables describe."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from conformal_core.plugin.registry import registry
from conformal_core.study import functions, grids, reading, runs, stream_runs, track_runs
from conformal_core.study.delivery import Delivery
from conformal_core.study.grids import Table
from conformal_core.study.interfaces import Scenario, Stream, TrackSet
from conformal_core.types import ConformalError, unknown

DELIVERY = list(attrs.fields_dict(Delivery))
PLUGINS = ("detector", "predictor", "betting", "measure", "forecaster", "taxonomy", "likelihood")
TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".gz")
BY_KEYS = ("simulated_stream", "stream_file", "simulated_tracks", "track_file")


class Case(NamedTuple):
    """A scenario in its place in a study."""

    name: str
    group: str  # scenarios are ranked within their group
    grid: Table
    variables: Table  # for the methods' placeholders
    scenario: Scenario
    delivery: Delivery


class Method(NamedTuple):
    name: str
    curve: str | None  # the name of its sweep
    point: Table
    settings: Table
    is_slow: bool


def check_keys(table: Iterable[str], keys: Iterable[str]) -> None:
    for key in table:
        if key not in keys:
            raise unknown("key", key, keys)


def scenarios(entry: Table, folder: Path) -> Iterator[Case]:
    plugin = _scenario_plugin(entry, folder)
    parameters = functions.parameters(plugin)
    keys = list(dict.fromkeys([*parameters, *DELIVERY]))
    check_keys(entry, ["name", "grid", "group", "variables", "scenario", *keys])
    for name, _, point, fields, unplaced in grids.expand(entry, {}, keys):
        for key in unplaced:
            raise ConformalError(f"{unknown('grid key', key, keys)} Or use it, as {{{key}}}.")
        given = {key: value for key, value in fields.items() if key in parameters}
        for key, parameter in parameters.items():
            is_needed = parameter.default is parameter.empty and isinstance(plugin, type)
            if is_needed and key not in given:
                raise ConformalError(f'it needs the key "{key}".')
        delivery = Delivery(**{key: fields[key] for key in fields.keys() & DELIVERY - given.keys()})
        variables = fields | point | dict(fields.get("variables", {}))
        group = str(fields.get("group", ""))
        naming = ["scenario", "file", "after", "before", "outlier_rate", "family"]
        for stem, paths in _files(given, folder):
            own = f"{name} {stem}".strip() or grids.default_name(fields, naming, "")
            scenario = functions.with_parameters(plugin, given | paths)
            yield Case(own, group, point, variables, scenario, delivery)


def sample(case: Case) -> Stream | TrackSet:
    """One draw, which shows a scenario's mistakes before any run."""
    drawn = runs.draw(case.scenario, 0)
    if isinstance(drawn, TrackSet):
        track_runs.check_delivery(drawn, case.delivery)
    for key in DELIVERY if isinstance(drawn, Stream) else ():
        if getattr(case.delivery, key) != getattr(Delivery(), key):
            raise ConformalError(f'the key "{key}" is for tracks, and this is a stream.')
    return drawn


def methods(entry: Table, case: Case, drawn: Stream | TrackSet) -> Iterator[Method]:
    is_stream = isinstance(drawn, Stream)
    keys = ["detector", *stream_runs.KEYS] if is_stream else ["predictor", *track_runs.KEYS]
    check_keys(entry, ["name", "grid", "sweep", "slow", *keys])
    own = ["detector"] if "detector" in entry else keys  # so that `level` may be its parameter
    for name, curve, point, fields, unplaced in grids.expand(entry, case.variables, own):
        is_slow = bool(fields.pop("slow", False))
        for kind in fields.keys() & set(PLUGINS):
            fields[kind] = functions.resolve(fields[kind], kind)
        for key, value in unplaced.items():
            kind = _taking(key, fields, keys)
            fields[kind] = functions.with_parameters(fields[kind], {key: value})
        if isinstance(drawn, Stream):
            stream_runs.check_settings(drawn, fields)
        else:
            track_runs.check_settings(drawn, case.delivery, fields)
        # From the entry as written, so that a method has one name in every scenario.
        usual = grids.default_name(entry, keys, "default")
        curve_name = (curve or usual) if "sweep" in entry else None
        yield Method(name or usual, curve_name, point, fields, is_slow)


def _taking(key: str, fields: Table, keys: list[str]) -> str:
    """The kind of the method's plugin that has a parameter of this name."""
    known = {kind: functions.parameters(fields[kind]) for kind in PLUGINS if kind in fields}
    for kind, parameters in known.items():
        if key in parameters:
            return kind
    choices = [*keys, *(name for parameters in known.values() for name in parameters)]
    raise ConformalError(f"{unknown('grid key', key, choices)} Or use it, as {{{key}}}.")


def _scenario_plugin(entry: Table, folder: Path) -> Any:
    """A class if it is only named, so that the table's keys can give what it needs."""
    keys = entry.keys() | grids.axes_of(entry).keys()
    is_tracks = bool(keys & {"track", "tracks", "llr", "likelihoods", "split"})
    if not is_tracks and "file" in entry and not keys & {"scenario", "column"}:
        first = next(grids.expand(entry, {}, ["file"])).fields
        is_tracks = reading.has_tracks((first | _files(first, folder)[0][1])["file"])
    spec = entry.get("scenario", f"conformal_core.{BY_KEYS[2 * is_tracks + ('file' in keys)]}")
    if isinstance(spec, str) and "(" not in spec:
        return registry().find(spec.strip(), "scenario").plugin
    is_class = isinstance(spec, type) and issubclass(spec, Scenario)
    return spec if is_class else functions.resolve(spec, "scenario")


def _files(given: Table, folder: Path) -> list[tuple[str, Table]]:
    """For a folder, a pattern or a list, each file's name and paths. For one file, no name."""
    paths = {
        key: str(folder / given[key])
        for key in ("file", "annotations")
        if isinstance(given.get(key), str | Path)
    }
    named = given.get("file")
    if not isinstance(named, list) and not ("file" in paths and _is_many(paths["file"])):
        return [("", paths)]
    files = []
    for name in named if isinstance(named, list) else [named]:
        path = folder / str(name)
        found = [path] if path.is_file() else sorted(path.parent.glob(path.name))
        if path.is_dir():
            found = sorted(one for one in path.iterdir() if one.suffix.lower() in TABLES)
        found = [one for one in found if str(one) != paths.get("annotations")]
        if not found:
            raise ConformalError(f"no table is at {path}.")
        files += [one for one in found if not one.name.startswith(".")]
    return [(one.stem, paths | {"file": str(one)}) for one in files]


def _is_many(path: str) -> bool:
    return Path(path).is_dir() or ("*" in path and not Path(path).exists())
