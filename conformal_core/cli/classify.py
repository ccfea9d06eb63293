"""`conformal classify`."""

from pathlib import Path
from typing import Annotated

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option


def classify(
    file: options.File,
    track: Annotated[str, option("The column of track ids.", "COLUMN")] = "track",
    label: Annotated[
        str, option("The column of true labels; blank is no feedback.", "COLUMN")
    ] = "label",
    llr: Annotated[
        str | None,
        option("A column of log-likelihood ratios, later label against earlier.", "COLUMN"),
    ] = None,
    column: Annotated[list[str] | None, option("A feature. Repeat for more.", "COLUMN")] = None,
    likelihood: Annotated[
        list[str] | None,
        option("LABEL=SPEC for each label, or one SPEC to fit with --train.", "SPEC"),
    ] = None,
    train: Annotated[
        Path | None, option("Labelled tracks to fit and calibrate on.", "FILE")
    ] = None,
    group: options.Group = None,
    measure: Annotated[str, option("How to score, by name.", "SPEC")] = "adaptive",
    taxonomy: options.Taxonomy = None,
    epsilon: Annotated[
        list[str] | None, option("The error rate, 0.05 by default; or LABEL=P for one label.", "P")
    ] = None,
    p_value: Annotated[str, option("finite, smoothed or paper.", "NAME")] = "finite",
    labelling: Annotated[
        str, option("How tracks get labels: auto, blind or by_answer.", "NAME")
    ] = "auto",
    audit: Annotated[float, option("The share of tracks to mark for labelling.", "P")] = 0.0,
    seed: options.Seed = 0,
    output: Annotated[Path | None, option("Write a CSV with one row a track.", "FILE")] = None,
    state: options.State = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    alarm_status: options.AlarmStatus = 0,
    skip_missing: options.SkipMissing = False,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Give each track in a file a set of labels."""
    from conformal_core.files import classifying
    from conformal_core.files.table import PARQUET, WORKBOOKS, Options
    from conformal_core.files.writing import check_outputs
    from conformal_core.plots.canvas import check_format

    check_outputs([state, output, plot], [file, train])
    check_format(plot)
    if bool(llr) == bool(column) or (likelihood if llr else not (likelihood or train)):
        raise typer.BadParameter("give --llr alone, or --column with --likelihood or --train.")
    if output and output.suffix.lower() in (*WORKBOOKS, *PARQUET, ".json", ".jsonl", ".tsv"):
        raise typer.BadParameter("--output is a CSV file, so end its name in .csv.")
    settings = {
        "measure": measure,
        "taxonomy": taxonomy or ("combined([label, group])" if group else "label"),
        "p_value": p_value,
        "labelling": labelling,
        "audit": audit,
        "seed": seed,
    }
    job = classifying.Job(
        file, {"track": track, "label": label} | ({"group": group} if group else {}),
        column or [str(llr)], bool(llr), Options(encoding, decimal, sheet, skip_missing),
        likelihood or [], epsilon or [], train, state, output, plot, as_json,
    )  # fmt: skip
    if classifying.answer(job, settings).alarms:
        raise typer.Exit(alarm_status)
