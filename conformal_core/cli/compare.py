"""`conformal compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option

if TYPE_CHECKING:
    from conformal_core.study import Comparison


def compare(
    study: Annotated[
        Path, typer.Argument(metavar="STUDY.toml", help="Scenarios, methods and seeds.")
    ],
    output: Annotated[
        list[Path] | None, option("Write .csv, .json, .md or .tex. Repeat for more.", "FILE")
    ] = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
    scheduler: Annotated[
        str | None, option("Run on this dask.distributed cluster.", "ADDRESS")
    ] = None,
    cache: Annotated[
        Path | None, option("Keep finished runs here; STUDY.runs by default.", "FOLDER")
    ] = None,
    quick: options.Quick = False,
    data: options.Data = None,
) -> None:
    """Run the methods of a study on the same data, and compare them."""
    from conformal_core.cli.terminal import show_json
    from conformal_core.files.writing import check_outputs
    from conformal_core.plots import canvas
    from conformal_core.study import comparison
    from conformal_core.study.cache import files_of
    from conformal_core.study.plan import read_plan

    plan = read_plan(study, quick, data)
    files = [file for case in plan.cases for file in files_of(case.scenario)]
    check_outputs([*(output or []), plot], {study, *files})
    canvas.check_format(plot)
    for path in output or []:
        comparison.check_format(path)
    cache = cache or study.with_name(f"{study.stem}.runs")
    result = comparison.compare(plan, jobs=jobs, scheduler=scheduler, cache=cache)
    for path in output or []:
        result.write(path)
    if plot:
        result.plot(plot)
    if as_json:
        show_json(result.document())
    else:
        show(result)
    if result.failures:
        raise typer.Exit(1)


def show(result: "Comparison") -> None:
    from conformal_core.cli.terminal import say
    from conformal_core.study.tables import NAMED_FAILURES
    from conformal_core.study.typesetting import as_text
    from conformal_core.types import counted

    for caption, cells in result.tables():
        say(caption)
        print(as_text(cells), end="\n\n")
    if result.reused:
        say(f"Reused {counted(result.reused, 'finished run')}.")
    for failure in result.failures[NAMED_FAILURES:]:
        say(failure)
