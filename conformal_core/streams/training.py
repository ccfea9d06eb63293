"""Rows known to be normal, in a random order.

Shuffled rows may open a bag: live rows are exchangeable with them, whatever order they came in.
A measure is fitted on the first of them, and only the others are ranked against.
"""

import functools
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from conformal_core.data import frames
from conformal_core.data.batch import Tracks
from conformal_core.data.cells import Levels, Types, code_of
from conformal_core.data.inputs import as_tags
from conformal_core.data.observations import (
    Keys,
    Observations,
    Reading,
    Roles,
    key_names_in,
    keys_of,
    read_observations,
)
from conformal_core.inference.draws import random_key
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.state.validation import indices, require
from conformal_core.streams.describing.figures import quantiles
from conformal_core.streams.settings import MonitorSettings
from conformal_core.types import ConformalError, Floats, Ints, blame

FEWEST_ROWS, MOST_CELLS = 4, 2**24


@attrs.frozen(eq=False, slots=False)
class Training:
    values: Floats  # (rows, columns), with NaN where missing
    columns: tuple[Any, ...] | None
    levels: dict[Any, Levels]
    labels: NDArray[Any] | None = None
    groups: NDArray[Any] | None = None
    keys: Keys | None = None

    @classmethod
    def read(cls, config: MonitorSettings) -> Self:
        """All the columns of `train`. Which of them are watched is settled by the first rows."""
        table, types = frames.from_records(config.train), Types(config.categorical)
        names = frames.names_in(table)  # with times given, no column of dates is in doubt
        roles = Roles(config.train_labels, times=range(len(table[names[0]])) if names else None)
        try:
            batch = read_observations(table, roles, None, Reading(config.skip_missing, types))
        except ConformalError as error:
            raise ConformalError(f"train, {error}") from error
        kept = np.flatnonzero(~batch.is_skipped)
        if len(kept) < FEWEST_ROWS:
            raise ConformalError(f"train needs at least {FEWEST_ROWS} rows, not {len(kept)}.")
        values = batch.values.reshape(len(batch.values), -1)
        order = kept[np.lexsort(values[kept].T)]  # so that their order leaves no mark
        np.random.default_rng(random_key(config.seed, "training")).shuffle(order)
        order = order[: MOST_CELLS // values.shape[1]]
        labels = None if batch.labels is None else batch.labels[order]
        return cls(values[order], batch.columns, batch.levels, labels)

    @property
    def names(self) -> tuple[Any, ...]:
        return self.columns or tuple(range(self.values.shape[1]))

    def for_input(self, batch: Observations, roles: Roles, table: Any, is_chosen: bool) -> Self:
        """With the columns of this first batch, and with its roles where train has those too.

        Unless the batch's columns were chosen by name, train may have no others.
        """
        places = list(range(len(self.names)))
        if self.columns and batch.columns and (len(self.names) > 1 or frames.names_in(table)):
            if lacking := [name for name in batch.columns if name not in self.columns]:
                raise ConformalError(
                    f"Expected the columns {list(self.columns)}: train lacks {lacking}."
                )
            places = [self.columns.index(name) for name in batch.columns]
        elif len(places) != len(batch.names):
            raise ConformalError(
                f"Expected the columns {list(self.names)}, not {list(batch.names)}."
            )
        spare = [name for place, name in enumerate(self.names) if place not in places]
        key_names = key_names_in(table, roles.by) or frames.names_in(roles.by)
        key_names = key_names or self._holding(batch.keys and batch.keys.distinct, spare)
        key_names = key_names if all(name in self.names for name in key_names) else []
        spare = [name for name in spare if name not in key_names]
        tagged = [
            [role]
            if isinstance(role, str)
            else self._holding(None if cells is None else cells[:99].tolist(), spare)
            for role, cells in ((roles.labels, batch.labels), (roles.groups, batch.groups))
        ]
        tags = [name for names in tagged for name in names if name in self.names]
        if (absent := [name for name in spare if name not in tags]) and not is_chosen:
            raise ConformalError(
                f"The rows lack train's {absent}. Leave those out, or pass columns=."
            )
        needed = self.values[:, [self.names.index(name) for name in (*key_names, *tags)]]
        rows = np.flatnonzero(~np.isnan(needed).any(axis=1))
        labels, groups = (
            as_tags(self._cells(names[0], rows), len(rows), "labels")
            if names and names[0] in tags
            else None
            for names in tagged
        )
        names = batch.columns or self.columns or batch.names
        return type(self)(
            values=self.values[rows][:, places],
            columns=batch.columns or self.columns,
            levels={
                name: self.levels[self.names[place]]
                for name, place in zip(names, places, strict=True)
                if self.names[place] in self.levels
            },
            labels=labels if self.labels is None else self.labels[rows],
            groups=groups,
            keys=keys_of({name: self._cells(name, rows) for name in key_names}, len(rows), None)
            if key_names
            else None,
        )

    def _holding(self, items: list[Any] | None, spare: list[Any]) -> list[Any]:
        """The spare column that holds such items, for keys or tags that came without a name."""
        codes, rows = set(map(code_of, items or ())), np.arange(min(len(self.values), 10_000))
        found = [name for name in spare if codes & set(map(code_of, set(self._cells(name, rows))))]
        if len(found) > 1:
            raise ConformalError(
                f"Which of train's {found} holds {items!r:.40}? Leave the others out."
            )
        return found

    def _cells(self, name: Any, rows: Ints) -> list[Any]:
        cells = self.values[rows, self.names.index(name)].tolist()
        return [*map(self.levels[name].get, cells)] if name in self.levels else cells

    @functools.cached_property
    def medians(self) -> Floats:
        """Of the rows that measures are fitted on. They stand in for missing cells of a row."""
        columns = self.values[: len(self.values) // 2].T
        return np.array([quantiles(cells[~np.isnan(cells)], 0.5).item() for cells in columns])

    @functools.cached_property
    def _rows_by_key(self) -> dict[Any, Ints]:
        assert self.keys is not None
        places, distinct = self.keys
        parts = frames.rows_by_place(np.arange(len(places)), places, len(distinct))
        return dict(zip(map(_code, distinct), parts, strict=True))

    def rows_of(self, key: Any) -> Ints:
        """A stream's own rows, or all of them if train has no keys."""
        if self.keys is None:
            return np.arange(len(self.values))
        return self._rows_by_key.get(_code(key), np.empty(0, np.int64))

    def tracks(self, rows: Any, config: MonitorSettings) -> Tracks:
        values = self.values[rows, 0] if self.values.shape[1] == 1 else self.values[rows]
        tags = (None if tags is None else tags[rows] for tags in (self.labels, self.groups))
        return Tracks(values, None, config.likelihoods, *tags)

    def fitted(
        self, measure: NonconformityMeasure, places: list[int], config: MonitorSettings
    ) -> NonconformityMeasure:
        """The measure, fitted to these columns of the first half."""
        tracks = self.tracks(slice(len(self.values) // 2), config)
        values = self.values[: len(tracks), places]
        values = np.where(np.isnan(values), self.medians[places], values)
        tracks.values = values[:, 0] if len(places) == 1 else values
        tracks.feature_names = self.columns and tuple(self.columns[place] for place in places)
        return fit(measure, tracks, config.seed)

    def saved(self) -> dict[str, Any]:
        tags = {"labels": self.labels, "groups": self.groups}
        return {
            "values": self.values,
            "columns": self.columns,
            "levels": {name: list(own.values()) for name, own in self.levels.items()},
            "keys": self.keys and self.keys._asdict(),
        } | {name: None if own is None else own.tolist() for name, own in tags.items()}

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> Self:
        values, columns, keys = saved["values"], saved["columns"], saved["keys"]
        require(values.dtype == np.float64 and values.ndim == 2, "train")
        require(columns is None or len(columns) == values.shape[1], "train")
        if keys:
            keys = Keys(
                indices(keys["places"], len(values), len(keys["distinct"])), keys["distinct"]
            )
        levels = {name: {code_of(x): x for x in own} for name, own in saved["levels"].items()}
        labels, groups = (as_tags(saved[name], len(values), name) for name in ("labels", "groups"))
        return cls(values, columns, levels, labels, groups, keys)


def fit(measure: NonconformityMeasure, tracks: Tracks, seed: int) -> NonconformityMeasure:
    tracks.seed = random_key(seed, "fitting") % 2**32
    try:
        return measure.fit(tracks, np.zeros(len(tracks), np.int64))
    except Exception as error:
        raise blame(measure, error) from error


def _code(key: Any) -> Any:
    return tuple(map(code_of, key)) if isinstance(key, tuple) else code_of(key)
