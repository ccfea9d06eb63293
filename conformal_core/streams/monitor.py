"""Monitor streams with conformal test martingales."""

import math
from collections.abc import Mapping
from typing import Any, Self

import attrs
import numpy as np

from conformal_core.data import inputs
from conformal_core.data.batch import Tracks, width_of
from conformal_core.data.frames import library_of
from conformal_core.data.observations import Observations, Roles, read_observations
from conformal_core.data.schema import Schema
from conformal_core.data.times import from_objects
from conformal_core.inference.draws import random_key
from conformal_core.inference.martingale import LOG10_E
from conformal_core.interfaces import NonconformityMeasure, learns
from conformal_core.plugin import specs
from conformal_core.plugin.settings import constructed_from, no_effect
from conformal_core.progress_bar import pieces
from conformal_core.state.archive import Saveable
from conformal_core.state.validation import count, require
from conformal_core.streams import keyed
from conformal_core.streams.pipeline import Pipeline, StreamState
from conformal_core.streams.promise import promise
from conformal_core.streams.results import Alarm, Trace
from conformal_core.streams.settings import MonitorSettings
from conformal_core.types import ConformalError, Floats, blame

NUMBERS = (float, int, np.floating, np.integer)
ROWS_A_TICK = 2**17  # of a progress bar


@attrs.frozen(eq=False)
class _Setup:
    """What the first rows settle."""

    pipeline: Pipeline
    schema: Schema | None
    record: dict[str, Any]  # the settings as plain data
    width: int


class Monitor(Saveable):
    """Bet against exchangeability, and raise an alarm when the capital is too large for chance."""

    @constructed_from(MonitorSettings)
    def __init__(self, config: MonitorSettings) -> None:
        super().__init__()
        schema = None
        if config.train is not None:
            config, schema = _trained(config)
        if config.likelihoods and not config.reads("likelihoods"):
            raise no_effect("likelihoods", 'Leave them out, or use the measure "likelihood_ratio".')
        self._setup = _set_up(config, schema)
        self._streams: dict[Any, StreamState] = {}  # by key, which is None for the only stream
        self._rows = 0

    @property
    def config(self) -> MonitorSettings:
        return self._setup.pipeline.config

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved specs, the seed and the plugins' versions."""
        return self._setup.record

    @property
    def measure(self) -> NonconformityMeasure:
        """The measure in use, as fitted to any training data."""
        return self.config.measure  # type: ignore[no-any-return]

    @property
    def rows(self) -> int:
        """How many rows the monitor has been given, with those that it left out."""
        return self._rows

    @property
    def observations(self) -> int:
        """How many observations the monitor has taken."""
        with self._lock:
            return sum(stream.observations for stream in self._streams.values())

    @property
    def streams(self) -> list[Any]:
        """The keys of the streams, where rows came with `by`."""
        with self._lock:
            return [key for key in self._streams if key is not None]

    @property
    def categories(self) -> list[Any]:
        """The taxonomy's categories that have occurred."""
        with self._lock:
            return list(
                {name: 0 for one in self._streams.values() for name in one.categories.names}
            )

    @property
    def log10_martingale(self) -> float:
        """The current capital; the largest, where several columns or streams are watched."""
        with self._lock:
            columns = [column for stream in self._streams.values() for column in stream.columns]
        return max((column.capital.log_value for column in columns), default=0.0) * LOG10_E

    @property
    def patterns(self) -> dict[tuple[Any, Any], str]:
        """The pattern of each (stream, column) that has one. An only stream or column is None."""
        with self._lock:
            pipeline = self._setup.pipeline
            return {
                (key, name): found
                for key, stream in self._streams.items()
                for name, column in zip(pipeline.names, stream.columns, strict=True)
                if (found := pipeline.policy.describe(column))
            }

    @property
    def guarantee(self) -> str:
        """What holds of false alarms, in a sentence or two."""
        return promise(
            self.config,
            bool(self.streams),
            len(self.patterns),
            len(self._streams) * len(self._setup.pipeline.names),
        )

    def __repr__(self) -> str:
        streams = f", {len(self.streams):,} streams" if self.streams else ""
        return f"<Monitor: {self.observations:,} observations{streams}>"

    def run(
        self,
        values: Any,
        labels: Any = None,
        *,
        groups: Any = None,
        columns: Any = None,
        times: Any = None,
        by: Any = None,
        progress: bool = False,
    ) -> Trace:
        """Take a batch, continuing from earlier calls. After an error none of it is taken.

        With a data frame, `labels`, `groups`, `times` and `by` may each name a column.

        Args:
            values: numbers, or rows with one column for each series or feature.
            labels: the label or response observed with each, for a measure or taxonomy.
            groups: each observation's group, within which it is ranked.
            columns: a data frame's columns to watch, or names for the columns of an array.
            times: each row's time. By default a frame's column of dates, or its time index.
            by: each row's key, or several columns' names. Each key is a stream of its own.
            progress: show a bar on a terminal or in a notebook.
        """
        roles = Roles(labels, groups, times, by)
        batch = read_observations(values, roles, columns, self.config.skip_missing)
        with self._lock:
            return self._run(batch, library_of(values), progress)

    def update(
        self,
        value: Any,
        label: Any = None,
        *,
        group: Any = None,
        time: Any = None,
        stream: Any = None,
    ) -> Alarm | None:
        """Take one observation, a number or a row, and return its alarm if it raises one.

        `stream` is its key, as `by` gives it to `run`.
        """
        with self._lock:
            state, setup = self._streams.get(stream), self._setup
            config, has_tags = setup.pipeline.config, label is not None or group is not None
            if type(value) is float and value - value == 0 and setup.width == 1:
                values: Any = np.empty(1)
                values[0] = value
            else:
                values = _as_row(value, setup.width)
            if state is None or values is None or (has_tags and config.skip_missing):
                return self._update_as_batch(value, Roles(label, group, time, stream))
            track = Tracks(values, None, config.likelihoods)
            if has_tags:
                config.check_reads(label, group)
                track.labels = inputs.as_tags(None if label is None else [label], 1, "labels")
                track.groups = inputs.as_tags(None if group is None else [group], 1, "groups")
            times = None if time is None else from_objects([time])
            state, alarms = setup.pipeline.update(state, track, self._rows, times)
            self._streams[stream], self._rows = state, self._rows + 1
        return attrs.evolve(_foremost(alarms), stream=stream) if alarms else None

    def _update_as_batch(self, value: Any, roles: Roles) -> Alarm | None:
        is_named = isinstance(value, Mapping) or hasattr(value, "keys")
        table = {name: [value[name]] for name in list(value.keys())} if is_named else [value]
        listed = Roles(*(None if role is None else np.fromiter([role], object) for role in roles))
        batch = read_observations(table, listed, None, self.config.skip_missing)
        alarms = self._run(batch, None, False).alarms
        return _foremost(alarms) if alarms else None

    def _run(self, batch: Observations, library: str | None, progress: bool) -> Trace:
        setup, total = self._setup, len(batch.values)
        if total:
            setup = self._setup_for(batch)
            assert setup.schema is not None
            batch = batch._replace(values=setup.schema.arrange(batch.values, batch.columns))
        pipeline, config = setup.pipeline, setup.pipeline.config
        changed: dict[Any, StreamState] = {}
        alarms, results = [], []
        for part in pieces(total, ROWS_A_TICK, "Monitoring", progress):
            for key, own in keyed.split(batch, part):
                state = changed.get(key) or self._streams.get(key)
                state = state or pipeline.start(keyed.seed_of(config.seed, key), key is None)
                tags = (
                    None if tags is None else tags[own] for tags in (batch.labels, batch.groups)
                )
                tracks = Tracks(batch.values[own], None, config.likelihoods, *tags)
                rows = (
                    range(self._rows, self._rows + total)[own]
                    if isinstance(own, slice)
                    else own + self._rows
                )
                run = pipeline.run(state, tracks, rows, batch.times and batch.times.select(own))
                changed[key] = run.stream
                alarms += [attrs.evolve(alarm, stream=key) for alarm in run.alarms]
                results.append((own, run))
        names = setup.schema.columns if setup.schema else ()
        shape = total, len(pipeline.names) if setup.schema else width_of(batch.values)
        trace = Trace(
            p_values=keyed.gather([(own, run.p_values) for own, run in results], *shape),
            log10_martingale=keyed.gather([(own, run.path) for own, run in results], *shape),
            alarms=sorted(alarms, key=lambda alarm: alarm.index),
            settings=setup.record,
            first_row=self._rows,
            batch=batch._replace(columns=batch.columns if len(names) == 1 else names),
            threshold=None if config.is_renewing else config.threshold(len(pipeline.names)),
            library=library,
        )
        self._streams |= changed
        self._setup, self._rows = setup, self._rows + total
        return trace

    def _setup_for(self, batch: Observations) -> _Setup:
        """The current setup, or the first one, if the batch suits it."""
        setup, config = self._setup, self.config
        if not self._streams:
            config = config.for_input(batch.labels is not None, batch.groups is not None)
            schema = setup.schema or Schema.of(batch.values, batch.columns)
            setup = _set_up(config, schema, setup)
        elif (batch.keys is None) != (None in self._streams):
            had = "with" if batch.keys is None else "without"
            raise ConformalError(f"Earlier rows came {had} keys (by), so these must too.")
        config.check_reads(batch.labels, batch.groups)
        return setup

    def saved(self) -> dict[str, Any]:
        pipeline, schema = self._setup.pipeline, self._setup.schema
        return {
            "rows": self._rows,
            "schema": schema and schema.saved(),
            "streams": {key: pipeline.saved(stream) for key, stream in self._streams.items()},
        }

    def restore(self, saved: dict[str, Any]) -> Self:
        setup = _set_up(self.config, Schema.restored(saved["schema"]), self._setup)
        require(setup.schema.columns if setup.schema else not saved["streams"], "columns")
        streams = {
            key: setup.pipeline.restored(stream, keyed.seed_of(self.config.seed, key), key is None)
            for key, stream in saved["streams"].items()
        }
        self._setup, self._streams, self._rows = setup, streams, count(saved["rows"])
        return self


def _set_up(config: MonitorSettings, schema: Schema | None, last: _Setup | None = None) -> _Setup:
    """`last` is used again where it can be, since a bet may be slow to start."""
    width = len(schema.columns) if schema else 0
    is_single = width == 1 or "vectors" in config.measure.accepts
    columns = (None,) if schema is None or is_single else schema.columns
    if last and last.pipeline.config is config and last.pipeline.names == columns:
        return _Setup(last.pipeline, schema, last.record, width)
    return _Setup(Pipeline(config, columns), schema, specs.record(config.arguments()), width)


def _trained(config: MonitorSettings) -> tuple[MonitorSettings, Schema]:
    try:
        batch = read_observations(config.train, Roles(), None, config.skip_missing)
    except ConformalError as error:
        raise ConformalError(f"train, {error}") from error
    values = batch.values[~batch.is_skipped] if batch.missing else batch.values
    try:
        if not learns(config.measure):
            raise ConformalError("it has nothing to fit, so it takes no training data.")
        tracks = Tracks(values, None, config.likelihoods)
        tracks.feature_names, tracks.seed = (
            batch.columns,
            random_key(config.seed, "fitting") % 2**32,
        )
        fitted = config.measure.fit(tracks, np.zeros(len(values), np.int64))
    except Exception as error:
        raise blame(config.measure, error) from error
    return attrs.evolve(config, measure=fitted, train=None), Schema.of(values, batch.columns)


def _as_row(value: Any, width: int) -> Floats | None:
    """A batch of one, if the value is plainly a finite number or a row of `width` of them."""
    if isinstance(value, NUMBERS):
        is_finite = abs(value) < 10**308 if type(value) is int else math.isfinite(value)
        return np.array((value,), np.float64) if is_finite and width == 1 else None
    if type(value) not in (list, tuple, np.ndarray) or width == 1:
        return None
    try:
        row = inputs.as_floats([value])
    except ConformalError:
        return None
    return row if row.shape == (1, width) else None


def _foremost(alarms: list[Alarm]) -> Alarm:
    """Of one row's alarms, a change comes before a notice."""
    return min(alarms, key=lambda alarm: alarm.kind == "dependence")
