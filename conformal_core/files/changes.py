"""Find the changes in a file's columns, as `conformal changes` does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from conformal_core.files.hashes import mixed, row_hashes
from conformal_core.files.ordering import Timed, bits_of, in_order
from conformal_core.files.table import Chunk, Options, Table
from conformal_core.offline.changepoints import Changepoints, changepoints
from conformal_core.streams.monitor import Monitor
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
    if not time:
        table.check_not_backwards(numeric)
    if not (chunks := list(table.chunks(numeric, texts, optional=["time"]))):
        raise ConformalError(f"{table.name} has no rows of data.")
    numbers, typed, _, times = Chunk.join(chunks)
    rows = np.arange(len(numbers))
    if times is not None:
        values = row_hashes(numbers, [])
        timed = Timed(times, rows * 0, [None], mixed(values, bits_of(times)), values)
        with table.explained():
            rows = in_order(timed, Monitor(), rows[:0], ()).new
    names = [table.columns[column] for column in numeric]
    given = times[rows] if times is not None else typed["time"] if time else None
    found = changepoints(numbers[rows], columns=names, times=given, **arguments)
    found[:] = [
        attrs.evolve(
            one,
            change=(row := rows.item(one.change)),
            interval=(int(rows[[*one.interval]].min()), int(rows[[*one.interval]].max())),
            change_time=typed["time"][row] if time else None,
        )
        for one in found
    ]
    found.rows = rows
    return found
