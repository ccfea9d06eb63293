"""A policy that reports dependence once, and goes on with an autoregression's residuals."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.inference.ranks import LARGEST, Bag
from conformal_core.state.validation import count, floats, require
from conformal_core.streams.crossing import CrossingPolicy, Response, describe
from conformal_core.streams.heuristics.dependence import WINDOW, Whitener, fit_whitener
from conformal_core.streams.heuristics.diagnosis import DOUBT
from conformal_core.streams.step import Block, ColumnState, Reference, Scored
from conformal_core.types import Floats

TRUSTED = 500  # scores, for a fit
ROUGH_SHARE = 0.7
CLEARED = 200  # scores that show no dependence, after which they are ranked as they are
LONGEST_PAUSE = 12  # as a power of two


class Dependence(NamedTuple):
    model: Whitener | None = None
    due: int | None = None  # the size of the bag at which the model is next fitted
    misfits: int = 0  # crossings that only showed the model to be wrong, since the last change
    pause: int = 0  # observations to go before the threshold counts again


class Decorrelation(CrossingPolicy):
    def update(self, column: ColumnState, block: Block) -> tuple[ColumnState, Floats, bool]:
        model, due, misfits, pause = column.pattern
        room = min((due or math.inf) - column.size, pause or math.inf, len(block.scores))
        scores, categories = block.scores[:room], block.categories[:room]
        threshold = math.inf if pause else block.log_threshold
        ranked = scores
        if model is not None:
            scores = scores.clip(-LARGEST, LARGEST)
            ranked, following = model.apply(scores, categories, block.key)
        block = attrs.evolve(block, scores=ranked, log_threshold=threshold)
        column, p_values, crossed = self.martingale.update(column, block)
        if model is not None and (taken := len(p_values)) < room:
            _, following = model.apply(scores[:taken], categories[:taken], block.key)
        model = model and following
        column.pattern = Dependence(model, due, misfits, pause and pause - len(p_values))
        if column.size == due:
            column = self._refit(column, block.key + len(p_values), WINDOW)
        return column, p_values, crossed

    def respond(self, column: ColumnState, key: int, index: int) -> Response:
        past, history = column.pattern or Dependence(), column.history()
        if past.model is not None and past.model.fitted_on < TRUSTED:
            # A rough fit leaves dependence behind, so a change must show against a fresh one.
            categories = history.categories[-WINDOW:]
            history = Scored(past.model.latest(categories), categories)
        finding = describe(history, key - index, column.restarted, past.model is not None)
        if finding.kind == DOUBT:  # keep the capital and the fit, and look again later
            pattern = past._replace(pause=min(8 + column.size // 64, 2**LONGEST_PAUSE))
            return Response(attrs.evolve(column, pattern=pattern), None, False)
        if finding.kind != "dependence":
            return Response(column, finding, True)
        # Data that no autoregression fits crosses again at once. Look less and less often.
        pause = 2 ** min(past.misfits, LONGEST_PAUSE) if past.misfits > 2 else 0
        pattern = past._replace(misfits=past.misfits + 1, pause=pause)
        fresh = attrs.evolve(column, capital=self.martingale.martingale.initial, pattern=pattern)
        whitened = self._refit(fresh, key + index + 1, max(1 - finding.change, 8))
        return Response(whitened, None if past.model else finding, False)

    def restart(self, column: ColumnState) -> ColumnState:
        fresh, model = super().restart(column), column.pattern and column.pattern.model
        if model and not model.is_idle:
            fresh.pattern = Dependence(model, self._due(model))
        return fresh

    def _refit(self, column: ColumnState, key: int, most: int) -> ColumnState:
        past = column.pattern
        scores, categories = column.history(min(most, WINDOW, self.martingale.memory - 1))
        if past.model is not None:
            scores = past.model.latest(categories)
        fitted = fit_whitener(scores, categories)
        if len(scores) < TRUSTED:  # a rough fit may have swallowed steps, so take only part of it
            fitted = fitted._replace(coefficients=fitted.coefficients * ROUGH_SHARE)
        residuals, model = fitted.apply(scores, categories, key - len(scores))
        skipped = len(model.coefficients)  # these had too few scores before them to forecast
        pattern = past._replace(model=model, due=self._due(model))
        if not skipped and len(scores) >= CLEARED:
            residuals, pattern = scores, past._replace(model=None, due=None)
        reference = Reference(Bag(residuals[skipped:], categories[skipped:]))
        size = len(residuals) - skipped
        return attrs.evolve(column, reference=reference, size=size, pattern=pattern)

    def _due(self, model: Whitener) -> int | None:
        due = min(math.ceil(1.5 * model.fitted_on) + 1, WINDOW)
        return due if model.fitted_on < WINDOW and due < self.martingale.memory else None

    def saved(self, column: ColumnState) -> dict[str, Any]:
        past = column.pattern
        pattern = past and past._asdict() | {"model": past.model and past.model._asdict()}
        return super().saved(column) | {"pattern": pattern}

    def restored(self, saved: dict[str, Any], categories: int) -> ColumnState:
        column = super().restored(saved, categories)
        if (past := saved["pattern"]) is None:
            return column
        model = None
        if (parts := past["model"]) is not None:
            coefficients, centres, recent = (
                floats(parts[name]) for name in ("coefficients", "centres", "recent")
            )
            (grain,) = floats(np.array([parts["grain"]])).tolist()
            require(len(centres) and len(recent) >= len(column.history(WINDOW).scores), "model")
            model = Whitener(coefficients, centres, grain, count(parts["fitted_on"]), recent)
        due = past["due"] and count(past["due"])
        require(due is None or column.size < due, "pattern")
        column.pattern = Dependence(model, due, count(past["misfits"]), count(past["pause"]))
        return column
