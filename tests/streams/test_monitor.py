import tracemalloc

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression

import conformal_core as cc
from tests.data import autoregression, real, step


def eventful(seed, columns=1):
    """Dependence, then a step, then a change of spread."""
    rng = np.random.default_rng(seed)
    values = np.column_stack([autoregression(rng, 0.6 * (n == 0), 900) for n in range(columns)])
    values[400:, -1] += 4
    values[700:, -1] *= 4
    return values


@given(
    st.integers(0, 99),
    st.lists(st.integers(0, 900), max_size=8),
    st.sampled_from([1, 3]),
    st.sampled_from([200, 2**20]),
)
def test_any_chunking_gives_identical_results(seed, cuts, columns, memory):
    values = eventful(seed, columns)
    whole, monitor = cc.Monitor(memory=memory).run(values), cc.Monitor(memory=memory)
    parts = [monitor.run(part) for part in np.split(values, sorted(cuts))]
    assert [alarm for part in parts for alarm in part.alarms] == whole.alarms != []
    for name in "p_values", "log10_martingale":
        joined = np.concatenate([getattr(part, name) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, name))


@pytest.mark.parametrize("values", [eventful(1)[:, 0], eventful(2, 2), np.arange(900.0) ** 2])
def test_single_updates_match_the_array_call(values):
    trace, monitor = cc.Monitor().run(values), cc.Monitor()
    assert [alarm for value in values if (alarm := monitor.update(value))] == trace.alarms
    assert monitor.log10_martingale == trace.log10_martingale[-1].max()


@pytest.mark.parametrize(
    "contain",
    [
        list,
        tuple,
        iter,
        pd.Series,
        pl.Series,
        np.float32,
        np.uint8,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        lambda x: x[:, None],
        lambda x: np.repeat(x, 2)[::2],
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: pl.DataFrame({"x": x}),
        np.ma.array,
    ],
)
def test_the_container_makes_no_difference(rng, contain):
    values = rng.poisson(np.repeat([3, 9], 100))
    expected, found = cc.Monitor().run(values), cc.Monitor().run(contain(values))
    assert found.alarms == expected.alarms != []
    np.testing.assert_array_equal(found.p_values, expected.p_values)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, np.nan, 3],
        [1, 2, None, 3],
        [1, 2, np.inf, 3],
        [1, 2, "x", 3],
        [1, 2, 10**400, 3],
        pd.Series([1, 2, None, 3], dtype="Int64"),
        pl.Series([1, 2, None, 3]),
        np.ma.array([1, 2, 9, 3], mask=[0, 0, 1, 0]),
    ],
)
def test_a_missing_value_is_named_and_changes_nothing(values):
    monitor = cc.Monitor()
    with pytest.raises(cc.ConformalError, match="position 2"):
        monitor.run(values)
    with pytest.raises(cc.ConformalError):
        monitor.update(np.nan)
    np.testing.assert_array_equal(monitor.run([5, 6]).p_values, cc.Monitor().run([5, 6]).p_values)


def test_an_empty_batch_and_a_quiet_one_give_no_alarm():
    monitor = cc.Monitor()
    assert (monitor.run([]).alarms, len(monitor.run([]).p_values), monitor.observations) == (
        [],
        0,
        0,
    )
    assert (monitor.run([1, 2]).alarms, monitor.update(3)) == ([], None)


@attrs.frozen
class Sabotaged(cc.BettingFunction):
    """Universal, until its fuse runs out."""

    fuse: list
    inner = cc.resolve("universal")

    def start(self, setting):
        return self.inner.start(setting)

    def bet(self, p_values, state):
        if self.fuse and (fault := self.fuse.pop(0)):
            raise fault
        return self.inner.bet(p_values, state)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), RuntimeError("broken")])
@pytest.mark.parametrize("calls", range(5))
def test_a_batch_that_fails_midway_is_not_counted(fault, calls):
    values, fuse = np.random.default_rng(3).normal(np.arange(900) // 200 % 2 * 3), []
    monitor, reference = cc.Monitor(betting=Sabotaged(fuse)), cc.Monitor()
    monitor.run(values[:20]), reference.run(values[:20])
    fuse += [None] * calls + [fault]
    with pytest.raises((KeyboardInterrupt, cc.ConformalError)):
        monitor.run(-values)
    np.testing.assert_array_equal(
        monitor.run(values).log10_martingale, reference.run(values).log10_martingale
    )


@pytest.mark.parametrize("output", [lambda x: x * np.nan, lambda x: x[:-1], lambda x: x[:, None]])
def test_bad_output_names_its_plugin(output):
    class Careless(cc.NonconformityMeasure):
        def score(self, tracks, label):
            return output(tracks.values)

    class Reckless(cc.BettingFunction):
        def bet(self, p_values, state):
            return output(p_values), state

    for name, monitor in (
        ("careless", cc.Monitor(Careless())),
        ("reckless", cc.Monitor(betting=Reckless())),
    ):
        with pytest.raises(cc.ConformalError, match=f'Plugin "{name}"'):
            monitor.run([1, 2, 3])


def test_the_callers_data_is_safe_even_from_a_plugin():
    class Vandal(cc.NonconformityMeasure):
        def score(self, tracks, label):
            tracks.values[:] = 0
            return tracks.values

    cc.Monitor(Vandal()).run(values := np.ones(5))
    assert values.all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"level": 1}, "level must be"),
        ({"measure": "s_tau"}, "takes tracks"),
        ({"betting": "optimal(5)"}, "needs likelihoods"),
        ({"rule": "cusum"}, "mean_time_between_false_alarms"),
        ({"measure": "mahalanobis"}, "fitted first"),
        (
            {
                "measure": "value",
                "betting": "isotonic(5, 20, 5)",
                "likelihoods": ("gaussian", "gaussian(-1)"),
            },
            "likelihood_ratio",
        ),
    ],
)
def test_settings_that_cannot_work_are_named(settings, message):
    with pytest.raises(cc.ConformalError, match=message):
        cc.Monitor(**settings).run([1.0])


def test_columns_are_matched_by_name(rng):
    monitor = cc.Monitor()
    table = pd.DataFrame(rng.normal([0, 9], size=(50, 2)), columns=["a", "b"])
    monitor.run(table[:20])
    with pytest.raises(cc.ConformalError, match="Expected the columns"):
        monitor.run(table.rename(columns={"b": "c"}))
    found = monitor.run(table[20:][["b", "a"]]).p_values
    np.testing.assert_array_equal(found, cc.Monitor().run(table).p_values[20:])


def test_capital_past_the_largest_float_stays_finite(rng):
    trace = cc.Monitor(restart=False).run(step(rng, 5000, 5000, shift=9))
    assert 308 < trace.log10_martingale[-1] < np.inf
    assert len(trace.alarms) == 1


@pytest.mark.parametrize("betting", ["universal", "simple_jumper"])
def test_a_change_is_found_after_a_long_quiet(rng, betting):
    monitor = cc.Monitor(betting=betting, level=1e-4, memory=2**17)
    (alarm,) = monitor.run(step(rng, 300_000, 8000, shift=2)).alarms
    assert abs(alarm.change - 300_000) < 10


@pytest.mark.parametrize("scale", [1e-300, 1e307])
def test_the_units_make_no_difference_to_a_step(rng, scale):
    (alarm,) = cc.Monitor().run(step(rng, 300, 100, shift=5) * scale / 1e8).alarms
    assert (alarm.change, alarm.kind) == (300, "level_up")


def test_memory_is_small_and_then_fixed(rng):
    monitor, values = cc.Monitor(memory=200_000, level=1e-9), rng.normal(size=(60, 10_000))
    cc.Monitor().run(values[0])
    tracemalloc.start()
    held = [(monitor.run(chunk), tracemalloc.get_traced_memory()[0])[1] for chunk in values]
    tracemalloc.stop()
    trace = 200_000  # the one in hand when memory is read
    assert held[18] - trace <= 32 * 190_000
    assert max(held) - trace <= 34 * 200_000


def test_the_wine_turns_red():
    alarm = (
        cc.Monitor()
        .run(pl.read_csv(real("wine_quality.csv"), infer_schema_length=None)[:, :11])
        .alarms[0]
    )
    assert 4898 <= alarm.index <= 4898 + 15
    assert abs(alarm.change - 4898) <= 3
    assert isinstance(alarm.column, str)


@pytest.mark.parametrize("measure", ["mahalanobis", "nearest_neighbours"])
def test_vector_measures_see_a_change_that_no_column_shows(rng, measure):
    def rows(correlation, size):
        return rng.multivariate_normal(
            [0, 0, 7], [[1, correlation, 0], [correlation, 1, 0], [0, 0, 0]], size
        )

    stream = np.concatenate([rows(0.9, 500), rows(-0.9, 200)])
    assert not cc.Monitor().run(stream).alarms
    (alarm,) = cc.Monitor(measure, train=rows(0.9, 300)).run(stream).alarms
    assert alarm.interval[0] <= 500 <= alarm.index < 525


@pytest.mark.parametrize(("bias", "noise", "kind"), [(1, 1, "level_up"), (0, 2, "spread_up")])
def test_a_regressors_bias_and_noise_are_caught(rng, bias, noise, kind):
    features = rng.normal(size=(1500, 2))
    responses = features @ [3, -1] + step(rng, 1200, 300, bias, noise)
    model = LinearRegression().fit(features[:500], responses[:500])
    (alarm,) = cc.Monitor("residual").run(model.predict(features[500:]), responses[500:]).alarms
    assert (alarm.kind, abs(alarm.change - 700) < 25) == (kind, True)


def test_a_classifiers_decay_is_caught(rng):
    labels = rng.choice(["cat", "dog"], 1500)
    features = rng.normal(3.0 * (labels == "dog") * (np.arange(1500) < 1200))[:, None]
    model = LogisticRegression().fit(features[:500], labels[:500])
    monitor = cc.Monitor(cc.component("class_probability", classes=model.classes_))
    assert (
        abs(monitor.run(model.predict_proba(features[500:]), labels[500:]).alarms[0].change - 700)
        < 25
    )


@pytest.mark.parametrize(
    ("after", "kind"), [("gaussian(-2)", "level_down"), ("gaussian(sd=0.3)", "spread_down")]
)
def test_a_known_changes_kind_is_that_of_the_data(rng, after, kind):
    values = np.concatenate([rng.normal(size=300), cc.resolve(after).sample(rng, 100)])
    monitor = cc.Monitor("likelihood_ratio", "unknown_time", 0.001, likelihoods=("gaussian", after))
    assert [alarm.kind for alarm in monitor.run(values).alarms] == [kind]
