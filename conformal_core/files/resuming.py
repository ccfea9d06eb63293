"""`--state`: load what an earlier run saved, and take only the rows that it has not seen."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from conformal_core.files.table import PARQUET, WORKBOOKS
from conformal_core.plugin.settings import Settings
from conformal_core.state import archive
from conformal_core.state.atomic import locked, relative_digest
from conformal_core.state.codec import Encoder
from conformal_core.types import ConformalError, Floats

S = TypeVar("S", bound=archive.Saveable)
TAIL = 4096  # bytes
HEAD = 100  # rows that identify a file


@contextlib.contextmanager
def resumed(fresh: S, config: Settings, path: Path | None, options: dict[str, Any]) -> Iterator[S]:
    """The saved object if there is one and it agrees with `config`, with the file locked."""
    fresh.notes = {"options": options}
    if path is None:
        yield fresh
        return
    with locked(path):
        if not path.exists():
            yield fresh
            return
        (encoder := Encoder()).encode(config.arguments())
        free = {
            n: getattr(config, n) for n, one in config.declarations().items() if not one.is_fixed
        }
        saved = archive.load_as(type(fresh), path, encoder.models, free)
        saved.notes = saved.notes if isinstance(saved.notes, dict) else {}
        settled = saved.config.for_input(bool(options.get("label")), bool(options.get("group")))
        was = settled.arguments() | saved.notes.setdefault("options", options)
        for name, value in (config.arguments() | options).items():
            if was.get(name) != value and name not in saved.notes.get("unknown", ()):
                before = saved.settings.get(name, was.get(name))
                raise ConformalError(
                    f"{path} was saved with different settings: {name} was {before}. "
                    "Use those, or a new state file."
                )
        yield saved


def half_line(source: str) -> dict[str, Any] | None:
    """A mark of the file as it stands, if its last line has no end and may still be growing."""
    size = (path := Path(source)).stat().st_size
    with path.open("rb") as file:
        file.seek(start := max(size - TAIL, 0))
        tail = file.read(TAIL)
    is_whole = path.suffix.lower() in (*WORKBOOKS, *PARQUET) or tail.rstrip(b"\0")[-1:] in b"\r\n"
    return None if is_whole else {"start": start, "tail": tail}


def take_back_half_line(saved: archive.Saveable, source: str) -> None:
    """Go back to before the last row, if the line that it came from has since grown."""
    if (cut := saved.notes.get("cut")) and Path(source).is_file():
        with Path(source).open("rb") as file:
            file.seek(cut["start"])
            if file.read(len(cut["tail"])) == cut["tail"] and file.read(1) not in b"\r\n":
                saved.restore(cut["state"]).notes = cut["notes"]


class Bookmark:
    """Tells a file that has grown from a new file, by the rows that were taken last time."""

    def __init__(
        self, source: str, is_live: bool, state: Path | None, saved: dict[str, Any] | None
    ) -> None:
        self.source = source
        self.file = (
            None if is_live or not state else relative_digest(Path(source), state.resolve().parent)
        )
        self.saved = None if is_live else saved
        self.count, self.digest = 0, hashlib.sha256()
        self.head: list[Any] = []
        self.is_continuation = False
        self.counts_whole_rows = bool(self.saved and self.saved.get("whole_rows"))

    @property
    def has_caught_up(self) -> bool:
        return not (self.saved and self.is_continuation and self.count < self.saved["rows"])

    def seen_before(self, numbers: Floats, texts: pl.DataFrame) -> int:
        """How many of these next rows an earlier run has taken."""
        if self.count == 0:
            self.head = [min(HEAD, len(numbers)), _digest(numbers[:HEAD], texts[:HEAD]).hex()]
            if self.saved and self.saved["file"]:
                size, head = self.saved["head"]
                is_alike = _digest(numbers[:size], texts[:size]).hex() == head
                # Two quiet days may start alike, so another file must also vary to be this one.
                is_telling = size >= 10 and len(np.unique(numbers[:size])) > size // 2
                self.is_continuation = is_alike and (is_telling or self.file == self.saved["file"])
        old = 0
        if self.saved and not self.has_caught_up:
            old = min(self.saved["rows"] - self.count, len(numbers))
            self._add(numbers[:old], texts[:old])
            if self.count == self.saved["rows"] and self.digest.hexdigest() != self.saved["digest"]:
                raise self._edited()
        self._add(numbers[old:], texts[old:])
        return old

    def finish(self) -> dict[str, Any] | None:
        """What the next run needs to know."""
        if not self.has_caught_up:
            raise self._edited()
        mark: dict[str, Any] = {"file": self.file, "rows": self.count, "head": self.head}
        mark["whole_rows"] = self.counts_whole_rows
        return mark | {"digest": self.digest.hexdigest()} if self.count else self.saved

    def _add(self, numbers: Floats, texts: pl.DataFrame) -> None:
        self.digest.update(_rows_as_bytes(numbers, texts))
        self.count += len(numbers)

    def _edited(self) -> ConformalError:
        return ConformalError(
            f"{self.source} has changed within the rows that the state has already taken. "
            "Restore them, or use a new state file."
        )


def _rows_as_bytes(numbers: Floats, texts: pl.DataFrame) -> bytes:
    """The same bytes for the same rows, however they are cut into chunks."""
    if not texts.width:
        return numbers.tobytes()
    bits = pl.from_numpy(numbers.view(np.int64), orient="row")
    return texts.hstack(bits).write_csv(include_header=False).encode() if len(numbers) else b""


def _digest(numbers: Floats, texts: pl.DataFrame) -> bytes:
    return hashlib.sha256(_rows_as_bytes(numbers, texts)).digest()
