"""A monitor's latest rows, from the scores that it keeps, so that a plot can show them again."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from conformal_core.data.observations import Keys, Observations
from conformal_core.data.times import Times
from conformal_core.streams.channels import VALUE
from conformal_core.streams.pipeline import Pipeline, StreamState
from conformal_core.streams.results import Trace
from conformal_core.types import name_of


def traces(
    streams: Iterable[tuple[Any, StreamState, Pipeline]], start: int, stop: int
) -> list[Trace]:
    """Only where the scores are the values themselves."""
    if not (listed := list(streams)) or name_of(type(listed[0][2].config.measure)) != "value":
        return []
    names, first = listed[0][2].names, listed[0][1].timeline
    values, places = np.full((stop - start, len(names)), np.nan), np.full(stop - start, -1)
    times = first.times and Times(first.times.values[-1:].repeat(stop - start), first.zone)
    for number, (_, stream, pipeline) in enumerate(listed):
        timeline, seen = stream.timeline, stream.observations
        rows = (
            timeline.rows.values if timeline.rows else np.arange(max(seen - len(places), 0), seen)
        )
        rows = rows[rows >= start] - start
        places[rows] = number
        if times and timeline.times and timeline.times.size >= len(rows) > 0:
            times.values[rows] = timeline.times.values[-len(rows) :]
        for watcher, column, kept in zip(
            pipeline.watchers, stream.columns, stream.progress, strict=True
        ):
            if watcher.channel.role == VALUE and len(rows):
                scores = watcher.policy.recent(column, min(len(rows), seen - kept.lag)).scores
                scores = (
                    scores[len(scores) - kept.positions.size :]
                    if kept.positions and len(scores) > kept.positions.size
                    else scores
                )
                own = (
                    kept.positions.values if kept.positions else np.arange(seen - len(scores), seen)
                )
                own = own[len(own) - len(scores) :] - seen + len(rows)
                values[rows[own[own >= 0]], watcher.channel.places[0]] = scores[own >= 0]
    keys = None if listed[0][0] is None else Keys(places.clip(min=0), [key for key, _, _ in listed])
    values = values[:, 0] if len(names) == 1 else values
    batch = Observations(
        values, listed[0][2].schema.columns, None, None, times, keys, {}, {}, places < 0
    )
    unknown = np.full(values.shape, np.nan)
    return [Trace(unknown, unknown, [], {}, start, None, batch, None, tuple(names))]
