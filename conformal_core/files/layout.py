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
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # and not a spreadsheet's error
SPACED = re.compile(r"\s*[-+]?[\d.]+( +[-+]?[\d.]+)+\s*")
TOTALS = re.compile(r"\W*(grand |sub[- ]?)?(totals?|sum|mean|average)\b(\W*$|\s*[(:\[])", re.I)
TOTAL = "this looks like a summary of the rows above. Remove it."


class Layout(NamedTuple):
    separator: str
    names: list[str]
    skipped: int  # lines before the data
    has_hashes: bool = False  # whether its rows usually start with #


class Row(NamedTuple):
    end: int  # the number of its last line
    cells: list[str]


def fold(name: str) -> str:
    return name.strip().casefold()


def sniff(lines: list[str], wanted: Sequence[str], decimal: str | None) -> Layout:
    names = {fold(name) for name in wanted}
    tables = {separator: rows_of(lines, separator) for separator in SEPARATORS}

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
    spaced = [line.strip() for line in lines if SPACED.fullmatch(line)]
    if spaced and decimal is None and _usual_width(rows) == 1:
        raise ConformalError(
            f'"{spaced[0]}" may be one number or several. Put commas or tabs between columns, '
            "or pass --decimal . if the spaces mark thousands."
        )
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


def of_rows(rows: list[Row], wanted: Sequence[str]) -> Layout:
    """For a sheet's rows, which may be of any lengths."""
    width = max(len(row.cells) for row in rows)
    rows = [Row(end, cells + [""] * (width - len(cells))) for end, cells in rows]
    return _layout(",", rows, _header(rows, set(map(fold, wanted))))


def is_total(cell: str) -> bool:
    return TOTALS.match(cell) is not None


def is_enough(lines: list[str]) -> bool:
    """Whether these first lines of a live stream reach into its data."""
    return sum(any(map(_is_value, re.split(r'[\t;|,"]|: ?', line))) for line in lines) >= 2


def _layout(separator: str, rows: list[Row], header: Row | None) -> Layout:
    width, body = _usual_width(rows), [row for row in rows if not header or row.end > header.end]
    has_hashes = 2 * sum(row.cells[0].startswith("#") for row in body) > len(body)
    if header is not None and (width == 1 or any(header.cells[1:])):
        named = max(column for column, name in enumerate(header.cells) if name) + 1
        cells = header.cells[: max(named, width)]
        return Layout(
            separator, [name or str(n) for n, name in enumerate(cells, 1)], header.end, has_hashes
        )
    return Layout(
        separator, [str(n + 1) for n in range(width)], header.end if header else 0, has_hashes
    )


def rows_of(lines: list[str], separator: str) -> list[Row]:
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
    start -= _rows_without_values(rows[:start], rows[start : start + 1])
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


def _rows_without_values(above: list[Row], first: list[Row]) -> int:
    """How many of the last rows above the data are rows of it too, but lack their numbers."""
    cells, count = first[0].cells if first else [], 0
    for row in reversed(above):
        pairs = list(zip(row.cells, cells, strict=False))
        lacks = all(fold(cell) in MISSING for cell, below in pairs if _is_value(below))
        is_alike = all(
            bool(DIGIT.search(a)) == bool(DIGIT.search(b)) for a, b in pairs if not _is_value(b)
        )
        if len(row.cells) != len(cells) or not (lacks and is_alike and any(map(_is_value, cells))):
            break
        count += 1
    return count if count > 1 else 0


def _has_numeric_names(rows: list[Row]) -> bool:
    """Whether these rows start with a header such as "time,101,102", or pandas' ",0"."""
    if len(rows) < 3 or rows[0].end > 1 or len(names := rows[0].cells) < 2:
        return False
    columns = zip(*(row.cells for row in rows), strict=False)
    return names == ["", *map(str, range(len(names) - 1))] or any(
        fold(name) not in MISSING and not DIGIT.search(name) and all(map(DIGIT.search, cells))
        for name, *cells in columns
    )
