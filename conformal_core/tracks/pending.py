"""A track that is open or awaits feedback."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data import reading
from conformal_core.state.validation import floats, indices
from conformal_core.tracks.labelling import SIZES
from conformal_core.types import Bools, Floats, Ints


class Progress(NamedTuple):
    """How far an undecided live track has been scored. Nothing of this is saved."""

    measurements: int
    memory: Mapping[Any, Floats]  # the measure's, if it resumes
    largest: Floats  # (1, labels): the evidence so far
    categories: Ints  # (labels, 1)


class Scored(NamedTuple):
    """A whole track's scores, which spare scoring it again for its label. Nor is this saved."""

    measure: Any
    ends: Floats  # as `Evidence.ends` gives them, for every label
    unfitted: Floats  # the same, under the measure as it was given
    decided: Bools
    categories: Ints


@attrs.define(eq=False)
class PendingTrack:
    """Its measurements, and its answer so far."""

    number: int
    values: Floats
    group: Any
    p_values: Floats
    kind: int = 0
    used: int = 0
    decided: bool = False
    answered: Floats | None = None  # once the answer is final: the answers of each kind up to it
    is_live: bool = False
    is_cut: bool = False  # whether no measurement has come since it was decided
    birth: Any = None  # while a live track is undecided: what it is answered with
    progress: Progress | None = None
    scored: Scored | None = None
    room: Floats | None = None  # the array that `values` starts, which may be longer

    def copy(self) -> "PendingTrack":
        """A call changes only a copy, which it stores once all has gone well."""
        return PendingTrack(*FIELDS(self))

    def extended(self, values: Floats) -> "PendingTrack":
        size, track = len(self.values) + len(values), self.copy()
        if track.room is None or size > len(track.room):
            track.room = np.empty((size + size // 2, *values.shape[1:]))
            track.room[: len(self.values)] = self.values
        track.room[len(self.values) : size] = values
        track.values, track.is_cut = track.room[:size], False
        return track


FIELDS = operator.attrgetter(*attrs.fields_dict(PendingTrack))


def saved(by_id: Mapping[Any, PendingTrack]) -> dict[str, Any]:
    tracks = list(by_id.values())
    return {
        "ids": list(by_id),
        "groups": [track.group for track in tracks],
        "tracks": reading.saved([track.values for track in tracks]),
        "p_values": np.array([track.p_values for track in tracks]).ravel(),
        "is_final": np.array([track.answered is not None for track in tracks], np.int64),
        "answered": np.array([t.answered for t in tracks if t.answered is not None]).ravel(),
    } | {
        name: np.array([getattr(track, name) for track in tracks], np.int64)
        for name in ("number", "kind", "used", "decided", "is_live", "is_cut")
    }


def restored(saved: dict[str, Any], labels: int) -> dict[Any, PendingTrack]:
    size, kinds = len(saved["ids"]), labels * len(SIZES)
    limits = {"number": 2**44, "kind": kinds, "used": 2**44, "decided": 2, "is_final": 2}
    limits |= {"is_live": 2, "is_cut": 2}
    fields = {name: indices(saved[name], size, limit).tolist() for name, limit in limits.items()}
    answered = iter(floats(saved["answered"]).reshape(sum(fields["is_final"]), kinds))
    p_values = floats(saved["p_values"]).reshape(size, labels)
    parts = zip(saved["ids"], saved["groups"], reading.restored(saved["tracks"]), strict=True)
    return {
        name: PendingTrack(
            number=fields["number"][row],
            values=values,
            group=group,
            p_values=p_values[row],
            kind=fields["kind"][row],
            used=fields["used"][row],
            decided=bool(fields["decided"][row]),
            answered=next(answered) if fields["is_final"][row] else None,
            is_live=bool(fields["is_live"][row]),
            is_cut=bool(fields["is_cut"][row]),
        )
        for row, (name, group, values) in enumerate(parts)
    }
