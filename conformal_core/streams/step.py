"""One step of a conformal martingale: rank the scores, and bet on their p-values.

State is never changed. Each step returns a new one, so abandoned work leaves no mark.
"""

from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core import threads
from conformal_core.inference.martingale import NEVER, Capital, Martingale
from conformal_core.inference.ranks import Bag
from conformal_core.state.validation import count, floats, indices, require
from conformal_core.types import Floats, Ints

HISTORY = 2**17  # the most scores from which an alarm is described
PIECE = 2**12  # scores that are ranked at a time, in a long block
UNBET = 2**13  # the most scores in a bag whose p-values are only shown


class Scored(NamedTuple):
    """Consecutive scores, and their categories."""

    scores: Floats = np.empty(0)
    categories: Ints = np.empty(0, np.int64)

    def latest(self, most: int) -> "Scored":
        start = max(len(self.scores) - most, 0)
        return Scored(self.scores[start:], self.categories[start:])

    def before(self, later: int) -> "Scored":
        """A copy of all but the last `later`."""
        stop = len(self.scores) - later
        return Scored(self.scores[:stop].copy(), self.categories[:stop].copy())

    def followed_by(self, later: "Scored") -> "Scored":
        scores = np.concatenate([self.scores, later.scores])
        return Scored(scores, np.concatenate([self.categories, later.categories]))

    @classmethod
    def restored(cls, saved: dict[str, Any], categories: int) -> "Scored":
        scores = floats(saved["scores"])
        return cls(scores, indices(saved["categories"], len(scores), categories))


class Reference(NamedTuple):
    """The scores that new ones are ranked against."""

    bag: Bag
    sampled: int = 0  # how many of the bag's first scores are a random sample, and not a run
    earlier: Scored = Scored()  # the run that came just before the bag's own


@attrs.define(eq=False)
class Block:
    """The next scores of one column."""

    scores: Floats
    categories: Ints
    known: int  # how many categories there are
    key: int  # the first score's, for random draws
    log_threshold: float
    path: Floats  # receives the log10 capital after each score
    expected: int = 0  # how many scores may follow soon


@attrs.define(eq=False)
class ColumnState:
    reference: Reference
    size: int  # of the bag
    capital: Capital
    past: Any = None  # what the crossing policy keeps, once the capital has crossed

    def history(self, most: int = HISTORY) -> Scored:
        """The latest consecutive scores."""
        bag, sampled, earlier = self.reference
        run = Scored(*bag.contents(self.size, max(sampled, self.size - most)))
        return earlier.latest(most - len(run.scores)).followed_by(run)


class ConformalMartingale:
    def __init__(self, martingale: Martingale, memory: int, is_full: bool = False) -> None:
        """A full conformal measure's channel has done the ranking, and its scores are -log p."""
        self.martingale, self.memory, self.is_full = martingale, memory, is_full

    def start(self) -> ColumnState:
        """An empty bag and unit capital."""
        return ColumnState(Reference(Bag()), 0, self.martingale.initial)

    def update(self, column: ColumnState, block: Block) -> tuple[ColumnState, Floats, bool]:
        """Take the block's scores, up to the threshold or a full bag.

        Returns the next state, the p-values of those taken, and whether the threshold was reached.
        """
        reference, size, scores = column.reference, column.size, block.scores
        if size + len(scores) > self.memory:
            scores = scores[: self.memory - size]
        if len(scores) > PIECE:
            return self._update_long(column, attrs.evolve(block, scores=scores))
        p_values = reference.bag.rank(
            size, scores, block.categories, block.known, block.key, block.expected
        )
        return self._bet(column, np.exp(-scores) if self.is_full else p_values, block)

    def _update_long(self, column: ColumnState, block: Block) -> tuple[ColumnState, Floats, bool]:
        """One core ranks piece after piece, while another bets."""
        bag, size, parts = column.reference.bag, column.size, []

        def rank(start: int) -> Floats:
            scores, categories = block.scores[start : start + PIECE], block.categories[start:]
            left = max(block.expected, len(block.scores)) - start
            return bag.rank(size + start, scores, categories, block.known, block.key + start, left)

        starts = range(0, len(block.scores), PIECE)
        with threads.results(rank, starts, len(block.scores) / 8, in_turn=True) as pieces:
            for start, p_values in zip(starts, pieces, strict=True):
                rest = attrs.evolve(block, key=block.key + start, path=block.path[start:])
                column, p_values, has_crossed = self._bet(column, p_values, rest)
                parts.append(p_values)
                if has_crossed:
                    break
        return column, np.concatenate(parts), has_crossed

    def _bet(
        self, column: ColumnState, p_values: Floats, block: Block
    ) -> tuple[ColumnState, Floats, bool]:
        capital, crossing = self.martingale.update(
            column.capital, p_values, block.log_threshold, block.path
        )
        if has_crossed := crossing != NEVER:
            p_values = p_values[: crossing + 1]
        column = ColumnState(column.reference, column.size + len(p_values), capital, column.past)
        if column.size == self.memory:
            column = _subsampled(column, block.key + len(p_values))
        return column, p_values, has_crossed

    def room(self, column: ColumnState) -> int:
        """How many scores `rank` may be given."""
        return max(min(self.memory, UNBET) - column.size, 1)

    def rank(self, column: ColumnState, scores: Floats, block: Block) -> tuple[ColumnState, Floats]:
        """Only the first half of a step, for p-values that are shown and not bet on."""
        reference, size = column.reference, column.size
        p_values = reference.bag.rank(
            size, scores, block.categories, block.known, block.key, block.expected
        )
        column = ColumnState(reference, size + len(scores), column.capital, column.past)
        if column.size >= UNBET or column.size == self.memory:
            column = _subsampled(column, block.key + len(scores))
        return column, p_values

    def saved(self, column: ColumnState) -> dict[str, Any]:
        bag, sampled, earlier = column.reference
        return {
            "bag": Scored(*bag.contents(column.size))._asdict(),
            "sampled": sampled,
            "earlier": earlier._asdict(),
            "capital": column.capital.saved(self.martingale.initial),
        }

    def restored(self, saved: dict[str, Any], categories: int) -> ColumnState:
        bag, earlier = (Scored.restored(saved[part], categories) for part in ("bag", "earlier"))
        reference = Reference(Bag(*bag), count(saved["sampled"]), earlier)
        require(reference.sampled <= len(bag.scores) < self.memory, "bag")
        capital = Capital.restored(saved["capital"], self.martingale.initial)
        return ColumnState(reference, len(bag.scores), capital)


def sample_of(size: int, key: int) -> Ints:
    """The places to keep in a full bag."""
    # A uniformly random sample is independent of the order of arrival, and so of every earlier
    # p-value. A sliding window is not.
    return np.flatnonzero(np.random.default_rng(key).random(size) < 1 / 8)


def _subsampled(column: ColumnState, key: int) -> ColumnState:
    scores, categories = column.reference.bag.contents(column.size)
    kept = sample_of(column.size, key)
    earlier = column.history(min(column.size // 16, HISTORY))
    reference = Reference(Bag(scores[kept], categories[kept]), len(kept), earlier)
    return attrs.evolve(column, reference=reference, size=len(kept))
