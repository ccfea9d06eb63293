"""The batch of tracks that measures and taxonomies receive."""

import functools
from collections.abc import Callable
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
    """

    feature_names: tuple[Any, ...] | None = None
    seed = 0
    numbers: Ints | None = None  # each track's, which with `key` selects its draw
    key = 0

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
        return self._densities[0]

    @property
    def best_log_densities(self) -> Floats:
        """(m,): each measurement's largest log density. A low one fits no label."""
        return self._densities[1]

    @functools.cached_property
    def _densities(self) -> tuple[Floats, Floats]:
        table, largest = _log_densities(self.likelihoods, self.values), np.empty(len(self.values))
        if self.likelihoods[0].is_cumulative:
            starts, table = self.offsets[:-1], table.clip(min=IMPOSSIBLE)
            firsts, table = table[:, starts], np.diff(table, prepend=0.0)
            table[:, starts] = firsts
        _subtract_largest(table, largest)
        return table, largest

    @functools.cached_property
    def shared(self) -> dict[Any, Any]:
        return {}

    @property
    def draws(self) -> Floats:
        """(tracks,): a uniform draw for each, which the seed and its place in the stream select."""
        return uniforms(self.key, np.arange(len(self)) if self.numbers is None else self.numbers)

    def accumulate(self, terms: Floats) -> Floats:
        """(m,) -> (m,): running sums that start again at each track."""
        sums = np.array(checked(terms, len(self.values)))
        _accumulate(sums, self.offsets)
        return sums

    def total(self, terms: Floats) -> Floats:
        """(m,) -> (tracks,): each track's sum."""
        return terms if self._offsets is None else self.accumulate(terms)[self._offsets[1:] - 1]

    def log_ratio(self, label: int) -> Floats:
        """(m,): each measurement's log-likelihood ratio of its best other label to `label`."""
        return self._against("each", lambda row: row, label)

    def running_log_ratio(self, label: int) -> Floats:
        """(m,): the same for the track so far. With two labels, S for label 0 and -S for 1."""
        return self._against("running", self.accumulate, label)

    def total_log_ratio(self, label: int) -> Floats:
        """(tracks,): the same for each whole track."""
        return self._against("total", self.total, label)

    def _against(self, name: str, summed: Callable[[Floats], Floats], label: int) -> Floats:
        if name not in self.shared:  # the two largest serve every label
            table = np.array([summed(row) for row in self.log_densities])
            self.shared[name] = table, *(np.sort(table, axis=0)[-2:] if len(table) > 2 else table)
        table, second, first = self.shared[name]
        if len(table) == 2:
            return np.asarray(table[1 - label] - table[label])
        return np.asarray(np.where(table[label] == first, second, first) - table[label])

    def select(self, chosen: Ints, most: int | None = None) -> "Tracks":
        """The chosen tracks, each cut to at most `most` measurements."""
        lengths = self.lengths[chosen] if most is None else np.minimum(self.lengths[chosen], most)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.repeat(self.offsets[chosen] - offsets[:-1], lengths) + np.arange(offsets[-1])
        labels, groups = (None if x is None else x[chosen] for x in (self.labels, self.groups))
        selected = Tracks(self.values[rows], offsets, self.likelihoods, labels, groups)
        selected.numbers = chosen if self.numbers is None else self.numbers[chosen]
        selected.key, selected.seed, selected.feature_names = (
            self.key,
            self.seed,
            self.feature_names,
        )
        return selected

    def head(self, most: int) -> "Tracks":
        """Every track, cut to at most `most` measurements."""
        if self.lengths.max(initial=0) <= most:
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
        alike = all(type(other) is type(current) for other in likelihoods)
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
    for i in range(table.shape[1]):
        largest = -np.inf
        for label in range(table.shape[0]):
            largest = max(largest, table[label, i])
        best[i] = max(largest, IMPOSSIBLE)
        for label in range(table.shape[0]):
            here = table[label, i]
            table[label, i] = 0.0 if here == largest else max(here - largest, IMPOSSIBLE)


@helper
def _accumulate(terms: Floats, offsets: Ints) -> None:
    for track in range(len(offsets) - 1):
        total = 0.0
        for i in range(offsets[track], offsets[track + 1]):
            total += terms[i]
            terms[i] = total
