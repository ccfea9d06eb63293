"""`conformal monitor`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option


def monitor(
    file: options.File,
    column: Annotated[
        list[str] | None, option("A column to watch. Repeat for more.", "COLUMN")
    ] = None,
    all_columns: Annotated[
        bool, option("Watch every column that has no other role.", None, "--all-columns")
    ] = False,
    exclude: Annotated[
        list[str] | None, option("But not this one. Repeat for more.", "COLUMN")
    ] = None,
    category: Annotated[
        list[str] | None,
        option("A column to watch as categories, even if it holds numbers.", "COLUMN"),
    ] = None,
    time: Annotated[
        str | None, option("A column of times, by which rows are ordered and told apart.", "COLUMN")
    ] = None,
    by: Annotated[
        list[str] | None, option("Watch each of its values apart. Repeat for more.", "COLUMN")
    ] = None,
    group: options.Group = None,
    label: Annotated[str | None, option("A column of true labels or responses.", "COLUMN")] = None,
    before: Annotated[str | None, option("The likelihood before a known change.", "SPEC")] = None,
    after: Annotated[str | None, option("The likelihood after it.", "SPEC")] = None,
    train: Annotated[
        Path | None, option("Rows known to be normal, to rank against.", "FILE")
    ] = None,
    state: options.State = None,
    output: Annotated[Path | None, option("Write a CSV with one row an alarm.", "FILE")] = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    jsonl: Annotated[
        bool, option("Print each alarm at once, as a line of JSON.", None, "--jsonl")
    ] = False,
    alarm_status: options.AlarmStatus = 0,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    time_format: options.TimeFormat = None,
    **settings: Any,
) -> None:
    """Watch columns of a file, and report each change."""
    from conformal_core.cli import monitor_report
    from conformal_core.files.columns import Columns
    from conformal_core.files.monitoring import monitor_file
    from conformal_core.files.table import Options

    if (before is None) != (after is None):
        raise typer.BadParameter("--before and --after go together.")
    if as_json and jsonl:
        raise typer.BadParameter("give --json or --jsonl, not both.")
    report = monitor_file(
        file,
        Columns(
            column or (), time, by or (), group, label, category or (), all_columns, exclude or ()
        ),
        reading=Options(encoding, decimal, sheet, time_format=time_format),
        train=train,
        state=state,
        output=output,
        plot=plot,
        show=functools.partial(monitor_report.show, as_json=as_json, jsonl=jsonl),
        likelihoods=before and (before, after),
        **settings,
    )
    if report.changes:
        raise typer.Exit(alarm_status)
