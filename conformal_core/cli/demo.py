"""`conformal demo`."""

import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from conformal_core.cli import options
from conformal_core.cli.options import option

JOBS = {
    "monitor": (
        "A stream whose level rises at row 400, and whose spread falls at row 800.",
        ["monitor", "stream.csv", "--column", "value", "--time", "date"],
    ),
    "cycle": (
        "Hourly load with a daily cycle, which drops by less than its own swing at row 700.",
        ["monitor", "load.csv", "--column", "load", "--time", "time"],
    ),
    "classify": (
        "Tracks of birds and drones, where a fifth of the birds fit neither model.",
        ["classify", "tracks.csv", "--track", "track", "--label", "label", "--llr", "llr"],
    ),
}


def demo(
    folder: Annotated[
        Path | None, option("Keep the data and plots in this folder.", "FOLDER")
    ] = None,
    plot: Annotated[
        Path | None, option("Draw the stream here, and the others beside it.", "FILE")
    ] = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
) -> None:
    """Run both jobs on generated data."""
    from conformal_core.cli import run
    from conformal_core.cli.terminal import say, show_json

    plot = plot or (folder and folder / "stream.png")
    endings = "", "-cycle", "-tracks"
    plots = [plot and plot.resolve().with_stem(plot.stem + ending) for ending in endings]
    documents = {}
    with tempfile.TemporaryDirectory() as scratch:
        _write_data(folder or Path(scratch), seed)
        for (command, (story, arguments)), picture in zip(JOBS.items(), plots, strict=True):
            extra = ["--plot", str(picture)] * bool(picture) + ["--json"] * as_json
            with (
                contextlib.chdir(folder or scratch),
                contextlib.redirect_stdout(io.StringIO()) as printed,
            ):
                if status := run([*arguments, *extra]):
                    raise typer.Exit(status)
            if as_json:
                documents[command] = json.loads(printed.getvalue())
            else:
                print(f"{story}\n$ conformal {' '.join(arguments)}\n{printed.getvalue()}")
    if as_json:
        show_json(documents)
    elif plot:
        say(f"Drew {', '.join(map(str, plots))}.")


def _write_data(folder: Path, seed: int) -> None:
    import numpy as np

    from conformal_core.files.writing import as_csv, write
    from conformal_core.inference.draws import random_key
    from conformal_core.types import ConformalError

    rng = np.random.default_rng(random_key(seed, "demo"))
    values = rng.normal(np.repeat([20, 21.2, 21.2], 400), np.repeat([1, 1, 0.5], 400))
    rows = []
    for track in range(2000):
        label = "drone" if rng.random() < 0.5 else "bird"
        mean, sd = (1.2, 1) if label == "drone" else (-1.2, 1) if rng.random() < 0.8 else (0.5, 2)
        ratios = 2.4 * rng.normal(mean, sd, rng.integers(10, 30))
        rows += [
            {"track": track, "label": label, "llr": ratio} for ratio in ratios.round(3).tolist()
        ]
    folder.mkdir(parents=True, exist_ok=True)
    days = np.datetime64("2023-01-01") + np.arange(len(values))
    stream: list[Any] = [
        {"date": str(d), "value": x} for d, x in zip(days, values.round(3), strict=True)
    ]
    hours = np.arange(960)
    loads = rng.normal(50 - 20 * np.cos(2 * np.pi * hours / 24) - 8 * (hours >= 700), 3).round(1)
    times = np.datetime64("2025-03-01T00:00") + 60 * hours
    load = [{"time": str(time), "load": x} for time, x in zip(times, loads, strict=True)]
    for name, table in ("stream.csv", stream), ("load.csv", load), ("tracks.csv", rows):
        text = as_csv(table)
        if (path := folder / name).exists() and path.read_bytes() != text.encode():
            raise ConformalError(f"{path} holds other data. Choose another folder.")
        write(path, text)
