import itertools
from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_core import study
from conformal_plugins.scenarios import fields
from conformal_plugins.scenarios.fields import MOST_VALUES


@attrs.frozen
class Cycle:
    period: float = cc.number(at_least=2)
    amplitude: float = cc.number(1.0)


def _cycle(table: Any) -> dict[str, float] | None:
    try:
        return None if table is None else attrs.asdict(Cycle(**table))
    except TypeError as error:
        cure = "cycle must be a table such as { period = 24, amplitude = 5 }."
        raise cc.ConformalError(cure) from error


@attrs.frozen
class SimulatedStream(study.Scenario):
    """Draws from `before`, and from row `change` on from `after`.

    With several `changes`, `after` lists a law for each, or is one law that takes turns with
    `before`. A change is gradual over `ramp` rows, in which the chance of the new law rises, or
    with `incremental` each quantile moves. `autocorrelation` joins the rows by a normal copula, and
    `cycle` adds a sine. `train` more rows come from `before`.
    """

    before: cc.Likelihood = attrs.field(converter=fields.law)
    length: int = cc.integer(at_least=2, at_most=MOST_VALUES)
    after: tuple[cc.Likelihood, ...] = fields.listed(fields.law)
    change: int | None = cc.integer(None, at_least=1)
    changes: tuple[int, ...] = fields.listed(fields.row)
    ramp: int = cc.integer(0, at_least=0)
    incremental: bool = cc.flag(False)
    autocorrelation: float = cc.number(0.0, above=-1, below=1)
    cycle: dict[str, float] | None = attrs.field(default=None, converter=_cycle)
    train: int = cc.integer(500, at_least=2, at_most=MOST_VALUES)

    def __attrs_post_init__(self) -> None:
        changes = fields.changes_of(self.change, self.changes, self.length)
        if bool(self.after) != bool(changes):
            raise cc.ConformalError("after and change go together.")
        if len(self.after) not in (1, len(changes)):
            raise cc.ConformalError("after must be one law, or one for each change.")
        if (self.ramp and not changes) or (self.incremental and not self.ramp):
            raise cc.ConformalError("incremental needs a ramp, and a ramp needs a change.")

    @classmethod
    def example(cls) -> Self:
        return cls("gaussian", 300, (fields.law("gaussian(2)"),), changes=(100, 200), ramp=20)

    def draw(self, rng: np.random.Generator) -> study.Stream:
        changes = fields.changes_of(self.change, self.changes, self.length)
        turns = (self.before, *self.after)
        laws = list(itertools.islice(itertools.cycle(turns), len(changes) + 1))
        values = self._rows(rng, laws, changes, self.length)
        train = self._rows(rng, laws, [], self.train)
        if self.cycle:
            phases = np.arange(self.length) / self.cycle["period"] + rng.random()
            values = (values.T + self.cycle["amplitude"] * np.sin(2 * np.pi * phases)).T
        is_exchangeable = not (self.cycle or self.autocorrelation)
        return study.Stream(
            values,
            changes,
            train,
            turns[:2] * bool(changes),
            ramp=self.ramp,
            is_exchangeable=is_exchangeable,
        )

    def _rows(
        self, rng: np.random.Generator, laws: list[cc.Likelihood], changes: list[int], length: int
    ) -> cc.Floats:
        from scipy.special import ndtr

        levels = None
        if self.autocorrelation or self.incremental:
            levels = ndtr(fields.autoregression(rng, self.autocorrelation, length))

        def sample(law: cc.Likelihood, start: int, stop: int) -> cc.Floats:
            try:
                if levels is None:
                    return law.sample(rng, stop - start)
                return law.quantile(levels[start:stop])
            except NotImplementedError as error:
                needed = "sample" if levels is None else "quantile"
                raise cc.ConformalError(f"each of its laws needs the method {needed}.") from error

        pieces = list(itertools.pairwise([0, *changes, length]))
        parts = [sample(law, *piece) for law, piece in zip(laws, pieces, strict=False)]
        values = np.concatenate(parts, dtype=np.float64)
        for earlier, (start, stop) in zip(laws, pieces[1:] if self.ramp else (), strict=False):
            stop = min(stop, start + self.ramp)
            old, share = sample(earlier, start, stop), np.arange(1, stop - start + 1) / self.ramp
            if not self.incremental:
                share[:] = rng.random(len(share)) < share
            values[start:stop] = (share * values[start:stop].T + (1 - share) * old.T).T
        return values
