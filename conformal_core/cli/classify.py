"""`conformal classify`."""

import functools
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option


def classify(
    file: options.File,
    track: Annotated[
        list[str] | None,
        option(
            'The column of track ids, "track" by default. Repeat for a key of several.', "COLUMN"
        ),
    ] = None,
    time: Annotated[
        str | None, option("A column of times, by which rows are ordered.", "COLUMN")
    ] = None,
    label: Annotated[
        str, option("The column of true labels; blank is no feedback.", "COLUMN")
    ] = "label",
    llr: Annotated[
        str | None,
        option("A column of log-likelihood ratios, later label against earlier.", "COLUMN"),
    ] = None,
    positive: Annotated[
        str | None, option("The label that those favour, if not the later.", "LABEL")
    ] = None,
    probability: Annotated[
        list[str] | None,
        option("A label's column of your model's probabilities. Repeat for each.", "LABEL=COLUMN"),
    ] = None,
    prefix: Annotated[bool, option("Those are from the track so far.", None, "--prefix")] = False,
    rows: Annotated[bool, option("Each row is a track of its own.", None, "--rows")] = False,
    early: Annotated[
        bool, option("Answer each track as if it were live.", None, "--early")
    ] = False,
    column: Annotated[list[str] | None, option("A feature. Repeat for more.", "COLUMN")] = None,
    likelihood: Annotated[
        list[str] | None,
        option("LABEL=SPEC for each label, or one SPEC to fit with --train.", "SPEC"),
    ] = None,
    train: Annotated[
        Path | None, option("Labelled tracks to fit and calibrate on.", "FILE")
    ] = None,
    group: options.Group = None,
    epsilon: Annotated[
        list[str] | None, option("The error rate, 0.05 by default; or LABEL=P for one label.", "P")
    ] = None,
    output: Annotated[Path | None, option("Write a CSV with one row a track.", "FILE")] = None,
    state: options.State = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    alarm_status: options.AlarmStatus = 0,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    time_format: options.TimeFormat = None,
    **settings: Any,
) -> None:
    """Give each track in a file a set of labels."""
    from conformal_core.cli import classify_report
    from conformal_core.files.classifying import Columns, classify_file
    from conformal_core.files.table import Options

    found = classify_file(
        file,
        Columns(
            track or "track",
            label,
            llr,
            column or (),
            group,
            _by_label(probability or []),
            prefix,
            rows,
            time,
            positive,
        ),
        _likelihoods(likelihood or []),
        reading=Options(encoding, decimal, sheet, time_format=time_format),
        train=train,
        state=state,
        output=output,
        plot=plot,
        early=early,
        progress=sys.stderr.isatty(),
        show=functools.partial(classify_report.show, file=file, as_json=as_json),
        epsilon=dict(map(_rate, epsilon or [])),
        **settings,
    )
    if found.result.alarms:
        raise typer.Exit(alarm_status)


def _likelihoods(texts: list[str]) -> dict[str, str] | list[str]:
    pairs = [text.partition("=") for text in texts]
    if texts and all(sign and "(" not in label for label, sign, _ in pairs):
        return {label.strip(): spec for label, _, spec in pairs}
    return texts


def _by_label(texts: list[str]) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in texts]
    columns = {label.strip(): column for label, _, column in pairs}
    if "" in columns or len(columns) < len(texts):
        raise typer.BadParameter("give --probability LABEL=COLUMN once for each label.")
    return columns


def _rate(text: str) -> tuple[str | None, float]:
    label, _, rate = text.rpartition("=")
    try:
        return label or None, float(rate)
    except ValueError:
        raise typer.BadParameter(
            f'--epsilon must be a number such as 0.05, not "{rate}".'
        ) from None
