"""A classifier's settings."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs

from conformal_core.data.inputs import check_accepts, plain
from conformal_core.plugin.parameters import as_number, flag, integer, number, seed
from conformal_core.plugin.settings import Settings, built_in_taxonomy, choice, plugin, setting
from conformal_core.plugin.specs import resolve
from conformal_core.tracks.calibration import P_VALUES
from conformal_core.tracks.labelling import POLICIES
from conformal_core.types import ConformalError

EPSILON = 0.05


def ordered(labels: Iterable[Any]) -> list[Any]:
    """Labels in sort order, or as given if they cannot be compared."""
    listed = [plain(label) for label in labels]
    try:
        return sorted(listed)
    except TypeError:
        return listed


def _by_label(likelihoods: Any) -> dict[Any, Any]:
    if not isinstance(likelihoods, Mapping) or len(likelihoods) < 2 or None in likelihoods:
        raise ConformalError("likelihoods must map at least two labels to their likelihoods.")
    return {label: resolve(likelihoods[label], "likelihood") for label in ordered(likelihoods)}


@attrs.define(eq=False)
class ClassifierSettings(Settings):
    likelihoods: Any = setting(
        attrs.field(converter=_by_label),
        "For each label, the law of one measurement.",
        positional=True,
    )
    measure: Any = setting(
        plugin(None, "measure"),
        "How a track is scored: adaptive, or prefixes for training on raw features.",
        str,
        positional=True,
    )
    taxonomy: Any = setting(
        plugin(None, "taxonomy"),
        "The categories within which the error is bounded: by default labels, and any groups.",
        str,
        positional=True,
    )
    epsilon: Any = setting(
        attrs.field(default=EPSILON),
        "The error rate allowed; one number, or one for each label.",
        positional=True,
    )
    seed: int = setting(seed(), "Selects all random draws.", int, positional=True)
    p_value: str = setting(
        choice("finite", P_VALUES),
        "finite, which is (1 + count) / (1 + n); smoothed; or paper, which is count / n.",
        str,
    )
    labelling: str = setting(
        choice("auto", POLICIES),
        "How tracks get labels: blind to their answer, by_answer alone, or auto, safe for both.",
        str,
    )
    audit: float = setting(
        number(0.0, at_least=0, at_most=1),
        "The share of tracks to pick at random for labelling.",
        float,
    )
    max_pending: int = setting(
        integer(100_000, at_least=0),
        "The most tracks that may await feedback. Past it the oldest is forgotten.",
        int,
    )
    skip_missing: bool = setting(
        flag(False), "Leave out rows with a missing value, and count them.", bool, fixed=False
    )

    def __attrs_post_init__(self) -> None:
        self.measure = self.measure or resolve("conformal_core.adaptive", "measure")
        check_accepts(self.measure, "tracks")
        labels, given = list(self.likelihoods), self.epsilon
        rates = given if isinstance(given, Mapping) else dict.fromkeys(labels, given)
        if set(rates) != set(labels):
            raise ConformalError(f"epsilon must have a rate for each of {labels}, and no more.")
        self.epsilon = {y: as_number("epsilon", rates[y], above=1e-9, below=1) for y in labels}

    def for_input(self, has_labels: bool = True, has_groups: bool = False) -> Self:
        """These settings, with the default taxonomy settled."""
        if self.taxonomy is not None:
            return self
        return attrs.evolve(self, taxonomy=built_in_taxonomy(["label", *["group"] * has_groups]))
