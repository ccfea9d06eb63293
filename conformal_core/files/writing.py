"""Write results without harming an input, and keep users' text as text."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from conformal_core.state.atomic import replacing
from conformal_core.types import ConformalError

FORMULA = r"^([\s\x1c-\x1f]*[-+=@]|[\t\r])"
SIGNED_NUMBER = r"^( \s*)?[-+=@][\d.]+$"


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Fail before any work if an output is an input, another output, or cannot be made."""
    taken = [Path("/dev/stdin" if str(path) == "-" else path) for path in inputs if path]
    for output in filter(None, outputs):
        for other in taken:
            both_exist = output.exists() and other.exists()
            if output.resolve() == other.resolve() or (both_exist and output.samefile(other)):
                raise ConformalError(
                    f"{output} is also an input or another output. Choose a new name."
                )
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise ConformalError(
                f"Cannot write {output}: it must be a file in a folder that exists."
            )
        taken.append(output)


def is_stream(path: Path) -> bool:
    """A pipe, a device, or whatever standard output is sent to. It must not be replaced."""
    return path.exists() and (
        not path.is_file()
        or (path.absolute().parts[1] in ("dev", "proc") and "shm" not in path.parts)
    )


def write(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    try:
        if is_stream(path):
            with path.open("ab") as file:
                file.write(data)
            return
        with replacing(path.resolve()) as file:
            file.write(data)
    except OSError as error:
        raise ConformalError(f"Cannot write {path}: {error.strerror}.") from error


def printable(text: object) -> str:
    """Text with control characters spelled out, so that it cannot steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    names = dict.fromkeys(name for row in rows for name in row)
    return csv_of(as_cells({name: [row.get(name) for row in rows] for name in names})).decode()


def csv_of(cells: pl.DataFrame, has_header: bool = True) -> bytes:
    cells.write_csv(buffer := io.BytesIO(), include_header=has_header, line_terminator="\r\n")
    return buffer.getvalue()


def as_cells(columns: Mapping[str, Any]) -> pl.DataFrame:
    """Lists, and arrays of numbers or flags, as the text that Python would print for each item."""
    names = _texts(list(columns)).fill_null("")
    return pl.DataFrame(
        (_numbers(cells) if isinstance(cells, np.ndarray) else _texts(cells)).alias(name)
        for name, cells in zip(names, columns.values(), strict=True)
    )


def _numbers(cells: NDArray[Any]) -> pl.Series:
    if cells.dtype == bool:
        return pl.Series(["False", "True"]).gather(cells.astype(np.uint32))
    # polars has the same digits, but writes an exponent in another way.
    rows = np.flatnonzero(~((abs(cells) >= 1e-4) & (abs(cells) < 1e15)) & (cells != 0))
    odd = pl.Series([*map(str, cells[rows].tolist())], dtype=pl.String)
    return pl.Series(cells).cast(pl.String).scatter(rows, odd)


def _texts(cells: Sequence[Any]) -> pl.Series:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    texts = pl.Series([c if c is None else str(c) for c in cells], dtype=pl.String)
    is_formula = texts.str.contains(FORMULA) & ~texts.str.contains(SIGNED_NUMBER)
    rows = [row for row in is_formula.arg_true() if isinstance(cells[row], str)]
    return texts.scatter(rows, "'" + texts.gather(rows)).replace("", None)
