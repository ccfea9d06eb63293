"""The batch of tracks that measures and taxonomies receive."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from conformal_core.compiled import helper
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
    """

    feature_names: tuple[Any, ...] | None = None
    seed = 0
    _log_densities: Floats | None = None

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
        if self._log_densities is None:
            self._log_densities = _relative_log_densities(self.likelihoods, self.values)
        return self._log_densities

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
        return _best_other(list(self.log_densities), label)

    def running_log_ratio(self, label: int) -> Floats:
        """(m,): the same for the track so far. With two labels, S for label 0 and -S for 1."""
        return _best_other([self.accumulate(row) for row in self.log_densities], label)

    def total_log_ratio(self, label: int) -> Floats:
        """(tracks,): the same for each whole track."""
        return _best_other([self.total(row) for row in self.log_densities], label)

    def select(self, chosen: Ints, most: int | None = None) -> "Tracks":
        """The chosen tracks, each cut to at most `most` measurements."""
        lengths = self.lengths[chosen] if most is None else np.minimum(self.lengths[chosen], most)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.repeat(self.offsets[chosen] - offsets[:-1], lengths) + np.arange(offsets[-1])
        labels, groups = (None if x is None else x[chosen] for x in (self.labels, self.groups))
        return Tracks(self.values[rows], offsets, self.likelihoods, labels, groups)

    def head(self, most: int) -> "Tracks":
        """Every track, cut to at most `most` measurements."""
        if self.lengths.max(initial=0) <= most:
            return self
        return self.select(np.arange(len(self)), most)


def width_of(values: Floats) -> int:
    """How many numbers make up each measurement."""
    return 1 if values.ndim == 1 else values.shape[1]


def _best_other(rows: list[Floats], label: int) -> Floats:
    own = rows.pop(label)
    return (rows[0] if len(rows) == 1 else np.max(rows, axis=0)) - own


def _relative_log_densities(likelihoods: tuple[Any, ...], values: Floats) -> Floats:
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
    _subtract_largest(table)
    return table


@helper
def _subtract_largest(table: Floats) -> None:
    for i in range(table.shape[1]):
        largest = -np.inf
        for label in range(table.shape[0]):
            largest = max(largest, table[label, i])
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
