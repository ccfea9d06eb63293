"""Blocks of whole lines from a byte stream, and delimited records from those."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from conformal_core.files.layout import Layout
from conformal_core.types import ConformalError

BLOCK = 2**22
LONGEST_LINE = 2**20
LINE = "\0line"  # the column of line numbers; no header holds this name


class BadLine(Exception):
    def __init__(self, line: int, cause: str, column: str | None = None) -> None:
        self.line, self.cause, self.column = line, cause, column


def blocks(stream: Any, encoding: str, has_quotes: bool) -> Iterator[str]:
    """Whole lines, as soon as they arrive. Each block ends with a newline outside quotes."""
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
        if has_quotes and '"' in text and text.count('"', 0, cut) % 2:
            cut = _outside_quotes(text, cut)
        for start in range(0, len(text) - LONGEST_LINE, LONGEST_LINE // 2):
            begin = text.rfind("\n", 0, start + 1) + 1
            if text.find("\n", begin, begin + LONGEST_LINE + 1) < 0:
                raise BadLine(
                    line + text.count("\n", 0, begin), "it is over the limit of 1 MiB a line."
                )
        if len(text) - cut > LONGEST_LINE:
            raise BadLine(
                line + text.count("\n", 0, cut), "a quote opens here and runs past 1 MiB."
            )
        rest = text[cut:]
        if cut:
            yield text[:cut]
            line += text.count("\n", 0, cut)


def _outside_quotes(text: str, cut: int) -> int:
    is_inside = True
    while is_inside:
        start = text.rfind("\n", 0, cut - 1) + 1
        is_inside ^= bool(text.count('"', start, cut) % 2)
        cut = start
    return cut


def check_no_total(block: str, first_line: int, separator: str) -> None:
    """A spreadsheet's closing total would pass for one more observation."""
    total = re.compile(
        rf"^\W*(grand total|total|sum|mean|average)\W*{re.escape(separator)}", re.I | re.M
    )
    start = block.rstrip(f'{separator} "\n').rfind("\n") + 1
    if start and total.match(block, start) and not total.search(block, 0, start):
        line = first_line + block.count("\n", 0, start)
        raise BadLine(line, "this looks like a summary of the rows above. Remove it.")


def numbered(block: str, first_line: int) -> pl.DataFrame:
    return pl.read_lines(
        block.encode(), name="text", row_index_name=LINE, row_index_offset=first_line
    )


def records(
    block: str, first_line: int, layout: Layout, columns: list[int]
) -> tuple[pl.DataFrame, BadLine | None]:
    """The chosen columns as text, without blank rows, up to any ragged row and its error."""
    separator, width = layout.separator, len(layout.names)
    lines, text = numbered(block, first_line), pl.col("text")
    count, bare = len(lines), text
    if '"' in block:
        opened = text.str.count_matches('"', literal=True).cum_sum().shift(fill_value=0) % 2
        record = (opened == 0).cum_sum().alias("record")
        lines = lines.group_by(record, maintain_order=True).agg(pl.first(LINE), text.str.join("\n"))
        quoted = f'(^|{re.escape(separator)}) *"(?:[^"]|"")'
        bare = text.str.replace_all(f'{quoted}+"', "${1}\x01")  # stands for a quoted cell
        bare = bare.str.replace_all(
            '""', "\x01" * (width == 1), literal=True
        )  # a lone one is no blank row
    lines = lines.with_columns(bare.alias("bare")).with_columns(
        cells=pl.col("bare").str.count_matches(separator, literal=True) + 1,
        filled=pl.col("bare").str.strip_chars_end(f"{separator} \t\xa0\x1a"),
    )
    lines = lines.filter(pl.col("filled") != "")
    fault = None
    if '"' in block or (lines["cells"] != width).any():
        used = pl.col("filled").str.count_matches(separator, literal=True) + 1
        is_stray = pl.col("bare").str.contains(f'"|\x01 *[^{re.escape(separator)} ]')
        bad = lines.with_columns(stray=is_stray).filter(
            (pl.col("cells") < width) | (used > width) | pl.col("stray")
        )
        if len(bad):
            row = bad.row(0, named=True)
            cause = f"it has {row['cells']} cells, where the table has {width} columns."
            stray = "a quote is out of place. Put the cell in quotes, and double those inside it."
            fault = BadLine(row[LINE], stray if row["stray"] else cause)
            lines = lines.filter(pl.col(LINE) < row[LINE])
    if len(lines) < count or ' "' in block:
        unpadded = lines["text"].str.replace_all(f'(^|{re.escape(separator)}) +"', '${1}"')
        block = unpadded.str.join("\n").item() + "\n"
    schema = {str(column): pl.String for column in range(width)}
    frame = pl.DataFrame(schema=schema)
    if len(lines):
        frame = (
            pl.scan_csv(
                block.encode(),
                has_header=False,
                separator=separator,
                schema=schema,
                truncate_ragged_lines=True,
                extra_columns="ignore",
            )
            .select(map(str, columns))
            .collect()
        )
    return frame.select(map(str, columns)).with_columns(lines[LINE]), fault
