from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields


@attrs.frozen
class InjectedChange(study.Scenario):
    """A real series with a known change: a `shift`, a `slope` a row, or a `scale` of its spread.

    Shifts and slopes are in the series' own standard deviations. The change is at row `change`, or
    by default anywhere in the middle third. With `length`, each seed takes a random stretch of so
    many rows. With `shuffle` it takes them in a random order, which makes them exchangeable.
    """

    caveat = "A real series' seeds vary only where the change is put, and any stretch or order."
    file: Any
    column: tuple[str, ...] = fields.listed(str)
    shift: float = cc.number(0.0)
    scale: float = cc.number(1.0, at_least=0)
    slope: float = cc.number(0.0)
    change: int | None = cc.integer(None, at_least=1)
    length: int | None = cc.integer(None, at_least=3)
    shuffle: bool = cc.flag(False)
    values: Any = fields.loaded(
        lambda self: fields.as_values(study.read_table(self.file, self.column)[0])
    )

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.values, np.ndarray):
            raise cc.ConformalError("it needs columns of numbers. Name them with column.")
        if not max(self.length or 0, 3) <= len(self.values):
            raise cc.ConformalError(f"the file has only {len(self.values):,} rows.")
        fields.changes_of(self.change, (), self.length or len(self.values))

    @classmethod
    def example(cls) -> Self:
        return cls({"value": np.sin(np.arange(300))}, shift=2, length=200)

    def draw(self, rng: np.random.Generator) -> study.Stream:
        length = self.length or len(self.values)
        source = rng.permutation(self.values) if self.shuffle else self.values
        start = rng.integers(len(source) - length + 1)
        values = source[start : start + length].copy()
        if not (self.shift or self.slope or self.scale != 1):
            return study.Stream(values, is_exchangeable=self.shuffle)
        change = self.change or int(rng.integers(length // 3, 2 * length // 3 + 1))
        mean, sd = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        moves = self.shift + self.slope * np.arange(1, length - change + 1)
        moves = np.multiply.outer(moves, np.where(sd > 0, sd, 1.0))
        values[change:] += (self.scale - 1) * (values[change:] - mean) + moves
        return study.Stream(values, [change], is_exchangeable=self.shuffle)
