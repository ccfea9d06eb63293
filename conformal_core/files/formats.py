"""Open a file with its format's library, as column names and frames of the columns asked for."""

import bz2
import datetime
import functools
import gzip
import io
import itertools
import json
import lzma
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import polars as pl

from conformal_core.files import layout, text
from conformal_core.files.text import LINE, BadLine
from conformal_core.plugin.settings import no_effect
from conformal_core.types import ConformalError, unknown

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
FIRST_LINES, PARQUET_ROWS = 200, 2**18
Piece = tuple[pl.DataFrame, list[BadLine]]  # rows with their `LINE`, and the lines that made none


@attrs.frozen
class Options:
    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None
    skip_missing: bool = False
    time_format: str | None = None

    def check_use(self, files: Sequence[str | Path | None]) -> None:
        suffixes = {Path(file).suffix.lower() for file in files if file}
        if self.sheet is not None and not suffixes & set(WORKBOOKS):
            raise no_effect("--sheet", "Only a workbook has sheets.")
        if self.encoding != "utf-8" and suffixes <= {*WORKBOOKS, *PARQUET}:
            raise no_effect("--encoding", "Only a text file needs one.")


class Source(NamedTuple):
    columns: list[str]
    pieces: Callable[[list[int]], Iterator[Piece]]  # a frame's columns are named by their places
    first_cells: Callable[[int], list[Any]]  # of a column, without reading on
    unit: str = "line"
    separator: str = ","
    all_columns: Callable[[], list[str]] | None = None  # where later rows may bring more


def open_source(path: Path, is_live: bool, wanted: Sequence[str], options: Options) -> Source:
    if (suffix := path.suffix.lower()) in PARQUET:
        return _parquet(path)
    if suffix in WORKBOOKS:
        return _workbook(path, wanted, options)
    if suffix in (".zip", ".zst", ".xls", ".ods"):
        raise ConformalError(f"{suffix} is not read. Save it as CSV, xlsx or Parquet.")

    def opened() -> Any:
        return sys.stdin.buffer if str(path) == "-" else COMPRESSED.get(suffix, open)(path, "rb")

    stream = opened()
    start = stream.peek(64).removeprefix(b"\xef\xbb\xbf").lstrip()
    is_json = bool({".json", ".jsonl", ".ndjson"} & {one.lower() for one in path.suffixes[-2:]})
    if start.startswith(b"[") and (is_json or start[1:].lstrip().startswith(b"{")):
        return _json_array(stream, options)
    source, head, lines = text.blocks(stream, options.encoding, not is_live), "", list[str]()
    for block in source:
        head += block
        lines = [line + "\n" for line in head.split("\n", FIRST_LINES)[:-1]]
        if len(lines) == FIRST_LINES or (is_live and layout.is_enough(lines)):
            break
    if is_json or start.startswith(b'{"'):
        again = None if is_live else lambda: text.blocks(opened(), options.encoding, True)
        return _json_lines(lines, itertools.chain([head], source), again)
    found = layout.sniff(lines, wanted, options.decimal)
    blocks = itertools.chain([head.split("\n", found.skipped)[-1]], source)
    rows = [row.cells for row in layout.rows_of(lines[found.skipped :], found.separator)]
    pieces = functools.partial(text.pieces, blocks, found, is_live)
    return Source(found.names, pieces, functools.partial(_column, rows), "line", found.separator)


def _column(rows: Sequence[Sequence[Any]], column: int) -> list[Any]:
    return [row[column] if column < len(row) else None for row in rows]


def _parquet(path: Path) -> Source:
    path.open("rb").close()  # polars would take a folder for a data set
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")  # or +05:30 is a panic
    source = pl.scan_parquet(path.resolve(), glob=False)
    schema = source.collect_schema()

    def chosen(column: int) -> pl.Expr:
        cells = pl.nth(column)
        kind: Any = schema.dtypes()[column]
        if isinstance(kind, pl.Extension):  # as pandas' periods are
            cells, kind = cells.ext.storage(), kind.ext_storage()
        if kind == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        elif kind == pl.Binary:
            cells = cells.bin.encode("hex")
        elif kind == pl.Datetime:
            cells = (
                cells.dt.epoch("us").cast(pl.Datetime("us"))
                if getattr(kind, "time_zone", None)
                else cells
            )
        elif kind.is_nested():
            raise ConformalError(f'the column "{schema.names()[column]}" holds {kind}.')
        return cells.alias(str(column))

    def pieces(columns: list[int]) -> Iterator[Piece]:
        frames = source.select(map(chosen, columns)).with_row_index(LINE, 1)
        return ((frame, []) for frame in frames.collect_batches(chunk_size=PARQUET_ROWS))

    def first_cells(column: int) -> list[Any]:
        if schema.dtypes()[column] not in (pl.Date, pl.Datetime, pl.String):
            return []
        return source.select(chosen(column)).head(FIRST_LINES).collect().to_series().to_list()

    return Source(schema.names(), pieces, first_cells, "row")


def _workbook(path: Path, wanted: Sequence[str], options: Options) -> Source:
    rows = _sheet_rows(path, options.sheet)
    first = [
        layout.Row(number, ["" if cell is None else str(cell).strip() for cell in cells])
        for number, cells in rows[:FIRST_LINES]
    ]
    found = layout.of_rows(first, wanted)
    numbers = [number for number, _ in rows if number > found.skipped]
    body = [cells for number, cells in rows if number > found.skipped]
    leading = [next(str(cell) for cell in cells if cell is not None) for cells in body]
    if body and layout.is_total(leading[-1]) and not any(map(layout.is_total, leading[:-1])):
        raise BadLine(numbers[-1], layout.TOTAL)

    def pieces(columns: list[int]) -> Iterator[Piece]:
        cells = {column: _column(body, column) for column in columns}
        yield _frame(cells, numbers, options.decimal), []

    return Source(found.names, pieces, functools.partial(_column, body[:FIRST_LINES]), "row")


def _sheet_rows(path: Path, name: str | None) -> list[tuple[int, Sequence[Any]]]:
    """The rows that hold anything, with their numbers: of the first visible sheet that has any."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about styles and extensions
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if name is not None and name not in sheets:
                raise unknown("sheet", name, sheets)
            visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
            for sheet in visible if name is None else [sheets[name]]:
                sheet.reset_dimensions()  # some writers record wrong ones
                numbered = enumerate(sheet.iter_rows(values_only=True), 1)
                if rows := [
                    (n, row) for n, row in numbered if any(x not in (None, "") for x in row)
                ]:
                    return rows
        except ConformalError:
            raise
        except Exception as error:
            raise ConformalError(f"it is damaged or no workbook ({error}).") from error
    raise ConformalError("it has no rows.")


def _json_array(stream: Any, options: Options) -> Source:
    with io.TextIOWrapper(stream, options.encoding.replace("utf-8", "utf-8-sig")) as file:
        records = _parsed(file.read(), 1)
    if not all(isinstance(record, dict) for record in records):
        raise ConformalError("a JSON array must hold one object for each row.")
    names = _keys(records)

    def pieces(columns: list[int]) -> Iterator[Piece]:
        cells = {column: [one.get(names[column]) for one in records] for column in columns}
        yield _frame(cells, range(1, len(records) + 1), None), []

    return Source(
        names,
        pieces,
        lambda column: [one.get(names[column]) for one in records[:FIRST_LINES]],
        "record",
    )


def _json_lines(
    first: list[str], blocks: Iterator[str], again: Callable[[], Iterator[str]] | None
) -> Source:
    found, faults = _records("".join(first), 1)
    if faults and not found:
        raise faults[0]
    names = _keys(sample := list(found.values()))

    def pieces(columns: list[int]) -> Iterator[Piece]:
        line = 1
        for block in blocks:
            records, faults = _records(block, line)
            cells = {
                column: [one.get(names[column]) for one in records.values()] for column in columns
            }
            yield _frame(cells, list(records), None), faults
            line += block.count("\n")

    @functools.cache
    def all_columns() -> list[str]:
        assert again is not None
        later = (one for block in again() for one in _records(block, 1)[0].values())
        names[:] = _keys(itertools.chain(sample, later))
        return names

    return Source(
        names,
        pieces,
        lambda column: [one.get(names[column]) for one in sample],
        all_columns=again and all_columns,
    )


def _records(block: str, first_line: int) -> tuple[dict[int, dict[str, Any]], list[BadLine]]:
    records, faults = dict[int, Any](), []
    for number, line in enumerate(block.split("\n"), first_line):
        try:
            if line.strip() and not isinstance(
                records.setdefault(number, _parsed(line, number)), dict
            ):
                del records[number]
                raise BadLine(number, "it is not a JSON object.")
        except BadLine as fault:
            faults.append(fault)
    return records, faults


def _parsed(content: str, line: int) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise BadLine(line, f"it is not valid JSON ({getattr(error, 'msg', error)}).") from None


def _keys(records: Iterable[dict[str, Any]]) -> list[str]:
    return list({key: 0 for record in records for key in record})


def _frame(
    columns: dict[int, list[Any]], lines: Iterable[int], decimal: str | None
) -> pl.DataFrame:
    series = [_typed(cells, decimal).alias(str(column)) for column, cells in columns.items()]
    return pl.DataFrame([*series, pl.Series(LINE, list(lines), pl.Int64)])


def _typed(cells: list[Any], decimal: str | None) -> pl.Series:
    """A column of one type keeps it. In a mixed one, numbers are spelled as its text is."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {datetime.datetime}:
        times = pl.Series(cells)
        return times.dt.date() if (times.dt.time() == datetime.time()).all() else times
    if kinds == {datetime.timedelta}:
        return pl.Series(cells).dt.total_microseconds() / 1e6
    if kinds == {bool}:
        return pl.Series(cells)
    if kinds <= {int, float} and all(abs(cell) < 2**63 for cell in cells if type(cell) is int):
        return pl.Series(cells, dtype=pl.Int64 if kinds == {int} else pl.Float64, strict=False)

    def spelled(cell: Any) -> str | None:
        if type(cell) is float:
            return repr(cell).replace(".", decimal or ".")
        return None if cell is None else str(cell)

    return pl.Series([*map(spelled, cells)], dtype=pl.String)
