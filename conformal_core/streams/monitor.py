"""Monitor a stream with a conformal test martingale."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from conformal_core.data import inputs
from conformal_core.data.batch import Tracks, width_of
from conformal_core.inference import martingale as capital
from conformal_core.inference.ranks import random_key
from conformal_core.interfaces import (
    BettingFunction,
    NonconformityMeasure,
    Setting,
    Taxonomy,
    learns,
)
from conformal_core.plugin import specs
from conformal_core.plugin.parameters import as_number
from conformal_core.plugin.specs import Spec, resolve
from conformal_core.state import archive
from conformal_core.streams import saving
from conformal_core.streams.heuristics.diagnosis import DOUBT
from conformal_core.streams.results import Alarm, Trace
from conformal_core.streams.step import Game, Lane
from conformal_core.types import ConformalError, Floats, Ints, State, blame, checked, unknown

SMALLEST_BLOCK, LARGEST_BLOCK = 256, 2**13
LANE_KEYS = 2**44  # each lane draws its smoothing from a range of keys this long
NUMBERS = (float, int, np.floating, np.integer)
ONE_CATEGORY = np.zeros(1, np.int64)


def _is_finite(number: Any) -> bool:
    return bool(abs(number) < 10**308) if type(number) is int else math.isfinite(number)


class _Run(NamedTuple):
    lane: Lane
    taken: int
    alarms: list[Alarm]
    changed: bool


class Monitor(archive.Saveable):
    """Bet against exchangeability, and raise an alarm when the capital is too large for chance.

    Args:
        measure: how an observation is scored.
        betting: how to bet on the p-values.
        level: the chance of ever raising a false alarm between two restarts.
        seed: selects the smoothing of ties.
        likelihoods: (before, after), for a measure or a bet that needs them.
        restart: start afresh after each alarm. Otherwise only the first alarm is raised.
        taxonomy: rank within categories, such as "group" or "label".
        mean_time_between_false_alarms: in observations. It takes the place of `level`.
        rule: "shiryaev_roberts" (the default) or "cusum", for that mean time.
        decorrelate: on finding serial dependence, report it once and go on with residuals.
        memory: the most scores kept for each column. At that size a random eighth is kept.
        train: data set apart, for a measure that must be fitted.
    """

    def __init__(
        self,
        measure: Spec = "value",
        betting: Spec = "universal",
        level: float = 0.01,
        seed: int = 0,
        likelihoods: Sequence[Spec] | None = None,
        restart: bool = True,
        *,
        taxonomy: Spec | None = None,
        mean_time_between_false_alarms: float | None = None,
        rule: str | None = None,
        decorrelate: bool = True,
        memory: int = 2**20,
        train: Any = None,
    ) -> None:
        self.likelihoods = capital.before_and_after(likelihoods)
        self.measure: NonconformityMeasure = resolve(measure, "measure")
        inputs.check_accepts(self.measure, "values", "vectors")
        if train is not None:
            self.measure = self._fitted(
                reference := inputs.as_floats(train, "train, position {}".format)
            )
        self.taxonomy: Taxonomy | None = None if taxonomy is None else resolve(taxonomy, "taxonomy")
        self.level: float = as_number("level", level, above=0, below=1)
        self.seed: int = as_number("seed", seed, whole=True)
        self.restart = bool(restart)
        self.mean_time: float | None = None
        if (mean_time := mean_time_between_false_alarms) is not None:
            self.mean_time = as_number("mean_time_between_false_alarms", mean_time, above=1)
        self.rule = rule or ("ville" if mean_time is None else "shiryaev_roberts")
        if self.rule not in capital.RULES:
            raise unknown("rule", rule, capital.RULES)
        if (self.rule == "ville") != (mean_time is None):
            raise ConformalError(
                "mean_time_between_false_alarms goes with the rule cusum or shiryaev_roberts, "
                "and level with ville."
            )
        bettor = resolve(betting, "betting")
        self._game = Game(
            bettor,
            self._opening(bettor, 1),
            capital.RULES.index(self.rule),
            as_number("memory", memory, whole=True, at_least=64),
            bool(decorrelate),
        )
        self.settings = specs.record(self.arguments())
        self._key = random_key(self.seed, "stream")
        self._codes: dict[Any, int] = {}
        # Observations seen, columns, lanes and the log threshold: replaced together or not at all.
        self._now: tuple[int, tuple[Any, ...], list[Lane], float] = (0, (), [], math.inf)
        if train is not None:  # later batches must have the same columns
            self._now = self._ready(reference, getattr(train, "columns", None))

    @property
    def observations(self) -> int:
        """How many observations the monitor has taken."""
        return self._now[0]

    @property
    def categories(self) -> list[Any]:
        """The taxonomy's categories that have occurred."""
        return list(self._codes)

    @property
    def log10_martingale(self) -> float:
        """The current capital; the largest, where several columns are watched."""
        return max((lane.capital for lane in self._now[2]), default=0.0) * capital.LOG10_E

    def run(
        self, values: Any, labels: Any = None, *, groups: Any = None, columns: Any = None
    ) -> Trace:
        """Take a batch, continuing from earlier calls. After an error none of it is taken.

        Args:
            values: numbers, or rows with one column for each stream or feature.
            labels: the label or response observed with each, for a measure or taxonomy.
            groups: each observation's group, for a taxonomy.
            columns: names for the columns, where `values` is not a data frame.
        """
        names = getattr(values, "columns", None) if columns is None else columns
        floats = inputs.as_floats(values)
        if not len(floats):
            return Trace(np.empty(floats.shape), np.empty(floats.shape), [], self.settings)
        seen, names, lanes, threshold = self._ready(floats, names)
        scores, categories = self._score(floats, labels, groups, len(lanes))
        output = np.empty((len(lanes), 2, len(floats)))
        alarms: list[Alarm] = []
        done, block = 0, SMALLEST_BLOCK

        def advance(number: int, stop: int) -> _Run:
            return self._advance(
                lanes[number], number, scores[number], categories,
                seen, range(done, stop), threshold, output[number],
            )  # fmt: skip

        while done < len(floats):
            # A change in one lane ends the block for all, so blocks start small and double.
            stop = min(done + block, len(floats)) if len(lanes) > 1 else len(floats)
            runs = [advance(number, stop) for number in range(len(lanes))]
            stop = done + min(run.taken for run in runs)
            runs = [r if done + r.taken == stop else advance(n, stop) for n, r in enumerate(runs)]
            lanes, threshold, raised = self._settle(runs, names, threshold)
            alarms += raised
            done, block = stop, SMALLEST_BLOCK if any(run.changed for run in runs) else 2 * block
        p_values, path = output[0] if len(lanes) == 1 else output.transpose(1, 2, 0)
        trace = Trace(p_values, path, alarms, self.settings)
        self._now = (seen + done, names, lanes, threshold)
        return trace

    def update(self, value: Any, label: Any = None, *, group: Any = None) -> Alarm | None:
        """Take one observation, a number or a row, and return its alarm if it raises one."""
        seen, names, lanes, threshold = self._now
        labels, groups = None if label is None else [label], None if group is None else [group]
        if len(names) != 1 or not isinstance(value, NUMBERS) or not _is_finite(value):
            columns = list(value.keys()) if hasattr(value, "keys") else None
            row = value if columns is None else [value[name] for name in columns]
            alarms = self.run([row], labels, groups=groups, columns=columns).alarms
            return min(alarms, key=lambda alarm: alarm.kind == "dependence", default=None)
        # One number needs no blocks.
        (scores,), categories = self._score(np.array((value,), np.float64), labels, groups, 1)
        lane, _, _, crossed = self._game.step(
            lanes[0], scores, categories, len(self._codes) or 1, self._key + seen, threshold
        )
        lanes, alarms = [lane], []
        if crossed:
            lanes, threshold, alarms = self._settle([self._react(lane, 0, seen)], names, threshold)
        self._now = (seen + 1, names, lanes, threshold)
        return alarms[0] if alarms else None

    def successor(self) -> "Monitor":
        """A cheap twin to go on with. Only one of the two may be used afterwards."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _fitted(self, values: Floats) -> NonconformityMeasure:
        try:
            if not learns(self.measure):
                raise ConformalError("it has nothing to fit, so it takes no training data.")
            tracks = Tracks(values, None, self.likelihoods)
            return self.measure.fit(tracks, np.zeros(len(values), np.int64))
        except Exception as error:
            raise blame(self.measure, error) from error

    def _ready(self, values: Floats, given: Any) -> tuple[int, tuple[Any, ...], list[Lane], float]:
        """The current state, or the first one, if these columns suit it."""
        width = width_of(values)
        is_named = given is not None and width > 1
        names = tuple(inputs.as_list(given, width, "column names") if is_named else range(width))
        _, known, lanes, _ = self._now
        if lanes:
            if len(known) != width or (is_named and known not in (names, tuple(range(width)))):
                raise ConformalError(f"Expected the columns {list(known)}, not {list(names)}.")
            return self._now
        count = 1 if "vectors" in self.measure.accepts else width
        self._game = attrs.evolve(self._game, opening=self._opening(self._game.betting, count))
        return 0, names, [self._game.open() for _ in range(count)], math.log(self._threshold(count))

    def _threshold(self, lanes: int) -> float:
        # Lanes have separate filtrations, so they split the level. For a mean time that union
        # bound loses a further factor of two.
        return lanes * (
            1 / self.level if self.mean_time is None else self.mean_time * min(lanes, 2)
        )

    def _opening(self, betting: BettingFunction, lanes: int) -> State:
        renewing = self.mean_time is not None
        goal = math.inf if renewing else self._threshold(lanes)
        return capital.opening(betting, Setting(self.measure, self.likelihoods, renewing, goal))

    def _score(
        self, values: Floats, labels: Any, groups: Any, lanes: int
    ) -> tuple[list[Floats], Ints]:
        count = len(values)
        if labels is not None or groups is not None:
            if groups is not None and self.taxonomy is None:
                raise ConformalError('Groups need a taxonomy: pass taxonomy="group".')
            labels = inputs.as_tags(labels, count, "labels")
            groups = inputs.as_tags(groups, count, "groups")
        tracks = Tracks(values, None, self.likelihoods, labels, groups)
        try:
            if lanes == 1:
                scores = [checked(self.measure.score(tracks, 0), count)]
            else:
                columns = (Tracks(x, None, self.likelihoods, labels, groups) for x in values.T)
                scores = [checked(self.measure.score(column, 0), count) for column in columns]
        except Exception as error:
            raise blame(self.measure, error) from error
        if self.taxonomy is None:
            return scores, ONE_CATEGORY if count == 1 else np.zeros(count, np.int64)
        return scores, inputs.categorize(self.taxonomy, tracks, labels, self._codes)

    def _advance(
        self, lane: Lane, number: int, scores: Floats, categories: Ints,
        seen: int, rows: range, threshold: float, output: Floats,
    ) -> _Run:  # fmt: skip
        """Run one lane over `rows` of a batch, or up to its first change."""
        done, block, changed = rows.start, SMALLEST_BLOCK, False
        alarms: list[Alarm] = []
        while done < rows.stop and not changed:
            # Work past a crossing is wasted, so blocks start small and double.
            stop = min(rows.stop, done + block, done + lane.room)
            lane, p_values, path, crossed = self._game.step(
                lane, scores[done:stop], categories[done:stop], len(self._codes) or 1,
                self._key + number * LANE_KEYS + seen + done, threshold,
                min(lane.room, len(scores) - done),
            )  # fmt: skip
            stop = done + len(p_values)
            output[0, done:stop], output[1, done:stop] = p_values, path
            done, block = stop, SMALLEST_BLOCK if crossed else min(2 * block, LARGEST_BLOCK)
            if crossed:
                lane, _, raised, changed = self._react(lane, number, seen + done - 1)
                alarms += raised
        return _Run(lane, done - rows.start, alarms, changed)

    def _react(self, lane: Lane, number: int, index: int) -> _Run:
        """Explain a crossing. Dependence is dealt with here; a change is left to `_settle`."""
        change, first, last, kind = self._game.explain(lane, self._key - index)
        if kind == DOUBT:
            return _Run(self._game.wait(lane), 1, [], False)
        named = self.measure.interpret(kind, self.likelihoods)
        alarm = Alarm(index, index + change, (index + first, index + last), named, number)
        if kind != "dependence" or not (self.restart and self._game.decorrelate):
            return _Run(lane, 1, [alarm], True)
        alarms = [alarm] if lane.whitener is None else []
        return _Run(
            self._game.go_on_with_residuals(lane, 1 - change, self._key + index + 1),
            1,
            alarms,
            False,
        )

    def _settle(
        self, runs: list[_Run], names: tuple[Any, ...], threshold: float
    ) -> tuple[list[Lane], float, list[Alarm]]:
        """Restart every lane if one found a change. The strongest gives the only alarm for it."""
        lanes = [run.lane for run in runs]
        alarms = [alarm for run in runs for alarm in run.alarms[: len(run.alarms) - run.changed]]
        alarms.sort(key=lambda alarm: alarm.index)
        if changed := [run for run in runs if run.changed]:
            alarms.append(max(changed, key=lambda run: run.lane.statistic).alarms[-1])
            if self.restart:
                lanes = [self._game.open(lane.whitener, restarted=True) for lane in lanes]
            else:
                threshold = math.inf
        columns = names if len(lanes) > 1 else [None]
        return lanes, threshold, [attrs.evolve(a, column=columns[a.column]) for a in alarms]

    def arguments(self) -> dict[str, Any]:
        return {
            "measure": self.measure,
            "betting": self._game.betting,
            "level": self.level,
            "seed": self.seed,
            "likelihoods": self.likelihoods,
            "restart": self.restart,
            "taxonomy": self.taxonomy,
            "mean_time_between_false_alarms": self.mean_time,
            "rule": self.rule,
            "decorrelate": self._game.decorrelate,
            "memory": self._game.memory,
        }

    def progress(self) -> dict[str, Any]:
        seen, names, lanes, threshold = self._now
        return {
            "observations": seen,
            "columns": names,
            "log_threshold": threshold,
            "categories": list(self._codes),
            "lanes": [saving.pack(lane, self._game) for lane in lanes],
        }

    def resume(self, progress: dict[str, Any]) -> Self:
        self._codes = {category: code for code, category in enumerate(progress["categories"])}
        names, saved = tuple(progress["columns"]), progress["lanes"]
        fresh = self._ready(np.empty((0, len(names))), names)[2] if names else []
        archive.require(len(saved) == len(fresh), "lanes")
        lanes = [saving.unpack(lane, self._game, len(self._codes)) for lane in saved]
        seen = archive.count(progress["observations"])
        self._now = (seen, names, lanes, float(progress["log_threshold"]))
        return self
