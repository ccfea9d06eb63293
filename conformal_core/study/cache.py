"""Finished runs, kept under a digest of everything that they depend on."""

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import re
import site
import sqlite3
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from conformal_core.plugin.specs import parameters_of, within
from conformal_core.state.codec import Encoder
from conformal_core.study.interfaces import Stream, TrackSet
from conformal_core.study.runs import Job
from conformal_core.types import ConformalError

IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., ]+))", re.MULTILINE)
INSTALLED = [*site.getsitepackages(), site.getusersitepackages()]


class Cache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        connection.execute("PRAGMA synchronous = OFF")  # a lost run is only run again
        connection.execute(
            "CREATE TABLE IF NOT EXISTS runs (cell, seed, row, PRIMARY KEY (cell, seed))"
        )

    def get(self, cell: str) -> dict[int, dict[str, Any]]:
        found = self.connection.execute("SELECT seed, row FROM runs WHERE cell = ?", [cell])
        return {int(seed): json.loads(row) for seed, row in found}

    def put(self, cell: str, rows: dict[int, dict[str, Any]]) -> None:
        kept = [
            (cell, str(seed), json.dumps(row)) for seed, row in rows.items() if "failure" not in row
        ]
        with self.connection:
            self.connection.executemany("INSERT OR REPLACE INTO runs VALUES (?, ?, ?)", kept)


@contextlib.contextmanager
def open_cache(folder: Path | None) -> Iterator[Cache]:
    try:
        if folder:
            folder.mkdir(exist_ok=True)
        place = folder / "runs.sqlite" if folder else ":memory:"
        with contextlib.closing(sqlite3.connect(place)) as connection:
            yield Cache(connection)
    except (sqlite3.Error, PermissionError, FileExistsError) as error:
        raise ConformalError(
            f"Cannot keep runs in {folder}: {error}. Name another cache."
        ) from error


def fingerprint(job: Job, data: str) -> str:
    """Changes with the specs, the data, and each plugin's version or source."""
    plugins, encoder = [job.scenario, job.settings, job.metrics], Encoder()
    parts = [encoder.encode([*plugins, attrs.asdict(job.delivery), job.keeps_path]), data]
    modules = {type(plugin).__module__.partition(".")[0] for plugin in within(plugins)}
    parts += [_source_digest(name) for name in sorted({*modules, __name__, "conformal_plugins"})]
    parts += [uuid.uuid4().hex for _ in encoder.models]  # nothing tells if these have changed
    parts += [np.__version__, *map(_file_digest, files_of(plugins))]
    digest = hashlib.sha256(json.dumps(parts).encode())
    for array in encoder.arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def digest_of(drawn: Stream | TrackSet) -> str:
    """Of one draw, which shows a change in whatever else a scenario reads."""
    import joblib

    rows = drawn.tracks.values if isinstance(drawn, TrackSet) else np.asarray(drawn.values)
    return str(joblib.hash([rows.tolist() if rows.dtype == object else rows, drawn[1]]))


def files_of(plugins: Any) -> list[Path]:
    """Those that their parameters name."""
    names = [
        x
        for one in within(plugins)
        for x in parameters_of(one).values()
        if isinstance(x, str | Path)
    ]
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113, never raises


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _source_digest(module: str) -> str:
    """Of the module's package and all it imports, since code is edited more often than released."""
    file = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None)
    if not (file and Path(file).is_file()):
        return uuid.uuid4().hex
    digests, waiting = dict[Path, str](), [Path(file)]
    while waiting:
        if (path := waiting.pop()) not in digests:
            digests[path], imported = _read(path, is_plugin=not digests)
            waiting += imported
    return hashlib.sha256("".join(sorted(digests.values())).encode()).hexdigest()


@functools.cache  # as of when it was first asked for, which is the code that this process runs
def _read(file: Path, is_plugin: bool) -> tuple[str, list[Path]]:
    """A top-level module's digest, and the files of those that it imports."""
    if not is_plugin and any(file.is_relative_to(folder) for folder in INSTALLED):
        return str(file.stat().st_mtime_ns), []  # it changes only by being installed again
    files = sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]
    source = b"\n".join(path.read_bytes() for path in files)
    lines = IMPORT.findall(source.decode(errors="replace"))
    names = {name for line in lines for name in re.findall(r"(?:^|,)\s*(\w+)", "".join(line))}
    specs = (
        sys.modules[name].__spec__ if sys.modules.get(name) else importlib.util.find_spec(name)
        for name in names - sys.stdlib_module_names - {"__main__"}
    )
    imported = [
        Path(place)
        for spec in filter(None, specs)
        for place in ([spec.origin] if spec.origin else _in_namespace(spec))
    ]
    return hashlib.sha256(source).hexdigest(), [path for path in imported if path.is_file()]


def _in_namespace(spec: Any) -> list[Path]:
    return [file for one in spec.submodule_search_locations for file in Path(one).rglob("*.py")]
