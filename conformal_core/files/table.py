"""Read CSV, TSV, JSON Lines, Parquet, xlsx or standard input, a chunk at a time."""

import contextlib
import io
import itertools
import json
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np
import polars as pl

from conformal_core.data.observations import any_of
from conformal_core.files import layout, text
from conformal_core.files.numbers import BadCell, Numbers
from conformal_core.files.text import LINE, BadLine
from conformal_core.plugin.settings import no_effect
from conformal_core.types import Bools, ConformalError, Floats, unknown

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")
SNIFFED_LINES = 200
PARQUET_ROWS = 2**18
Frames = Iterator[pl.DataFrame]


@attrs.frozen
class Options:
    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None
    skip_missing: bool = False

    def check_use(self, files: Sequence[str | Path | None]) -> None:
        suffixes = {Path(file).suffix.lower() for file in files if file}
        if self.sheet is not None and not suffixes & set(WORKBOOKS):
            raise no_effect("--sheet", "Only a workbook has sheets.")
        if self.encoding != "utf-8" and suffixes <= {*WORKBOOKS, *PARQUET}:
            raise no_effect("--encoding", "Only a text file needs one.")


class Chunk(NamedTuple):
    """Consecutive rows. A value that is missing, where that is allowed, is NaN or null."""

    numbers: Floats  # (rows, numeric columns)
    texts: pl.DataFrame  # by role
    missing: dict[str, Bools]  # for each column that lacks any value, the rows that do

    @property
    def is_whole(self) -> Bools:
        return ~any_of(self.missing.values(), len(self.numbers))

    def select(self, rows: slice | Bools) -> "Chunk":
        texts = self.texts
        if texts.width:
            texts = texts[rows] if isinstance(rows, slice) else texts.filter(rows)
        missing = {name: flags[rows] for name, flags in self.missing.items()}
        return Chunk(self.numbers[rows], texts, missing)


class Table:
    """An open table. `wanted` names columns that will be asked for, which helps find the header."""

    def __init__(self, path: str | Path, wanted: Sequence[str], options: Options) -> None:
        if options.decimal not in (None, ".", ","):
            raise ConformalError('--decimal must be "." or ",".')
        self.path, self.options = Path(path), options
        self.name = "standard input" if str(path) == "-" else str(path)
        self.is_live = str(path) == "-" or self.path.is_fifo()
        self._separator, self._unit = ",", "line"
        self._first: Frames | None = None  # once some rows have been looked at
        suffix = self.path.suffix.lower()
        with self._explained():
            if suffix in PARQUET:
                self._open_parquet()
            elif suffix in WORKBOOKS:
                self._unit = "row"
                self._open_text(_sheet_as_csv(self.path, options.sheet), wanted, "utf-8")
            elif suffix in (".gz", ".bz2", ".xz", ".zst", ".zip"):
                raise ConformalError("it is compressed. Unpack it into a pipe, and read -.")
            else:
                stream = sys.stdin.buffer if str(path) == "-" else self.path.open("rb")
                self._open_text(stream, wanted, options.encoding)

    def find(self, name: str) -> int:
        """The column with this name, whatever its case and the spaces around it."""
        for normal in (str, layout.fold):
            found = [n for n, column in enumerate(self.columns) if normal(column) == normal(name)]
            if len(found) > 1:
                raise ConformalError(f'{self.name} has {len(found)} columns named "{name}".')
            if found:
                return found[0]
        raise ConformalError(f"{self.name}: {unknown('column', name, self.columns)}")

    def has(self, name: str) -> bool:
        return layout.fold(name) in map(layout.fold, self.columns)

    def others(self, taken: Collection[int]) -> list[int]:
        return [column for column in range(len(self.columns)) if column not in taken]

    def watched(self, names: Sequence[str], texts: dict[str, int]) -> list[int]:
        """The columns with these names, or else the only one that has no other role."""
        free = self.others(texts.values())
        if not names and len(free) != 1:
            listed = ", ".join(self.columns[column] for column in free[:40])
            raise ConformalError(
                f"{self.name}: choose what to watch with --column. It has: {listed}."
            )
        return list(dict.fromkeys(map(self.find, names))) or free

    def preview(self, columns: Collection[int]) -> dict[int, pl.Series]:
        """These columns' first cells. `chunks` then reads no others, and starts with these rows."""
        with self._explained():
            frames = self._frames(sorted(columns))
            first = next(frames, None)
        self._first = itertools.chain([] if first is None else [first], frames)
        return {} if first is None else {column: first[str(column)] for column in columns}

    def chunks(
        self, numeric: Sequence[int], texts: dict[str, int], optional: Collection[str | int] = ()
    ) -> Iterator[Chunk]:
        """Read the rows, once. `texts` maps roles to columns.

        The roles in `optional`, and the places in `numeric` that it lists, may have blanks.
        """
        decimal = "." if self._unit == "row" and not self.options.decimal else self.options.decimal
        skip = self.options.skip_missing  # a live stream cannot be mended, so it skips any text
        readers = [
            Numbers(self._separator, decimal, skip or place in optional, skip and self.is_live)
            for place in range(len(numeric))
        ]
        with self._explained():
            for frame in self._first or self._frames(sorted({*numeric, *texts.values()})):
                fault = None
                while True:
                    try:
                        chunk = self._convert(frame, numeric, readers, texts, optional)
                        break
                    except BadLine as error:  # an earlier row may be bad in another column
                        fault, frame = error, frame.filter(pl.col(LINE) < error.line)
                if len(frame) and (fault is None or self.is_live):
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
        numbers = np.empty((len(frame), len(numeric)))
        for place, (column, reader) in enumerate(zip(numeric, readers, strict=True)):
            try:
                numbers[:, place] = reader.read(frame[str(column)])
            except BadCell as bad:
                raise BadLine(frame[LINE][bad.row], bad.cause, self.columns[column]) from None
        words = frame.select(
            pl.col(str(column)).cast(pl.String).str.strip_chars().replace("", None).alias(role)
            for role, column in texts.items()
        )
        is_missing = np.isnan(numbers)
        lacking = [n for n in np.flatnonzero(is_missing.any(axis=0)).tolist() if n not in optional]
        missing = {self.columns[numeric[place]]: is_missing[:, place] for place in lacking}
        for role in [role for role in texts if role not in optional and words[role].has_nulls()]:
            name = self.columns[texts[role]]
            missing[name] = words[role].is_null().to_numpy()
            if not self.options.skip_missing:
                cause = "the cell is empty. Pass --skip-missing to leave such cells out."
                raise BadLine(frame[LINE][int(missing[name].argmax())], cause, name)
        return Chunk(numbers, words, missing)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BadLine as bad:
            column = f', column "{bad.column}"' if bad.column else ""
            raise ConformalError(
                f"{self.name}, {self._unit} {bad.line}{column}: {bad.cause}"
            ) from None
        except (OSError, ConformalError, pl.exceptions.PolarsError) as error:
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
            raise ConformalError(f"Cannot read {self.name}: {cause}") from error

    def _open_parquet(self) -> None:
        self.path.open("rb").close()  # polars would take a folder for a data set
        source = pl.scan_parquet(self.path.resolve(), glob=False)
        self.columns, self._unit = source.collect_schema().names(), "row"

        def frames(columns: list[int]) -> Frames:
            chosen = source.select(pl.nth(column).alias(str(column)) for column in columns)
            yield from chosen.with_row_index(LINE, 1).collect_batches(chunk_size=PARQUET_ROWS)

        self._frames = frames

    def _open_text(self, stream: Any, wanted: Sequence[str], encoding: str) -> None:
        is_json = self.path.suffix.lower() in (".jsonl", ".ndjson")
        is_json = is_json or stream.peek(8).removeprefix(b"\xef\xbb\xbf").startswith(b'{"')
        source, head = text.blocks(stream, encoding, not is_json), ""
        lines: list[str] = []
        for block in source:
            head += block
            lines = [line + "\n" for line in head.split("\n", SNIFFED_LINES)[:-1]]
            if len(lines) == SNIFFED_LINES or (self.is_live and layout.is_enough(lines)):
                break
        if self.path.suffix.lower() == ".json" and head.lstrip().startswith("["):
            raise ConformalError("it is a JSON array. Save one object a line, as JSON Lines.")
        if is_json:
            keys = (key for n, line in enumerate(lines, 1) for key in _json_record(line, n))
            self.columns, skipped = list(dict.fromkeys(keys)), 0
        else:
            found = layout.sniff(lines, wanted, self.options.decimal)
            self._separator, self.columns, skipped = found

        def frames(columns: list[int]) -> Frames:
            first_line = skipped + 1
            with contextlib.nullcontext() if self.is_live else stream:
                for block in filter(None, itertools.chain([head.split("\n", skipped)[-1]], source)):
                    if is_json:
                        frame, fault = self._json_records(block, first_line, columns), None
                    else:
                        if not self.is_live:
                            text.check_no_total(block, first_line, found.separator)
                        frame, fault = text.records(block, first_line, found, columns)
                    if fault is None or self.is_live:
                        yield frame
                    if fault:
                        raise fault
                    first_line += block.count("\n")

        self._frames = frames

    def _json_records(self, block: str, first_line: int, columns: list[int]) -> pl.DataFrame:
        lines = text.numbered(block, first_line).filter(pl.col("text").str.strip_chars() != "")
        names = {self.columns[column]: str(column) for column in columns}
        try:
            # Python writes NaN, which JSON lacks.
            strict = lines["text"].str.replace_all(r'(":\s*)(NaN|-?Infinity)\b', '${1}"${2}"')
            fields = strict.str.json_decode(pl.Struct(dict.fromkeys(names, pl.String)))
        except pl.exceptions.PolarsError:
            for number, line in lines.iter_rows():
                _json_record(line, number)
            raise
        return fields.struct.unnest().rename(names).with_columns(lines[LINE])


def read_numbers(path: Path, columns: Sequence[str], options: Options | None = None) -> Floats:
    """Whole columns at once, as (rows, columns)."""
    table = Table(path, columns, options or Options())
    chunks = table.chunks([table.find(name) for name in columns], {})
    parts = [chunk.numbers[chunk.is_whole] for chunk in chunks]
    if not parts:
        raise ConformalError(f"{path} has no rows of data.")
    return np.concatenate(parts)


def _json_record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line) if line.strip() else {}
    except (ValueError, RecursionError) as error:
        raise BadLine(number, f"it is not valid JSON ({getattr(error, 'msg', error)}).") from None
    if not isinstance(record, dict):
        raise BadLine(number, "it is not a JSON object.")
    return record


def _sheet_as_csv(path: Path, sheet: str | None) -> Any:
    import fastexcel

    path.open("rb").close()
    try:
        book = fastexcel.read_excel(path)
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown("sheet", sheet, book.sheet_names)
        words, floats = (
            book.load_sheet(sheet or 0, header_row=None, skip_rows=0, dtypes=kind).to_polars()
            for kind in ("string", "float")
        )
    except fastexcel.FastExcelError as error:
        raise ConformalError(str(error)) from error
    # As text, numbers are rounded; as numbers, the text "007" is 7. Take the best of each.
    cells = [
        exact.cast(pl.String).zip_with(
            (word.cast(pl.Float64, strict=False) != exact).fill_null(False), word
        )
        for word, exact in zip(words, floats, strict=True)
    ]
    written = pl.DataFrame(cells).write_csv(include_header=False, separator="\t") if cells else ""
    return io.BufferedReader(io.BytesIO(written.encode()))
