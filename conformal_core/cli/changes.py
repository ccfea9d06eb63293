"""`conformal changes`."""

from typing import Annotated

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option


def changes(
    file: options.File,
    column: Annotated[
        list[str] | None, option("A column to search. Repeat for more.", "COLUMN")
    ] = None,
    time: Annotated[
        str | None, option("A column of times, by which rows are ordered.", "COLUMN")
    ] = None,
    level: Annotated[float, option("The chance of finding a change in mere noise.", "X")] = 0.01,
    forecaster: Annotated[
        str, option("Finds a pattern to take out first; or none.", "SPEC")
    ] = "seasonal",
    skip_missing: Annotated[
        bool, option("Pass over missing values.", None, "--skip-missing")
    ] = False,
    seed: options.Seed = 0,
    plot: options.Plot = None,
    as_json: options.Json = False,
    alarm_status: options.AlarmStatus = 0,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    time_format: options.TimeFormat = None,
) -> None:
    """Find the changes in a finished series, with hindsight."""
    import attrs

    from conformal_core.cli.terminal import say, show_json
    from conformal_core.files.changes import changes_in_file
    from conformal_core.files.table import Options
    from conformal_core.files.writing import check_outputs
    from conformal_core.plots.canvas import check_format
    from conformal_core.streams.sentences import finding, subject
    from conformal_core.types import counted, percent

    check_outputs([plot], [file])
    check_format(plot)
    found = changes_in_file(
        file,
        column or (),
        time,
        reading=Options(encoding, decimal, sheet, time_format=time_format),
        level=level,
        forecaster=None if forecaster == "none" else forecaster,
        skip_missing=skip_missing,
        seed=seed,
    )
    if plot:
        found.plot(plot)
    rows, (first, *_) = len(found.batch.values), found.batch.columns or [None]
    named = [attrs.evolve(one, column=one.column or first) for one in found]
    missing = {name: int(lacks.sum()) for name, lacks in found.batch.missing.items()}
    if as_json:
        show_json(
            {
                "rows": rows,
                "missing": missing,
                "level": level,
                "changes": [*map(attrs.asdict, named)],
            }
        )
    else:
        for one in named:
            say(f"Change: {finding(one, subject([one.column]))}")
        total = counted(len(found), "change") if found else "no change"
        say(f"{file}: {counted(rows, 'row')}, {total}. Rows count from 0.")
        for name, count in missing.items():
            say(f'{counted(count, "missing value")} in "{name}" passed over.')
        say(f"If the rows are exchangeable, the chance of finding any is at most {percent(level)}.")
    if found:
        raise typer.Exit(alarm_status)
