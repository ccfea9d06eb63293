"""A taxonomy's categories as small integers, in the order in which they first came."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conformal_core.data.batch import Tracks
from conformal_core.interfaces import Taxonomy
from conformal_core.types import ConformalError, Ints, blame

FEW = 32


class Categories(NamedTuple):
    """`codes` is shared and only grows. Entries past `size` are left from abandoned work."""

    codes: dict[Any, int]
    size: int

    @classmethod
    def of(cls, names: Any = ()) -> "Categories":
        codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
        return cls(codes, len(codes))

    @property
    def names(self) -> list[Any]:
        return list(itertools.islice(self.codes, self.size))

    def assign(
        self, taxonomy: Taxonomy, tracks: Tracks, labels: NDArray[Any] | None
    ) -> tuple["Categories", Ints]:
        """These categories with any new ones, and each track's code."""
        codes = self.codes
        while len(codes) > self.size:
            codes.popitem()
        try:
            found = np.asarray(taxonomy.categories(tracks, labels))
            if found.ndim != 1 or len(found) != len(tracks):
                raise ConformalError(f"it returned shape {found.shape}, not ({len(tracks)},).")
            runs = None
            if len(found) > FEW:  # each run of equals is looked up once
                runs = np.flatnonzero(np.append(True, found[1:] != found[:-1]))
            listed = (found if runs is None else found[runs]).tolist()
            for category in dict.fromkeys(listed):
                if category != category:
                    raise ConformalError("it returned NaN as a category.")
                codes.setdefault(category, len(codes))
        except Exception as error:
            raise blame(taxonomy, error) from error
        own = np.fromiter(map(codes.__getitem__, listed), np.int64, len(listed))
        known = self if len(codes) == self.size else Categories(codes, len(codes))
        return known, own if runs is None else own.repeat(np.diff(runs, append=len(found)))
