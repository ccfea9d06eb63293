"""A monitor's settings."""

import math
from typing import Any, Self

import attrs

from conformal_core.data.inputs import check_accepts
from conformal_core.inference.martingale import RULES, before_and_after, ignores_likelihoods
from conformal_core.interfaces import FullMeasure, Setting, learns
from conformal_core.plugin.parameters import flag, integer, number, seed
from conformal_core.plugin.settings import (
    Settings,
    built_in_taxonomy,
    choice,
    no_effect,
    plugin,
    setting,
)
from conformal_core.plugin.specs import resolve
from conformal_core.streams.crossing import PAST
from conformal_core.types import ConformalError, name_of

LEVEL = 0.01


def _names(names: Any) -> tuple[Any, ...]:
    return (names,) if isinstance(names, str | int) else tuple(names)


@attrs.define(eq=False)
class MonitorSettings(Settings):
    measure: Any = setting(
        plugin(None, "measure"),
        "How an observation is scored: value, or likelihood_ratio if there are likelihoods.",
        str,
        positional=True,
    )
    betting: Any = setting(
        plugin("universal", "betting"), "How to bet on the p-values.", str, positional=True
    )
    level: float = setting(
        number(LEVEL, above=0, below=1),
        "The chance of ever raising a false alarm between two restarts.",
        float,
        positional=True,
    )
    seed: int = setting(seed(), "Selects all random draws.", int, positional=True)
    likelihoods: Any = setting(
        attrs.field(default=None, converter=before_and_after),
        "(before, after), for a measure or a bet that needs them.",
        positional=True,
    )
    restart: bool = setting(
        flag(True),
        "Start afresh after each alarm. Otherwise only the first alarm is raised.",
        bool,
        positional=True,
    )
    taxonomy: Any = setting(
        plugin(None, "taxonomy"),
        "The categories to rank within: by default any groups, and labels that are not scored.",
        str,
    )
    mean_time_between_false_alarms: float | None = setting(
        number(None, above=1), "In observations. It takes the place of the level.", float
    )
    rule: Any = setting(
        choice(None, RULES), "For that mean time: shiryaev_roberts (the default) or cusum.", str
    )
    decorrelate: bool = setting(
        flag(True), "On finding a pattern, give one notice and then watch for what breaks it.", bool
    )
    forecaster: Any = setting(plugin("auto", "forecaster"), "How to learn such a pattern.", str)
    spikes: bool = setting(flag(False), "Also report short excursions.", bool)
    direction: str = setting(
        choice("both", ("up", "down")), "Which changes to report: both, up or down.", str
    )
    min_change: float | None = setting(
        number(None, above=0), "The smallest change to report, in the data's units.", float
    )
    memory: int = setting(
        integer(2**20, at_least=64),
        "The most scores kept for each column. At that size a random eighth is kept.",
        int,
    )
    skip_missing: bool = setting(
        flag(False), "Leave out missing cells, and watch how often they come.", bool, fixed=False
    )
    categorical: tuple[Any, ...] = setting(
        attrs.field(default=(), converter=_names),
        "Columns whose numbers are codes for categories. Text and categoricals need no naming.",
        fixed=False,
    )
    max_pending: int = setting(
        integer(100_000, at_least=0), "The most predictions that await labels.", fixed=False
    )
    train: Any = setting(
        attrs.field(default=None),
        "Rows known to be normal, to rank live rows against.",
        saved=False,
    )
    train_labels: Any = setting(
        attrs.field(default=None), "Their labels, or the name of that column.", saved=False
    )

    def __attrs_post_init__(self) -> None:
        if self.measure is None:
            name = "likelihood_ratio" if self.likelihoods else "value"
            self.measure = resolve(f"conformal_core.{name}", "measure")
        check_accepts(self.measure, "values", "vectors")
        self.rule = self.rule or ("shiryaev_roberts" if self.is_renewing else "ville")
        if (self.rule != "ville") != self.is_renewing:
            raise ConformalError(
                "mean_time_between_false_alarms goes with the rule cusum or shiryaev_roberts, "
                "and level with ville."
            )
        if self.is_renewing and self.level != LEVEL:
            raise no_effect("level", "mean_time_between_false_alarms takes its place.")
        if (self.is_full or not self.learns_patterns) and name_of(type(self.forecaster)) != "auto":
            raise no_effect("forecaster", "It needs decorrelate and restart, and no full measure.")
        if self.is_full and (learns(self.measure) or self.measure.late_labels):
            raise ConformalError(
                "A full measure learns from its bag: it has no fit or late labels."
            )
        if self.train_labels is not None and self.train is None:
            raise no_effect("train_labels", "They go with train.")
        if not self.restart and (self.spikes or self.direction != "both" or self.min_change):
            raise ConformalError("spikes, direction and min_change need restart.")

    @property
    def learns_patterns(self) -> bool:
        return self.decorrelate and self.restart

    @property
    def is_full(self) -> bool:
        return isinstance(self.measure, FullMeasure)

    @property
    def is_renewing(self) -> bool:
        return self.mean_time_between_false_alarms is not None

    @property
    def has_late_labels(self) -> bool:
        """Whether a row may come without its label. Not if it is to be ranked within that."""
        return self.measure.late_labels and not (self.taxonomy and "labels" in self.taxonomy.reads)

    def threshold(self, share: float) -> float:
        """What the rule's statistic must reach, in a channel with this share of the level."""
        # Channels have separate filtrations, so they split the level. For a mean time that union
        # bound loses a further factor of two.
        mean_time = self.mean_time_between_false_alarms
        return (1 / self.level if mean_time is None else mean_time * (1 + (share < 1))) / share

    def surprise(self, share: float) -> float:
        """How unlikely a contrast must be, as a negative log, in a stream with a pattern."""
        return math.log(self.threshold(share) * (1 if self.is_renewing else PAST))

    def for_bet(self, share: float) -> Setting:
        goal = math.inf if self.is_renewing else self.threshold(share)
        return Setting(self.measure, self.likelihoods, self.is_renewing, goal)

    def reads(self, what: str) -> bool:
        if super().reads(what):
            return True
        return what == "likelihoods" and not ignores_likelihoods(self.betting, self.for_bet(1))

    def for_input(self, has_labels: bool, has_groups: bool) -> Self:
        """These settings, with a taxonomy for labels and groups that nothing else would use."""
        parts = ["label"] * (has_labels and "labels" not in self.measure.reads)
        parts += ["group"] * (has_groups and "groups" not in self.measure.reads)
        if self.taxonomy is not None or not parts:
            return self
        return attrs.evolve(self, taxonomy=built_in_taxonomy(parts))
