"""Monitor streams with conformal test martingales."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from conformal_core import threads
from conformal_core.data import frames, inputs
from conformal_core.data.batch import Tracks, width_of
from conformal_core.data.cells import Levels, code_of
from conformal_core.data.observations import Observations, Roles, read_observations
from conformal_core.data.schema import Schema
from conformal_core.data.times import from_objects
from conformal_core.inference.martingale import LOG10_E
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.plugin.settings import constructed_from, no_effect
from conformal_core.progress_bar import pieces
from conformal_core.state.archive import Saveable
from conformal_core.state.validation import count, require
from conformal_core.streams import keyed, pending, recent
from conformal_core.streams.channels import FIRST_TIER, tier_of
from conformal_core.streams.pipeline import Pipeline, Run, StreamState
from conformal_core.streams.promise import promise
from conformal_core.streams.results import Alarm, Trace
from conformal_core.streams.sentences import standing
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.setup import Setup, remember
from conformal_core.streams.status import Status, empty_columns, statuses
from conformal_core.streams.training import Training
from conformal_core.types import ConformalError, Floats, Ints

NUMBERS = (float, int, np.floating, np.integer)
ROWS_A_TICK = 2**17  # of a progress bar


class Monitor(Saveable):
    """Bet against exchangeability, and raise an alarm when the capital is too large for chance."""

    @constructed_from(MonitorSettings)
    def __init__(self, config: MonitorSettings) -> None:
        super().__init__()
        if config.likelihoods and not config.reads("likelihoods"):
            raise no_effect("likelihoods", 'Leave them out, or use the measure "likelihood_ratio".')
        self._setup = Setup.of(config)
        self._streams: dict[Any, StreamState] = {}  # by key, which is None for the only stream
        self._rows = 0
        self._names: dict[Any, Levels] = {}  # of each column's categories
        self._pending: pending.Pending = {}

    @property
    def config(self) -> MonitorSettings:
        return self._setup.config

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved specs, the seed and the plugins' versions."""
        return self._setup.record

    @property
    def measure(self) -> NonconformityMeasure:
        """The measure in use, as fitted to any training data."""
        return self.config.measure  # type: ignore[no-any-return]

    @property
    def schema(self) -> Schema | None:
        """Its `columns`, and those that are `categorical`, once it has had rows."""
        return self._setup.schema

    @property
    def rows(self) -> int:
        """How many rows the monitor has been given, with those that it left out."""
        return self._rows

    @property
    def observations(self) -> int:
        """How many observations the monitor has taken."""
        with self._lock:
            return sum(one.observations - one.standing.blank for one in self._streams.values())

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
            logs = [
                column.capital.log_value
                for _, stream, pipeline in self._each_stream()
                for column in stream.columns[: len(pipeline.names)]
            ]
        return max(logs, default=0.0) * LOG10_E

    @property
    def patterns(self) -> dict[tuple[Any, Any], str]:
        """The pattern of each (stream, column) that has one. An only stream or column is None."""
        with self._lock:
            return {
                (key, name): found
                for key, stream, pipeline in self._each_stream()
                for name, watcher, column in zip(
                    pipeline.names, pipeline.watchers, stream.columns, strict=False
                )
                if (found := watcher.policy.describe(column))
            }

    @property
    def status(self) -> list[Status]:
        """Whatever has differed from `train`: first what still does, from the furthest on."""
        with self._lock:
            found = [one for parts in self._each_stream() for one in statuses(*parts)]
            named = [
                one._replace(category=self._category(one, one.columns[0], {})) for one in found
            ]
        return sorted(named, key=lambda one: -one.distance - one.drifted)

    @property
    def drifted(self) -> list[Any]:
        """The columns that differ from `train` now, in any stream, from the furthest on."""
        return list({name: 0 for one in self.status if one.drifted for name in one.columns})

    @property
    def untrained(self) -> list[tuple[Any, Any]]:
        """Each (stream, column) that `train` has nothing for, so is set against its own past."""
        with self._lock:
            return [
                (key, name)
                for key, stream, pipeline in self._each_stream()
                for name, progress in zip(pipeline.names, stream.progress, strict=False)
                if progress.drift is None and self._setup.training is not None
            ]

    @property
    def empty(self) -> list[tuple[Any, Any]]:
        """Each (stream, column) that has had no value at all."""
        with self._lock:
            return [
                (key, name)
                for key, stream, pipeline in self._each_stream()
                for name in empty_columns(stream, pipeline)
            ]

    @property
    def awaiting(self) -> int:
        """How many predictions await their labels."""
        return len(self._pending)

    @property
    def awaited(self) -> list[Any]:
        """Their ids, oldest first."""
        with self._lock:
            return list(self._pending)

    def times(self, stream: Any = None) -> NDArray[Any]:
        """The times of a stream's latest rows: at least 131,072 of them, if it has had so many."""
        with self._lock:
            known = self._streams[stream].timeline.times if stream in self._streams else None
            return np.empty(0) if known is None else known.values

    def recent(self, rows: int) -> list[Trace]:
        """What it still holds of its latest rows, as a trace without p-values; or no trace."""
        with self._lock:
            return recent.traces(self._each_stream(), max(self._rows - rows, 0), self._rows)

    @property
    def guarantee(self) -> str:
        """What holds of false alarms, in a sentence or two."""
        with self._lock:
            series = sum(len(pipeline.names) for _, _, pipeline in self._each_stream())
            return promise(self.config, bool(self.streams), len(self.patterns), series)

    def summary(self) -> str:
        """In words: what differs from `train`, what is empty or has a pattern, and what holds."""
        with self._lock:
            columns = self._setup.schema.columns if self._setup.schema else ()
            return "\n".join(standing(self, columns, self._setup.training is not None))

    def _each_stream(self) -> Iterator[tuple[Any, StreamState, Pipeline]]:
        for key, stream in self._streams.items():
            yield key, stream, self._setup.pipeline(stream.standing.tier)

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
        ids: Any = None,
        progress: bool = False,
    ) -> Trace:
        """Take a batch, continuing from earlier calls. After an error none of it is taken.

        With a data frame, `labels`, `groups`, `times`, `by` and `ids` may each name a column.

        Args:
            values: numbers or text, or rows with one column for each series or feature.
            labels: the label or response observed with each, for a measure or taxonomy. With a
                model's predictions, leave out any that will come later, through `feedback`.
            groups: each observation's group, within which it is ranked.
            columns: a data frame's columns to watch, or names for the columns of an array.
            times: each row's time. By default a frame's column of dates, or its time index.
            by: each row's key, or several columns' names. Each key is a stream of its own.
            ids: names for the predictions, for `feedback`. By default their row numbers.
            progress: show a bar on a terminal or in a notebook.
        """
        values = frames.from_records(values)
        if isinstance(ids, str):
            values, ids = frames.without(values, ids), frames.column_of(values, ids)
        with self._lock:
            return self._run(values, Roles(labels, groups, times, by), columns, ids, progress)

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
            config, has_tags = setup.config, label is not None or group is not None
            if isinstance(value, float) and math.isfinite(value) and setup.width == 1:
                values: Any = np.empty(1)
                values[0] = value
            else:
                values = _as_row(value, setup.width)
            may_lack = (has_tags and config.skip_missing) or (
                config.measure.late_labels and inputs.plain(label) is None
            )
            if state is None or values is None or may_lack:
                return self._update_as_batch(value, Roles(label, group, time, stream))
            track = Tracks(values, None, config.likelihoods)
            if has_tags:
                config.check_reads(label, group)
                track.labels = inputs.as_tags(None if label is None else [label], 1, "labels")
                track.groups = inputs.as_tags(None if group is None else [group], 1, "groups")
            times = None if time is None else from_objects([time])
            pipeline = setup.pipelines[state.standing.tier]
            self._streams[stream], alarms = pipeline.update(state, track, self._rows, times)
            self._rows += 1
            return self._named(_foremost(alarms), stream, {}) if alarms else None

    def feedback(self, ids: Any, labels: Any) -> list[Alarm]:
        """Take the labels of earlier predictions, in any order, and return any alarms.

        `ids` are those given to `run`, or else row numbers. One id and one label will do too.
        """
        is_one = isinstance(ids, str) or not hasattr(ids, "__len__")
        ids = inputs.as_list([ids] if is_one else ids, 1 if is_one else len(ids), "ids")
        tags = inputs.as_tags([labels] if is_one else labels, len(ids), "labels")
        with self._lock:
            if tags is None or not self.config.has_late_labels:
                raise ConformalError("feedback needs labels, and a measure of a model's errors.")
            changed, alarms = {}, []
            awaited = pending.awaiting(self._pending, ids)
            for key, tracks, positions in pending.by_stream(awaited, tags, self.config.likelihoods):
                stream = self._streams[key]
                run = self._setup.pipeline(stream.standing.tier).feedback(stream, tracks, positions)
                changed[key] = run.stream
                alarms += [self._named(alarm, key, {}) for alarm in run.alarms]
            self._streams |= changed
            for name in ids:
                del self._pending[name]
        return sorted(alarms, key=lambda alarm: alarm.index)

    def _update_as_batch(self, value: Any, roles: Roles) -> Alarm | None:
        is_named = isinstance(value, Mapping) or hasattr(value, "keys")
        table = {name: [value[name]] for name in list(value.keys())} if is_named else [value]
        listed = Roles(*(None if role is None else np.fromiter([role], object) for role in roles))
        alarms = self._run(table, listed, None, None, False).alarms
        return _foremost(alarms) if alarms else None

    def _run(self, table: Any, roles: Roles, columns: Any, ids: Any, progress: bool) -> Trace:
        batch, setup, streams = self._read(table, roles, columns)
        config, total, first = setup.config, len(batch.values), self._rows
        if ids is not None:
            if not config.has_late_labels:
                raise no_effect("ids", "They name predictions that await labels.")
            pending.check_new(self._pending, ids := inputs.as_list(ids, total, "ids"))
        alarms, results, awaiting = [], [], pending.Pending()
        known = len(self._streams)

        def take(job: tuple[Any, Ints | slice, Pipeline]) -> tuple[Run, pending.Pending]:
            key, own, pipeline = job
            state = streams.get(key) or self._streams.get(key) or pipeline.start(config.seed, key)
            tags = (None if x is None else x[own] for x in (batch.labels, batch.groups))
            tracks = Tracks(batch.values[own], None, config.likelihoods, *tags)
            rows = range(first, first + total)[own] if isinstance(own, slice) else own + first
            is_labelled = None if batch.is_labelled is None else batch.is_labelled[own]
            run = pipeline.run(
                state, tracks, rows, batch.times and batch.times.select(own), is_labelled
            )
            if not config.has_late_labels:
                return run, {}
            names = rows if ids is None else [ids[row - first] for row in rows]
            return run, pending.of(key, state.observations, tracks, names, is_labelled)

        for part in pieces(total, ROWS_A_TICK, "Monitoring", progress):
            jobs = []
            for key, own in keyed.split(batch, part):
                if (state := streams.get(key) or self._streams.get(key)) is None:
                    tier, known = key if key is None else tier_of(known), known + 1
                jobs.append((key, own, setup.pipeline(state.standing.tier if state else tier)))
            with threads.results(take, jobs, (part.stop - part.start) / (len(jobs) or 1)) as runs:
                for (key, own, _), (run, unlabelled) in zip(jobs, runs, strict=True):
                    streams[key] = run.stream
                    awaiting |= unlabelled
                    alarms += [self._named(alarm, key, batch.levels, setup) for alarm in run.alarms]
                    results.append((own, run))
        pipeline = setup.pipeline(None if batch.keys is None else 0)
        shape = total, len(pipeline.names) if setup.schema else width_of(batch.values)
        has_one_threshold = not config.is_renewing and known <= FIRST_TIER
        trace = Trace(
            p_values=keyed.gather([(own, run.p_values) for own, run in results], *shape),
            log10_martingale=keyed.gather([(own, run.path) for own, run in results], *shape),
            alarms=sorted(alarms, key=lambda alarm: alarm.index),
            arguments=config.arguments(),
            first_row=first,
            batch=batch,
            threshold=math.exp(pipeline.watchers[0].log_threshold) if has_one_threshold else None,
            library=frames.library_of(table),
            channels=tuple(pipeline.names),
            training=setup.training,
        )
        self._streams |= streams
        self._setup, self._rows = setup, first + total
        pending.add(self._pending, awaiting, config.max_pending)
        for name, levels in batch.levels.items():
            remember(self._names.setdefault(name, {}), levels)
        return trace

    def _read(
        self, table: Any, roles: Roles, columns: Any
    ) -> tuple[Observations, Setup, dict[Any, StreamState]]:
        """The batch in the schema's order, the setup for it, and any states that this changes."""
        setup, empty = self._setup, self._open_types()
        has_names = (
            bool(frames.names_in(table) or getattr(table, "name", None)) or columns is not None
        )
        batch = read_observations(table, roles, columns, setup.reading(has_names, empty))
        if not len(batch.values):
            return batch, setup, {}
        if not self._streams:
            setup = setup.for_input(batch, roles, table, columns is not None)
        elif (batch.keys is None) != (None in self._streams):
            had = "with" if batch.keys is None else "without"
            raise ConformalError(f"Earlier rows came {had} keys (by), so these must too.")
        setup.config.check_reads(batch.labels, batch.groups)
        batch, following = setup.arranged(batch, empty)
        streams = {} if following is setup else self._streams
        return (
            batch,
            following,
            {key: following.retyped(one, setup) for key, one in streams.items()},
        )

    def _open_types(self) -> list[Any]:
        """The columns that have had no value in any stream, so may yet prove to hold text."""
        empty = None
        for _, stream, pipeline in self._each_stream() if self.config.skip_missing else ():
            own = empty_columns(stream, pipeline)
            if not (empty := [name for name in own if empty is None or name in empty]):
                break
        return empty or []

    def _named(
        self, alarm: Alarm, key: Any, levels: dict[Any, Levels], setup: Setup | None = None
    ) -> Alarm:
        schema = (setup or self._setup).schema
        only = schema.columns[0] if schema and len(schema.columns) == 1 else None
        name = only if alarm.column is None else alarm.column
        return attrs.evolve(alarm, stream=key, category=self._category(alarm, name, levels, setup))

    def _category(
        self, found: Any, column: Any, levels: dict[Any, Levels], setup: Setup | None = None
    ) -> Any:
        """The name for the code in an alarm or a status."""
        setup = setup or self._setup
        if found.category is None or not setup.schema or column not in setup.schema.categorical:
            return (
                None if found.category is None else int(found.category)
            )  # a measure's own category
        sources = levels, self._names, setup.training.levels if setup.training else {}
        names = (source.get(column, {}).get(found.category % 1) for source in sources)
        return next((name for name in names if name is not None), None)

    def saved(self) -> dict[str, Any]:
        schema, training = self._setup.schema, self._setup.training
        return {
            "rows": self._rows,
            "schema": schema and schema.saved(),
            "training": training and training.saved(),
            "streams": {key: pipeline.saved(one) for key, one, pipeline in self._each_stream()},
            "names": {column: list(names.values()) for column, names in self._names.items()},
            "pending": pending.saved(self._pending) if self._pending else None,
        }

    def restore(self, saved: dict[str, Any]) -> Self:
        training = saved["training"] and Training.restored(saved["training"])
        setup = self._setup.with_schema(self.config, Schema.restored(saved["schema"]), training)
        require(setup.schema.columns if setup.schema else not saved["streams"], "columns")
        streams = {
            key: setup.pipeline(key if key is None else tier_of(number)).restored(
                one, self.config.seed, key
            )
            for number, (key, one) in enumerate(saved["streams"].items())
        }
        self._pending = pending.restored(saved["pending"]) if saved["pending"] else {}
        self._names = {name: {code_of(x): x for x in own} for name, own in saved["names"].items()}
        self._setup, self._streams, self._rows = setup, streams, count(saved["rows"])
        return self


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
