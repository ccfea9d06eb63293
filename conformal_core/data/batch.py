"""The batch of tracks that measures and taxonomies receive."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformal_core.compiled import helper
from conformal_core.inference.draws import uniforms
from conformal_core.types import ConformalError, Floats, Ints, blame, checked

IMPOSSIBLE = -1e9  # stands in for the log of zero, so that sums and differences stay defined


class Tracks:
    """Tracks laid end to end. In a stream each observation is a track of length one.

    Attributes:
        values: (m,) or (m, features), the measurements of all the tracks.
        likelihoods: one for each label, or (before, after) in a stream.
        labels: in a stream or in training, each one's label or response as given, or None.
        groups: each track's group, or None.
        feature_names: in training, the features' names, or None.
        seed: in training, the seed for any random draws.
        shared: a dict for work that a measure's calls on this batch have in common.
        earlier: how many measurements came before these, for a measure that `resumes` a live track.
    """

    feature_names: tuple[Any, ...] | None = None
    seed = 0
    numbers: Ints | None = None  # each track's, which with `key` selects its draw
    key = 0
    earlier = 0
    kept: Mapping[Any, Floats] = MappingProxyType({})  # the `memory` that those measurements left
    is_open = False  # whether more may follow

    def __init__(
        self,
        values: Floats,
        offsets: Ints | None = None,
        likelihoods: tuple[Any, ...] = (),
        labels: NDArray[Any] | None = None,
        groups: NDArray[Any] | None = None,
    ) -> None:
        self.values = values
        self.likelihoods = likelihoods
        self.labels = labels
        self.groups = groups
        self._offsets = offsets
        self.shared: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.values) if self._offsets is None else len(self._offsets) - 1

    @property
    def offsets(self) -> Ints:
        """(tracks + 1,): track i is `values[offsets[i]:offsets[i + 1]]`."""
        return np.arange(len(self.values) + 1) if self._offsets is None else self._offsets

    @property
    def lengths(self) -> Ints:
        """(tracks,): the number of measurements in each."""
        offsets = self.offsets
        return offsets[1:] - offsets[:-1]

    @property
    def log_densities(self) -> Floats:
        """(labels, m), less each measurement's largest, so that all are finite."""
        return self._densities()[0]

    @property
    def best_log_densities(self) -> Floats:
        """(m,): each measurement's largest log density. A low one fits no label."""
        return self._densities()[1]

    def _densities(self) -> tuple[Floats, Floats]:
        if "densities" not in self.shared:
            table = _log_densities(self.likelihoods, self.values)
            if self.likelihoods[0].is_cumulative:
                _differences(table, self.offsets, self.memory("densities", len(table)))
            _subtract_largest(table, largest := np.empty(len(self.values)))
            self.shared["densities"] = table, largest
        found: tuple[Floats, Floats] = self.shared["densities"]
        return found

    def memory(self, name: Any, width: int) -> Floats:
        """(tracks, width): running figures to update in place, for a measure that `resumes`.

        They start as zeros, or as the track's earlier measurements left them under this name.
        """
        memory = self.kept[name].copy() if self.earlier else np.zeros((len(self), width))
        if self.is_open:
            self.shared.setdefault("memory", {})[name] = memory
        return memory

    @property
    def draws(self) -> Floats:
        """(tracks,): a uniform draw for each, which the seed and its place in the stream select."""
        return uniforms(self.key, np.arange(len(self)) if self.numbers is None else self.numbers)

    def accumulate(self, terms: Floats) -> Floats:
        """(m,) -> (m,): running sums that start again at each track."""
        if self.earlier:
            raise ConformalError("a measure that resumes must keep its sums in tracks.memory.")
        sums = np.array(checked(terms, len(self.values)))
        _accumulate(sums[None], self.offsets, np.zeros((len(self), 1)))
        return sums

    def total(self, terms: Floats) -> Floats:
        """(m,) -> (tracks,): each track's sum."""
        return terms if self._offsets is None else self.accumulate(terms)[self._offsets[1:] - 1]

    def log_ratio(self, label: int) -> Floats:
        """(m,): each measurement's log-likelihood ratio of its best other label to `label`."""
        return self._ratios(False, label).copy()

    def running_log_ratio(self, label: int) -> Floats:
        """(m,): the same for the track so far. With two labels, S for label 0 and -S for 1."""
        return self._ratios(True, label).copy()

    def total_log_ratio(self, label: int) -> Floats:
        """(tracks,): the same for each whole track."""
        if self._offsets is None:
            return self.log_ratio(label)
        return self._ratios(True, label)[self._offsets[1:] - 1]

    def _ratios(self, is_running: bool, label: int) -> Floats:
        if (table := self.shared.get(key := ("ratios", is_running))) is None:
            table = self.log_densities.copy()
            if is_running:
                _accumulate(table, self.offsets, self.memory(key, len(table)))
            _against_best_other(table, np.empty((2, table.shape[1])))
            self.shared[key] = table
        row: Floats = table[label]
        return row

    def select(self, chosen: Ints, most: int | None = None) -> "Tracks":
        """The chosen tracks, each cut to at most `most` measurements."""
        lengths = self.lengths[chosen] if most is None else np.minimum(self.lengths[chosen], most)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.repeat(self.offsets[chosen] - offsets[:-1], lengths) + np.arange(offsets[-1])
        labels, groups = (None if x is None else x[chosen] for x in (self.labels, self.groups))
        selected = Tracks(self.values[rows], offsets, self.likelihoods, labels, groups)
        return self._passed_to(selected, chosen if self.numbers is None else self.numbers[chosen])

    def part(self, start: int, stop: int) -> "Tracks":
        """The tracks from `start` up to `stop`, without a copy."""
        offsets, rows = self.offsets[start : stop + 1], slice(start, stop)
        labels, groups = (None if x is None else x[rows] for x in (self.labels, self.groups))
        values = self.values[offsets[0] : offsets[-1]]
        part = Tracks(values, offsets - offsets[0], self.likelihoods, labels, groups)
        return self._passed_to(
            part, np.arange(start, stop) if self.numbers is None else self.numbers[rows]
        )

    def _passed_to(self, other: "Tracks", numbers: Ints) -> "Tracks":
        other.numbers, other.key, other.seed = numbers, self.key, self.seed
        other.feature_names = self.feature_names
        return other

    def head(self, most: int) -> "Tracks":
        """Every track, cut to at most `most` measurements."""
        if len(self.values) <= most or self.lengths.max(initial=0) <= most:
            return self
        return self.select(np.arange(len(self)), most)


def width_of(values: Floats) -> int:
    """How many numbers make up each measurement."""
    return 1 if values.ndim == 1 else values.shape[1]


def _log_densities(likelihoods: tuple[Any, ...], values: Floats) -> Floats:
    if len(likelihoods) < 2:
        raise ConformalError("it needs likelihoods=(before, after), or --before and --after.")
    width = width_of(values)
    table = np.empty((len(likelihoods), len(values)))
    current = likelihoods[0]
    try:
        for current in likelihoods:
            if current.features not in (None, width):
                raise ConformalError(f"it takes {current.features} features, not {width}.")
        alike = len(set(map(type, likelihoods))) == 1
        with np.errstate(divide="ignore", over="ignore"):
            rows = type(current).log_densities(likelihoods, values) if alike else None
            for label, current in enumerate(likelihoods):
                row = current.log_density(values) if rows is None else rows[label]
                table[label] = checked(row, len(values))
    except Exception as error:
        raise blame(current, error) from error
    return table


@helper
def _subtract_largest(table: Floats, best: Floats) -> None:
    best[:] = -np.inf
    for row in table:
        for i in range(len(best)):
            best[i] = max(best[i], row[i])
    for row in table:
        for i in range(len(best)):
            row[i] = 0.0 if row[i] == best[i] else max(row[i] - best[i], IMPOSSIBLE)
    for i in range(len(best)):
        best[i] = max(best[i], IMPOSSIBLE)


@helper
def _against_best_other(table: Floats, tops: Floats) -> None:
    """The two largest in each column serve every label."""
    first, second = tops[0], tops[1]
    first[:] = second[:] = -np.inf
    for row in table:
        for i in range(len(row)):
            first[i], second[i] = max(first[i], row[i]), max(second[i], min(first[i], row[i]))
    for row in table:
        for i in range(len(row)):
            row[i] = (second[i] if row[i] == first[i] else first[i]) - row[i]


@helper
def _accumulate(table: Floats, offsets: Ints, totals: Floats) -> None:
    for number, row in enumerate(table):
        for track in range(len(offsets) - 1):
            total, terms = totals[track, number], row[offsets[track] : offsets[track + 1]]
            for i in range(len(terms)):
                terms[i] = total = total + terms[i]
            totals[track, number] = total


@helper
def _differences(table: Floats, offsets: Ints, lasts: Floats) -> None:
    for number, row in enumerate(table):
        for track in range(len(offsets) - 1):
            for i in range(offsets[track], offsets[track + 1]):
                here = max(row[i], IMPOSSIBLE)
                row[i], lasts[track, number] = here - lasts[track, number], here
