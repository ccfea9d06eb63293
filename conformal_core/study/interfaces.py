"""The kinds of plugin that only studies use, and what passes between them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.interfaces import Component, Likelihood
from conformal_core.streams.results import Alarm
from conformal_core.types import Bools, Floats, Ints


class Stream(NamedTuple):
    """One draw of a stream, and what is known to be true of it. Positions count rows from 0.

    Attributes:
        values: whatever `Monitor.run` takes.
        changes: the first row of each new regime.
        train: more rows from before any change.
        likelihoods: the laws before and after the first change, where those are known.
        labels: each row's label, for a measure that reads those.
        train_labels: the same for `train`.
        times: each row's time.
        annotations: in place of `changes`, those that each of several people marked.
        windows: in place of `changes`, the first and last row of each incident.
        ramp: over how many rows each change takes place, if it is gradual.
        is_exchangeable: whether it is so until the first change, so that a monitor's level holds.
    """

    values: Any
    changes: Sequence[int] = ()
    train: Any = None
    likelihoods: tuple[Likelihood, ...] = ()
    labels: Any = None
    train_labels: Any = None
    times: Any = None
    annotations: Sequence[Sequence[int]] | None = None
    windows: Sequence[tuple[int, int]] | None = None
    ramp: int = 0
    is_exchangeable: bool = True

    @property
    def quiet(self) -> int | None:
        """How many rows come before the first change. None for a stream that people labelled."""
        if self.annotations is not None or self.windows is not None:
            return None
        return self.changes[0] if len(self.changes) else len(self.values)


class TrackSet(NamedTuple):
    """One draw of tracks, in their order of arrival.

    Attributes:
        tracks: whatever `TrackClassifier.run` takes.
        labels: each one's true label, or None.
        likelihoods: by label, where a method need not learn them.
        train: how many of the first tracks are for training, if the data settles that.
    """

    tracks: Any
    labels: Any
    likelihoods: Mapping[Any, Any] | None = None
    train: int = 0


class Scenario(Component, ABC, kind="scenario"):
    """Where a study's data comes from. `caveat` is a sentence for the caption of its tables."""

    __slots__ = ()
    caveat: ClassVar[str] = ""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Stream | TrackSet:
        """The data for one seed, which must depend on `rng` alone."""


class Context(NamedTuple):
    """What a detector may know besides the values.

    Attributes:
        seed: for any random draws.
        train: rows from before any change, or None.
        likelihoods: the true laws before and after the change, or ().
    """

    seed: int = 0
    train: Any = None
    likelihoods: tuple[Likelihood, ...] = ()


class Detector(Component, ABC, kind="detector"):
    """A rival to `Monitor`. Set `is_offline` if it looks at a finished series."""

    __slots__ = ()
    is_offline: ClassVar[bool] = False

    @abstractmethod
    def detect(self, values: Any, context: Context) -> Iterable[int]:
        """The rows at which it raises an alarm, or if offline the first row of each new regime."""


class Predictor(Component, ABC, kind="predictor"):
    """A rival to `TrackClassifier`, which answers whole tracks and gets no feedback."""

    __slots__ = ()

    @abstractmethod
    def sets(self, train: Tracks, labels: Ints, tracks: Tracks, epsilon: float) -> Bools:
        """(tracks, labels): which labels each set holds. They count from 0. Use `train.seed`."""


class StreamOutcome(NamedTuple):
    """What one method made of one stream.

    Attributes:
        stream: the data, and the truth about it.
        alarms: the rows at which alarms were raised. None for an offline method.
        changes: the estimated changes. A detector's are its alarms.
        details: a monitor's own `Alarm` for each alarm, and None for a rival.
        notices: the rows of a monitor's `dependence` notices, which are not alarms.
        log10_capital: a monitor's after each row, with no restart.
        seconds: the time taken.
    """

    stream: Stream
    alarms: Ints | None
    changes: Ints
    details: list[Alarm] | None = None
    notices: Ints | None = None
    log10_capital: Floats | None = None
    seconds: float = 0.0


class TrackOutcome(NamedTuple):
    """What one method made of the tracks that count: those neither trained on nor skipped.

    Attributes:
        labels: the method's labels, in the order of the columns.
        sets: (tracks, labels), True where the label is in the set.
        truth: (tracks,), the column of the true label, or -1 if it has none.
        is_new: (tracks,), True for a label that training lacked.
        measurements: (tracks,), how many were used.
        lengths: (tracks,), how many there were.
        sprt_errors: (tracks,), where Wald's test alone errs. None without given likelihoods.
        drifts: how often a classifier found that the tracks had drifted.
        seconds: the time taken, with any training.
    """

    labels: list[Any]
    sets: Bools
    truth: Ints
    is_new: Bools
    measurements: Ints
    lengths: Ints
    sprt_errors: Bools | None = None
    drifts: int | None = None
    seconds: float = 0.0

    @property
    def sizes(self) -> Ints:
        """How many labels each set holds."""
        return np.asarray(self.sets.sum(axis=1))

    @property
    def errors(self) -> Bools:
        """True for each labelled track whose set misses its label."""
        return (self.truth >= 0) & ~self.sets[np.arange(len(self.sets)), self.truth]

    def by_class(self, values: Any) -> dict[Any, float]:
        """The mean of one value a track, for each true label that occurs."""
        present = np.unique(self.truth[self.truth >= 0]).tolist()
        return {self.labels[y]: float(np.mean(values[self.truth == y])) for y in present}


class Ratio(NamedTuple):
    """A figure that is pooled over runs as the sum of its totals, over the sum of its counts."""

    total: float
    events: float


Figure = float | Ratio | Mapping[Any, float] | None


class Metric(Component, ABC, kind="metric"):
    """A figure for one run.

    `jobs` holds "streams", "tracks" or both. `better` is "lower" or "higher" for a figure that
    ranks methods. `is_rate` prints it in percent. `average` is "mean" or "median", over seeds, and
    `overall` is "mean", "geometric" or "sum", over scenarios. `is_censored` says that a `Ratio`
    with no event is a lower bound.
    """

    __slots__ = ()
    jobs: ClassVar[tuple[str, ...]] = ("streams", "tracks")
    better: ClassVar[str | None] = None
    is_rate: ClassVar[bool] = False
    average: ClassVar[str] = "mean"
    overall: ClassVar[str] = "mean"
    is_censored: ClassVar[bool] = False

    @abstractmethod
    def of(self, outcome: Any) -> Figure:
        """A number, a `Ratio`, a dict by label with None for all, or None if it does not apply."""
