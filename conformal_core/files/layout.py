"""Find a delimited file's separator and header from its first lines."""

import collections
import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from conformal_core.files.numbers import MISSING
from conformal_core.types import ConformalError

SEPARATORS = "\t;|,"  # the first wins a tie, since commas may be decimal
NUMBER = re.compile(r"[-+−]?(\d[\d.,' \xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?|true|false", re.I)
DIGIT = re.compile(r"\d")
DECIMAL_COMMA = re.compile(r"\s*[-+−]?\d+(\.\d{3})*(,\d+)?([eE][-+]?\d+)?\s*")


class Layout(NamedTuple):
    separator: str
    names: list[str]
    skipped: int  # lines before the data


class Row(NamedTuple):
    end: int  # the number of its last line
    cells: list[str]


def fold(name: str) -> str:
    return name.strip().casefold()


def sniff(lines: list[str], wanted: Sequence[str], decimal: str | None) -> Layout:
    names = {fold(name) for name in wanted}
    tables = {separator: _rows(lines, separator) for separator in SEPARATORS}

    def merit(separator: str) -> tuple[bool, float]:
        rows = tables[separator]
        width = _usual_width(rows)
        is_named = bool(names) and any(_holds(row, names) and len(row.cells) > 1 for row in rows)
        share = sum(len(row.cells) == width for row in rows) / (len(rows) or 1)
        return is_named, share * (width > 1)

    separator = max(SEPARATORS, key=merit)
    if not any(merit(separator)):
        separator = ";" if decimal == "," else ","
    rows = tables[separator]
    if not any(tables[","]) or not rows:
        raise ConformalError("it has no rows.")
    header = _header(rows, names)
    if separator == "," and (header is None or len(header.cells) == 1):
        body = [line for line in lines[header.end if header else 0 :] if line.strip()]
        if any("," in line for line in body) and all(map(DECIMAL_COMMA.fullmatch, body)):
            if decimal == "," or (header and decimal is None):
                return (
                    sniff(lines, wanted, ",")
                    if decimal is None
                    else _layout(";", tables[";"], header)
                )
            if decimal is None:
                example = next(line for line in body if "," in line).strip()
                raise ConformalError(
                    f'"{example}" may be one number or two. Pass --decimal , or --decimal .'
                )
    return _layout(separator, rows, header)


def is_enough(lines: list[str]) -> bool:
    """Whether these first lines of a live stream reach into its data."""
    return sum(any(map(_is_value, re.split(r'[\t;|,"]|: ?', line))) for line in lines) >= 2


def _layout(separator: str, rows: list[Row], header: Row | None) -> Layout:
    width = _usual_width(rows)
    if header is not None and (width == 1 or any(header.cells[1:])):
        named = max(column for column, name in enumerate(header.cells) if name) + 1
        cells = header.cells[: max(named, width)]
        return Layout(separator, [name or str(n) for n, name in enumerate(cells, 1)], header.end)
    return Layout(separator, [str(n + 1) for n in range(width)], header.end if header else 0)


def _rows(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader(
        (line[:100_000] for line in lines), delimiter=separator, skipinitialspace=True
    )
    rows = []
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(Row(reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error:
        pass  # the reader proper names the line
    return rows


def _usual_width(rows: list[Row]) -> int:
    widths = collections.Counter(len(row.cells) for row in reversed(rows))
    return widths.most_common(1)[0][0] if rows else 0


def _holds(row: Row, names: set[str]) -> bool:
    return names <= {fold(cell) for cell in row.cells}


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def _header(rows: list[Row], names: set[str]) -> Row | None:
    """The last row above the data. A title may hold a number, but two such rows start the data."""
    is_data = [
        any(map(_is_value, row.cells)) or set(map(fold, row.cells)) <= MISSING for row in rows
    ]
    runs = zip(is_data, [*is_data[1:], True], strict=True)
    start = next((place for place, run in enumerate(runs) if all(run)), min(1, len(rows)))
    start += _has_numeric_names(rows[start:])
    are_places = all(name.isdigit() and 0 < int(name) <= _usual_width(rows) for name in names)
    named = [
        row
        for row in (rows[: start + 1] if all(map(_is_value, names)) else rows)
        if _holds(row, names)
    ]
    if named and not are_places:
        return ([row for row in named if row in rows[:start]] or named[:1])[-1]
    width = _usual_width(rows)
    full = (row for row in rows[:start] if len(row.cells) == width and all(row.cells[1:]))
    if not names and width > 1 and (first := next(full, None)):  # later ones may be rows of text
        return first
    return rows[start - 1] if start else None


def _has_numeric_names(rows: list[Row]) -> bool:
    """Whether these rows start with a header such as "time,101,102", or pandas' ",0"."""
    if len(rows) < 3 or rows[0].end > 1 or len(names := rows[0].cells) < 2:
        return False
    columns = zip(*(row.cells for row in rows), strict=False)
    return names == ["", *map(str, range(len(names) - 1))] or any(
        fold(name) not in MISSING and not DIGIT.search(name) and all(map(DIGIT.search, cells))
        for name, *cells in columns
    )
