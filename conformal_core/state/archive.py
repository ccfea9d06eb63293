"""Saved state: a zip archive of one JSON document and raw arrays. Loading runs no code from it."""

import copy
import json
import os
import threading
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from conformal_core.state.atomic import locked, replacing
from conformal_core.state.codec import Decoder, Encoder
from conformal_core.state.migrations import MIGRATIONS, VERSION
from conformal_core.state.validation import require
from conformal_core.types import ConformalError

FORMAT = "conformal-core"
DOCUMENT = "state.json"
LARGEST_STATE, LARGEST_DOCUMENT = 2**32, 2**28
PathLike = str | os.PathLike[str]


class _File(NamedTuple):
    """A file as it was when it was last read or written."""

    path: Path
    stamp: tuple[int, ...]

    @classmethod
    def of(cls, path: Path, status: os.stat_result) -> "_File":
        return cls(path, (status.st_ino, status.st_mtime_ns, status.st_size))


class Saveable(ABC):
    """An object that is its settings and its state. Its public methods hold `_lock`."""

    notes: Any = None  # plain data that is saved along with the object
    _last_file: _File | None = None

    def __init__(self) -> None:
        self._lock = threading.RLock()

    @property
    @abstractmethod
    def config(self) -> Any:
        """The job's `Settings`."""

    @abstractmethod
    def saved(self) -> dict[str, Any]:
        """Everything learned since construction, as plain data and arrays."""

    @abstractmethod
    def restore(self, saved: dict[str, Any]) -> Self:
        """Take up what `saved` returned."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = object.__new__(type(self))
        with self._lock:
            parts = {name: part for name, part in vars(self).items() if name != "_lock"}
            twin.__setstate__(copy.deepcopy(parts, memo))
        return twin

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two owners of one bag would write over each other

    def __getstate__(self) -> dict[str, Any]:
        parts = vars(copy.deepcopy(self))  # another thread may go on while this is pickled
        return {name: part for name, part in parts.items() if name != "_lock"}

    def __setstate__(self, parts: dict[str, Any]) -> None:
        vars(self).update(parts, _lock=threading.RLock())

    def save(self, path: PathLike) -> None:
        """Write the state atomically. If that fails, any earlier file is left as it was."""
        target, encoder = Path(path).resolve(), Encoder()
        base = next(base for base in type(self).__mro__ if Saveable in base.__bases__)
        with self._lock:
            parts = {"settings": self.config.arguments(), "state": self.saved()}
            header = {"format": FORMAT, "version": VERSION, "kind": base.__name__}
            text = json.dumps(header | encoder.encode(parts | {"notes": self.notes}))
            _check_size(path, len(text), sum(array.nbytes for array in encoder.arrays))
            with locked(target):
                try:
                    self._check_replaceable(target)
                    with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
                        archive.writestr(DOCUMENT, text)
                        for number, array in enumerate(encoder.arrays):
                            archive.writestr(f"arrays/{number}", array.tobytes())
                    self._last_file = _File.of(target, target.stat())
                except OSError as error:
                    raise ConformalError(f"Cannot save to {path}: {error.strerror}.") from error

    def _check_replaceable(self, target: Path) -> None:
        if not target.exists():
            return
        with target.open("rb") as file:
            start = file.read(30 + len(DOCUMENT))  # a zip's first name follows 30 bytes
        if start and not start.endswith(DOCUMENT.encode()):
            raise ConformalError(f"{target} is not a state file, so it is left alone.")
        last = self._last_file
        if last and last.path == target and last != _File.of(target, target.stat()):
            raise ConformalError(
                f"Another writer has changed {target}. Load it again, or save to another file."
            )


def load(path: PathLike, models: Sequence[Any] = ()) -> Any:
    """The `Monitor` or `TrackClassifier` that was saved at `path`, by this or an earlier release.

    `models` are the objects that could not be stored, such as a scikit-learn estimator or an
    unregistered plugin. The error for a missing one says which it is.
    """
    return load_as(Saveable, path, models, {})


def load_as(wanted: type, path: PathLike, models: Sequence[Any], changes: dict[str, Any]) -> Any:
    """`load`, for an object of one kind, with `changes` to its settings."""
    try:
        with Path(path).open("rb") as file, zipfile.ZipFile(file) as archive:
            source = _File.of(Path(path).resolve(), os.fstat(file.fileno()))
            content = _read(path, archive, models)
        for migrate in MIGRATIONS[content["version"] - 1 :]:
            content = migrate(content, source.path.parent)
        kind: Any = {kind.__name__: kind for kind in Saveable.__subclasses__()}[content["kind"]]
        if not issubclass(kind, wanted):
            raise ConformalError(f"it holds a {kind.__name__}, for the other command.")
        loaded = kind(**content["settings"] | changes).restore(content["state"])
        loaded.notes, loaded._last_file = content["notes"], source
    except ConformalError as error:
        raise ConformalError(f"Cannot load {path}: {error}") from error
    except Exception as error:
        damage = f"it is damaged or no state file ({error!r:.99})"
        cause = getattr(error, "strerror", None) or damage
        raise ConformalError(f"Cannot load {path}: {cause}.") from error
    return loaded


def _read(path: PathLike, archive: zipfile.ZipFile, models: Sequence[Any]) -> Any:
    members = archive.infolist()
    _check_size(path, archive.getinfo(DOCUMENT).file_size, sum(m.file_size for m in members))
    require(all(m.compress_type == zipfile.ZIP_STORED for m in members), "compression")
    document = json.loads(archive.read(DOCUMENT))
    require(document["format"] == FORMAT and document["version"] >= 1, "format")
    if document["version"] > VERSION:
        raise ConformalError(
            f"it has format version {document['version']}, and this release reads up to "
            f"{VERSION}. Upgrade conformal-core."
        )
    return Decoder(archive, models).decode(document)


def _check_size(path: PathLike, document: int, total: int) -> None:
    if document > LARGEST_DOCUMENT or total > LARGEST_STATE:
        raise ConformalError(f"{path} is past the limit of 4 GiB, or 256 MiB outside its arrays.")
