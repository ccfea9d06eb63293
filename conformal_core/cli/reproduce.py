"""`conformal reproduce`: the papers' experiments, which are ordinary studies in the package."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from conformal_core.cli import options
from conformal_core.cli.compare import show
from conformal_core.cli.options import option

PAPERS = Path(__file__).parents[1] / "study" / "papers"


class Paper(enum.StrEnum):
    changepoint = "changepoint"
    tracks = "tracks"


def reproduce(
    paper: Annotated[Paper, typer.Argument(help="The paper whose tables and figure to make.")],
    quick: options.Quick = False,
    plot: Annotated[Path | None, option("Where to draw; PAPER.png by default.", "FILE")] = None,
    as_json: options.Json = False,
    jobs: options.Jobs = None,
) -> None:
    """Reproduce a paper's tables and figure, beside its published figures."""
    from conformal_core.cli.terminal import say, show_json
    from conformal_core.files.writing import check_outputs
    from conformal_core.plots.canvas import check_format
    from conformal_core.study import compare

    plot = plot or Path(f"{paper}.png")
    check_outputs([plot], [])
    check_format(plot)
    results = {}
    for study in sorted(PAPERS.glob(f"{paper}*.toml")):
        results[study.stem] = compare(study, jobs=jobs, quick=quick)
        if not as_json:
            show(results[study.stem])
    if paper == Paper.tracks:
        _draw_figure_1(plot)
    else:
        results["changepoint_simulations"].plot(plot)
    if as_json:
        show_json({name: result.document() for name, result in results.items()})
    say(f"Drew {plot}.", aside=as_json)
    if any(result.failures for result in results.values()):
        raise typer.Exit(1)


def _draw_figure_1(path: Path) -> None:
    """S_τ with the fewest and with the most outliers."""
    from conformal_core.plots.canvas import canvas
    from conformal_core.plots.tracks import draw_regions
    from conformal_core.study.plan import read_plan
    from conformal_core.study.scenarios import SimulatedTracks
    from conformal_core.tracks.classifier import TrackClassifier

    cells = [
        cell for cell in read_plan(PAPERS / "tracks.toml").cells if cell.method_name == "s_tau"
    ]
    with canvas(path, 9, 6) as figure:
        for panel, cell in zip(figure.subplots(2), (cells[0], cells[-1]), strict=True):
            assert isinstance(cell.scenario, SimulatedTracks)
            classifier = TrackClassifier(cell.scenario.likelihoods, **cell.settings)
            draw_regions(panel, classifier.run(*cell.scenario.draw(0)))
            panel.set_title(f"Scores of s_tau on the stand-in, {cell.scenario_name}")
