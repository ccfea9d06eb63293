"""Save what open tracks are answered with. Many share one fit and one bag."""

from typing import Any

import attrs
import numpy as np

from conformal_core.inference.ranks import Bag
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.state.validation import floats, indices, require
from conformal_core.tracks.pending import PendingTrack
from conformal_core.tracks.state import Birth, CalibrationState


def saved(tracks: dict[Any, PendingTrack], state: CalibrationState) -> dict[str, Any]:
    """Generation 0 is the current one, which the state holds."""
    births = [track.birth for track in tracks.values() if track.birth]
    latest = {id(state.birth.bag): state.birth}
    for birth in sorted(births, key=lambda birth: birth.size):
        if birth.bag is not state.birth.bag:
            latest[id(birth.bag)] = birth
    earlier = [
        {"fitted": None if measure is state.refitting.original else measure}
        | dict(zip(("scores", "strata"), bag.contents(size), strict=True))
        for measure, bag, size in list(latest.values())[1:]
    ]
    places = {key: place for place, key in enumerate(latest)}
    return {
        "earlier": earlier,
        "generations": np.array([places[id(birth.bag)] for birth in births], np.int64),
        "sizes": np.array([birth.size for birth in births], np.int64),
    }


def restored(
    tracks: dict[Any, PendingTrack], saved: dict[str, Any], state: CalibrationState
) -> dict[Any, PendingTrack]:
    generations, strata = [state.birth], state.categories.size * len(state.labelling.counts)
    for one in saved["earlier"]:
        measure, scores = one["fitted"] or state.refitting.original, floats(one["scores"])
        require(isinstance(measure, NonconformityMeasure), "measure")
        bag = Bag(scores, indices(one["strata"], len(scores), strata))
        generations.append(Birth(measure, bag, len(scores)))
    names = [name for name, track in tracks.items() if track.answered is None]
    places = indices(saved["generations"], len(names), len(generations)).tolist()
    sizes = indices(saved["sizes"], len(names), 2**44).tolist()
    return tracks | {
        name: attrs.evolve(tracks[name], birth=generations[place]._replace(size=size))
        for name, place, size in zip(names, places, sizes, strict=True)
    }
