"""Single tracks whose features have names: frames, dicts, records, and a Series for one row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from conformal_core.data import axes, frames
from conformal_core.types import ConformalError

Names = tuple[Any, ...]


class Known(NamedTuple):
    """What the features are called, in their order. Either may be empty."""

    columns: Names = ()  # as the first table had them
    labels: Names = ()  # if each feature is a label's probability


def matched(wanted: Names, names: Sequence[Any]) -> list[Any] | None:
    """How `names` spell each that is wanted, if all are there. In polars 1 can only be "1"."""
    spelt = {str(name): name for name in names} | {name: name for name in names}
    found = [spelt.get(name, spelt.get(str(name))) for name in wanted]
    return found if found and None not in found and len(set(found)) == len(found) else None


def are_places(names: Sequence[Any]) -> bool:
    """Whether these are only what pandas or polars makes up for data without names."""
    return all(name in (place, f"column_{place}") for place, name in enumerate(names))


def in_order(
    tracks: Any, known: Known, layout: str | None, features: int | None
) -> tuple[Any, Names | None]:
    """As `axes.in_order`, with named features in the known order. Also any names that are new."""
    if not _may_be_named(tracks):
        own = tuple(frames.names_in(tracks))
        are_features = axes.is_panel(tracks) or (layout is None and len(own) == features != 1)
        is_named = are_features and (matched(known.labels, own) or not are_places(own))
        return axes.in_order(tracks, layout, features), own if is_named else None
    found, new = [], None
    for track in tracks:
        rows, names = rows_of(track, known, layout, features)
        if names:
            known, new = known._replace(columns=names), names
        found.append(rows)
    if all(rows is None for rows in found):
        return axes.in_order(tracks, layout, features), None
    return [
        axes.in_order([track], layout or axes.STEPS_FIRST, features)[0] if rows is None else rows
        for track, rows in zip(tracks, found, strict=True)
    ], new


def rows_of(
    track: Any, known: Known, layout: str | None, features: int | None
) -> tuple[Any, Names | None]:
    """(steps, features), or None for a track without names. Also its names, if they are new."""
    table = frames.from_records(track)
    is_pandas = frames.library_of(table) == "pandas"
    if is_pandas and table.ndim == 1:
        is_row = (features or len(known.columns)) > 1
        if not (is_row or any(isinstance(name, str) and name in table for name in known.columns)):
            return None, None  # a run of single numbers
        names = list(table.index)
    else:
        if is_pandas and layout != axes.STEPS_FIRST and _has_named_rows(table, known):
            table = table.T
        names = frames.names_in(table)
    chosen = matched(known.labels, names) or matched(known.columns, names)
    if chosen is None:
        has_step_columns = layout == axes.CHANNELS_FIRST and getattr(table, "ndim", 2) == 2
        if are_places(names) or (
            has_step_columns and not isinstance(table, dict) and not {*names} & {*known.columns}
        ):
            return None, None
        if not are_places(known.columns) and len(names) + len(known.columns) > 2:
            lacking = [name for name in known.columns if name not in names]
            raise ConformalError(f"The features {lacking} are missing. It has {names}.")
    if len(set(names)) < len(names):
        raise ConformalError(f"Two columns have the same name: {names}.")
    columns = [np.atleast_1d(table[name]) for name in chosen or names]
    if {column.shape for column in columns} != {(len(columns[0]),)}:
        raise ConformalError(f"Expected one number a step in each of {chosen or names}.")
    if any(column.dtype.kind not in "biuf" for column in columns):  # or all would become text
        columns = [column.astype(object) for column in columns]
    return np.column_stack(columns), None if chosen or known.columns else tuple(names)


def _has_named_rows(frame: Any, known: Known) -> bool:
    rows, columns = frame.index, list(frame.columns)
    if len(rows) != len(known.columns) or are_places(rows) or matched(known.columns, columns):
        return False
    return bool(matched(known.columns, rows))


def _may_be_named(tracks: Any) -> bool:
    if not isinstance(tracks, list | tuple) or not tracks:
        return False
    kinds = set(map(type, tracks))
    return frames.from_records(tracks[0]) is not tracks[0] or any(
        issubclass(kind, dict) or kind.__module__.startswith(frames.LIBRARIES) for kind in kinds
    )
