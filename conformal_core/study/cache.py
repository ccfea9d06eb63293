"""Finished runs, kept under a digest of everything that they depend on."""

import contextlib
import functools
import hashlib
import json
import sqlite3
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from conformal_core.plugin.specs import within
from conformal_core.state.codec import Encoder
from conformal_core.study.plan import Cell
from conformal_core.types import ConformalError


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


def fingerprint(cell: Cell) -> str:
    """Changes with the specs, the data, and each plugin's version or source."""
    fields = attrs.asdict(cell.scenario, recurse=False)
    file = fields.pop("file", None)
    encoder = Encoder()
    parts = [encoder.encode([type(cell.scenario).__name__, fields, cell.settings])]
    parts += [_source_digest(type(plugin).__module__) for plugin in within([fields, cell.settings])]
    parts += [_source_digest(__name__), _source_digest("conformal_plugins"), np.__version__]
    parts += [uuid.uuid4().hex for _ in encoder.models]  # nothing tells if these have changed
    digest = hashlib.sha256(json.dumps(parts).encode())
    for array in encoder.arrays:
        digest.update(array.tobytes())
    if file:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _source_digest(module: str) -> str:
    """Of the module's whole package, since a plugin is edited more often than it is released."""
    file = getattr(sys.modules.get(module.partition(".")[0]), "__file__", None)
    return _files_digest(Path(file)) if file and Path(file).is_file() else uuid.uuid4().hex


@functools.cache  # as of when it was first asked for, which is the code that this process runs
def _files_digest(file: Path) -> str:
    files = sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
