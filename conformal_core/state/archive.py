"""Saved state: a zip archive of one JSON document and raw arrays. Loading runs no code from it."""

import contextlib
import copy
import json
import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from conformal_core.state.codec import Decoder, Encoder
from conformal_core.types import ConformalError, Floats, Ints

FORMAT, VERSION = "conformal-core", 1
DOCUMENT = "state.json"
LARGEST_STATE, LARGEST_DOCUMENT = 2**32, 2**28
PathLike = str | os.PathLike[str]


class Saveable(ABC):
    """An object that is its constructor's arguments, and its progress since."""

    settings: dict[str, Any]  # the resolved specs, the seed and the plugins' versions
    notes: Any = None  # plain data that is saved along with the object
    _last_file: tuple[Path, tuple[int, ...]] | None = None

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, with every spec resolved."""

    @abstractmethod
    def progress(self) -> dict[str, Any]:
        """Everything learned since construction, as plain data and arrays."""

    @abstractmethod
    def resume(self, progress: dict[str, Any]) -> Self:
        """Take up what `progress` returned."""

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two owners of one bag would write over each other

    def save(self, path: PathLike) -> None:
        """Write the state atomically. If that fails, any earlier file is left as it was."""
        target = Path(path).resolve()
        encoder = Encoder()
        content = {"arguments": self.arguments(), "progress": self.progress(), "notes": self.notes}
        base = next(base for base in type(self).__mro__ if Saveable in base.__bases__)
        document = {"format": FORMAT, "version": VERSION, "kind": base.__name__}
        text = json.dumps(document | {key: encoder.encode(part) for key, part in content.items()})
        _check_size(path, len(text), sum(array.nbytes for array in encoder.arrays))
        with locked(target):
            try:
                self._check_replaceable(target)
                with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
                    archive.writestr(DOCUMENT, text)
                    for number, array in enumerate(encoder.arrays):
                        archive.writestr(f"arrays/{number}", array.tobytes())
                self._last_file = (target, _stamp(target.stat()))
            except OSError as error:
                raise ConformalError(f"Cannot save to {path}: {error.strerror}.") from error

    def _check_replaceable(self, target: Path) -> None:
        if not target.exists():
            return
        with target.open("rb") as file:
            start = file.read(30 + len(DOCUMENT))  # a zip's first name follows 30 bytes
        if start and not start.endswith(DOCUMENT.encode()):
            raise ConformalError(f"{target} is not a state file, so it is left alone.")
        last, stamp = self._last_file or (None, ())
        if last == target and stamp != _stamp(target.stat()):
            raise ConformalError(
                f"Another writer has changed {target}. Load it again, or save to another file."
            )


def load(path: PathLike, models: Sequence[Any] = ()) -> Any:
    """The `Monitor` or `TrackClassifier` that was saved at `path`.

    `models` are the objects that could not be stored, such as a scikit-learn estimator or an
    unregistered plugin. The error for a missing one says which it is.
    """
    try:
        with Path(path).open("rb") as file, zipfile.ZipFile(file) as archive:
            stamp = _stamp(os.fstat(file.fileno()))
            members = archive.infolist()
            _check_size(
                path, archive.getinfo(DOCUMENT).file_size, sum(m.file_size for m in members)
            )
            require(all(m.compress_type == zipfile.ZIP_STORED for m in members), "compression")
            document = json.loads(archive.read(DOCUMENT))
            require(document["format"] == FORMAT, "format")
            if document["version"] != VERSION:
                raise ConformalError(
                    f"it has format version {document['version']}, and this release reads "
                    f"{VERSION}. Upgrade conformal-core."
                )
            decode = Decoder(archive, models).decode
            kind = {kind.__name__: kind for kind in Saveable.__subclasses__()}[document["kind"]]
            loaded = kind(**decode(document["arguments"])).resume(decode(document["progress"]))
            loaded.notes = decode(document["notes"])
    except ConformalError as error:
        raise ConformalError(f"Cannot load {path}: {error}") from error
    except Exception as error:
        cause = (
            getattr(error, "strerror", None) or f"it is damaged or no state file ({error!r:.99})"
        )
        raise ConformalError(f"Cannot load {path}: {cause}.") from error
    loaded._last_file = (Path(path).resolve(), stamp)
    return loaded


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
    finally:
        partial.unlink(missing_ok=True)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mtime_ns, status.st_size


def _check_size(path: PathLike, document: int, total: int) -> None:
    if document > LARGEST_DOCUMENT or total > LARGEST_STATE:
        raise ConformalError(f"{path} is past the limit of 4 GiB, or 256 MiB outside its arrays.")


def require(condition: Any, part: str) -> None:
    if not condition:
        raise ConformalError(f"it is damaged (bad {part}).")


def count(value: Any) -> int:
    require(type(value) is int and 0 <= value < 2**44, "count")
    return int(value)


def floats(value: Any, dimensions: int = 1) -> Floats:
    require(value.dtype == np.float64 and value.ndim == dimensions, "array")
    require(np.isfinite(value).all(), "numbers")
    return np.asarray(value)


def indices(value: Any, length: int, limit: int) -> Ints:
    require(value.dtype == np.int64 and value.shape == (length,), "array")
    require(((value >= 0) & (value < limit)).all(), "indices")
    return np.asarray(value)
