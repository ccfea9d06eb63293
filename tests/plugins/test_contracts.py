"""Every built-in passes every check, and each check catches a plugin made to fail it."""

import attrs
import numpy as np
import pytest

import conformal_core as cc
from conformal_core import checks
from conformal_core.plugin.registry import registry

test_built_in = checks.as_test(
    *(e.plugin for e in registry().entries.values() if e.package == "conformal_core")
)


def betting(function):
    return type(
        "Faulty",
        (cc.BettingFunction,),
        {"bet": lambda _, p, state: function(p, state), "start": lambda *_: {"n": np.zeros(1)}},
    )


def measure(function, **attributes):
    return type(
        "Faulty", (cc.NonconformityMeasure,), {"score": lambda _, t, y: function(t), **attributes}
    )


def taxonomy(function):
    return type(
        "Faulty", (cc.Taxonomy,), {"categories": lambda _, tracks, labels: function(tracks)}
    )


def likelihood(function, **attributes):
    return type("Faulty", (cc.Likelihood,), {"log_density": lambda _, x: function(x), **attributes})


def forecaster(function):
    return type("Faulty", (cc.Forecaster,), {"forecast": lambda _, x, steps, s: (function(x), s)})


def tilt(p, slope):
    return np.log1p(slope * (p - 0.5))


def firsts(tracks):
    return tracks.values[tracks.offsets[:-1]]


@attrs.frozen
class Hoarder(cc.BettingFunction):
    """Counts its steps on itself, where no saved state can see them."""

    steps: list = attrs.field(factory=list, init=False)

    def bet(self, p_values, state):
        self.steps.extend(p_values)
        return tilt(p_values, len(self.steps) / 1e6), state


class Hindsight(cc.AnytimeMeasure):
    horizon = 50

    def evidence(self, tracks, label):
        return tracks.total(tracks.values).repeat(tracks.lengths)


class Forgetful(cc.FullMeasure):
    def score(self, tracks, label):
        return np.abs(tracks.values - tracks.values[-20:].mean(axis=0)).sum(axis=1)


class Stale(cc.FullMeasure):
    def score(self, tracks, label):
        return np.abs(tracks.values - tracks.values.mean(axis=0)).sum(axis=1)

    def rescore(self, tracks, state):
        scores, known = self.score(tracks, 0), state.get("scores", [])
        scores[: len(known)] = known
        return scores, {"scores": scores}


class Amnesiac(cc.AnytimeMeasure):
    resumes = True

    def evidence(self, tracks, label):
        return (
            tracks.log_ratio(label)
            + np.arange(len(tracks.values))
            - tracks.offsets[:-1].repeat(tracks.lengths)
        )


def whole_track(tracks):
    return cc.Scores(tracks.total(tracks.values), tracks.lengths, tracks.lengths > 0)


FAULTY = [
    ("does_not_peek", betting(lambda p, s: (tilt(p, np.roll(p, -1) - 0.5), s))),
    ("integrates_to_one", betting(lambda p, s: (tilt(p, np.sign(p - 0.5) / 10), s))),
    ("integrates_to_one", betting(lambda p, s: (np.full(len(p), 0.005), s))),
    ("integrates_to_one", betting(lambda p, s: (1.5 - p, s))),
    ("is_never_zero", betting(lambda p, s: (np.where(p < 0.5, np.log(2), -np.inf), s))),
    ("ignores_chunking", betting(lambda p, s: (tilt(p, np.arange(len(p)) / 1000), s))),
    ("leaves_its_inputs_alone", betting(lambda p, s: (s["n"].fill(1) or 0 * p, s))),
    ("survives_saving", betting(lambda p, s: (0 * p, s | {"seen": {1, 2}}))),
    ("survives_saving", Hoarder),
    ("ignores_its_batch", measure(lambda t: firsts(t) - firsts(t).mean())),
    ("ignores_its_batch", measure(lambda t: np.cumsum(firsts(t)))),
    ("leaves_its_inputs_alone", measure(lambda t: t.values.fill(0) or firsts(t))),
    ("does_not_peek", measure(whole_track, accepts=("tracks",), stops_early=True)),
    ("does_not_peek", Hindsight),
    ("resumes_where_it_left_off", Amnesiac),
    ("is_symmetric", Forgetful),
    ("rescores_as_it_scores", Stale),
    ("ignores_its_batch", taxonomy(lambda t: firsts(t) > np.median(firsts(t)))),
    ("says_if_it_needs_whole_tracks", taxonomy(lambda t: t.lengths > 5)),
    ("does_not_peek", forecaster(lambda x: x / 2)),
    ("ignores_chunking", forecaster(lambda x: np.append(0, x[:-1]))),
    ("leaves_its_inputs_alone", forecaster(lambda x: x.fill(0) or x)),
    ("copes_with_little", forecaster(lambda x: np.full(len(x), np.inf if len(x) < 3 else 0))),
    ("is_defined_everywhere", likelihood(lambda x: np.where(x > 0, -x, np.nan))),
    ("ignores_its_batch", likelihood(lambda x: -((x - x.mean()) ** 2))),
    (
        "agrees_with_its_sampler",
        likelihood(
            cc.resolve("gaussian").log_density, sample=lambda _, rng, n: rng.normal(0, 1.15, n)
        ),
    ),
    (
        "agrees_with_its_sampler",
        likelihood(
            cc.resolve("poisson(2)").log_density, sample=lambda _, rng, n: rng.poisson(2.2, n) * 1.0
        ),
    ),
]


@pytest.mark.parametrize(("name", "plugin"), FAULTY)
def test_a_faulty_plugin_is_caught(monkeypatch, name, plugin):
    monkeypatch.setattr(registry(), "entries", dict(registry().entries))
    fault = checks.check(cc.register(plugin))[name]
    assert fault and not fault.startswith("It raised")
