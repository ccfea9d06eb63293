"""Which of a file's columns a monitor watches, and as what."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from conformal_core.data.cells import hold_numbers
from conformal_core.data.times import is_time
from conformal_core.files.layout import fold
from conformal_core.files.numbers import MISSING, SPELLINGS
from conformal_core.files.table import Chunk, Options, Table
from conformal_core.plugin import specs
from conformal_core.plugin.settings import no_effect
from conformal_core.streams.monitor import Monitor
from conformal_core.types import ConformalError

SAMPLE = 10_000  # cells from which a column's type is told


class Columns(NamedTuple):
    """The names of a file's columns, by role."""

    values: Sequence[str] = ()  # by default, the only column that has no other role
    time: str | None = None
    by: Sequence[str] = ()
    group: str | None = None
    label: str | None = None
    categories: Sequence[str] = ()  # watched as categories, even if they hold numbers
    all_columns: bool = False  # watch each column that has no other role
    exclude: Sequence[str] = ()  # but not these

    def roles(self) -> dict[str, str]:
        named = {"time": self.time, **{f"by {n}": key for n, key in enumerate(self.by)}}
        named |= {"group": self.group, "label": self.label}
        return {role: name for role, name in named.items() if name}


class Selection(NamedTuple):
    """A table's columns by their places."""

    table: Table
    watched: list[int]
    categorical: list[int]
    roles: dict[str, int]
    has_numeric_labels: bool
    optional: Sequence[str]  # roles that may have blanks

    @classmethod
    def of(cls, table: Table, columns: Columns, config: Any, is_trained: bool) -> "Selection":
        roles = {role: table.find(name) for role, name in columns.roles().items()}
        stated = [table.find(name) for name in columns.categories]
        if (
            columns.exclude
            and not columns.all_columns
            and not all(map(table.has_dates, columns.exclude))
        ):
            raise no_effect("--exclude", "It goes with --all-columns.")
        if columns.all_columns and columns.values:
            raise no_effect("--column", "--all-columns takes them all.")
        if columns.all_columns:
            excluded = [name for name in columns.exclude if table.has(name) or not is_trained]
            watched = table.others([*roles.values(), *map(table.find, excluded)])
        else:
            watched = table.watched([*columns.values, *columns.categories], roles)
        cells = {}
        # A live stream's first row may be junk, so it does not turn a named column into text.
        if columns.all_columns or not table.is_live:
            cells = table.preview({*watched, *roles.values()})
        types = {one: _type_of(cells[one]) for one in watched if one in cells and one not in stated}
        if dated := [one for one, kind in types.items() if kind == "time"]:
            names = ", ".join(f'"{table.columns[one]}"' for one in dated)
            if not columns.all_columns or (len(dated) > 1 and "time" not in roles):
                raise ConformalError(
                    f"{table.name} has dates in {names}. Name the time with --time."
                )
            watched = [one for one in watched if one not in dated]
            roles = {"time": dated[0]} | roles
        if not watched:
            raise ConformalError(f"{table.name} has no column left to watch.")
        categorical = [one for one in watched if one in stated or types.get(one) == "text"]
        optional = ["time"] + ["label"] * config.has_late_labels
        if "time" not in roles:
            ignored = [table.find(name) for name in columns.exclude if table.has(name)]
            table.check_not_backwards([*watched, *roles.values(), *ignored])
        is_numeric = "label" in roles and _takes_numeric_labels(config)
        return cls(table, watched, categorical, roles, is_numeric, optional)

    @property
    def names(self) -> list[str]:
        return [self.table.columns[one] for one in self.watched]

    @property
    def by(self) -> list[str]:
        return [f"--{role}" for role in self.roles if role.startswith("by ")]

    def chunks(self) -> Iterator[Chunk]:
        numeric = [one for one in self.watched if one not in self.categorical]
        texts = self.roles | {
            f"category {self.watched.index(one)}": one for one in self.categorical
        }
        if self.has_numeric_labels:
            numeric.append(texts.pop("label"))
        blanks = [len(numeric) - 1] * (self.has_numeric_labels and "label" in self.optional)
        return self.table.chunks(numeric, texts, [*self.optional, *blanks])

    def frame(self, chunk: Chunk) -> pl.DataFrame:
        """The watched columns by name, and the others under their roles' options."""
        texts, numbers = chunk.texts.to_dict(), iter(np.ascontiguousarray(chunk.numbers.T))
        cells = {
            name: texts.pop(f"category {n}") if one in self.categorical else next(numbers)
            for n, (one, name) in enumerate(zip(self.watched, self.names, strict=True))
        }
        cells |= {"--label": next(numbers)} if self.has_numeric_labels else {}
        frame = pl.DataFrame(cells | {f"--{role}": own for role, own in texts.items()})
        names = [self.table.columns[one] for one in self.categorical]
        return frame.with_columns(frame[name].cast(pl.Categorical) for name in names)

    def as_before(self, monitor: Monitor) -> "Selection":
        """With the types that a resumed monitor's columns have, unless they have had no value."""
        if (schema := monitor.schema) is None:
            return self
        empty = {name for _, name in monitor.empty}
        pairs = zip(self.watched, schema.columns, strict=True)
        return self._replace(
            categorical=[
                one
                for one, name in pairs
                if name in schema.categorical or (name in empty and one in self.categorical)
            ]
        )

    def trained(
        self, path: Path, reading: Options, columns: Columns
    ) -> tuple[pl.DataFrame, "Selection"]:
        """The same columns of a file of training rows, and this selection with its types."""
        other, own = Table(path, self.names, reading), self.table.columns
        roles = {role: own[one] for role, one in self.roles.items() if role != "time"}
        roles = {role: name for role, name in roles.items() if role == "group" or other.has(name)}
        watched = [*map(other.find, self.names)]
        excluded = set(map(fold, columns.exclude))
        absent = [x for x in other.columns if not self.table.has(x) and fold(x) not in excluded]
        if absent and columns.all_columns:
            raise ConformalError(
                f"{self.table.name} lacks {absent} of {path}. Pass --exclude if that is meant."
            )
        cells = other.preview({*watched, *map(other.find, roles.values())})
        is_text = [
            mine in self.categorical or (one in cells and _type_of(cells[one]) == "text")
            for mine, one in zip(self.watched, watched, strict=True)
        ]
        selection = self._replace(
            table=other,
            watched=watched,
            categorical=[one for one, flag in zip(watched, is_text, strict=True) if flag],
            roles={role: other.find(name) for role, name in roles.items()},
            has_numeric_labels=self.has_numeric_labels and "label" in roles,
            optional=(),
        )
        if not (frames := [*map(selection.frame, selection.chunks())]):
            raise ConformalError(f"{path} has no rows of data.")
        rows = pl.concat(frames).rename(dict(zip(selection.names, self.names, strict=True)))
        categorical = [one for one, flag in zip(self.watched, is_text, strict=True) if flag]
        return rows.cast({pl.String: pl.Categorical}), self._replace(categorical=categorical)


def _type_of(cells: pl.Series) -> str:
    """One of "number", "text" and "time". A column of numbers with a typo is still one."""
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return "number"
    if cells.dtype in (pl.Categorical, pl.Enum):
        return "text"
    texts = cells.head(SAMPLE).cast(pl.String, strict=False).str.strip_chars().drop_nulls()
    texts = texts.filter(~texts.str.to_lowercase().is_in([*MISSING, *SPELLINGS]))
    if not len(texts) or not texts.cast(pl.Float64, strict=False).null_count():
        return "number"
    if is_time(texts):
        return "time"
    distinct, counts = texts.rename("text").value_counts()
    return "number" if hold_numbers(distinct.to_list(), counts.to_numpy()) else "text"


def _takes_numeric_labels(config: Any) -> bool:
    """A measure reads labels as numbers, unless it is told their names."""
    classes = specs.parameters_of(config.measure).get("classes", ())
    is_ranked_within = config.taxonomy and "labels" in config.taxonomy.reads
    return not is_ranked_within and not any(isinstance(name, str) for name in classes)
