"""One column of a stream, from score to alarm.

A `Lane` is never changed: each step returns a new one, so abandoned work leaves no mark.
"""

import math
from typing import NamedTuple

import attrs
import numpy as np

from conformal_core.inference.martingale import SHIRYAEV_ROBERTS, gamble
from conformal_core.inference.ranks import LARGEST, Bag, rank
from conformal_core.interfaces import BettingFunction
from conformal_core.streams.heuristics import dependence, diagnosis
from conformal_core.streams.heuristics.dependence import Whitener
from conformal_core.streams.heuristics.diagnosis import Finding
from conformal_core.types import Floats, Ints, State

TRUSTED = 500  # scores, for a whitener's fit
ROUGH_SHARE = 0.7
CLEARED = 200  # scores that show no dependence, after which they are ranked as they are
LONGEST_PAUSE = 12  # as a power of two


class Reference(NamedTuple):
    """The scores that new ones are ranked against."""

    bag: Bag
    due: int  # the size at which the bag is next thinned or its whitener refitted
    sampled: int = 0  # how many of the bag's first scores are a random sample, not a run
    earlier_scores: Floats = np.empty(0)  # the run just before the last thinning
    earlier_categories: Ints = np.empty(0, np.int64)


@attrs.define(eq=False)
class Lane:
    reference: Reference
    size: int
    whitener: Whitener | None
    bets: State
    capital: float  # natural logs
    statistic: float
    restarted: bool
    misfits: int = 0  # crossings that only showed the whitener to be wrong, since the last change
    pause: int = 0  # observations to go before the threshold counts again

    @property
    def room(self) -> int:
        """The most scores that one step may take."""
        room = self.reference.due - self.size
        return min(room, self.pause) if self.pause else room

    def history(self, most: int = diagnosis.WINDOW) -> tuple[Floats, Ints]:
        """The latest consecutive scores and their categories."""
        bag, _, sampled, earlier_scores, earlier_categories = self.reference
        scores, categories = bag.contents(self.size, max(sampled, self.size - most))
        start = max(len(earlier_scores) + len(scores) - most, 0)
        return (
            np.concatenate([earlier_scores[start:], scores]),
            np.concatenate([earlier_categories[start:], categories]),
        )


@attrs.frozen(eq=False)
class Game:
    """The rules that all the lanes of one monitor play by."""

    betting: BettingFunction
    opening: State
    rule: int
    memory: int
    decorrelate: bool

    def open(self, whitener: Whitener | None = None, restarted: bool = False) -> Lane:
        """A lane with an empty bag and unit capital."""
        if restarted and whitener and whitener.is_idle:
            whitener = None
        reference = Reference(Bag(), self._due(whitener))
        statistic = -LARGEST if self.rule == SHIRYAEV_ROBERTS else 0.0
        return Lane(reference, 0, whitener, self.opening, 0.0, statistic, restarted)

    def step(
        self, lane: Lane, scores: Floats, categories: Ints,
        known: int, key: int, threshold: float, expected: int = 0,
    ) -> tuple[Lane, Floats, Floats, bool]:  # fmt: skip
        """Rank and bet on the scores, at most `lane.room` of them, or stop at the threshold.

        Returns the next lane, the p-values and log10 capitals of the scores that were taken,
        and whether the threshold was reached. `known` is the number of categories.
        """
        reference, whitener, count = lane.reference, lane.whitener, len(scores)
        ranked = scores
        if whitener is not None:
            ranked, whitener = whitener.apply(scores.clip(-LARGEST, LARGEST), categories, key)
        p_values = np.empty(count)
        log, logged, nodes, roots = reference.bag.tree(lane.size, count, known, expected)
        rank(log, logged, nodes, roots, ranked, categories, key, p_values)
        path, bets, capital, statistic, crossing = gamble(
            self.betting, lane.bets, p_values, lane.capital, lane.statistic, self.rule,
            math.inf if lane.pause else threshold,
        )  # fmt: skip
        if 0 <= crossing < count - 1:  # wind back what came after the crossing
            count = crossing + 1
            p_values, path = p_values[:count], path[:count]
            if lane.whitener is not None:
                head = scores[:count].clip(-LARGEST, LARGEST)
                whitener = lane.whitener.apply(head, categories[:count], key)[1]
            bets = gamble(self.betting, lane.bets, p_values, 0.0, 0.0)[1]
        lane = Lane(
            reference, lane.size + count, whitener, bets, capital, statistic,
            lane.restarted, lane.misfits, lane.pause and lane.pause - count,
        )  # fmt: skip
        if lane.size >= reference.due:
            lane = (
                self._thin(lane, key + count)
                if lane.size >= self.memory
                else self._refit(lane, key + count)
            )
        return lane, p_values, path, crossing >= 0

    def explain(self, lane: Lane, key: int) -> Finding:
        """Why the lane reached the threshold. Positions count back from 0, the latest score."""
        scores, categories = lane.history()
        if lane.whitener is not None and lane.whitener.fitted_on < TRUSTED:
            # A rough fit leaves dependence behind, so a change must show against a fresh one.
            categories = categories[-dependence.WINDOW :]
            scores = lane.whitener.latest(categories)
        past = lane.restarted, lane.whitener is not None
        change, first, last, kind = diagnosis.diagnose(scores, categories, key, *past)
        latest = len(scores) - 1
        return Finding(change - latest, first - latest, last - latest, kind)

    def go_on_with_residuals(self, lane: Lane, since: int, key: int) -> Lane:
        """Fresh capital, and a bag of the residuals of the last `since` scores."""
        whitened = self._refit(lane, key, max(since, 8))
        return attrs.evolve(
            self.open(),
            whitener=whitened.whitener,
            restarted=lane.restarted,
            reference=whitened.reference,
            size=whitened.size,
            misfits=lane.misfits + 1,
            # Data that no autoregression fits crosses again at once. Look less and less often.
            pause=2 ** min(lane.misfits, LONGEST_PAUSE) if lane.misfits > 2 else 0,
        )

    def wait(self, lane: Lane) -> Lane:
        """Keep the capital and the fit, and look again once there is more to see."""
        return attrs.evolve(lane, pause=min(8 + lane.size // 64, 2**LONGEST_PAUSE))

    def _refit(self, lane: Lane, key: int, most: int = dependence.WINDOW) -> Lane:
        most = min(most, dependence.WINDOW, self.memory - 1)
        scores, categories = lane.history(most)
        if lane.whitener is not None:
            scores = lane.whitener.latest(categories)
        fitted = dependence.fit_whitener(scores, categories)
        if len(scores) < TRUSTED:  # a rough fit may have swallowed steps, so take only part of it
            fitted = fitted._replace(coefficients=fitted.coefficients * ROUGH_SHARE)
        residuals, whitener = fitted.apply(scores, categories, key - len(scores))
        skipped = len(whitener.coefficients)  # these had too few scores before them to forecast
        if not skipped and len(scores) >= CLEARED:
            reference = Reference(Bag(scores, categories), self.memory)
            return attrs.evolve(lane, reference=reference, size=len(scores), whitener=None)
        kept = residuals[skipped:]
        reference = Reference(Bag(kept, categories[skipped:]), self._due(whitener))
        return attrs.evolve(lane, reference=reference, size=len(kept), whitener=whitener)

    def _thin(self, lane: Lane, key: int) -> Lane:
        # A uniformly random sample is independent of the order of arrival, and so of every
        # earlier p-value. A sliding window is not.
        scores, categories = lane.reference.bag.contents(lane.size)
        kept = np.flatnonzero(np.random.default_rng(key).random(lane.size) < 1 / 8)
        earlier = lane.history(min(lane.size // 16, diagnosis.WINDOW))
        reference = Reference(Bag(scores[kept], categories[kept]), self.memory, len(kept), *earlier)
        return attrs.evolve(lane, reference=reference, size=len(kept))

    def _due(self, whitener: Whitener | None) -> int:
        if whitener is None or whitener.fitted_on >= dependence.WINDOW:
            return self.memory
        return min(self.memory, math.ceil(1.5 * whitener.fitted_on) + 1, dependence.WINDOW)
