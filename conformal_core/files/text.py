"""Blocks of whole lines from a byte stream, and delimited records from those."""

import codecs
import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from conformal_core.compiled import helper
from conformal_core.files.layout import COMMENT, TOTAL, Layout, is_total
from conformal_core.types import ConformalError, Ints

BLOCK = 2**22
LONGEST_LINE = 2**20
LINE = "\0line"  # the column of line numbers; no header holds this name
STRAY_QUOTE = "a quote is out of place. Put the cell in quotes, and double those inside it."
NEWLINE, RETURN, QUOTE, SPACE, TAB, HASH, END_OF_FILE = b'\n\r" \t#\x1a'
ROW, NO_ROW, STRAY = -1, 0, -2  # what starts on a line, unless that is a ragged row's cell count
Bytes = NDArray[np.uint8]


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
        frame, faults, rest, lines = _records(block, line, layout, columns)
        faults += _doubts(block, line, layout, frame)
        if not (is_live or has_total):
            has_total = _find_total(block, line, layout.separator, faults)
        line += lines
        if len(rest) > LONGEST_LINE:
            raise BadLine(line, "a quote opens here and runs past 1 MiB.")
        if faults:
            frame = frame.filter(~pl.col(LINE).is_in([fault.line for fault in faults]))
        yield frame, faults
    if rest:
        raise BadLine(line, STRAY_QUOTE)


def _records(
    block: str, first_line: int, layout: Layout, columns: list[int]
) -> tuple[pl.DataFrame, list[BadLine], str, int]:
    """Also returns any last lines whose quote has not closed yet, and how many come before."""
    data, width = np.frombuffer(content := block.encode(), np.uint8), len(layout.names)
    is_chosen = np.isin(np.arange(width), columns)
    kinds = np.zeros(np.count_nonzero(data == NEWLINE), np.int64)
    out = np.empty(len(data) + 1, np.uint8)
    out[0] = NEWLINE  # polars takes some first bytes for a sign of compression
    read, written, lines = _split(data, ord(layout.separator), is_chosen, kinds, out)
    if (kinds == STRAY).any():
        raise BadLine(first_line + int((kinds == STRAY).argmax()), STRAY_QUOTE)
    cells = pl.read_lines(listed := out[:written].tobytes()).to_series()[1:]
    if RETURN in listed:
        cells = cells.str.replace_all("\r", "\n", literal=True)
    frame = {
        str(column): cells.gather_every(len(columns), place).replace("", None)
        for place, column in enumerate(sorted(columns))
    }
    frame[LINE] = pl.Series(first_line + np.flatnonzero(kinds == ROW))
    faults = [
        BadLine(first_line + n, f"it has {kinds[n]} cells, where the table has {width} columns.")
        for n in np.flatnonzero(kinds > 0).tolist()
    ]
    return pl.DataFrame(frame), faults, content[read:].decode(), lines


@helper
def _split(
    data: Bytes, separator: int, is_chosen: NDArray[np.bool_], kinds: Ints, out: Bytes
) -> tuple[int, int, int]:
    """Copy the rows' chosen cells to `out`, one a line, and note in `kinds` what each line starts.

    Quotes are read as by Python's `csv`. A cell's own newline becomes a return, which no block has.
    Returns the bytes read, the bytes in `out` and the lines read, up to the last whole record.
    """
    width, read, written, line = len(is_chosen), 0, 1, 0
    while read < len(data):
        at, end, lines = read, written, 1
        cells, filled, has_quote, is_stray = 0, 0, False, False
        while not cells or data[at - 1] != NEWLINE:
            start = end
            while data[at] == SPACE:
                at += 1
            if data[at] == QUOTE:
                at, end, inner = _copy_quoted(data, at + 1, out, end)
                if at == len(data):
                    return read, written, line
                has_quote, lines = True, lines + inner
                is_stray |= data[at] != separator and data[at] != NEWLINE
            while data[at] != separator and data[at] != NEWLINE:
                out[end] = data[at]
                at, end = at + 1, end + 1
            filled = filled if _is_blank(out, start, end) else cells + 1
            out[end] = NEWLINE
            end = end + 1 if cells < width and is_chosen[cells] else start
            at, cells = at + 1, cells + 1
        if is_stray and lines > 1:  # it may have swallowed rows
            kinds[line] = STRAY
        elif not filled and not (has_quote and width == 1):
            kinds[line] = NO_ROW
        elif filled <= width <= cells:
            kinds[line], written = ROW, end
        elif data[read] != HASH:
            kinds[line] = cells
        read, line = at, line + lines
    return read, written, line


@helper
def _copy_quoted(data: Bytes, at: int, out: Bytes, end: int) -> tuple[int, int, int]:
    """Returns the place after the closing quote, the new end of `out`, and the newlines met."""
    newlines = 0
    while at < len(data):
        if data[at] == QUOTE:
            at += 1
            if data[at] != QUOTE:
                break
        newlines += data[at] == NEWLINE
        out[end] = RETURN if data[at] == NEWLINE else data[at]
        at, end = at + 1, end + 1
    return at, end, newlines


@helper
def _is_blank(text: Bytes, at: int, end: int) -> bool:
    while at < end:
        if text[at] == 0xC2 and text[at + 1] == 0xA0:  # a no-break space
            at += 1
        elif text[at] not in (SPACE, TAB, END_OF_FILE):
            return False
        at += 1
    return True


def _doubts(block: str, first_line: int, layout: Layout, frame: pl.DataFrame) -> list[BadLine]:
    """A row that starts with #, where others do not, may have been put aside."""
    if "#" not in block or layout.has_hashes:
        return []
    marked = [n for n, line in enumerate(block.split("\n"), first_line) if COMMENT.match(line)]
    cause = "it starts with #, so it may be a comment or a row. Remove it, or the #."
    return [BadLine(line, cause) for line in frame[LINE].filter(frame[LINE].is_in(marked))]


def _find_total(block: str, first_line: int, separator: str, faults: list[BadLine]) -> bool:
    """A spreadsheet's closing total would pass for a row. Returns whether rows are so named."""
    lines = block[-(2**16) :].rstrip(f'{separator} "\n').rsplit("\n", 50)
    named = [is_total(line.partition(separator)[0]) for line in lines[-50:]]
    if named[-1] and len(named) > 1 and sum(named) <= max(len(named) // 20, 1):
        last = first_line + block.rstrip(f'{separator} "\n').count("\n")
        faults.append(BadLine(last, TOTAL))
        return False
    return any(named)
