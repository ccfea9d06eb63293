"""The core's kinds of plugin. Each is a frozen attrs class whose methods take batches."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.batch import Tracks
from conformal_core.data.series import Change, Series
from conformal_core.types import Bools, ConformalError, Floats, Ints, State

INPUTS = ("likelihoods", "labels", "groups")  # what a plugin may read besides measurements
KINDS: dict[str, type["Component"]] = {}  # each interface enters itself


class Component:
    """What all plugins share. The name is the class's in snake case, unless `name` is set."""

    __slots__ = ()

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            KINDS[kind] = cls

    @classmethod
    def example(cls) -> Self:
        """The instance that `conformal plugins check` tries. Override it if defaults won't do."""
        return cls()


class Likelihood(Component, ABC, kind="likelihood"):
    """The law of one measurement."""

    __slots__ = ()

    @property
    def is_cumulative(self) -> bool:
        """Optional: whether a measurement's density stands for all of its track so far."""
        return False

    @abstractmethod
    def log_density(self, values: Floats) -> Floats:
        """(m,) or (m, features) -> (m,). Minus infinity where the density is zero."""

    @property
    def features(self) -> int | None:
        """How many numbers make one measurement; None for any count."""
        return 1

    def quantile(self, levels: Floats) -> Floats:
        """Optional: the inverse of the distribution function."""
        raise NotImplementedError

    def sample(self, rng: np.random.Generator, size: int) -> Floats:
        """Optional: `size` independent draws. Comes free with `quantile`."""
        return self.quantile(rng.random(size))

    def fit(self, values: Floats) -> Self:
        """Optional: a copy fitted to `values`."""
        raise NotImplementedError

    def fit_classes(self, tracks: Tracks, labels: Ints) -> list[Self]:
        """One fitted copy for each label 0, 1, ... Override it to fit the classes jointly."""
        owners = np.repeat(labels, tracks.lengths)
        return [self.fit(tracks.values[owners == label]) for label in range(labels.max() + 1)]

    @classmethod
    def log_densities(cls, likelihoods: Sequence[Self], values: Floats) -> Sequence[Floats]:
        """`log_density` for several of this class. Override it if they can share work."""
        return [likelihood.log_density(values) for likelihood in likelihoods]


class Scores(NamedTuple):
    """What a measure returns if it may stop before a track ends. Each field is (tracks,)."""

    values: Floats
    measurements: Ints
    decided: Bools


class NonconformityMeasure(Component, ABC, kind="measure"):
    """How strange a track is for a candidate label. A stream's observation is a track of one.

    `accepts` holds any of "values" (a stream of numbers), "vectors" (a stream of rows) and
    "tracks". Set `stops_early` if `score` returns `Scores` that later measurements cannot alter.
    `reads` may narrow what it uses of "likelihoods", "labels" and "groups", so that a user who
    passes one of the others is told that it has no effect.

    Set `resumes` if it keeps every running figure in `tracks.memory`, as the running log ratios do.
    It is then given only a live track's new measurements, so each costs the same.

    Three more flags are for streams. `nominal`: scores name categories, and have no order.
    `late_labels`: a row is scored by a model's error where it has a label, and by the prediction
    alone where it has none. `signed`: that error is best at 0, and may have either sign.
    """

    __slots__ = ()
    accepts: ClassVar[tuple[str, ...]] = ("values", "tracks")
    reads: ClassVar[tuple[str, ...]] = INPUTS
    stops_early: ClassVar[bool] = False
    resumes: ClassVar[bool] = False
    fewest_tracks: ClassVar[int] = 10  # of every label, before a classifier calls `fit`
    nominal: ClassVar[bool] = False
    late_labels: ClassVar[bool] = False
    signed: ClassVar[bool] = False

    @abstractmethod
    def score(self, tracks: Tracks, label: int) -> Floats | Scores:
        """One score a track; larger is stranger. `label` counts from 0, and is 0 in a stream."""

    def fit(self, tracks: Tracks, labels: Ints) -> Self:
        """Optional: a copy fitted to tracks that are set apart and never ranked."""
        raise NotImplementedError

    def share_to_fit(self, tracks: Tracks, labels: Ints) -> float:
        """Optional: up to a half, judged from a few tracks that are set apart in any case."""
        return 0.5

    def with_label(self, label: int) -> Self:
        """Optional: a copy for one more label, which takes this number from the later ones."""
        return self

    def interpret(self, kind: str, likelihoods: Sequence[Likelihood]) -> str:
        """Optional: turn the kind of a change in the scores into the kind in the data."""
        return kind


class AnytimeMeasure(NonconformityMeasure):
    """A measure whose score is the largest evidence so far, so a label can be dropped early.

    A whole track is answered from its final evidence, and then keeps its best label unless the
    evidence against that too is above 0.
    """

    __slots__ = ()
    accepts = ("tracks",)
    stops_early = True
    horizon: int = 2**62  # measurements past this many are never read

    @abstractmethod
    def evidence(self, tracks: Tracks, label: int) -> Floats:
        """The evidence against `label` after each measurement, from that one and earlier ones."""

    def next_look(self, measurements: int) -> int:
        """Optional: the next count of measurements at which the evidence can change."""
        return measurements + 1

    def final(self, tracks: Tracks, label: int, evidence: Floats) -> Floats:
        """Optional: the evidence from each whole track. By default the last of its `evidence`."""
        return evidence[tracks.offsets[1:] - 1]

    def score(self, tracks: Tracks, label: int) -> Floats:
        head = tracks.head(self.horizon)
        return np.maximum.reduceat(self.evidence(head, label), head.offsets[:-1])


class FullMeasure(NonconformityMeasure):
    """A stream's measure that depends on the whole bag, so every score may change with each row.

    `score` is given the bag, and must not depend on its order. `tracks.values` has its rows, and
    `tracks.labels` is None or their labels as numbers, which for text are equal where the text is.
    Each row costs a call, on a bag that is thinned at 16,384 rows.
    """

    __slots__ = ()
    accepts = ("vectors",)

    def rescore(self, tracks: Tracks, state: State) -> tuple[Floats, State]:
        """Optional: `score`, from the state left by a call on the bag's first rows, and the next.

        The state is empty at first. Leave it unchanged.
        """
        return np.asarray(self.score(tracks, 0)), state


class Taxonomy(Component, ABC, kind="taxonomy"):
    """Which scores are ranked together. The guarantee holds within each category.

    Set `needs_whole_track` if a category can change while a track goes on. `reads` is as for a
    measure.
    """

    __slots__ = ()

    @abstractmethod
    def categories(self, tracks: Tracks, labels: NDArray[Any] | None) -> NDArray[Any]:
        """One number, text or tuple for each track and its candidate (or observed) label."""

    @property
    def needs_whole_track(self) -> bool:
        return False

    @property
    def reads(self) -> tuple[str, ...]:
        return INPUTS


class Setting(NamedTuple):
    """What a betting function is told before the first p-value.

    `renewing` is true under CUSUM and Shiryaev-Roberts, which add fresh capital at every
    step, so that none need be held back for later. `goal` is the capital that raises an alarm
    under Ville's rule, so that none need be won beyond it.
    """

    measure: NonconformityMeasure
    likelihoods: tuple[Likelihood, ...] = ()
    renewing: bool = False
    goal: float = math.inf

    def before_and_after(self) -> tuple[Likelihood, Likelihood]:
        """The two likelihoods, or an error that asks for them."""
        if len(self.likelihoods) != 2:
            raise ConformalError("it needs likelihoods=(before, after), or --before and --after.")
        return self.likelihoods[0], self.likelihoods[1]

    def score(self, values: Floats) -> Floats:
        """The scores that the monitor would give to `values`."""
        return np.asarray(self.measure.score(Tracks(values, None, self.likelihoods), 0))


class BettingFunction(Component, ABC, kind="betting"):
    """A density on [0, 1] for each p-value, chosen from the earlier p-values alone."""

    __slots__ = ()

    def start(self, setting: Setting) -> State:
        """Optional: the first state, a dict of numeric arrays."""
        return {}

    @abstractmethod
    def bet(self, p_values: Floats, state: State) -> tuple[Floats, State]:
        """The natural log of each betting factor, and the next state. Leave `state` unchanged."""


class Forecaster(Component, ABC, kind="forecaster"):
    """The pattern of a stream that is not exchangeable. A monitor watches what it leaves.

    A forecast must not follow the latest values, or it would take a lasting step away with the
    pattern. How each value depends on those is for `persistence` to say.
    """

    __slots__ = ()

    def fit(self, series: Series) -> State:
        """Optional: the state, a dict of arrays, from which to forecast `series` from its start."""
        return {}

    @abstractmethod
    def forecast(self, values: Floats, steps: Ints, state: State) -> tuple[Floats, State]:
        """What the pattern adds to each value, or NaN if it cannot say yet, and the next state.

        A forecast may use earlier values alone. Leave `state` unchanged.
        """

    def residuals(self, values: Floats, steps: Ints, state: State) -> tuple[Floats, State]:
        """The values less their forecasts. Override it to pass over some values, with NaN."""
        forecasts, state = self.forecast(values, steps, state)
        return values - forecasts, state

    def persistence(self, gaps: Floats) -> Floats:
        """Optional: the weight of each moving average in a forecast of the next residual.

        `gaps` is (n, averages + 1): the averages before each residual, and then that residual.
        """
        return np.zeros(gaps.shape[1] - 1)

    def describe(self, state: State) -> str:
        """Optional: the pattern in a few words, such as "a cycle of 288 rows", or "" for none."""
        return ""

    def is_regular(self, state: State) -> bool:
        """Optional: whether it found a pattern that could pass for a run of changes."""
        return bool(self.describe(state))

    def interpret(self, change: Change, step: int, state: State) -> Change:
        """Optional: turn a change in the residuals, at `step`, into the change in the data."""
        return change


def learns(measure: NonconformityMeasure) -> bool:
    return type(measure).fit is not NonconformityMeasure.fit
