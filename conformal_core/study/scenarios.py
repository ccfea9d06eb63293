"""Where a study's data comes from. A seed gives every method the same data."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.inference.draws import random_key
from conformal_core.interfaces import Likelihood
from conformal_core.plugin import parameters
from conformal_core.plugin.specs import resolve
from conformal_core.types import ConformalError, Floats, blame, unknown

MOST_VALUES = 10**8


class Stream(NamedTuple):
    values: Floats
    train: Floats | None


def _rng(seed: int) -> np.random.Generator:
    return np.random.default_rng(random_key(seed, "scenario"))


def _law(spec: Any) -> Any:
    return None if spec is None else resolve(spec, "likelihood")


def _laws(specs: Any) -> dict[Any, Likelihood]:
    if not isinstance(specs, dict):
        raise ConformalError(f"expected a table of a likelihood for each label, not {specs!r:.80}.")
    return {label: _law(spec) for label, spec in specs.items()}


@attrs.frozen
class Cycle:
    period: float = parameters.number(at_least=2)
    amplitude: float = parameters.number(1.0)


def _cycle(table: Any) -> Cycle | None:
    try:
        return None if table is None else Cycle(**table)
    except TypeError as error:
        raise ConformalError(
            "cycle must be a table such as { period = 24, amplitude = 5 }."
        ) from error


def _names(names: Any) -> list[str]:
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]


def _sample(law: Likelihood, rng: np.random.Generator, size: int) -> Floats:
    try:
        return law.sample(rng, size)
    except Exception as error:
        raise blame(law, error) from error


@attrs.frozen
class SimulatedStream:
    before: Likelihood = attrs.field(converter=_law)
    length: int = parameters.integer(at_least=2, at_most=MOST_VALUES)
    after: Likelihood | None = attrs.field(default=None, converter=_law)
    change: int | None = parameters.integer(None, at_least=1)
    train: int = parameters.integer(500, at_least=2, at_most=MOST_VALUES)
    cycle: Cycle | None = attrs.field(default=None, converter=_cycle)  # is added to the stream

    def __attrs_post_init__(self) -> None:
        if (self.after is None) != (self.change is None):
            raise ConformalError("after and change go together.")
        if (self.change or 0) >= self.length:
            raise ConformalError(f"change ({self.change}) must be below length ({self.length}).")

    @property
    def likelihoods(self) -> tuple[Likelihood, ...]:
        return () if self.after is None else (self.before, self.after)

    def draw(self, seed: int) -> Stream:
        rng, change = _rng(seed), self.change or self.length
        parts = [_sample(self.before, rng, change)]
        parts += [_sample(self.after, rng, self.length - change)] if self.after else []
        values, train = np.concatenate(parts), _sample(self.before, rng, self.train)
        if self.cycle:
            phases = np.arange(self.length) / self.cycle.period + rng.random()
            values = (values.T + self.cycle.amplitude * np.sin(2 * np.pi * phases)).T
        return Stream(values, train)


@attrs.frozen
class StreamFile:
    """The seed changes only the breaking of ties."""

    file: Path
    column: list[str] = attrs.field(converter=_names)
    change: int | None = parameters.integer(None, at_least=1)
    before: Likelihood | None = attrs.field(default=None, converter=_law)
    after: Likelihood | None = attrs.field(default=None, converter=_law)
    train: int = parameters.integer(0, at_least=0)  # the first rows, set apart

    def __attrs_post_init__(self) -> None:
        for key, row in ("change", self.change or 0), ("train", self.train):
            if row >= len(self.data):
                raise ConformalError(
                    f"{key} ({row}) must be below the file's {len(self.data)} rows."
                )
        if self.change and self.change <= self.train:
            raise ConformalError("change must come after the rows that train sets apart.")

    @property
    def likelihoods(self) -> tuple[Likelihood, ...]:
        return tuple(law for law in (self.before, self.after) if law)

    @functools.cached_property
    def data(self) -> Floats:
        from conformal_core.files.table import read_numbers

        return read_numbers(self.file, self.column)

    def draw(self, seed: int) -> Stream:
        return Stream(self.data[self.train :], self.data[: self.train] if self.train else None)


@attrs.frozen
class SimulatedTracks:
    """Labels are equally likely. A track of a label in `outliers` may follow that law instead."""

    likelihoods: dict[Any, Likelihood] = attrs.field(converter=_laws)
    tracks: int = parameters.integer(at_least=1)
    length: int = parameters.integer(30, at_least=1)
    outliers: dict[Any, Likelihood] = attrs.field(factory=dict, converter=_laws)
    outlier_rate: float = parameters.number(0.0, at_least=0, at_most=1)
    skip: int = parameters.integer(0, at_least=0)

    def __attrs_post_init__(self) -> None:
        for label in self.outliers.keys() - self.likelihoods.keys():
            raise unknown("label in outliers", label, self.likelihoods)
        if self.tracks * self.length > MOST_VALUES or self.skip >= self.tracks:
            raise ConformalError(
                f"tracks must exceed skip, and tracks · length is at most {MOST_VALUES:,}."
            )

    def draw(self, seed: int) -> tuple[Tracks, list[Any]]:
        rng, labels = _rng(seed), list(self.likelihoods)
        truth = rng.integers(len(labels), size=self.tracks)
        is_odd = rng.random(self.tracks) < self.outlier_rate
        rows, parts = [], []
        for number, (label, usual) in enumerate(self.likelihoods.items()):
            for law, chosen in (usual, ~is_odd), (self.outliers.get(label, usual), is_odd):
                rows.append(np.flatnonzero((chosen & (truth == number)).repeat(self.length)))
                parts.append(_sample(law, rng, len(rows[-1])))
        values = np.concatenate(parts)
        values[np.concatenate(rows)] = values.copy()
        return Tracks(values, np.arange(self.tracks + 1) * self.length), [labels[n] for n in truth]


@attrs.frozen
class TrackFile:
    """Each seed shuffles the tracks. Give `llr`, or `column` and `likelihoods`."""

    file: Path
    track: str
    label: str = "label"
    llr: str | None = None
    column: list[str] = attrs.field(factory=list, converter=_names)
    given: dict[Any, Likelihood] = attrs.field(factory=dict, converter=_laws, alias="likelihoods")
    skip: int = parameters.integer(0, at_least=0)

    def __attrs_post_init__(self) -> None:
        if bool(self.llr) == bool(self.column) or bool(self.column) != bool(self.given):
            raise ConformalError("give llr alone, or column and likelihoods.")
        if self.skip >= len(self.data[0]):
            raise ConformalError(f"skip must be below the file's {len(self.data[0])} tracks.")

    @property
    def likelihoods(self) -> dict[Any, Likelihood]:
        from conformal_core.files.tracks import by_value, ready_ratios

        return self.given or _laws(ready_ratios(by_value(set(self.data[1]) - {None})))

    @functools.cached_property
    def data(self) -> tuple[Tracks, list[Any]]:
        from conformal_core.files.table import Options
        from conformal_core.files.tracks import as_tracks, open_tracks, read_rows

        roles, columns = (
            {"track 0": str(self.track), "label": str(self.label)},
            self.column or [str(self.llr)],
        )
        rows, _ = read_rows(open_tracks(self.file, roles, columns, Options()), roles, columns)
        return as_tracks(rows)[:2]

    def draw(self, seed: int) -> tuple[Tracks, list[Any]]:
        tracks, labels = self.data
        order = _rng(seed).permutation(len(tracks))
        return tracks.select(order), [labels[number] for number in order]


Streams = SimulatedStream | StreamFile
Scenario = Streams | SimulatedTracks | TrackFile
