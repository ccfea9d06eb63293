from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

import conformal_core as cc


def _taxonomies(specs: Any) -> tuple[cc.Taxonomy, ...]:
    if not isinstance(specs, list | tuple) or not specs:
        raise cc.ConformalError("parts must be a list of taxonomies.")
    return tuple(cc.resolve(spec, "taxonomy") for spec in specs)


@attrs.frozen
class Combined(cc.Taxonomy):
    """One category for each combination of the parts' categories: `combined([label, group])`."""

    parts: tuple[cc.Taxonomy, ...] = attrs.field(converter=_taxonomies)

    @classmethod
    def example(cls) -> Self:
        return cls(["label", "length_band"])

    @property
    def needs_whole_track(self) -> bool:
        return any(part.needs_whole_track for part in self.parts)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.reads)

    def categories(self, tracks: cc.Tracks, labels: NDArray[Any] | None) -> NDArray[Any]:
        columns = [np.asarray(part.categories(tracks, labels)).tolist() for part in self.parts]
        return np.fromiter(zip(*columns, strict=True), object, len(tracks))
