"""The same methods in other libraries."""

import functools

import numpy as np
from crepes import martingales as crepes
from online_cp import betting as strategies
from online_cp import martingale as online


def online_path(make, p_values):
    """online-cp's log10 capital after each p-value."""
    martingale = make()
    for p in p_values:
        martingale.update(p)
    return np.array(martingale.log_martingale_values[1:]) / np.log(10)


def crepes_path(make, p_values):
    with np.errstate(over="ignore"):
        return np.log10(make().apply(p_values))


def _plug_in(strategy, **options):
    return lambda: online.PluginMartingale(strategy(**options))


def _online(make):
    return functools.partial(online_path, make)


def _crepes(make):
    return functools.partial(crepes_path, make)


def _composite():
    return crepes.CompositeMartingale(
        [crepes.SimpleJumper(j) for j in (1e-4, 1e-3, 0.01, 0.1, 1 - 1e-12)]
    )


# Our spec, and the path of the fastest peer with the same definition.
BETS = {
    "simple_jumper": _crepes(crepes.SimpleJumper),
    "composite_jumper": _crepes(_composite),
    "sleeper_stayer": _crepes(crepes.SleeperStayer),
    "sleeper_drifter": _online(online.SleeperDrifter),
    "simple_mixture": _online(online.SimpleMixtureMartingale),
    "legendre_jumper": _online(
        lambda: online.SimpleLegendreJumper(2, epsilon_grid=(-0.5, -0.25, 0, 0.25, 0.5))
    ),
    "power": _online(
        _plug_in(strategies.FixedStrategy, pdf=lambda p: 0.92 * p**-0.08, cdf=lambda p: p**0.92)
    ),
    "beta_plug_in(prior=0)": _online(_plug_in(strategies.BetaMoments)),
    "kernel_plug_in(prior=1e-9)": _online(_plug_in(strategies.GaussianKDE, bandwidth=0.1)),
    "mixture([simple_jumper, sleeper_stayer])": _crepes(
        lambda: crepes.CompositeMartingale([crepes.SimpleJumper(), crepes.SleeperStayer()])
    ),
}
