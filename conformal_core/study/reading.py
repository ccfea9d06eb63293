"""Read the files of a scenario, in any form that the commands read. A data frame will do too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conformal_core.data import frames
from conformal_core.data.reading import Given, Layout, read
from conformal_core.streams.settings import MonitorSettings
from conformal_core.types import ConformalError, unknown

USUAL = "value"


def read_table(file: Any, columns: Sequence[str] = (), time: str | None = None) -> tuple[Any, Any]:
    """A polars frame of these columns, and any times.

    With no `columns` it has the one named "value", or else all. Missing numbers are NaN.
    """
    import polars as pl

    from conformal_core.files.columns import Columns, Selection
    from conformal_core.files.table import Chunk, Options, Table

    if names := frames.names_in(file):
        chosen = columns or ([USUAL] if USUAL in names else [x for x in names if x != time])
        cells = {name: list(frames.column_of(file, name)) for name in chosen}
        times = time and np.asarray(frames.column_of(file, time))
        return pl.DataFrame(cells, strict=False), times
    table = Table(file, [*columns, *filter(None, [time])], Options(skip_missing=True))
    columns = columns or [USUAL] * table.has(USUAL)
    wanted = Columns(columns, time, all_columns=not columns)
    selection = Selection.of(table, wanted, MonitorSettings(), False)
    if not (chunks := list(selection.chunks())):
        raise ConformalError(f"{file} has no rows of data.")
    whole = Chunk.join(chunks)
    rows = selection.frame(whole).select(selection.names).cast({pl.Categorical: pl.String})
    return rows, whole.times


def read_marks(file: Any, series: str) -> dict[str, Any]:
    """A series' `annotations` or its `windows`, for a `Stream`.

    The table has the columns series, annotator and index, which is empty where an annotator marked
    nothing; or else file, first and last.
    """
    from conformal_core.files.table import Options, Table

    table = Table(file, [], Options(skip_missing=True))
    are_windows = table.has("first")
    roles = {"series": table.find("file" if table.has("file") else "series")}
    roles |= {"annotator": table.find("annotator")} if table.has("annotator") else {}
    numeric = [*map(table.find, ["first", "last"] if are_windows else ["index"])]
    marks: dict[Any, list[Any]] = {}
    named = set()
    for chunk in table.chunks(numeric, roles):
        for cells, texts in zip(chunk.numbers, chunk.texts.iter_rows(named=True), strict=True):
            named.add(texts["series"])
            if texts["series"] in (series, Path(series).stem):
                own = marks.setdefault(texts.get("annotator"), [])
                own += [] if np.isnan(cells).any() else [tuple(map(int, cells))]
    if are_windows:
        return {"windows": [window for own in marks.values() for window in own]}
    if not marks:
        raise ConformalError(f"{file}: {unknown('series', Path(series).stem, sorted(named))}")
    return {"annotations": [sorted(row for (row,) in own) for own in marks.values()]}


def has_tracks(file: Any) -> bool:
    from conformal_core.files.table import Options, Table

    names = frames.names_in(file)
    return "track" in names if names else Table(file, [], Options()).has("track")


def read_tracks(
    file: Any, track: str, label: str, columns: Sequence[str] = (), group: str | None = None
) -> Given:
    """`.tracks` and `.labels`, from one row a measurement. By default all numbers are features."""
    from conformal_core.files.columns import Columns, Selection
    from conformal_core.files.table import Options
    from conformal_core.files.tracks import as_tracks, open_tracks, read_rows

    if frames.names_in(file):
        return read(file, Layout(label, track, group, columns or None))
    roles = {"track 0": track, "label": label} | ({"group": group} if group else {})
    if not columns:
        table = open_tracks(file, roles, [], Options())
        others = Columns(by=[track], group=group, label=label, all_columns=True)
        found = Selection.of(table, others, MonitorSettings(), False)
        columns = [table.columns[one] for one in found.watched if one not in found.categorical]
    return as_tracks(read_rows(open_tracks(file, roles, columns, Options()), roles, columns)[0])


def log_ratio_laws(labels: Sequence[Any]) -> dict[Any, str]:
    """Likelihoods for ready log ratios, which favour the later of two labels."""
    from conformal_core.files.tracks import by_value, ready_ratios

    named = {str(label): label for label in set(labels) - {None}}
    return {named[name]: law for name, law in ready_ratios(by_value(named)).items()}
