"""`--state` and `--output`, committed together.

The output is written first, and a row that it has already is replaced. So a run that is killed at
any moment, and then run again, leaves each row there once.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import attrs
import polars as pl

from conformal_core.files import writing
from conformal_core.files.formats import COMPRESSED, PARQUET, WORKBOOKS
from conformal_core.plugin.settings import Settings
from conformal_core.state import archive
from conformal_core.state.atomic import locked
from conformal_core.state.codec import Encoder
from conformal_core.types import ConformalError

S = TypeVar("S", bound=archive.Saveable)
TAIL = 4096  # bytes


class Rows(NamedTuple):
    """For the output. The first column tells its rows apart."""

    columns: Mapping[str, Any]
    edits: Mapping[str, Any] = {}  # for earlier rows: the first column, and those that have changed
    dropped: Sequence[str] = ()


@attrs.define
class Checkpoint(Generic[S]):
    owner: S
    state: Path | None
    output: Path | None
    has_written: bool = False

    def write(self, rows: Rows) -> None:
        if self.output is None:
            return
        cells, is_stream = writing.as_cells(rows.columns), writing.is_stream(self.output)
        if (self.state or self.has_written) and self.output.exists() and not is_stream:
            cells = _merged(self.output, cells, rows)
        writing.write(self.output, writing.csv_of(cells, not (is_stream and self.has_written)))
        self.has_written = True

    def save(self) -> None:
        if self.state:
            self.owner.save(self.state)


@contextlib.contextmanager
def resumed(
    fresh: S, config: Settings, options: dict[str, Any], state: Path | None, output: Path | None
) -> Iterator[Checkpoint[S]]:
    """With the saved object, if there is one and it agrees with `config`. The state is locked."""
    if output and output.suffix.lower() in (*WORKBOOKS, *PARQUET, ".json", ".jsonl", ".tsv"):
        raise ConformalError("--output is a CSV file, so end its name in .csv.")
    fresh.notes = {"options": options}
    with locked(state) if state else contextlib.nullcontext():
        owner = fresh
        if state and state.exists():
            owner = _loaded(fresh, config, options, state)
        elif state and output and not writing.is_stream(output):
            if output.exists() and output.stat().st_size:
                raise ConformalError(
                    f"{output} is not the new state's output. Move it, or name another."
                )
            fresh.save(state)  # so that an output is never there without its state
        try:
            yield Checkpoint(owner, state, output)
        except ConformalError:
            if state and owner is fresh and output and not output.exists():
                state.unlink(missing_ok=True)  # nothing is committed, so settings may yet change
            raise


def settings_in(notes: dict[str, Any]) -> dict[str, Any]:
    """The notes that a later run's options are checked against, which every save keeps."""
    return {name: notes[name] for name in ("options", "unknown") if name in notes}


def _loaded(fresh: S, config: Settings, options: dict[str, Any], path: Path) -> S:
    (encoder := Encoder()).encode(config.arguments())
    free = {n: getattr(config, n) for n, one in config.declarations().items() if not one.is_fixed}
    saved: S = archive.load_as(type(fresh), path, encoder.models, free)
    saved.notes = saved.notes if isinstance(saved.notes, dict) else {}
    settled = saved.config.for_input(bool(options.get("label")), bool(options.get("group")))
    was = settled.arguments() | saved.notes.setdefault("options", options)
    for name, value in (config.arguments() | options).items():
        if was.get(name) != value and name not in saved.notes.get("unknown", ()):
            before = getattr(saved, "settings", was).get(name, was.get(name))
            raise ConformalError(
                f"{path} was saved with different settings: {name} was {before}. "
                "Use those, or a new state file."
            )
    return saved


def _merged(path: Path, new: pl.DataFrame, rows: Rows) -> pl.DataFrame:
    if not (content := path.read_bytes()):
        return new
    try:
        old = pl.read_csv(content, infer_schema=False, encoding="utf8-lossy")
    except pl.exceptions.PolarsError:
        old = pl.DataFrame()
    if old.columns != new.columns:
        raise ConformalError(f"{path} is not this state's output, so rows cannot be added.")
    key = new.columns[0]
    old = old.filter(pl.any_horizontal(pl.all().is_not_null()))
    old = old.join(writing.as_cells({key: rows.dropped}), key, "anti", maintain_order="left")
    for cells in writing.as_cells(rows.edits), new:
        if len(cells):
            old = old.update(cells.unique(key, keep="last"), key, include_nulls=True)
    return pl.concat([old, new.join(old, key, "anti", maintain_order="left")])


def half_line(source: str) -> dict[str, Any] | None:
    """A mark of the file as it stands, if its last line has no end and may still be growing."""
    if not (path := Path(source)).is_file() or path.suffix.lower() in (
        *WORKBOOKS,
        *PARQUET,
        *COMPRESSED,
    ):
        return None
    with path.open("rb") as file:
        file.seek(start := max(path.stat().st_size - TAIL, 0))
        tail = file.read(TAIL)
    return None if tail.rstrip(b"\0")[-1:] in b"\r\n]" else {"start": start, "tail": tail}


def has_grown(mark: dict[str, Any] | None, source: str) -> bool:
    """Whether the line that was last when that mark was made has since become longer."""
    if not (mark and Path(source).is_file()):
        return False
    with Path(source).open("rb") as file:
        file.seek(mark["start"])
        return bool(file.read(len(mark["tail"])) == mark["tail"] and file.read(1) not in b"\r\n")
