"""The compiled parts of the evidence on a pattern, against their definitions."""

import numpy as np
import pytest
from scipy import signal, stats
from scipy.spatial import distance

import conformal_core as cc
from conformal_core.data.recent import Recent
from conformal_core.streams.clock import Clock
from conformal_core.streams.describing import scan
from conformal_core.streams.patterns import contrasts, whitening
from conformal_core.streams.patterns.pattern import PatternModel
from conformal_core.streams.patterns.spikes import Spikes
from conformal_core.streams.step import Scored
from conformal_core.streams.timeline import Timeline
from conformal_plugins.betting import separation
from conformal_plugins.forecasters import centring, cycles, periods
from tests.data import autoregression


@pytest.fixture
def pattern(rng):
    scored = Scored(autoregression(rng, 0.6, 900), np.zeros(900, np.int64))
    return PatternModel(cc.resolve("autoregression"), 15.0).fit(
        scored, 900, (), Clock(Timeline(), 900, True)
    )


def test_the_median_of_seven(rng):
    for values in rng.integers(5, size=(300, 7)) * 1.0:
        assert whitening.median_of_seven(values, 6) == np.median(values)


def test_innovations_are_cleaned_values_less_their_forecasts(pattern):
    rows, model = pattern.rows, pattern.fit.filter
    medians = np.median(np.lib.stride_tricks.sliding_window_view(rows.scores, 7), axis=1)
    distances = rows.scores[3:-3] - medians
    kept = np.interp(np.abs(distances) / model.reach, [0, 1, 3, 4], [0, 1, 1, 0])
    cleaned = medians + np.sign(distances) * kept * model.reach
    np.testing.assert_allclose(rows.cleaned[6:], cleaned)
    averages, expected, gaps = np.full(8, cleaned[0]), [0.0], []
    for age, value in enumerate(cleaned[1:], 1):
        expected.append((value - model.weights @ averages) * np.sqrt(age / (age + 1)))
        gaps.append(np.append(averages[:-1], value) - averages[-1])
        averages += (value - averages) / np.minimum(whitening.SPANS, age + 1)
    np.testing.assert_allclose(rows.innovations[6:], expected, atol=1e-9)
    np.testing.assert_allclose(
        whitening.gaps_of(rows.cleaned, np.zeros(900, bool))[0], gaps, atol=1e-9
    )


@pytest.mark.parametrize("kind", range(4))
def test_a_bar_follows_from_the_contrasts_of_all_but_the_last_blocks(pattern, kind):
    rows, bars, window = pattern.rows, pattern.fit.bars, 32
    number = ((kind == contrasts.KIND_OF) & (window == contrasts.WINDOW_OF)).argmax()
    channel, stride = pattern.channels[number], contrasts.STRIDE_OF[number]

    def contrast(i):
        if kind == contrasts.MATCHED:
            before = np.abs(rows.innovations[max(i - 63, 0) : i - 31]).sum() / 32
            return (
                rows.innovations[i - 31 : i + 1]
                @ bars.response[:32]
                / max(before / bars.usual - 0.2, 1)
            )
        terms = {
            contrasts.BULK: np.diff(rows.leans, prepend=0),
            contrasts.PLAIN: np.roll(rows.scores, 3),
        }
        terms = terms.get(kind, np.abs(rows.innovations))
        earlier = min(i - 5 - (kind == contrasts.PLAIN) - window, 160)
        recent, usual = terms[i - 31 : i + 1].mean(), terms[i - 31 - earlier : i - 31].mean()
        difference = (
            np.cbrt(recent / usual) - 1 if kind == contrasts.SPREAD else 32 * (recent - usual)
        )
        return difference / np.sqrt(1 + window / earlier)

    first = 40 if kind == contrasts.MATCHED else 72
    count = int(channel[contrasts.PRICED])
    assert (900 - first) // window * window - window <= count * contrasts.STALE
    taken = range(first, first + count, stride)
    sizes = np.abs([contrast(i) for i in taken])
    jumps = np.flatnonzero(np.abs(rows.innovations) > contrasts.JUMP * bars.usual) + window - 1
    jumps = jumps[(jumps >= 38) & (jumps < taken[-1])] if kind == contrasts.MATCHED else []
    record = max(abs(contrast(i)) for i in [*taken, *jumps])
    freedom = (3 if kind == contrasts.MATCHED else 1) * count / window
    surprise = 15 - np.log(window) * (kind != contrasts.SPREAD)
    by_spread = contrasts.student(surprise, freedom) * np.sqrt(np.mean(sizes**2))
    margin = (
        (1 + 15 / 19) * np.sqrt(1 + 320 / count)
        if kind == contrasts.PLAIN
        else 1.3 * (1 if kind == contrasts.BULK else bars.heaviness)
    )
    assert channel[contrasts.BAR] == pytest.approx(max(by_spread, margin * record), rel=1e-6)


@pytest.mark.parametrize("window", [1, 8, 64])
def test_roughness_compares_a_windows_moves_with_the_usual_ones(pattern, window):
    rows, bars = pattern.rows, pattern.fit.bars._replace(move=0.1)
    moves = np.abs(np.diff(rows.adjusted[800 - window - 2 : 801]))
    assert contrasts._roughness(rows, bars, window, 800) == pytest.approx(moves.mean() / 0.1)


@pytest.mark.parametrize("ratio", [0.5, 3.0])
def test_a_long_window_borrows_freedom_as_far_as_it_looks_white(pattern, ratio):
    bars = pattern.fit.bars
    white = np.pi / 2 * bars.usual**2 * (bars.response[:256] ** 2).sum()
    bar = contrasts._bar(np.array([512, 512 * ratio * white, 0]), contrasts.MATCHED, 256, bars)
    variance = white * max(ratio, (6 * ratio + 32) / 38)
    freedom = 6 + 32 / max(ratio, 1) ** 2
    expected = contrasts.student(15 - np.log(256), freedom) * np.sqrt(variance)
    assert bar == pytest.approx(expected)


@pytest.mark.parametrize("freedom", [10, 50, 1000])
def test_the_quantile_is_near_students(freedom):
    assert contrasts.student(12.0, freedom) == pytest.approx(
        stats.t.isf(np.exp(-14.5), freedom), rel=0.1
    )


def test_serial_evidence_is_the_largest_score_test(rng):
    z, found = autoregression(rng, 0.3, 200), []
    for is_size in False, True:
        for rate in 1, 0.1:
            total, variance = 0, 1
            for piece in z[1:79], z[81:199]:
                given = stats.zscore(np.abs(piece - piece.mean()) if is_size else piece)
                averages = np.convolve(given, np.append(0, rate * (1 - rate) ** np.arange(200)))[
                    : len(given)
                ]
                total, variance = total + given @ averages + 1, variance + averages @ averages
            found.append(total**2 / variance / 2)
    assert scan._serial_evidence(z, np.array([0, 80, 200])) == pytest.approx(max(found))


@pytest.mark.parametrize("period", [5, 12, 7.25])
def test_a_cycles_forecast_is_the_median_of_earlier_shapes(rng, period):
    values, whole = rng.normal(size=150), int(period)
    forecasts, _ = cycles.forecast(values, np.arange(150), cycles.start(period))
    means = [
        (values[u : u + whole].sum() + (period - whole) * values[u - 1]) / period
        for u in range(150)
    ]
    for step in range(8 * whole, 150):
        shapes = np.interp(step - period * np.arange(1, 7), np.arange(150), values - means)
        assert forecasts[step] == pytest.approx(np.median(shapes))
    assert np.isnan(forecasts[:whole]).all()


def test_a_periods_error_is_that_of_the_mean_of_earlier_swings(rng):
    values = rng.normal(np.sin(np.arange(640) * np.pi / 16))
    parts = values.reshape(-1, 2).sum(axis=1)
    swings = parts - [
        parts[(first := min(max(i - 8, 0), 304)) : first + 16].mean() for i in range(320)
    ]
    table = swings.reshape(20, 16)
    left = [table[cycle] - table[max(cycle - 6, 0) : cycle].mean(axis=0) for cycle in range(1, 20)]
    expected = np.square(left).sum() / np.square(table[1:]).sum()
    assert periods._error(np.append(0, values.cumsum()), 32.0) == pytest.approx(expected)


def test_correlations_are_of_the_overlapping_parts_less_a_line(rng):
    values = rng.normal(np.arange(200) / 50)
    left = signal.detrend(values)
    sums, correlations = periods._sums_and_correlations(values)
    pairs = [(left[lag:], left[: 200 - lag]) for lag in range(141)]
    assert sums[1:] == pytest.approx(left.cumsum(), abs=1e-9)
    assert correlations == pytest.approx([1 - distance.cosine(*pair) for pair in pairs], abs=1e-4)


def test_a_series_is_scaled_and_centred_by_piece(rng):
    values = rng.standard_cauchy(600)
    low, high = np.sort(values)[[4, -5]]
    assert centring.winsorized(values) == pytest.approx(
        (values.clip(low, high) - low) / (high - low)
    )
    expected = np.concatenate([piece - piece.mean() for piece in np.split(values, [7, 300])])
    assert centring.within_pieces(values, np.array([7, 300])) == pytest.approx(expected)


def test_a_trend_bends_at_its_knots_and_a_counter_repeats_its_last_value():
    steps = np.append(np.arange(60), np.arange(62, 100))
    line = np.interp(steps, [0, 40, 99], [0, 20, -39])
    series, trend, counter = (
        cc.Series(line, steps, *[np.array([40])] * 2),
        *map(cc.resolve, ["trend", "counter"]),
    )
    assert trend.forecast(line, steps, trend.fit(series))[0] == pytest.approx(line, abs=1e-9)
    earlier = np.where(np.diff(steps, prepend=-9) == 1, np.roll(line, 1), np.nan)
    np.testing.assert_array_equal(counter.forecast(line, steps, counter.fit(series))[0], earlier)


def test_peaks_are_refined_to_a_fraction_of_a_row():
    correlations = np.cos(2 * np.pi * np.arange(700) / 24.37)
    assert periods._candidates(correlations, 1000) == pytest.approx([24.37], abs=0.01)


@pytest.mark.parametrize("step", [0, 4, 9, 60, 130])
def test_the_bets_on_separation_are_fair(rng, step):
    accounts = rng.random((2, 48)) * (np.arange(48) < step)
    p_values = (np.arange(50 * (step + 1)) + 0.5) / (50 * (step + 1))
    before, after = np.transpose(
        [separation.settle(p, step, 0.1, accounts.copy()) for p in p_values]
    )
    assert after.mean() == pytest.approx(before[0])


def test_a_spike_is_a_record_that_returns(rng):
    values = rng.uniform(-1, 1, 600)
    values[[200, 300, 400, 401]] = 8, 6, 12, 11
    _, found = Spikes.start().update(values, 50, 7.0)
    assert [(index, one.position, one.after) for index, one in found] == [
        (254, 250, 8),
        (455, 450, 12),
    ]


def test_a_recent_array_forgets_abandoned_work():
    first = Recent.of(np.arange(3)).extended([3])
    first.extended([9, 9])
    assert first.extended([4]).trimmed(2).values.tolist() == [3, 4]
