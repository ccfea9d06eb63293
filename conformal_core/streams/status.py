"""How each of a monitor's channels stands now."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from conformal_core.data.series import Change
from conformal_core.streams.channels import JOINT, MISSING, PREDICTION, VALUE
from conformal_core.streams.pipeline import Pipeline, StreamState


class Status(NamedTuple):
    """One channel against the training rows.

    Attributes:
        stream: the stream's key, where rows have keys.
        columns: the columns that it is about.
        watched: "predictions" or "errors", for a model's outputs.
        drifted: whether it differs from training now. If not, it did, and has come back.
        distance: from 0 to 1, the largest difference in any share of the rows.
        kind: as for an alarm.
        before: the typical value, spread, share or correlation in training.
        after: the same since the latest change.
        category: for the kind `category`, the one whose share differs most.
    """

    stream: Any
    columns: tuple[Any, ...]
    watched: str | None
    drifted: bool
    distance: float = 0.0
    kind: str | None = None
    before: float | None = None
    after: float | None = None
    category: Any = None


def statuses(key: Any, stream: StreamState, pipeline: Pipeline) -> Iterator[Status]:
    """For each channel that has ever differed from training."""
    for watcher, progress in zip(pipeline.watchers, stream.progress, strict=True):
        if progress.drift is None or not progress.drift.has_left:
            continue
        found, places = progress.drift.difference, watcher.channel.places
        if found and not watcher.reporter.passed(Change(0, 0, 0, *found[2:5])):
            continue  # `direction` or `min_change` says that it does not matter
        if not found and watcher.channel.role == JOINT:
            continue
        if found and isinstance(found.subject, tuple):
            places = found.subject
        columns = tuple(pipeline.schema.columns[place] for place in places)
        of_model = {PREDICTION: "predictions", VALUE: "errors"}.get(watcher.channel.role)
        watched = of_model if pipeline.config.has_late_labels else None
        if found:
            category = found.subject if found.kind == "category" else None
            sizes = found.distance, found.kind, found.before, found.after
            yield Status(key, columns, watched, True, *sizes, category)
        else:
            yield Status(key, columns, watched, False)


def empty_columns(stream: StreamState, pipeline: Pipeline) -> list[Any]:
    """Those that have had no value at all."""
    parts = zip(pipeline.watchers, stream.columns, stream.progress, strict=True)
    return [
        pipeline.schema.columns[watcher.channel.places[0]]
        for watcher, column, progress in parts
        if watcher.channel.role == MISSING
        and not (progress.lag or column.past or progress.drift)
        and column.history(1).scores.all()
        and column.history().scores.all()
    ]
