"""Blocks of whole lines from a byte stream, and delimited records from those."""

import codecs
import contextlib
import csv
import io
from collections.abc import Iterator
from typing import Any

import polars as pl

from conformal_core.files.layout import COMMENT, TOTAL, Layout, is_total
from conformal_core.types import ConformalError

BLOCK = 2**22
LONGEST_LINE = 2**20
LINE = "\0line"  # the column of line numbers; no header holds this name
STRAY_QUOTE = "a quote is out of place. Put the cell in quotes, and double those inside it."


class BadLine(Exception):
    def __init__(self, line: int, cause: str, column: str | None = None) -> None:
        self.line, self.cause, self.column = line, cause, column


def blocks(stream: Any, encoding: str, closes: bool) -> Iterator[str]:
    """Whole lines, as soon as they arrive. Each block ends with a newline."""
    with stream if closes else contextlib.nullcontext():
        yield from _blocks(stream, encoding)


def _blocks(stream: Any, encoding: str) -> Iterator[str]:
    try:
        "".encode(encoding)
    except LookupError:
        raise ConformalError(f'"{encoding}" is not a text encoding.') from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    rest, line = "", 1
    while True:
        data = stream.read1(BLOCK)
        try:
            text = rest + decoder.decode(data, final=not data)
        except UnicodeError as error:
            line += rest.count("\n") + data[: getattr(error, "start", 0)].count(b"\n")
            cause = f"this is not {encoding} text. Pass --encoding, such as cp1252 or utf-16."
            raise BadLine(line, cause) from None
        text = text.removeprefix("\ufeff") if line == 1 else text
        if not data:
            yield from [text.removesuffix("\n") + "\n"] if text else []
            return
        cut = text.rfind("\n") + 1
        for start in range(0, len(text) - LONGEST_LINE, LONGEST_LINE // 2):
            begin = text.rfind("\n", 0, start + 1) + 1
            if text.find("\n", begin, begin + LONGEST_LINE + 1) < 0:
                raise BadLine(
                    line + text.count("\n", 0, begin), "it is over the limit of 1 MiB a line."
                )
        rest = text[cut:]
        if cut:
            yield text[:cut]
            line += text.count("\n", 0, cut)


def pieces(
    blocks: Iterator[str], layout: Layout, is_live: bool, columns: list[int]
) -> Iterator[tuple[pl.DataFrame, list[BadLine]]]:
    """The chosen columns as text, less blank rows and comments, and the faults of other lines."""
    line, rest, has_total = layout.skipped + 1, "", False
    for block in filter(None, blocks):
        block = rest + block
        if '"' in block:
            frame, faults, rest = _with_quotes(block, line, layout, columns)
        else:
            (frame, faults), rest = _without_quotes(block, line, layout, columns), ""
        faults += _doubts(block, line, layout, frame)
        if not (is_live or has_total):
            has_total = _find_total(block, line, layout.separator, faults)
        line += block.count("\n") - rest.count("\n")
        if len(rest) > LONGEST_LINE:
            raise BadLine(line, "a quote opens here and runs past 1 MiB.")
        yield (
            frame.filter(~pl.col(LINE).is_in([fault.line for fault in faults]))
            if faults
            else frame,
            faults,
        )
    if rest:
        raise BadLine(line, STRAY_QUOTE)


def _without_quotes(
    block: str, first_line: int, layout: Layout, columns: list[int]
) -> tuple[pl.DataFrame, list[BadLine]]:
    """Here a line is a row, so polars can read it and say where each is."""
    separator, width = layout.separator, len(layout.names)
    content = b"\n" + block.encode()  # polars takes some first bytes for a sign of compression
    lines = pl.read_lines(
        content, name="text", row_index_name=LINE, row_index_offset=first_line - 1
    )
    cells = pl.col("text").str.count_matches(separator, literal=True) + 1
    filled = pl.col("text").str.strip_chars_end(f"{separator} \t\xa0\x1a")
    lines, faults = lines.filter(filled != "").with_columns(cells=cells), []
    if (lines["cells"] != width).any():
        is_ragged = (cells < width) | (filled.str.count_matches(separator, literal=True) >= width)
        ragged = lines.filter(is_ragged & ~pl.col("text").str.starts_with("#"))
        faults = [_ragged(line, count, width) for line, count in ragged[LINE, "cells"].iter_rows()]
        lines = lines.filter(~is_ragged)
    parts = pl.col("text").str.split_exact(separator, max(columns)).struct
    chosen = (parts[column].replace("", None).alias(str(column)) for column in columns)
    return lines.lazy().select(*chosen, LINE).collect(), faults


def _with_quotes(
    block: str, first_line: int, layout: Layout, columns: list[int]
) -> tuple[pl.DataFrame, list[BadLine], str]:
    """Also returns any last lines whose quote has not closed yet."""
    lines, width = [line + "\n" for line in block.split("\n")[:-1]], len(layout.names)
    dialect: dict[str, Any] = {"delimiter": layout.separator, "skipinitialspace": True}
    reader, done = csv.reader([*lines, "\n"], **dialect), 0
    rows, numbers, faults = [], [], []
    try:
        for cells in reader:
            if reader.line_num > len(lines):
                break
            if reader.line_num > done + 1:  # a stray quote would swallow lines, so be strict here
                list(csv.reader(lines[done : reader.line_num], strict=True, **dialect))
            is_blank = not "".join(cells).strip(" \t\xa0\x1a") and (
                width > 1 or '"' not in lines[done]
            )
            if len(cells) >= width and not (is_blank or "".join(cells[width:]).strip()):
                rows.append(cells)
                numbers.append(first_line + done)
            elif not (is_blank or lines[done].startswith("#")):
                faults.append(_ragged(first_line + done, len(cells), width))
            done = reader.line_num
    except csv.Error:
        raise BadLine(first_line + done, STRAY_QUOTE) from None
    series = [
        pl.Series(str(column), [row[column] or None for row in rows], pl.String)
        for column in columns
    ]
    return (
        pl.DataFrame([*series, pl.Series(LINE, numbers, pl.Int64)]),
        faults,
        "".join(lines[done:]),
    )


def _ragged(line: int, cells: int, width: int) -> BadLine:
    return BadLine(line, f"it has {cells} cells, where the table has {width} columns.")


def _doubts(block: str, first_line: int, layout: Layout, frame: pl.DataFrame) -> list[BadLine]:
    """A row that starts with #, where others do not, may have been put aside."""
    if "#" not in block or layout.has_hashes:
        return []
    marked = [n for n, line in enumerate(block.split("\n"), first_line) if COMMENT.match(line)]
    cause = "it starts with #, so it may be a comment or a row. Remove it, or the #."
    return [BadLine(line, cause) for line in frame[LINE].filter(frame[LINE].is_in(marked))]


def _find_total(block: str, first_line: int, separator: str, faults: list[BadLine]) -> bool:
    """A spreadsheet's closing total would pass for a row. Returns whether rows are so named."""
    lines = block[-(2**16) :].rstrip(f'{separator} "\n').split("\n")
    named = [is_total(line.partition(separator)[0]) for line in lines[-50:]]
    if named[-1] and len(named) > 1 and sum(named) <= max(len(named) // 20, 1):
        last = first_line + block.rstrip(f'{separator} "\n').count("\n")
        faults.append(BadLine(last, TOTAL))
        return False
    return any(named)
