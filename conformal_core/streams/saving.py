"""A lane as plain data, and back. What comes back is checked before any kernel sees it."""

from typing import Any

import numpy as np

from conformal_core.inference.ranks import Bag
from conformal_core.state.archive import count, floats, indices, require
from conformal_core.streams.heuristics.dependence import WINDOW, Whitener
from conformal_core.streams.step import Game, Lane, Reference


def pack(lane: Lane, game: Game) -> dict[str, Any]:
    bag, due, sampled, earlier_scores, earlier_categories = lane.reference
    scores, categories = bag.contents(lane.size)
    return {
        "scores": scores,
        "categories": categories,
        "due": due,
        "sampled": sampled,
        "earlier_scores": earlier_scores,
        "earlier_categories": earlier_categories,
        "whitener": lane.whitener and lane.whitener._asdict(),
        # Tables of bets never change, and the plugin makes them again.
        "bets": {
            name: value
            for name, value in lane.bets.items()
            if not np.array_equal(value, game.opening.get(name, ()))
        },
        "log_capital": lane.capital,
        "log_statistic": lane.statistic,
        "restarted": lane.restarted,
        "misfits": lane.misfits,
        "pause": lane.pause,
    }


def unpack(saved: dict[str, Any], game: Game, known: int) -> Lane:
    scores, earlier = floats(saved["scores"]), floats(saved["earlier_scores"])
    reference = Reference(
        Bag(scores, indices(saved["categories"], len(scores), known or 1)),
        count(saved["due"]),
        count(saved["sampled"]),
        earlier,
        indices(saved["earlier_categories"], len(earlier), known or 1),
    )
    require(reference.sampled <= len(scores) < reference.due <= game.memory, "bag")
    whitener = None
    if (parts := saved["whitener"]) is not None:
        coefficients, centres = floats(parts["coefficients"]), floats(parts["centres"])
        recent = floats(parts["recent"])
        (grain,) = floats(np.array([parts["grain"]])).tolist()
        run = len(earlier) + len(scores) - reference.sampled
        require(len(centres) > 0 and len(recent) >= min(run, WINDOW), "whitener")
        whitener = Whitener(coefficients, centres, grain, count(parts["fitted_on"]), recent)
    bets = game.opening | saved["bets"]
    for name, value in saved["bets"].items():
        first = game.opening.get(name, value)
        require(value.dtype == first.dtype, "bets")
        require(value.shape == first.shape or not first.size, "bets")  # an empty array may grow
    capital, statistic = floats(np.array([saved["log_capital"], saved["log_statistic"]])).tolist()
    past = bool(saved["restarted"]), count(saved["misfits"]), count(saved["pause"])
    return Lane(reference, len(scores), whitener, bets, capital, statistic, *past)
