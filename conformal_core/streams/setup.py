"""What a monitor's first rows settle: its columns, their types, and what train says of them."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np

from conformal_core.data.cells import Levels, Types
from conformal_core.data.observations import Observations, Reading, Roles
from conformal_core.data.schema import Schema
from conformal_core.interfaces import learns
from conformal_core.plugin import specs
from conformal_core.streams.pipeline import ONE_COLUMN, Pipeline, StreamState
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.training import Training
from conformal_core.types import ConformalError, unknown

MOST_NAMES = 2**14  # of a column's categories. Any that an alarm is about is common, so is kept


class Setup:
    def __init__(
        self,
        config: MonitorSettings,
        schema: Schema | None = None,
        training: Training | None = None,
    ) -> None:
        self.config, self.schema, self.training = config, schema, training
        is_numeric = schema is not None and not schema.categorical
        self.width = len(schema.columns) if schema and is_numeric else 0  # of a row of numbers
        self.pipelines: dict[int | None, Pipeline] = {}  # by tier

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """The settings as plain data."""
        return specs.record(self.config.arguments())

    @classmethod
    def of(cls, config: MonitorSettings) -> Self:
        if config.train is None:
            setup = cls(config)
            setup.pipeline(None)  # a bet that cannot start is named at once
            return setup
        training = Training.read(config)
        config = attrs.evolve(config, train=None, train_labels=None)
        return cls(_fitted(config, training), None, training)

    def pipeline(self, tier: int | None) -> Pipeline:
        if tier not in self.pipelines:
            schema = self.schema or ONE_COLUMN
            training = self.training if self.schema else None
            self.pipelines[tier] = Pipeline(self.config, schema, training, tier)
        return self.pipelines[tier]

    def with_schema(
        self, config: MonitorSettings, schema: Schema | None, training: Training | None
    ) -> "Setup":
        setup = Setup(config, schema, training)
        is_alike = config is self.config and not (training or self.schema or self.training)
        if is_alike and (schema is None or setup.width == 1):  # a bet may be slow to start
            setup.pipelines = {tier: one.for_schema(schema) for tier, one in self.pipelines.items()}
        return setup

    def reading(self, has_names: bool, empty: Sequence[Any]) -> Reading:
        """How to read the next rows. The type of an `empty` column is still open."""
        config, schema = self.config, self.schema
        if schema is None and self.training is not None:
            schema = Schema(self.training.names, tuple(self.training.levels))
        types = Types(config.categorical)
        if schema is not None:
            names = schema.columns if has_names else range(len(schema.columns))
            pairs = [
                pair for pair in zip(names, schema.columns, strict=True) if pair[1] not in empty
            ]
            categorical = {name for name, own in pairs if own in schema.categorical}
            types = Types(categorical, {name for name, _ in pairs} - categorical)
        return Reading(config.skip_missing, types, config.has_late_labels)

    def for_input(self, batch: Observations, roles: Roles, table: Any, is_chosen: bool) -> "Setup":
        """The setup for a monitor's first rows."""
        config = self.config.for_input(batch.labels is not None, batch.groups is not None)
        for name in config.categorical:
            if name not in batch.names:
                raise unknown("categorical column", name, batch.names)
        if self.training is None:
            schema = Schema.of(batch.values, batch.columns)._replace(
                categorical=tuple(batch.levels)
            )
            return self.with_schema(config, self.schema or schema, None)
        training = self.training.for_input(batch, roles, table, is_chosen)
        lacks_labels = batch.labels is not None and training.labels is None
        is_unranked = (batch.groups is not None and training.groups is None) or (
            lacks_labels and not config.has_late_labels
        )
        if is_unranked and not learns(config.measure):
            raise ConformalError(
                "Rows have groups or labels, so train needs them: name a column of both, "
                "or pass train_labels."
            )
        for name, cells in zip(training.names, training.values.T, strict=True):
            if np.isnan(cells).all():
                raise ConformalError(f"train has no value in the column {name!r}.")
        if (
            training.values.shape != self.training.values.shape
            or training.names != self.training.names
        ):
            config = _fitted(config, training)
        schema = Schema(training.names, tuple(training.levels))
        return Setup(config, schema, None if is_unranked else training)

    def arranged(self, batch: Observations, empty: Sequence[Any]) -> tuple[Observations, "Setup"]:
        """The batch with the schema's order and names, and the setup with any new types."""
        assert self.schema is not None
        columns, known = self.schema
        values, levels = self.schema.arrange(batch.values, batch.columns), batch.levels
        if batch.columns is None or len(columns) == 1 or set(batch.columns) != set(columns):
            levels = {columns[batch.names.index(name)]: own for name, own in levels.items()}
        names = batch.columns if len(columns) == 1 and not levels else columns
        batch = batch._replace(values=values, levels=levels, columns=names)
        for name in {*levels} ^ {*known}:
            if name not in empty and not np.isnan(batch.cells(name) if name in known else 0).all():
                was = "categories" if name in known else "numbers"
                raise ConformalError(f"The column {name!r} held {was} before, and must still.")
        if new := [name for name in levels if name not in known]:
            return batch, Setup(self.config, Schema(columns, (*known, *new)), self.training)
        return batch, self

    def retyped(self, stream: StreamState, earlier: "Setup") -> StreamState:
        """The stream, once a column that had no value has proved to hold text."""
        old, new = (setup.pipeline(stream.standing.tier).watchers for setup in (earlier, self))
        if [one.channel.places for one in old] != [one.channel.places for one in new]:
            raise ConformalError("A column that was empty holds text. Name it in categorical=.")
        stream = attrs.evolve(stream, columns=list(stream.columns), progress=list(stream.progress))
        for number, (before, watcher) in enumerate(zip(old, new, strict=True)):
            if before.channel != watcher.channel:
                stream.columns[number], fresh = watcher.start()
                kept = stream.progress[number]
                stream.progress[number] = fresh._replace(lag=kept.lag, positions=kept.positions)
        return stream


def _fitted(config: MonitorSettings, training: Training) -> MonitorSettings:
    if not learns(config.measure):
        return config
    numeric = [place for place, name in enumerate(training.names) if name not in training.levels]
    if not numeric:
        raise ConformalError("train has no numeric column to fit the measure on.")
    return attrs.evolve(config, measure=training.fitted(config.measure, numeric, config))


def remember(names: Levels, latest: Levels) -> None:
    """Add the latest categories' names, and forget those that have been absent for longest."""
    for code, name in latest.items():
        names.pop(code, None)
        names[code] = name
    for code in list(itertools.islice(names, max(len(names) - MOST_NAMES, 0))):
        del names[code]
