"""Find the changes in a file's columns, as `conformal changes` does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import polars as pl

from conformal_core.files.table import Options, Table
from conformal_core.offline.changepoints import Changepoints, changepoints
from conformal_core.types import ConformalError


def changes_in_file(
    file: str | Path,
    columns: Sequence[str] = (),
    time: str | None = None,
    *,
    reading: Options = Options(),
    **arguments: Any,
) -> Changepoints:
    """`columns` may be left out if there is only one. `arguments` are those of `changepoints`."""
    reading.check_use([file])
    reading = attrs.evolve(reading, skip_missing=arguments.get("skip_missing", False))
    table = Table(file, [*columns, *filter(None, [time])], reading)
    texts = {"time": table.find(time)} if time else {}
    numeric = table.watched(columns, texts)
    if not (chunks := list(table.chunks(numeric, texts, optional=["time"]))):
        raise ConformalError(f"{table.name} has no rows of data.")
    return changepoints(
        np.concatenate([chunk.numbers for chunk in chunks]),
        columns=[table.columns[column] for column in numeric],
        times=pl.concat([chunk.texts["time"] for chunk in chunks]) if time else None,
        **arguments,
    )
