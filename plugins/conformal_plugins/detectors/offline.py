"""Searches of a finished series."""

import math
from typing import Any

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.detectors.inputs import library

SEARCHES = {"pelt": "Pelt", "binseg": "Binseg", "bottom_up": "BottomUp", "window": "Window"}


@attrs.frozen
class Ruptures(study.Detector):
    """A `search` of ruptures: pelt, binseg, bottom_up or window, with one of its costs as `model`.

    Each column is standardised, and a change costs `penalty` · log n.
    """

    is_offline = True
    search: str = "pelt"
    model: str = "l2"
    penalty: float = cc.number(3.0, above=0)
    jump: int = cc.integer(1, at_least=1)

    def __attrs_post_init__(self) -> None:
        if self.search not in SEARCHES:
            raise cc.ConformalError(f"search must be one of {', '.join(SEARCHES)}.")

    def detect(self, values: Any, context: study.Context) -> list[int]:
        rows = np.asarray(values, np.float64)
        scaled = (rows - rows.mean(axis=0)) / np.where((sd := rows.std(axis=0)) > 0, sd, 1)
        search = getattr(library("ruptures"), SEARCHES[self.search])(
            model=self.model, jump=self.jump
        )
        return list(search.fit_predict(scaled, pen=self.penalty * math.log(len(rows)))[:-1])


@attrs.frozen
class Changepoints(study.Detector):
    """This library's own search of a finished series."""

    is_offline = True
    level: float = cc.number(0.01, above=0, below=1)

    def detect(self, values: Any, context: study.Context) -> list[int]:
        return [one.change for one in cc.changepoints(values, self.level, seed=context.seed)]


class NoChanges(study.Detector):
    """It finds nothing, which is the score to beat on F1 and covering."""

    def detect(self, values: Any, context: study.Context) -> list[int]:
        return []
