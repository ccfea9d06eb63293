"""Predictions that await their labels."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.batch import Tracks
from conformal_core.data.inputs import as_tags, plain
from conformal_core.state.validation import floats, indices
from conformal_core.types import Bools, ConformalError, Ints


class Prediction(NamedTuple):
    stream: Any
    position: int  # among its stream's observations
    values: Any
    group: Any


Pending = dict[Any, Prediction]  # by id, oldest first


def check_new(pending: Pending, ids: list[Any]) -> None:
    seen = set()
    for position, name in enumerate(ids):
        if name is None or name in seen or name in pending:
            cause = "is missing" if name is None else f"{name!r} is in use"
            raise ConformalError(f"position {position}: the id {cause}.")
        seen.add(name)


def of(key: Any, seen: int, tracks: Tracks, ids: Any, is_labelled: Bools | None) -> Pending:
    """The rows that lack labels, of a batch that follows a stream's `seen` observations."""
    if tracks.labels is not None and is_labelled is None:
        return {}
    rows = np.arange(len(tracks)) if is_labelled is None else np.flatnonzero(~is_labelled)
    groups = [None] * len(rows) if tracks.groups is None else tracks.groups[rows].tolist()
    fields = zip(rows.tolist(), tracks.values[rows].tolist(), groups, strict=True)
    return {plain(ids[row]): Prediction(key, seen + row, *rest) for row, *rest in fields}


def by_stream(
    awaited: list[Prediction], labels: NDArray[Any], likelihoods: Any
) -> Iterator[tuple[Any, Tracks, Ints]]:
    """Each stream's labelled rows and their positions, in the order of the predictions."""
    places: dict[Any, list[int]] = {}
    for place in sorted(range(len(awaited)), key=lambda place: awaited[place].position):
        places.setdefault(awaited[place].stream, []).append(place)
    for key, own in places.items():
        _, positions, values, groups = zip(*(awaited[place] for place in own), strict=True)
        tags = None if groups[0] is None else as_tags(groups, len(own), "groups")
        yield (
            key,
            Tracks(np.array(values), None, likelihoods, labels[own], tags),
            np.array(positions),
        )


def add(pending: Pending, new: Pending, most: int) -> None:
    pending |= new
    for name in list(itertools.islice(pending, max(len(pending) - most, 0))):
        del pending[name]


def awaiting(pending: Pending, ids: list[Any]) -> list[Prediction]:
    if len(set(ids)) < len(ids):
        raise ConformalError("An id occurs twice in this feedback.")
    if strangers := [name for name in ids if name not in pending]:
        raise ConformalError(
            f"No prediction awaits a label under the id {strangers[0]!r}. "
            "It was never given, has its label, or is older than max_pending allows."
        )
    return [pending[name] for name in ids]


def saved(pending: Pending) -> dict[str, Any]:
    rows = pending.values()
    return {
        "ids": list(pending),
        "streams": [row.stream for row in rows],
        "positions": np.array([row.position for row in rows], np.int64),
        "values": np.array([row.values for row in rows], np.float64),
        "groups": [row.group for row in rows],
    }


def restored(saved: dict[str, Any]) -> Pending:
    positions = indices(saved["positions"], len(saved["ids"]), 2**44).tolist()
    floats(np.nan_to_num(saved["values"]), saved["values"].ndim)
    fields = zip(
        saved["streams"], positions, saved["values"].tolist(), saved["groups"], strict=True
    )
    return dict(zip(saved["ids"], itertools.starmap(Prediction, fields), strict=True))
