from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields


@attrs.frozen
class StreamFile(study.Scenario):
    """The `column` of a file or a data frame: by default "value", or else all of them.

    The truth is `change` or `changes`, or is in the file `annotations`. That has the columns
    series, annotator and index, as for TCPD, or file, first and last, as for NAB's windows. `train`
    sets the first rows apart. `time` and `label` name columns. `before` and `after` are any known
    laws.
    """

    caveat = fields.ONLY_TIES
    file: Any
    column: tuple[str, ...] = fields.listed(str)
    change: int | None = cc.integer(None, at_least=1)
    changes: tuple[int, ...] = fields.listed(fields.row)
    annotations: str | None = None
    before: cc.Likelihood | None = attrs.field(default=None, converter=fields.law)
    after: cc.Likelihood | None = attrs.field(default=None, converter=fields.law)
    train: int = cc.integer(0, at_least=0)
    time: str | None = None
    label: str | None = None
    stream: study.Stream = fields.loaded(lambda self: self._read())

    @classmethod
    def example(cls) -> Self:
        return cls({"value": np.arange(200) % 7 + np.arange(200) // 100 * 9}, change=100)

    def draw(self, rng: np.random.Generator) -> study.Stream:
        return self.stream

    def _read(self) -> study.Stream:
        table, times = study.read_table(self.file, self.column, self.time)
        labels, first = None, self.train
        if self.label:
            labels = study.read_table(self.file, [self.label])[0].to_series().to_numpy()
            table = table.drop(self.label, strict=False)
        changes = fields.changes_of(self.change, self.changes, len(table))
        if first >= min([len(table), *changes]):
            raise cc.ConformalError(f"train ({first}) must end before any change, and the file.")
        if self.annotations and (changes or first or not isinstance(self.file, str | Path)):
            raise cc.ConformalError("annotations go with a named file, and no change or train.")
        values = fields.as_values(table)
        return study.Stream(
            values=values[first:],
            changes=[change - first for change in changes],
            train=values[:first] if first else None,
            likelihoods=tuple(law for law in (self.before, self.after) if law),
            labels=None if labels is None else labels[first:],
            train_labels=None if labels is None or not first else labels[:first],
            times=None if times is None else times[first:],
            is_exchangeable=False,
            **study.read_marks(self.annotations, Path(self.file).name) if self.annotations else {},
        )
