import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import conformal_core as cc
from conformal_core import study
from conformal_core.study import compare
from tests.data import STAND_IN, figures, stand_in

TRACKS = {"likelihoods": STAND_IN, "tracks": 300, "length": 4}


def drawn(spec, seed=0, **keys):
    return cc.component(spec, **keys).draw(np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("after", "means"), [("gaussian(3)", [0, 3, 0]), (["gaussian(3)", "gaussian(-2)"], [0, 3, -2])]
)
def test_several_changes_take_turns_or_follow_a_list(after, means):
    keys = {"before": "gaussian", "after": after, "changes": [100, 250], "length": 400}
    pieces = np.split(drawn("simulated_stream", **keys).values, [100, 250])
    assert [piece.mean() for piece in pieces] == pytest.approx(means, abs=0.3)
    found = figures(keys, 10, [])
    assert found["f1"] > 0.95 and found["delay"] < 15 and found["missed"] == 0


@pytest.mark.parametrize(("incremental", "sd"), [(False, 5), (True, 1.15)])
def test_a_gradual_change_mixes_the_laws_or_moves_them(incremental, sd):
    keys = {"before": "gaussian", "after": "gaussian(10)", "change": 100, "length": 6000}
    values = drawn("simulated_stream", ramp=5000, incremental=incremental, **keys).values
    middle = values[2100:3100]
    assert (middle.mean(), middle.std()) == pytest.approx((5, sd), rel=0.1)
    assert values[5100:].mean() == pytest.approx(10, abs=0.1)


def test_autocorrelation_keeps_the_law():
    values = drawn(
        "simulated_stream", before="exponential", length=50_000, autocorrelation=0.6
    ).values
    normal = stats.norm.ppf(stats.expon.cdf(values))
    assert np.corrcoef(normal[1:], normal[:-1])[0, 1] == pytest.approx(0.6, abs=0.02)
    assert normal.std() == pytest.approx(1, abs=0.02)


def test_garch_follows_its_recursion():
    values = drawn("pattern", family="garch", step=0, length=50).values
    expected, variance = [], 1
    for z in np.random.default_rng(0).normal(size=50):
        expected.append(z * variance**0.5)
        variance = 0.05 + 0.1 * expected[-1] ** 2 + 0.85 * variance
    assert values == pytest.approx(expected)


def test_a_change_is_injected_in_the_series_own_units(rng):
    real = rng.normal(50, 4, 900)
    stream = drawn("injected_change", file=pd.DataFrame({"flow": real}), shift=2)
    (change,) = stream.changes
    assert stream.values - real == pytest.approx(2 * real.std() * (np.arange(900) >= change))


def test_a_table_drifts_in_one_column_from_its_change_on(rng):
    table = pl.DataFrame({"age": rng.integers(80, size=900), "job": ["cook", "clerk"] * 450})
    sizes = {"file": table, "drifting": "job", "train": 100, "change": 300, "length": 800}
    jobs = drawn("drifting_table", equals="cook", odds=4, **sizes).values["job"] == "cook"
    assert (jobs[:300].mean(), jobs[300:].mean()) == pytest.approx((0.5, 0.8), abs=0.07)
    jobs = drawn("drifting_table", share=0.3, **sizes).values["job"].is_null()
    assert (jobs[:300].mean(), jobs[300:].mean()) == pytest.approx((0, 0.3), abs=0.06)


def test_a_folder_is_a_scenario_for_each_annotated_file(tmp_path, rng):
    for name, change in ("a", 60), ("b", 120):
        values = rng.normal(8.0 * (np.arange(200) >= change))
        values[10] = np.nan  # a gap must not move the rows after it
        pl.DataFrame({"index": range(200), "value": values}).write_csv(tmp_path / f"{name}.csv")
    (tmp_path / "marks.csv").write_text("Series;Annotator;Index\na;1;60\na;2;\nb;1;120\n")
    scenario = {"file": ".", "annotations": "marks.csv"}
    methods = [{"detector": "changepoints"}, {"name": "ours"}]
    result = compare(
        {"seeds": 1, "scenarios": [scenario], "methods": methods, "metrics": ["f1(margin=0)"]},
        jobs=1,
        data=tmp_path,
    )
    assert [(row["scenario"], row["f1(margin=0)"]) for row in result.rows] == [("a", 1)] * 2 + [
        ("b", 1)
    ] * 2
    (tmp_path / "c.csv").write_text("value\n1\n2\n")
    with pytest.raises(cc.ConformalError, match='Unknown series "c"'):
        compare({"scenarios": [scenario], "methods": methods}, data=tmp_path)


def test_ragged_tracks_have_every_length_and_their_shares():
    tracks, labels, *_ = drawn("simulated_tracks", **TRACKS | {"length": [2, 5], "shares": [9, 1]})
    assert set(tracks.lengths) == {2, 3, 4, 5} and 0.05 < np.mean(labels) < 0.15


@pytest.mark.parametrize("keys", [{"delay": 3}, {"live": 5}, {"flagged": 1, "labelled": 0}])
def test_labels_come_as_the_scenario_says(monkeypatch, keys):
    calls, feedback = [], cc.TrackClassifier.feedback

    def noting(self, name, label):
        calls.append((name, self._count, (self._pending[name].p_values > 0.05)[1]))
        return feedback(self, name, label)

    monkeypatch.setattr(cc.TrackClassifier, "feedback", noting)
    figures(TRACKS | keys, 1, [], measure="anytime_s")
    names, seen, is_flagged = np.transpose(calls)
    if "flagged" in keys:
        assert is_flagged.all() and 140 < len(names) < 300
    else:
        assert (seen - names == 4).all() if "delay" in keys else (seen == names // 5 * 5 + 5).all()


def test_a_study_answers_as_a_classifier_trained_by_hand(rng):
    tracks, labels = stand_in(rng, 400, length=5)
    scenario = {"scenario": lambda rng: study.TrackSet(tracks, labels), "train": 0.5}
    settings = {"measure": "s_tau", "epsilon": 0.1, "calibration_share": 0.5}
    found = figures(scenario, 1, [], likelihood="gaussian", **settings)
    by_hand = cc.TrackClassifier.train(tracks[:200], labels[:200], "gaussian", **settings)
    result = by_hand.run(tracks[200:], early=True)
    assert found["set_size"] == result.sizes.clip(min=1).mean()
    assert found["overall_error"] == pytest.approx(1 - result.sets[range(200), labels[200:]].mean())


def test_raw_tracks_keep_their_split_and_a_model_is_named(tmp_path, rng):
    rows = np.arange(900) // 3
    table = {"track": rows, "label": rows % 3, "x": rng.normal(4 * (rows % 3)), "note": "text"}
    pl.DataFrame(table | {"split": np.where(rows < 200, "TRAIN", "test")}).write_csv(
        tmp_path / "a.csv"
    )
    scenario = {"file": str(tmp_path / "a.csv"), "split": "split", "unseen": 2}
    metrics = {"tracks": lambda outcome: len(outcome.sets)}
    found = figures(scenario, 1, metrics, model={"name": "LogisticRegression", "C": 2}, early=False)
    assert found["tracks"] == 100 and found["set_size"] < 1.1 and found["novelty"] > found["empty"]


def test_resampled_tracks_come_from_their_pools():
    table = {"track": range(6), "label": [0, 0, 0, 0, 0, 1], "llr": [-1.0, -2, 3, -4, -5, 6]}
    tracks, labels, *_ = drawn("resampled_tracks", file=table, tracks=2000, outlier_rate=0.2)
    clutter = tracks[np.array(labels) == "clutter"]
    assert len(clutter) == 1000 and (clutter == 3).all(axis=1).mean() == pytest.approx(
        0.2, abs=0.04
    )
    assert set(clutter[clutter[:, 0] != 3].ravel()) == {-1, -2, -4, -5}
