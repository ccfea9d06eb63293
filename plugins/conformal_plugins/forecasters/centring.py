"""Scale and centre a series, before its pattern is looked for."""

import numpy as np

import conformal_core as cc


def winsorized(values: cc.Floats) -> cc.Floats:
    """The values with the wildest 1% pulled in, and scaled to lie between 0 and 1."""
    cut, ordered = min(1 + len(values) // 200, (len(values) - 1) // 2), values.astype(np.float64)
    ordered.partition(cut)  # one place at a time, which numpy does in vector instructions
    low = ordered.item(cut)
    ordered.partition(-1 - cut)
    _scale(values, low, ordered.item(-1 - cut), ordered)
    return ordered


def within_pieces(values: cc.Floats, changes: cc.Ints) -> cc.Floats:
    """Each value less the mean of its piece."""
    centred = values.astype(np.float64)
    _centre(centred, changes)
    return centred


@cc.helper
def _scale(values: cc.Floats, low: float, high: float, scaled: cc.Floats) -> None:
    for i in range(len(values)):
        scaled[i] = (min(max(values[i], low), high) - low) / (high - low or 1.0)


@cc.summing_helper
def _centre(values: cc.Floats, changes: cc.Ints) -> None:
    for number in range(len(changes) + 1):
        start = changes[number - 1] if number else 0
        piece = values[start : changes[number] if number < len(changes) else len(values)]
        total = 0.0
        for i in range(len(piece)):
            total += piece[i]
        for i in range(len(piece)):
            piece[i] -= total / len(piece)
