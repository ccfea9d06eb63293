"""The columns that a monitor or a classifier was first given, which later input must match."""

from typing import Any, NamedTuple

import numpy as np

from conformal_core.data.batch import width_of
from conformal_core.types import ConformalError, Floats


class Schema(NamedTuple):
    """Columns are matched by name. Input without names, or with one column, is taken in order."""

    columns: tuple[Any, ...]  # their places, if they came without names
    categorical: tuple[Any, ...] = ()

    @classmethod
    def of(cls, values: Floats, names: tuple[Any, ...] | None) -> "Schema":
        if names is not None and len(set(names)) < len(names):
            raise ConformalError(f"Two columns have the same name: {list(names)}.")
        return cls(tuple(range(width_of(values))) if names is None else names)

    def arrange(self, values: Floats, names: tuple[Any, ...] | None) -> Floats:
        """`values`, with its columns in this schema's order."""
        known, width = self.columns, width_of(values)
        if width == len(known):
            if names is None or width == 1 or known in (names, tuple(range(width))):
                return values
            if set(names) == set(known):
                return np.ascontiguousarray(values[:, [names.index(name) for name in known]])
        given = list(names or range(width))
        raise ConformalError(f"Expected the columns {list(known)}, not {given}.")

    def saved(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def restored(cls, saved: dict[str, Any] | None) -> "Schema | None":
        return saved and cls(tuple(saved["columns"]), tuple(saved.get("categorical", ())))  # type: ignore[return-value]
