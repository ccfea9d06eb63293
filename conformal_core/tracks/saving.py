"""A classifier's parts as plain data, and back. What comes back is checked before it is used."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from conformal_core.data import reading
from conformal_core.data.batch import Tracks
from conformal_core.inference.ranks import Bag
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.state.archive import count, floats, indices, require
from conformal_core.streams.results import Alarm
from conformal_core.tracks.labelling import SIZES
from conformal_core.tracks.refitting import Knowledge
from conformal_core.tracks.results import Held
from conformal_core.types import Floats


def pack_knowledge(known: Knowledge) -> dict[str, Any]:
    scores, shelves = known.bag.contents(known.size)
    archive = known.archive[: known.labelled]
    return {
        "fitted": None if known.measure is known.original else known.measure,
        "scores": scores,
        "shelves": shelves,
        "tallies": known.tallies,
        "labelled": known.labelled,
        "archive": _pack_tracks([values for values, _, _ in archive]),
        "archive_labels": np.array([label for _, label, _ in archive], np.int64),
        "archive_shelves": np.array([shelf for _, _, shelf in archive], np.int64),
        "watch": known.watch.progress(),
        "watched": np.array(known.watched[: known.watch.observations], np.int64),
        "alarms": [attrs.astuple(alarm, recurse=False) for alarm in known.alarms],
    }


def unpack_knowledge(saved: dict[str, Any], fresh: Knowledge, categories: int) -> Knowledge:
    kinds = fresh.tallies.shape[1]
    scores, tallies = floats(saved["scores"]), floats(saved["tallies"], 2)
    require(tallies.shape == fresh.tallies.shape and tallies.min() >= 0, "tallies")
    bag = Bag(scores, indices(saved["shelves"], len(scores), categories * kinds))
    pieces = _unpack_tracks(saved["archive"])
    labels = indices(saved["archive_labels"], len(pieces), kinds // len(SIZES))
    shelves = indices(saved["archive_shelves"], len(pieces), categories * kinds)
    watch = fresh.watch.successor().resume(saved["watch"])
    measure = fresh.original if saved["fitted"] is None else saved["fitted"]
    require(isinstance(measure, NonconformityMeasure), "measure")
    known = Knowledge(
        fresh.original, measure, bag, len(scores), tallies, count(saved["labelled"]),
        list(zip(pieces, labels.tolist(), shelves.tolist(), strict=True)),
        watch, indices(saved["watched"], watch.observations, 2**62).tolist(),
        tuple(Alarm(*fields) for fields in saved["alarms"]),
    )  # fmt: skip
    require(len(pieces) == known.labelled or known.until_fit == np.inf, "archive")
    return known


def pack_held(held: Mapping[Any, Held]) -> dict[str, Any]:
    tracks = list(held.values())
    fields = [(t.number, t.kind, t.used, t.decided, t.answered is not None) for t in tracks]
    return {
        "ids": list(held),
        "groups": [track.group for track in tracks],
        "tracks": _pack_tracks([track.values for track in tracks]),
        "fields": np.array(fields, np.int64).reshape(-1, 5),
        "p_values": np.array([track.p_values for track in tracks]).ravel(),
        "answered": np.array([t.answered for t in tracks if t.answered is not None]).ravel(),
    }


def unpack_held(saved: dict[str, Any], labels: int) -> dict[Any, Held]:
    size, kinds = len(saved["ids"]), labels * len(SIZES)
    fields = indices(saved["fields"].ravel(), 5 * size, 2**44).reshape(size, 5)
    indices(fields[:, 1], size, kinds)
    tallies = iter(floats(saved["answered"]).reshape(np.count_nonzero(fields[:, 4]), kinds))
    columns = (
        saved["ids"], saved["groups"], _unpack_tracks(saved["tracks"]),
        floats(saved["p_values"]).reshape(size, labels), fields.tolist(),
    )  # fmt: skip
    return {
        name: Held(
            number, values, group, p, kind, used, bool(decided), next(tallies) if final else None
        )
        for name, group, values, p, (number, kind, used, decided, final) in zip(
            *columns, strict=True
        )
    }


def _pack_tracks(pieces: Sequence[Floats]) -> dict[str, Any]:
    tracks = reading.join(pieces, ())
    return {"values": tracks.values, "offsets": tracks.offsets}


def _unpack_tracks(saved: dict[str, Any]) -> list[Floats]:
    values = floats(saved["values"], min(max(saved["values"].ndim, 1), 2))
    offsets = indices(saved["offsets"], len(saved["offsets"]), len(values) + 1)
    require((np.diff(offsets) > 0).all(), "tracks")
    return reading.split(Tracks(values, offsets))
