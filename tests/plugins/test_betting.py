import math
import tomllib

import numpy as np
import pytest
from scipy import integrate, stats

import conformal_core as cc
from conformal_core.plugin.registry import registry
from conformal_core.study import compare, likelihood_ratio_benchmark
from conformal_core.study.shipped import BENCHMARKS
from conformal_plugins.betting import accounts, cells
from tests.benchmarks import peers

LAWS = ("gaussian", "gaussian(mean=0.5)")
BUILT_IN = [
    entry.plugin.example() for entry in registry().entries.values() if entry.kind == "betting"
]


@pytest.fixture
def p_values(rng):
    return rng.random(700) ** np.repeat([1, 1.4], [400, 300])


@pytest.mark.parametrize("spec", [spec for spec in peers.BETS if "kernel" not in spec])
def test_the_path_follows_the_peers(spec, p_values):
    np.testing.assert_allclose(
        cc.martingale(p_values, spec), peers.BETS[spec](p_values), rtol=0, atol=1e-8
    )


def test_the_kernel_plug_in_follows_the_peers_bets_but_for_binning(p_values):
    spec = "kernel_plug_in(prior=1e-9)"
    ours, theirs = np.diff(cc.martingale(p_values, spec)), np.diff(peers.BETS[spec](p_values))
    np.testing.assert_allclose(ours[50:], theirs[50:], atol=0.005)


def test_reference_values():
    assert 10 ** cc.martingale([0, 0], "simple_jumper(0.01, [-1, 0, 1])") == pytest.approx(
        [1, 1.165]
    )
    assert cc.martingale([0.9999] * 200, "simple_mixture")[-1] * math.log(10) == pytest.approx(
        -5.30, abs=0.005
    )


@pytest.mark.parametrize("count", [1, 150, 250, 3000, 100_000])
@pytest.mark.parametrize("surprise", [0.01, 0.65, 0.75, 0.95, 1.0, 1.005, 1.2, 8.0])
def test_the_simple_mixture_is_its_integral(count, surprise):
    def log_power(e):
        return count * (math.log(e) + (1 - e) * surprise)

    peak = min(1 / surprise, 1)
    marks = [
        x
        for k in (-40, -3, 0, 3, 40)
        for n in (count, count**0.5)
        if 0 < (x := peak * (1 + k / n)) < 1
    ]
    area = integrate.quad(
        lambda e: math.exp(log_power(e) - log_power(peak)), 0, 1, points=marks or None, limit=200
    )[0]
    found = cc.martingale(np.full(count, math.exp(-surprise)), "simple_mixture")[-1] * math.log(10)
    assert found == pytest.approx(log_power(peak) + math.log(area), abs=1e-6, rel=1e-9)


@pytest.mark.parametrize("betting", BUILT_IN, ids=lambda plugin: type(plugin).__name__)
def test_p_values_of_zero_and_one_leave_the_capital_finite(betting):
    for run in [0] * 3000, [1] * 3000, [0, 1] * 500, [0] * 2000 + [1] * 2000:
        assert np.isfinite(cc.martingale(run, betting, likelihoods=LAWS)).all()


@pytest.mark.parametrize("renewing", [False, True])
def test_accounts_follow_their_definition(p_values, renewing):
    state = cc.resolve("universal").start(cc.Setting(None, renewing=renewing))
    state = without_separation(state)
    table, (waits, slopes, *_) = state["table"], state["schedule"]
    awake, asleep, previous, factors = 0, state["ledger"][accounts.ASLEEP], 0.5, []
    for step, p in enumerate(p_values):
        woken = asleep if renewing else asleep / np.maximum(waits + slopes * step, step)
        held = 0 if renewing else (asleep := asleep - woken).sum()
        staked = awake + woken
        awake = staked * table[int(4 * previous), np.searchsorted(cells.edges(128), p) - 1]
        factors.append((awake.sum() + held) / (staked.sum() + held))
        previous = p
    np.testing.assert_allclose(accounts.bet(p_values, state, False)[0], np.log(factors), atol=1e-12)


def without_separation(state):
    ledger = state["ledger"].copy()
    ledger[accounts.CLOCK, accounts.SEPARATING] = 0
    return state | {"ledger": ledger}


def test_near_the_goal_a_bet_wastes_nothing_and_is_still_a_density(rng):
    betting, edges = cc.resolve("universal"), cells.edges(128)
    state, capital, capped = betting.start(cc.Setting(None, goal=100.0)), 1.0, 0
    state = without_separation(state)  # whose bets are not constant on the cells
    while capital < 100:
        bets = np.exp(
            [betting.bet(np.array([p]), state)[0][0] for p in (edges[1:] + edges[:-1]) / 2]
        )
        assert bets @ np.diff(edges) == pytest.approx(1, abs=1e-9)
        assert capital * bets.max() < 100.001
        capped += capital * bets.max() > 100
        factors, state = betting.bet(rng.random(1) ** 3, state)
        capital *= math.exp(factors[0])
    assert capped > 1


def test_the_optimal_bet_is_the_formula():
    change, step, w = 600, 1000, 0.6
    betting = cc.resolve(f"optimal({change})")
    state = betting.start(cc.Setting(cc.resolve("likelihood_ratio"), tuple(map(cc.resolve, LAWS))))
    early, state = betting.bet(np.full(step - 1, 0.5), state)
    assert not early[:change].any()
    for x in -2, -0.3, 0.8, 2.5:
        p = w * stats.norm.sf(x) + (1 - w) * stats.norm.sf(x - 0.5)
        ratio = math.exp(0.5 * x - 0.125)
        assert math.exp(betting.bet(np.array([p]), state)[0][0]) == pytest.approx(
            ratio / (w + (1 - w) * ratio), rel=0.01
        )


def test_the_bet_for_an_unknown_time_is_the_likelihood_ratios_quantile():
    setting = cc.Setting(cc.resolve("likelihood_ratio"), tuple(map(cc.resolve, LAWS)))
    table, edges = cc.resolve("unknown_time").start(setting)["table"], cells.edges(256)
    expected = np.exp(-0.5 * stats.norm.ppf((edges[1:] + edges[:-1]) / 2) - 0.125)
    np.testing.assert_allclose(table[0, 3:-3, 0], expected[3:-3], rtol=0.01)


class BareLogistic(cc.Likelihood):
    """Has a density and nothing else."""

    def __init__(self, centre):
        self.centre = centre

    def log_density(self, values):
        return stats.logistic.logpdf(values, self.centre)


def mean_gap(rng, betting, laws, seeds=30, change=1000, samplers=None):
    gaps = []
    for seed in range(seeds):
        values = np.concatenate([cc.resolve(law).sample(rng, change) for law in samplers or laws])
        monitor = cc.Monitor(
            "likelihood_ratio", betting, seed=seed, likelihoods=laws, restart=False
        )
        gaps.append(
            likelihood_ratio_benchmark(values, *laws, change)
            - monitor.run(values).log10_martingale[-1]
        )
    return np.mean(gaps)


@pytest.mark.parametrize(
    "laws",
    [
        LAWS,
        ("gaussian", "gaussian(sd=1.5)"),
        ("gaussian", "gaussian(sd=0.7)"),
        ("exponential", "exponential(0.7)"),
        ("almost_uniform(0.7)", "almost_uniform(0.7, True)"),
    ],
)
def test_optimal_ends_at_the_benchmark(rng, laws):
    assert -0.3 < mean_gap(rng, "optimal(5000)", laws, change=5000) < 0.5


@pytest.mark.parametrize(
    "laws", [("bernoulli(0.2)", "bernoulli(0.3)"), ("poisson(3)", "poisson(2.5)")]
)
def test_optimal_comes_close_on_discrete_data(rng, laws):
    """Here the bet has steps, and chance moves the edges between the ties a little."""
    assert 0 < mean_gap(rng, "optimal(5000)", laws, change=5000) < 1.5


def test_optimal_needs_only_a_density(rng):
    samplers = "scipy('logistic', [], 1000)", "scipy('logistic', [], 1000.5)"
    assert (
        abs(
            mean_gap(
                rng, "optimal(1000)", (BareLogistic(1000), BareLogistic(1000.5)), samplers=samplers
            )
        )
        < 0.3
    )


def test_isotonic_nears_the_benchmark_with_more_simulations_or_pooling():
    def gap(options):
        return mean_gap(np.random.default_rng(0), f"isotonic(1000, 2000, {options})", LAWS)

    few, some, many, pooled = map(gap, ["100", "1000", "10000", "500, pool=50"])
    assert few > some + 3 and some > many + 1
    assert max(many, pooled) < 1


def test_isotonic_is_within_the_papers_gap_on_its_first_row(rng):
    assert mean_gap(rng, "isotonic(5000, 10000, 5000)", LAWS, seeds=50, change=5000) < 4.2 + 1


def test_isotonic_is_fitted_once_for_equal_parameters():
    def start(goal):
        setting = cc.Setting(cc.resolve("value"), tuple(map(cc.resolve, LAWS)), goal=goal)
        return cc.resolve("isotonic(10, 30, 20)").start(setting)

    assert start(10)["table"] is start(100)["table"]


def test_ons_takes_newton_steps(rng):
    p_values, stake, curvature, capital = rng.beta(0.7, 1, 300), 0, 1, [0]
    for payoff in 1 - 2 * p_values:
        capital.append(capital[-1] + np.log10(1 + stake * payoff))
        curvature += (gradient := payoff / (1 + stake * payoff)) ** 2
        stake = np.clip(stake + 2 / (2 - np.log(3)) * gradient / curvature, -0.5, 0.5)
    assert cc.martingale(p_values, "ons") == pytest.approx(capital[1:]) and capital[-1] > 1


def test_universal_is_near_the_oracle_and_ahead_of_sleeper_stayer():
    normal = tomllib.loads((BENCHMARKS / "delay.toml").read_text())["scenarios"][2:4]
    rival = {"measure": "{score}", "betting": "sleeper_stayer", "restart": False}
    methods = [{"detector": "oracle"}, {"restart": False}, rival]
    study = {"seeds": 250, "scenarios": normal, "methods": methods, "metrics": ["median_delay"]}
    oracle, ours, theirs = (
        row["figures"]["median_delay"] for row in compare(study, jobs=1).overall
    )
    assert ours < 1.38 * 1.03 * oracle  # the benchmark's figure, and the noise of these seeds
    assert ours < 0.85 * theirs


@pytest.mark.parametrize("renewing", [False, True])
def test_bands_follow_an_account_for_each_band(rng, renewing):
    p_values = np.where(
        rng.random(200) < np.repeat([0, 0.4], 100), 0.3 + rng.random(200) / 30, rng.random(200)
    )
    bet = cc.resolve("bands")
    state = bet.start(cc.Setting(cc.resolve("value"), renewing=renewing))
    width, stride, _, counts, inside, outside, wait, _, shares = state["plan"]
    kind = np.arange(len(counts)).repeat(counts.astype(int))
    starts = np.concatenate([np.arange(count) for count in counts]) * stride[kind]
    asleep, awake, expected = (shares / shares.sum() / counts)[kind], 0.0, []
    for step, p in enumerate(p_values):
        woken = asleep if renewing else asleep / (wait[kind] + step)
        asleep = asleep if renewing else asleep - woken
        held, staked = (0 if renewing else asleep.sum()), awake + woken
        awake = staked * np.where(
            (starts <= p) & (p < starts + width[kind]), inside[kind], outside[kind]
        )
        expected.append(np.log((awake.sum() + held) / (staked.sum() + held)))
    np.testing.assert_allclose(bet.bet(p_values, state)[0], expected, atol=1e-9)
    np.testing.assert_allclose(width * inside + (1 - width) * outside, 1)
    assert (starts + width[kind]).max() == pytest.approx(1) and sum(expected) > 20


@pytest.mark.parametrize(
    ("before", "after", "most"), [(0.05, 0.1, 1000), (0.01, 0.03, 1500), (0.002, 0.02, 800)]
)
def test_universal_finds_a_rise_in_rare_events(rng, before, after, most):
    flags = rng.random((150, 3000 + most)) < np.repeat([before, after], [3000, most])
    assert np.mean([bool(cc.Monitor(seed=n).run(own).alarms) for n, own in enumerate(flags)]) > 0.45
