"""Replace a file whole or not at all, one writer at a time."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conformal_core.types import ConformalError


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Be the only process that may write `path`, or fail at once."""
    import filelock

    target = path.resolve()
    try:
        target.parent.stat()  # filelock would make a mistyped folder
        lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
        lock.acquire(timeout=0)
    except filelock.Timeout as error:
        raise ConformalError(f"Another process is writing {path}.") from error
    except OSError as error:
        raise ConformalError(f"Cannot save to {path}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Any]:
    """A binary file that takes the place of `target` only once it is whole and on disk."""
    partial = target.with_name(f".{target.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        _sync(target.parent)
    finally:
        partial.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    """Put a rename on disk. Windows and some network drives cannot, and the file is whole."""
    with contextlib.suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def relative_digest(path: Path, folder: Path) -> str:
    """Stands for a file in a state. It shows no path, and holds if both are moved together."""
    try:
        place = Path(os.path.relpath(path.resolve(), folder.resolve()))
    except ValueError:  # another drive
        place = path.resolve()
    return hashlib.sha256(os.fsencode(place.as_posix())).hexdigest()
