"""`conformal reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from conformal_core.cli import options
from conformal_core.cli.compare import show
from conformal_core.cli.options import option


def reproduce(
    name: Annotated[
        str, typer.Argument(help="A paper, changepoint or tracks, or a benchmark such as delay.")
    ],
    quick: options.Quick = False,
    data: Annotated[Path | None, option("The folder of the public data sets.", "FOLDER")] = None,
    plot: Annotated[Path | None, option("Where to draw; NAME.png by default.", "FILE")] = None,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
) -> None:
    """Reproduce a paper's tables and figure beside its published figures, or a benchmark."""
    from conformal_core.cli.terminal import say, show_json
    from conformal_core.files.writing import check_outputs
    from conformal_core.plots.canvas import check_format
    from conformal_core.study import shipped

    _, lacking = shipped.studies(name, data is not None)
    plot = plot or Path(f"{name}.png")
    check_outputs([plot], [])
    check_format(plot)
    results = shipped.reproduce(name, data=data, quick=quick, jobs=jobs, plot=plot)
    if as_json:
        show_json({stem: result.document() for stem, result in results.items()})
    for result in () if as_json else results.values():
        show(result)
    for path in lacking:
        say(f"Left out {path.name}, which reads public data. Pass --data FOLDER.", aside=as_json)
    say(f"Drew {plot}.", aside=as_json)
    if any(result.failures for result in results.values()):
        raise typer.Exit(1)
