"""A batch's rates by class, with intervals, beside those of Wald's test alone."""

import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.plugin import specs
from conformal_core.tracks.scoring import evidence_of
from conformal_core.types import Bools, Ints

if TYPE_CHECKING:
    from conformal_core.tracks.results import TrackResult

AT_ONCE = 2**16  # measurements, so that their running ratios stay in the cache


class Rate(NamedTuple):
    """A share of tracks, with Wilson's 95% interval. Both are None if there are no tracks."""

    rate: float | None
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, events: Bools, z: float = 1.96) -> "Rate":
        if not (trials := len(events)):
            return cls(None, None)
        count = int(events.sum())
        centre = count + z * z / 2
        reach = z * math.sqrt(count * (trials - count) / trials + z * z / 4)
        low, high = ((centre + side) / (trials + z * z) for side in (-reach, reach))
        return cls(count / trials, (max(low, 0.0), min(high, 1.0)))


class ClassSummary(NamedTuple):
    """How the tracks with one true label were answered."""

    tracks: int
    sprt_error: Rate
    error: Rate
    multi_label: Rate
    empty: Rate


def wald_test(measure: NonconformityMeasure) -> Any:
    """Wald's test, with the measure's own error rates if it has any."""
    given = specs.parameters_of(measure)
    rates = {name: given[name] for name in ("alpha", "beta") if name in given}
    return specs.component("conformal_core.s_tau", **rates if len(rates) == 2 else {})


def sprt_errors(measure: NonconformityMeasure, tracks: Tracks, truth: Ints) -> Bools:
    """Where Wald's test alone decides wrongly."""
    test, is_wrong = wald_test(measure), np.zeros(len(tracks), bool)
    starts = np.flatnonzero(np.diff(tracks.offsets[:-1] // AT_ONCE, prepend=-1)).tolist()
    for start, stop in itertools.pairwise([*starts, len(tracks)]):
        own = evidence_of(test, tracks.part(start, stop)).own(truth[start:stop])
        is_wrong[start:stop] = (own.truth >= 0) & own.decided & (own.final > 0)
    return is_wrong


def by_class(result: "TrackResult", start: int) -> dict[Any, ClassSummary]:
    wrong, sizes = sprt_errors(result.standing.measure, result.tracks, result.truth), result.sizes
    events, found = (wrong, result.errors, sizes > 1, sizes == 0), {}
    for column, label in enumerate(result.labels):
        own = result.truth == column
        own[:start] = False
        found[label] = ClassSummary(int(own.sum()), *(Rate.of(event[own]) for event in events))
    return found


def document(result: "TrackResult") -> dict[str, Any]:
    def mean(values: Any) -> float | None:
        return float(values.mean()) if len(values) else None

    def words(category: Any) -> str:
        return " / ".join(map(str, category)) if isinstance(category, tuple) else str(category)

    classes, sizes, standing = result.by_class(), result.sizes, result.standing
    singles = (result.sets & (sizes == 1)[:, None]).sum(axis=0).tolist()
    answers = {f'only "{label}"': n for label, n in zip(result.labels, singles, strict=True)}
    answers |= {"multi-label": int((sizes > 1).sum()), "empty": int((sizes == 0).sum())}
    test, limits = wald_test(standing.measure), zip("ab", standing.thresholds or (), strict=False)
    return {
        "tracks": len(result),
        "error": {label: own.error.rate for label, own in classes.items()},
        "multi_label": mean(sizes > 1),
        "empty": mean(sizes == 0),
        "measurements": mean(result.measurements),
        "answers": answers,
        "set_size": mean(sizes),
        "overall_error": mean(result.errors[result.truth >= 0]),
        "track_length": mean(result.tracks.lengths),
        "undecided": int((~result.decided).sum()),
        "sprt_error": {label: own.sprt_error.rate for label, own in classes.items()},
        "sprt_promise": [test.alpha, test.beta],
        "classes": {
            label: {k: v._asdict() if isinstance(v, Rate) else v for k, v in own._asdict().items()}
            for label, own in classes.items()
        },
        "thresholds": {name: limit if math.isfinite(limit) else None for name, limit in limits},
        "guarantee": None if result.withheld else standing.config.epsilon,
        "drifts": [alarm.change for alarm in result.alarms],
        "caveats": result.caveats,
        "needed": {words(category): count for category, count in standing.needed.items()},
        "settings": result.settings,
        "skipped": result.skipped,
    }
