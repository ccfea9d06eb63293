"""A table whose first two columns are names, for Markdown, LaTeX or a terminal."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence

from conformal_core.files.writing import printable

NAMES = 2
PAGE_WIDTH, PAGE_HEIGHT, LONGEST_NAME = 82, 42, 28  # in letters and lines
Cells = Sequence[Sequence[str]]
LATEX = {mark: "\\" + mark for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "→": r"$\to$",
    "λ": r"$\lambda$",
    "ε": r"$\varepsilon$",
}
GREEK = {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$"
    for letter in "αβγδζηθκμνξπρστφχψω"
}


def as_text(table: Cells) -> str:
    """With spaces before each number, so that the digits of a column line up."""
    columns = []
    for number, (title, *cells) in enumerate(zip(*table, strict=True)):
        if number >= NAMES:
            lengths = [len(cell.partition(" ")[0]) for cell in cells]
            cells = [
                " " * (max(lengths) - n) + cell for n, cell in zip(lengths, cells, strict=True)
            ]
        texts = [printable(cell) for cell in (title, *cells)]
        width = max(map(len, texts))
        columns.append([text.ljust(width) for text in (texts[0], "-" * width, *texts[1:])])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def as_markdown(table: Cells, caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text))

    rows = [[escaped(cell) for cell in row] for row in table]
    rows.insert(1, ["---"] * NAMES + ["---:"] * (len(rows[0]) - NAMES))
    return f"{escaped(caption)}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_latex(table: Cells, caption: str) -> str:
    """For booktabs, in as many parts as a page of an article needs, and then the caption."""
    head, *body = table
    widths = [max(len(row[n]) for row in body) + 3 for n in range(len(head))]
    widths = [min(width, LONGEST_NAME) for width in widths[:NAMES]] + [
        max(width, *(len(word) + 3 for word in _lines(title)))
        for width, title in zip(widths[NAMES:], head[NAMES:], strict=True)
    ]
    parts: list[list[int]] = [[]]
    for column in range(NAMES, len(head)):
        if parts[-1] and sum(widths[n] for n in (*range(NAMES), *parts[-1], column)) > PAGE_WIDTH:
            parts.append([])
        parts[-1].append(column)
    count = PAGE_HEIGHT // max(
        math.ceil(len(name) / (LONGEST_NAME - 3)) for row in body for name in row[:NAMES]
    )
    tabulars = [
        _tabular(
            [
                [row[n] for n in (*range(NAMES), *part)]
                for row in (head, *body[first : first + count])
            ]
        )
        for first in range(0, len(body), count)
        for part in parts
    ]
    return (
        "{\\footnotesize\n"
        + "".join(tabulars)
        + f"\\noindent {_escaped(caption)}\\par\\bigskip}}\n"
    )


def _escaped(text: str) -> str:
    return printable(text).translate(str.maketrans(GREEK | LATEX))


def _lines(title: str) -> list[str]:
    return textwrap.wrap(title, 13, break_long_words=False) or [""]


def _tabular(table: Cells) -> str:
    """Each figure takes two columns, so that its number is set flush right."""

    def figure(cell: str) -> str:
        number, _, rest = cell.partition(" ")
        return f"{'--' if number == '-' else f'${number}$'} & {_escaped(rest)}"

    def name(text: str) -> str:
        lines = textwrap.wrap(text, LONGEST_NAME - 3) or [""]
        joined = r"\\".join(map(_escaped, lines))
        return (
            rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{joined}\end{{tabular}}" if lines[1:] else joined
        )

    head, *body = table
    stacked = (r"\\".join(map(_escaped, _lines(title))) for title in head[NAMES:])
    titles = [rf"\multicolumn{{2}}{{c}}{{\shortstack{{{title}}}}}" for title in stacked]
    lines = [
        r"\noindent\begin{tabular}{" + "l" * NAMES + r"r@{\,}l" * len(titles) + "}",
        r"\toprule",
        " & ".join([*map(_escaped, head[:NAMES]), *titles]) + r" \\",
        r"\midrule",
    ]
    is_grouped = len({row[0] for row in body}) < len(body)
    for earlier, row in zip([None, *body], body, strict=False):
        is_same = earlier is not None and earlier[0] == row[0]
        lines += [r"\addlinespace"] * (is_grouped and earlier is not None and not is_same)
        names = ["" if is_same else name(row[0]), name(row[1])]
        lines.append(" & ".join([*names, *map(figure, row[NAMES:])]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}\par\medskip", ""])
