"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(description: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=description, metavar=metavar)


File = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="CSV, TSV, JSON Lines, Parquet or xlsx; - for standard input."
    ),
]
Measure = Annotated[str | None, option("How to score, by name.", "SPEC")]
Taxonomy = Annotated[str | None, option("The categories to rank within.", "SPEC")]
Group = Annotated[str | None, option("A column of groups to rank within.", "COLUMN")]
Seed = Annotated[int, option("Selects all random draws.", "N")]
State = Annotated[Path | None, option("Resume from this file, and save to it.", "FILE")]
Plot = Annotated[Path | None, option("Draw a .png, .svg or .pdf.", "FILE")]
Json = Annotated[bool, option("Print the result as JSON.", None, "--json")]
SkipMissing = Annotated[
    bool, option("Leave out rows with a missing value.", None, "--skip-missing")
]
Encoding = Annotated[str, option("The file's text encoding.", "NAME")]
Decimal = Annotated[str | None, option('The decimal mark, "." or ",", if in doubt.', "MARK")]
Sheet = Annotated[str | None, option("The workbook's sheet; the first by default.", "NAME")]
AlarmStatus = Annotated[
    int, typer.Option(help="Exit with this status after an alarm.", metavar="N", min=0, max=255)
]
Quick = Annotated[bool, option("Use few seeds and skip slow methods.", None, "--quick")]
Jobs = Annotated[
    int | None, typer.Option(help="Processes; one a core by default.", metavar="N", min=1)
]
