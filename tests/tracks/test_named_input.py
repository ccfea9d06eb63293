"""Features and labels are matched by name in every container that has names."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import conformal_core as cc

FEATURES = ["x", "y", "z"]
TRACKS = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "columns": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_dict("records"),
}
ROWS = {"series": lambda frame: frame.iloc[0], "dict": lambda frame: frame.iloc[0].to_dict()}


def draw(rng, count=200):
    labels = np.arange(count) % 2
    return rng.normal(labels[:, None, None] * np.array([1, 0, -1]), size=(count, 3, 3)), labels


@pytest.fixture
def trained(rng):
    tracks, labels = draw(rng)
    table = pd.DataFrame(tracks.reshape(-1, 3), columns=FEATURES)
    table = table.assign(track=np.arange(200).repeat(3), label=labels.repeat(3))
    return cc.TrackClassifier.train(table, None, "multivariate_gaussian")


@pytest.mark.parametrize("call", ["predict", "observe"])
@pytest.mark.parametrize("kind", TRACKS | ROWS)
def test_one_tracks_features_are_matched_by_name(trained, call, kind):
    values = np.array([[0.9, 0.1, -0.6], [0.4, 0.3, -1.0]])[: 1 if kind in ROWS else 2]
    frame, contain = pd.DataFrame(values, columns=FEATURES), (TRACKS | ROWS)[kind]
    answer = getattr(trained, call)
    expected = answer("plain", values if kind in TRACKS else values[0]).p_values
    assert answer("named", contain(frame[FEATURES[::-1]].assign(track="T"))).p_values == expected
    assert answer("turned", values[:, ::-1]).p_values != expected
    with pytest.raises(cc.ConformalError, match=r"\['y'\] are missing"):
        answer("lacking", contain(frame.rename(columns={"y": "w"})))


def test_lists_of_frames_and_sktimes_frames_are_matched_by_name(rng):
    tracks, labels = draw(rng)
    pieces = [pd.DataFrame(track, columns=FEATURES) for track in tracks]
    classifier = cc.TrackClassifier.train(pieces, labels, "multivariate_gaussian")
    turned, expected = [one[FEATURES[::-1]] for one in pieces[:9]], classifier.run(tracks[:9])
    for given in turned, [tracks[0], pieces[1], *turned[2:]], pd.concat(turned, keys=range(9)):
        np.testing.assert_array_equal(classifier.run(given).scores, expected.scores)


@pytest.mark.parametrize(
    "priors", [{2: 0.1, 1: 0.9}, pd.Series({2: 0.1, 1: 0.9}), pd.Series([0.9, 0.1]), [0.9, 0.1]]
)
def test_priors_are_matched_by_name_if_they_have_names(priors):
    laws = cc.TrackClassifier.from_probabilities([1, 2], priors=priors).likelihoods
    assert (laws[1].prior, laws[2].prior) == (0.9, 0.1)


@pytest.mark.parametrize("contain", [dict, pd.Series])
def test_priors_for_other_labels_are_refused(contain):
    with pytest.raises(cc.ConformalError, match="a share for each of"):
        cc.TrackClassifier.from_probabilities([1, 2], priors=contain({1: 0.5, 3: 0.5}))


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"], [0, 1], [1, 0], [1, 2]])
def test_probabilities_are_matched_to_labels_by_name(rng, labels, tmp_path):
    rows = rng.dirichlet([1, 1], 70)
    classifier = cc.TrackClassifier.from_probabilities(labels)
    classifier.run(rows, np.where(rng.random(70) < rows[:, 0], *labels))
    classifier.save(tmp_path / "state")
    classifier = cc.load(tmp_path / "state")
    frame, expected = pd.DataFrame(rows, columns=labels)[labels[::-1]], classifier.run(rows)
    for table in frame, pl.DataFrame({str(name): frame[name].to_numpy() for name in frame}):
        for layout in "rows", None:
            np.testing.assert_array_equal(
                classifier.run(table, layout=layout).scores, expected.scores
            )
    for call in classifier.predict, classifier.observe:
        plain = call(call.__name__, rows[0]).p_values
        for kind, contain in (ROWS | {"frame": lambda frame: frame.iloc[:1]}).items():
            assert call((call.__name__, kind), contain(frame)).p_values == plain


def test_probabilities_with_other_names_are_taken_in_order_unless_a_label_is_astray():
    def best(names):
        classifier = cc.TrackClassifier.from_probabilities(["a", "b"])
        return classifier.run(pd.DataFrame([[0.9, 0.1]], columns=names), layout="rows").best[0]

    assert best(["first", "second"]) == "a"
    with pytest.raises(cc.ConformalError, match="a column for each of"):
        best(["b", "A"])


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_observe_reads_the_layout_that_training_stated(rng, steps):
    tracks, labels = draw(rng)
    plain = cc.TrackClassifier.train(tracks, labels, "multivariate_gaussian")
    turned = cc.TrackClassifier.train(
        tracks.swapaxes(1, 2), labels, "multivariate_gaussian", layout="channels_first"
    )
    for number, track in enumerate(draw(rng, 10)[0][:, :steps]):
        expected = plain.observe(number, track).p_values
        assert turned.observe(number, track.T).p_values == expected
        assert turned.predict(("whole", number), track.T, early=True).p_values == expected
    assert turned.observe("one", tracks[0, 0]) == plain.observe("one", tracks[0, 0])


@pytest.mark.parametrize("likelihood", [None, "probability(column=2, classes=3)"])
def test_a_new_class_of_probabilities_needs_a_new_classifier(likelihood):
    classifier = cc.TrackClassifier.from_probabilities(["a", "b"], measure="lac")
    with pytest.raises(cc.ConformalError, match="from_probabilities again with all the labels"):
        classifier.add_label("c", likelihood)
    assert classifier.predict(1, [0.2, 0.8]).labels == {"a", "b"}
