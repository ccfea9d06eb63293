"""Put tracks' axes in our order, which is tracks, steps, features."""

import warnings
from typing import Any

import numpy as np

from conformal_core.data import frames
from conformal_core.types import ConformalError, unknown

STEPS_FIRST, CHANNELS_FIRST, ROWS = LAYOUTS = ("steps_first", "channels_first", "rows")


def in_order(tracks: Any, layout: str | None, features: int | None) -> Any:
    """`features` is how many a measurement is known to have."""
    if layout not in (None, *LAYOUTS):
        raise unknown("layout", layout, LAYOUTS)
    if is_panel(tracks):
        if tracks.index.nlevels == 2:  # sktime's instances and times
            return [own.to_numpy() for _, own in tracks.groupby(level=0, sort=False)]
        return [np.column_stack(cells) for cells in tracks.itertuples(index=False)]
    shapes = _shapes(tracks)
    layout = layout or _plain_layout(shapes, features)
    if layout is None and features is None:
        _name_doubt(tracks, shapes)
    tracks = np.asarray(tracks) if frames.names_in(tracks) else tracks
    if layout == ROWS:
        if any(len(shape) > 1 for shape in shapes):
            raise ConformalError('With layout="rows", each track is one row of features.')
        return np.asarray(tracks)[:, None]
    if layout == CHANNELS_FIRST and isinstance(tracks, np.ndarray) and tracks.ndim == 3:
        return tracks.swapaxes(1, 2)
    return [np.transpose(track) for track in tracks] if layout == CHANNELS_FIRST else tracks


def is_panel(tracks: Any) -> bool:
    """Whether it is one of sktime's frames, whose columns are features."""
    if not (frames.library_of(tracks) == "pandas" and frames.names_in(tracks) and len(tracks)):
        return False
    first = tracks.iloc[0, 0]
    return tracks.index.nlevels == 2 or (hasattr(first, "__len__") and not isinstance(first, str))


def is_matrix(track: Any) -> bool:
    return any(len(shape) == 2 for shape in _shapes([track]))


def _shapes(tracks: Any) -> set[tuple[int, ...]]:
    """Of the first few tracks."""
    if len(shape := getattr(tracks, "shape", ())) > 1:
        return {shape[1:]}
    try:
        return {np.shape(track) for track in tracks[:8]}
    except (TypeError, ValueError, KeyError):  # reading them names the fault
        return set()


def _plain_layout(shapes: set[tuple[int, ...]], features: int | None) -> str | None:
    """One that the shapes leave no doubt about."""
    if shapes == {(features,)} and features != 1:
        return ROWS
    if {len(shape) for shape in shapes} != {2}:
        return None
    firsts, seconds = map(set, zip(*shapes, strict=True))
    is_turned = len(seconds) > 1 or (features is not None and firsts == {features} != seconds)
    return CHANNELS_FIRST if len(firsts) == 1 and is_turned else None


def _name_doubt(tracks: Any, shapes: set[tuple[int, ...]]) -> None:
    shape, names = max(shapes, default=()), frames.names_in(tracks)
    if len(shapes) == 1 and len(shape) == 2 and shape[1] > 2 * shape[0]:
        reading, other = f"{shape[0]} steps of {shape[1]} features", CHANNELS_FIRST
    elif len(names) > 1 and not all(str(name).isdigit() for name in names):
        reading, other = f"{len(names)} steps, one a column", ROWS
    else:
        return
    warnings.warn(
        f'Each track is read as {reading}. Pass layout="{STEPS_FIRST}" if that is right, '
        f'and layout="{other}" if not.',
        stacklevel=6,
    )
