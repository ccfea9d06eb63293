import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import conformal_core as cc
from conformal_core.inference import ranks
from conformal_core.inference.draws import uniforms


def by_definition(scores, categories, draws):
    p_values = []
    for i, score in enumerate(scores):
        bag = scores[: i + 1][categories[: i + 1] == categories[i]]
        p_values.append(((bag > score).sum() + draws[i] * (bag == score).sum()) / len(bag))
    return p_values


def ranked(scores, categories, chunks):
    bag, p_values = ranks.Bag(), np.empty(len(scores))
    for rows in np.array_split(np.arange(len(scores)), chunks):
        if len(rows):
            part = slice(rows[0], rows[-1] + 1)
            known = categories[: rows[-1] + 1].max() + 1
            p_values[part] = bag.rank(rows[0], scores[part], categories[part], known, 7 + rows[0])
    return p_values


@given(
    st.lists(
        st.tuples(st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 1.0]), st.integers(0, 3)),
        min_size=1,
        max_size=300,
    ),
    st.integers(1, 9),
)
def test_p_values_follow_the_definition_in_any_chunks(pairs, chunks):
    scores, categories = map(np.array, zip(*pairs, strict=True))
    expected = by_definition(scores, categories, uniforms(7, np.arange(len(scores))))
    np.testing.assert_allclose(ranked(scores, categories, chunks), expected, rtol=1e-12)


@pytest.mark.parametrize("shape", ["random", "tied", "constant", "rising", "falling"])
def test_a_deep_tree_still_follows_the_definition(rng, shape):
    size = 40_000
    scores = {
        "random": rng.normal(size=size),
        "tied": rng.integers(40, size=size) * 1.0,
        "constant": np.ones(size),
        "rising": np.arange(size) * 1.0,
        "falling": np.arange(size) * -1.0,
    }[shape]
    p_values = ranked(scores, np.zeros(size, np.int64), 13)
    draws = uniforms(7, np.arange(size))
    for i in range(0, size, 37):
        expected = (scores[: i + 1] > scores[i]).sum() + draws[i] * (
            scores[: i + 1] == scores[i]
        ).sum()
        assert p_values[i] == pytest.approx(expected / (i + 1), rel=1e-12)


@pytest.mark.parametrize("categories", [1, 7, 300])
def test_the_pool_has_room_for_the_worst_order(categories):
    for size in 1, 65, 2100, 70_000:
        (bag := ranks.Bag()).rank(
            0, np.arange(size) * 1.0, np.arange(size) % categories, categories, 0
        )
        tree = bag.arrays
        assert tree.filled[ranks.NODES] <= len(tree.nodes)


def test_infinite_scores_are_ranked_at_the_ends():
    p_values = cc.online_p_values(np.array([0, np.inf, -np.inf, 5]), 0)
    assert p_values[1] <= 1 / 2 < 2 / 3 < p_values[2]
    assert 1 / 4 < p_values[3] <= 2 / 4


def test_draws_are_splitmix64():
    assert uniforms(1, np.arange(1))[0] == ((0xE220A8397B1DCDAF >> 11) + 1) / 2**53


@pytest.mark.parametrize("memory", [64, 2**20])
@pytest.mark.parametrize("law", ["gaussian", "bernoulli(0.3)", "poisson(1)", "bernoulli(1)"])
def test_p_values_are_uniform_and_independent(rng, law, memory):
    runs = np.array(
        [
            cc.Monitor(betting="power(1)", seed=seed, memory=memory)
            .run(cc.resolve(law).sample(rng, 300))
            .p_values
            for seed in range(200)
        ]
    )
    assert stats.kstest(runs.ravel(), "uniform").pvalue > 0.001
    assert stats.kstest(runs[:, :3].ravel(), "uniform").pvalue > 0.001
    for lag in 1, 2, 50:
        pairs = np.histogram2d(runs[:, :-lag].ravel(), runs[:, lag:].ravel(), 5)[0]
        assert stats.chi2_contingency(pairs).pvalue > 0.001
    # A sliding window would make the sums of whole runs vary far too little.
    assert 0.75 < runs.sum(axis=1).var() / (300 / 12) < 1.3


def test_smoothing_shares_nothing_with_a_users_generator_of_the_same_seed():
    draws = cc.Monitor(seed=0).run(np.zeros(2000)).p_values
    assert abs(np.corrcoef(draws, np.random.default_rng(0).random(2000))[0, 1]) < 0.1
    assert len(set(draws)) == 2000
