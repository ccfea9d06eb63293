from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields


@attrs.frozen
class DriftingTable(study.Scenario):
    """A real table's rows in a random order: `train` of them, and then `length` as a stream.

    From row `change` on, the column `drifting` does so. Rows in which it `equals` a value, or is
    `above` one, come at `odds` times the odds; or `add` is added to it; or a `share` of its cells
    turn into `becomes`, which by default is missing.
    """

    caveat = "A real table's seeds vary only the order of its rows, and which of them drift."
    file: Any
    drifting: str
    column: tuple[str, ...] = fields.listed(str)
    train: int = cc.integer(4000, at_least=0)
    change: int = cc.integer(4000, at_least=1)
    length: int = cc.integer(8000, at_least=2)
    equals: Any = None
    above: float | None = cc.number(None)
    odds: float = cc.number(2.0, above=0)
    add: float = cc.number(0.0)
    share: float = cc.number(0.0, at_least=0, at_most=1)
    becomes: Any = None
    table: Any = fields.loaded(
        lambda self: study.read_table(self.file, self.column)[0].fill_nan(None)
    )

    def __attrs_post_init__(self) -> None:
        fields.changes_of(self.change, (), self.length)
        if self.train + self.length > len(self.table):
            raise cc.ConformalError(
                f"train and length need more than its {len(self.table):,} rows."
            )
        if self.drifting not in self.table.columns:
            raise cc.ConformalError(f"drifting must be one of {', '.join(self.table.columns)}.")
        if not (self.add or self.share or self._is_favoured(self.table).any()):
            raise cc.ConformalError(
                "nothing drifts. Give equals or above for some row, add or share."
            )

    @classmethod
    def example(cls) -> Self:
        table = {"age": np.arange(400) % 60, "job": ["cook", "clerk"] * 200}
        return cls(table, "job", train=100, change=100, length=200, equals="cook")

    def draw(self, rng: np.random.Generator) -> study.Stream:
        import polars as pl

        rows, first = self.table[rng.permutation(len(self.table))], self.train + self.change
        later, count = rows[first:], self.length - self.change
        if (is_favoured := self._is_favoured(later)).any():
            weights = np.where(is_favoured, self.odds, 1.0)
            later = later[rng.choice(len(later), count, p=weights / weights.sum())]
        later, cells = later[:count], pl.col(self.drifting)
        cells = cells + self.add if self.add else cells
        cells = pl.when(pl.Series(rng.random(count) >= self.share)).then(cells)
        later = later.with_columns(cells.otherwise(pl.lit(self.becomes)).alias(self.drifting))
        values = pl.concat([rows[self.train : first], later], how="vertical_relaxed")
        return study.Stream(values, [self.change], rows[: self.train] if self.train else None)

    def _is_favoured(self, rows: Any) -> cc.Bools:
        cells = rows[self.drifting]
        if self.equals is None and self.above is None:
            return np.zeros(len(rows), bool)
        is_favoured = cells == self.equals if self.above is None else cells > self.above
        return np.asarray(is_favoured.fill_null(False))
