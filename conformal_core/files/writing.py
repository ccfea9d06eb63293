"""Write results without harming an input, and keep users' text as text."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from conformal_core.state.atomic import replacing
from conformal_core.types import ConformalError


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
    return columns_as_csv({name: [row.get(name) for row in rows] for name in names})


def inert(cell: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[-+=@](?![\d.]+$)|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell


def columns_as_csv(columns: Mapping[str, Any]) -> str:
    cells = (c.tolist() if hasattr(c, "tolist") else map(inert, c) for c in columns.values())
    csv.writer(buffer := io.StringIO()).writerows([map(inert, columns), *zip(*cells, strict=True)])
    return buffer.getvalue()
