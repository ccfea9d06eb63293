"""Read CSV, TSV, JSON Lines, Parquet, xlsx or standard input, a chunk at a time."""

import contextlib
import functools
import itertools
import lzma
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from conformal_core.data.observations import any_of
from conformal_core.data.spellings import TRIED, instants
from conformal_core.data.times import Times, is_time
from conformal_core.files import layout
from conformal_core.files.formats import Options as Options
from conformal_core.files.formats import Piece, open_source
from conformal_core.files.numbers import BadCell, Numbers
from conformal_core.files.text import LINE, BadLine
from conformal_core.files.times import LABELS, TimeReader, has_outlier
from conformal_core.types import Bools, ConformalError, Floats, counted, unknown

T = TypeVar("T")
EMPTY = "the cell is empty. Pass --skip-missing to leave such cells out."
UNREADABLE = (pl.exceptions.PolarsError, zlib.error, lzma.LZMAError)


class Chunk(NamedTuple):
    """Consecutive rows. A value that is missing, where that is allowed, is NaN or null."""

    numbers: Floats  # (rows, numeric columns)
    texts: pl.DataFrame  # by role: the time as typed, and the others as categories
    missing: dict[str, Bools]  # for each column that lacks any value, the rows that do
    times: NDArray[Any] | None = None  # as read from the role "time", unless it holds labels

    @property
    def is_whole(self) -> Bools:
        return ~any_of(self.missing.values(), len(self.numbers))

    def select(self, rows: Bools) -> "Chunk":
        texts = self.texts.filter(rows) if self.texts.width else self.texts
        missing = {name: flags[rows] for name, flags in self.missing.items()}
        return Chunk(
            self.numbers[rows], texts, missing, None if self.times is None else self.times[rows]
        )

    @classmethod
    def join(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        missing = {
            name: np.concatenate(
                [one.missing.get(name, np.zeros(len(one.numbers), bool)) for one in chunks]
            )
            for name in {name: 0 for one in chunks for name in one.missing}
        }
        numbers = np.concatenate([one.numbers for one in chunks])
        texts = pl.concat(one.texts for one in chunks)
        times = [one.times for one in chunks if one.times is not None]
        return cls(numbers, texts, missing, np.concatenate(times) if times else None)


class Table:
    """An open table. `wanted` names columns that will be asked for, which helps find the header."""

    def __init__(self, path: str | Path, wanted: Sequence[str], options: Options) -> None:
        if options.decimal not in (None, ".", ","):
            raise ConformalError('--decimal must be "." or ",".')
        self.path, self.options = Path(path), options
        self.name = "standard input" if str(path) == "-" else str(path)
        self.is_live = str(path) == "-" or self.path.is_fifo()
        self.times = TimeReader(options.time_format, self.is_live)
        self.may_end_early = False  # whether a last line that cannot be read may be half written
        self.copies = 0  # rows that a reader left out for being there twice
        self._bad_lines: list[BadLine] = []  # those that were passed over
        # Each chunk's times, and the fault that its latest would be.
        self._latest: list[tuple[NDArray[Any], BadLine]] = []
        self._first: Iterator[Piece] | None = None  # once some rows have been looked at
        self._unit = "row" if self.path.suffix.lower().startswith(".xl") else "line"
        with self.explained():
            self._source = open_source(self.path, self.is_live, wanted, options)
        self.columns, self._unit = self._source.columns, self._source.unit

    @property
    def remarks(self) -> list[str]:
        """What was passed over, or could not be used."""
        found = []
        if bad := self._bad_lines:
            found.append(
                f"{counted(len(bad), 'line')} left out. Line {bad[0].line}: {bad[0].cause}"
            )
        if self.copies:
            found.append(f"{counted(self.copies, 'repeated row')} left out, as copies of others.")
        if self.times.spelling == LABELS:
            found.append(
                "The times are in no known spelling, so rows were taken in the file's order. "
                "Pass --time-format to read them."
            )
        return found

    def _look_for(self, name: str | None) -> None:
        """A JSON key may first come in a later row."""
        if self._source.all_columns and name not in [*map(layout.fold, self.columns)]:
            with self.explained():
                self.columns = self._source.all_columns()

    def find(self, name: str) -> int:
        """The column with this name, whatever its case and the spaces around it."""
        self._look_for(layout.fold(name))
        for normal in (str, layout.fold):
            found = [n for n, column in enumerate(self.columns) if normal(column) == normal(name)]
            if len(found) > 1:
                raise ConformalError(f'{self.name} has {len(found)} columns named "{name}".')
            if found:
                return found[0]
        raise ConformalError(f"{self.name}: {unknown('column', name, self.columns)}")

    def has(self, name: str) -> bool:
        self._look_for(layout.fold(name))
        return layout.fold(name) in map(layout.fold, self.columns)

    def others(self, taken: Collection[int]) -> list[int]:
        self._look_for(None)
        return [column for column in range(len(self.columns)) if column not in taken]

    def watched(self, names: Sequence[str], texts: dict[str, int]) -> list[int]:
        """The columns with these names, or else the only one that has no other role."""
        free = [] if names else self.others(texts.values())
        if not names and len(free) != 1:
            listed = ", ".join(self.columns[column] for column in free[:40])
            raise ConformalError(
                f"{self.name}: choose what to watch with --column. It has: {listed}."
            )
        return list(dict.fromkeys(map(self.find, names))) or free

    def has_dates(self, name: str) -> bool:
        return is_time([cell or None for cell in self._source.first_cells(self.find(name))])

    def check_not_backwards(self, used: Collection[int]) -> None:
        """For a table that is taken in its own order."""
        for column in (one for one in range(len(self.columns)) if one not in used):
            cells = [cell for cell in self._source.first_cells(column) if cell not in (None, "")]
            if len(cells) > 5 and is_time(cells):
                times = instants(Times(np.array(cells, object)))
                if _falls(times) > 0.95:
                    name = self.columns[column]
                    raise ConformalError(
                        f'{self.name}: the dates in "{name}" run backwards. '
                        f'Pass --time "{name}", or --exclude it.'
                    )

    def preview(self, columns: Collection[int]) -> dict[int, pl.Series]:
        """These columns' first cells. `chunks` then reads no others, and starts with these rows."""
        with self.explained():
            pieces = self._source.pieces(sorted(columns))
            first = next(pieces, None)
        self._first = itertools.chain([] if first is None else [first], pieces)
        return {} if first is None else {column: first[0][str(column)] for column in columns}

    def chunks(
        self, numeric: Sequence[int], texts: dict[str, int], optional: Collection[str | int] = ()
    ) -> Iterator[Chunk]:
        """Read the rows, once. `texts` maps roles to columns.

        The roles in `optional`, and the places in `numeric` that it lists, may have blanks.
        """
        decimal = self.options.decimal or ("." if self._unit == "row" else None)
        skip, separator = self.options.skip_missing, self._source.separator
        is_lenient = skip and self.is_live  # a live stream cannot be mended, so it skips any junk
        readers = [
            Numbers(separator, decimal, skip or n in optional, is_lenient)
            for n in range(len(numeric))
        ]
        with self.explained():
            pieces = self._first or self._source.pieces(sorted({*numeric, *texts.values()}))
            pieces = pieces if self.is_live else read_ahead(pieces)
            if self.may_end_early:
                pieces = _as_one(pieces)
            elif "time" in texts and not self.is_live:
                pieces = self._until_spelled(pieces, texts["time"])
            convert = functools.partial(
                self._convert, numeric=numeric, readers=readers, texts=texts, optional=optional
            )
            for frame, faults in pieces:
                yield from self._sound_rows(frame, faults, convert, is_lenient)
            self._check_latest()

    def _until_spelled(self, pieces: Iterator[Piece], column: int) -> Iterator[Piece]:
        """The first pieces as one, up to that which settles how the times are spelled."""
        held = []
        for piece in pieces:
            held.append(piece)
            first, latest = held[0][0][str(column)], piece[0][str(column)]
            if self.times.is_settled_by(_typed(first.head(TRIED)), _typed(latest.tail(TRIED))):
                break
        yield from _as_one(held)
        del held
        yield from pieces

    def _sound_rows(
        self,
        frame: pl.DataFrame,
        faults: list[BadLine],
        convert: Callable[[pl.DataFrame], Chunk],
        is_lenient: bool,
    ) -> Iterator[Chunk]:
        """Raises the first fault that is not passed over, after a live stream's earlier rows."""
        last = max([*(fault.line for fault in faults), *frame[LINE].tail(1)], default=0)
        while True:
            passed = [x for x in faults if is_lenient or (self.may_end_early and x.line == last)]
            fault = min((x for x in faults if x not in passed), key=lambda x: x.line, default=None)
            try:
                chunk = convert(frame.filter(pl.col(LINE) < fault.line) if fault else frame)
                break
            except BadLine as error:  # an earlier row may be bad in another column
                faults = [*faults, error]
                frame = frame.filter(pl.col(LINE) != error.line)
        self._bad_lines += passed
        self.may_end_early &= not passed
        if len(chunk.numbers) and (fault is None or self.is_live):
            yield chunk
        if fault:
            raise fault

    def _convert(
        self,
        frame: pl.DataFrame,
        numeric: Sequence[int],
        readers: list[Numbers],
        texts: dict[str, int],
        optional: Collection[str | int],
    ) -> Chunk:
        words = pl.DataFrame(
            _by_runs(frame[str(column)], _typed if role == "time" else _category).alias(role)
            for role, column in texts.items()
        )
        times = None
        if "time" in texts:
            with self._placed(frame, texts["time"]):
                if self.options.skip_missing and words["time"].has_nulls():
                    self._bad_lines += [
                        BadLine(line, "it has no time.")
                        for line in frame[LINE].filter(words["time"].is_null())
                    ]
                    frame = frame.filter(words["time"].is_not_null())
                    words = words.drop_nulls("time")
                times = self._times(frame[str(texts["time"])], words["time"])
        numbers = np.empty((len(frame), len(numeric)))
        for place, (column, reader) in enumerate(zip(numeric, readers, strict=True)):
            with self._placed(frame, column):
                numbers[:, place] = reader.read(frame[str(column)])
        is_missing = np.isnan(numbers)
        lacking = [n for n in np.flatnonzero(is_missing.any(axis=0)).tolist() if n not in optional]
        missing = {self.columns[numeric[place]]: is_missing[:, place] for place in lacking}
        for role in [role for role in texts if role not in optional and words[role].has_nulls()]:
            name = self.columns[texts[role]]
            missing[name] = words[role].is_null().to_numpy()
            if not self.options.skip_missing:
                raise BadLine(frame[LINE][int(missing[name].argmax())], EMPTY, name)
        if times is not None and len(times) and self.times.is_final:
            row, name = int(times.argmax()), self.columns[texts["time"]]
            cause = f'"{words["time"][row]}" is far later than every other time.'
            self._latest.append((times, BadLine(frame[LINE][row], cause, name)))
        if self.is_live:
            self._check_latest()
        return Chunk(numbers, words, missing, times)

    def _times(self, cells: pl.Series, typed: pl.Series) -> NDArray[Any] | None:
        times = self.times.read(cells if cells.dtype.is_temporal() else typed)
        if times is not None and (is_bad := np.isnan(times)).any():
            cell = typed[row := int(is_bad.argmax())]
            raise BadCell(
                row, EMPTY if cell is None else f'"{cell[:60]}" is not a time like the others.'
            )
        return times

    def _check_latest(self) -> None:
        """One mistyped year would make every row that is still to come late."""
        noted, self._latest = self._latest, []
        if noted and has_outlier(np.concatenate([times for times, _ in noted])):
            raise max(noted, key=lambda one: one[0].max())[1]

    @contextlib.contextmanager
    def _placed(self, frame: pl.DataFrame, column: int) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            if bad.is_general:
                raise ConformalError(f'column "{self.columns[column]}": {bad.cause}') from None
            raise BadLine(frame[LINE][bad.row], bad.cause, self.columns[column]) from None

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Errors get this table's name."""
        try:
            yield
        except BadLine as bad:
            column = f', column "{bad.column}"' if bad.column else ""
            raise ConformalError(
                f"{self.name}, {self._unit} {bad.line}{column}: {bad.cause}"
            ) from None
        except (OSError, EOFError, UnicodeError, ConformalError, *UNREADABLE) as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise ConformalError(f"Cannot read {self.name}: {cause}") from error


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Each is made in another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def _as_one(pieces: Iterable[Piece]) -> Iterator[Piece]:
    if listed := list(pieces):
        frame = pl.concat((frame for frame, _ in listed), how="vertical_relaxed")
        yield frame, [one for _, faults in listed for one in faults]


def _by_runs(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Ids, labels and times tend to come in runs, and each run is converted once."""
    runs = cells.rle_id()
    return convert(cells.filter(runs.diff().fill_null(1) > 0)).gather(runs)


def _typed(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    return cells.cast(pl.String).str.strip_chars().replace("", None)


def _category(cells: pl.Series) -> pl.Series:
    """Text that looks the same is the same."""
    words = _typed(cells)
    accented = words.filter(words.str.len_bytes() > words.str.len_chars()).unique()
    return words.replace(accented, accented.str.normalize("NFC")).cast(pl.Categorical)


def _falls(times: NDArray[Any] | None) -> float:
    """The share of its steps that go back."""
    steps = np.zeros(0) if times is None else np.diff(times[~np.isnan(times)].astype(np.float64))
    return float((steps < 0).sum() / max((steps != 0).sum(), 3))
