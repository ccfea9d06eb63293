"""`conformal monitor`."""

from pathlib import Path
from typing import Annotated

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option


def monitor(
    file: options.File,
    column: Annotated[
        list[str] | None, option("A column to watch. Repeat for more.", "COLUMN")
    ] = None,
    time: Annotated[str | None, option("A column of dates to report alarms by.", "COLUMN")] = None,
    by: Annotated[str | None, option("Watch each value of this column apart.", "COLUMN")] = None,
    group: options.Group = None,
    label: Annotated[str | None, option("A column of true labels or responses.", "COLUMN")] = None,
    measure: options.Measure = None,
    betting: Annotated[str, option("How to bet, by name.", "SPEC")] = "universal",
    taxonomy: options.Taxonomy = None,
    before: Annotated[str | None, option("The likelihood before a known change.", "SPEC")] = None,
    after: Annotated[str | None, option("The likelihood after it.", "SPEC")] = None,
    train: Annotated[Path | None, option("Data set apart, to fit the measure on.", "FILE")] = None,
    level: Annotated[float, option("The chance of ever raising a false alarm.", "P")] = 0.01,
    mean_time_between_false_alarms: Annotated[
        float | None, option("In rows. Takes the place of --level.", "N")
    ] = None,
    rule: Annotated[
        str | None, option("shiryaev_roberts or cusum, for a mean time.", "NAME")
    ] = None,
    restart: Annotated[bool, option("Start afresh after each alarm.")] = True,
    decorrelate: Annotated[bool, option("Go on with residuals if values are dependent.")] = True,
    memory: Annotated[int, option("The most scores to keep for each column.", "N")] = 2**20,
    seed: options.Seed = 0,
    state: options.State = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    alarm_status: options.AlarmStatus = 0,
    skip_missing: options.SkipMissing = False,
    encoding: options.Encoding = "utf-8",
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
) -> None:
    """Watch columns of a file, and report each change."""
    from conformal_core.files import monitoring
    from conformal_core.files.table import Options
    from conformal_core.files.writing import check_outputs
    from conformal_core.plots.canvas import check_format

    check_outputs([state, plot], [file, train])
    check_format(plot)
    if (before is None) != (after is None):
        raise typer.BadParameter("--before and --after go together.")
    roles = {"time": time, "by": by, "group": group, "label": label}
    settings = {
        "measure": measure or ("likelihood_ratio" if before else "value"),
        "betting": betting,
        "taxonomy": taxonomy or ("group" if group else "label" if label and not measure else None),
        "likelihoods": before and (before, after),
        "level": level,
        "mean_time_between_false_alarms": mean_time_between_false_alarms,
        "rule": rule,
        "restart": restart,
        "decorrelate": decorrelate,
        "memory": memory,
        "seed": seed,
    }
    job = monitoring.Job(
        file, column or [], {role: name for role, name in roles.items() if name},
        Options(encoding, decimal, sheet, skip_missing), train, state, plot, as_json,
    )  # fmt: skip
    if monitoring.watch(job, settings):
        raise typer.Exit(alarm_status)
