"""A table whose first two columns are names, for Markdown, LaTeX or a terminal."""

import re
import unicodedata
from collections.abc import Sequence

from conformal_core.files.writing import printable

NAMES = 2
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
    """For booktabs. Each figure takes two columns, so that its number is set flush right."""

    def escaped(text: str) -> str:
        return printable(text).translate(str.maketrans(GREEK | LATEX))

    def figure(cell: str) -> str:
        number, _, rest = cell.partition(" ")
        return f"{'--' if number == '-' else f'${number}$'} & {escaped(rest)}"

    head, *body = table
    titles = [rf"\multicolumn{{2}}{{c}}{{{escaped(title)}}}" for title in head[NAMES:]]
    lines = [
        f"% {printable(caption)}",
        r"\begin{tabular}{" + "l" * NAMES + r"r@{\,}l" * len(titles) + "}",
        r"\toprule",
        " & ".join([*map(escaped, head[:NAMES]), *titles]) + r" \\",
        r"\midrule",
    ]
    is_grouped = len({row[0] for row in body}) < len(body)
    for earlier, row in zip([None, *body], body, strict=False):
        is_same = earlier is not None and earlier[0] == row[0]
        lines += [r"\addlinespace"] * (is_grouped and earlier is not None and not is_same)
        names = ["" if is_same else escaped(row[0]), escaped(row[1])]
        lines.append(" & ".join([*names, *map(figure, row[NAMES:])]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
