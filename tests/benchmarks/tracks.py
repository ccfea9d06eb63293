"""Real tracks, beside a forest on whole tracks with crepes. An argument sets the first seed."""

import numpy as np
from crepes import WrapClassifier
from sklearn.ensemble import RandomForestClassifier

import conformal_core as cc
from tests.benchmarks.power import over_seeds
from tests.benchmarks.timing import table
from tests.data import real_tracks, split

FILES = "italy_power.csv", "gun_point.csv", "osu_leaf.csv", "japanese_vowels.csv"
EPSILON, SEEDS = 0.1, 20


def figures(sets, truth):
    """The error in percent, and the mean size, in which an empty set counts as 1."""
    return [
        100 * (1 - sets[np.arange(len(sets)), truth].mean()),
        sets.sum(axis=1).clip(min=1).mean(),
    ]


def resampled(tracks, points):
    def one(track):
        places = np.linspace(0, len(track) - 1, points)
        return [np.interp(places, np.arange(len(track)), column) for column in track.T]

    return np.array([np.ravel(one(track)) for track in tracks])


def forest(train, labels, test, seed):
    rows, rest = (resampled(tracks, min(map(len, train + test))) for tracks in (train, test))
    cut, model = int(0.65 * len(rows)), WrapClassifier(RandomForestClassifier(random_state=seed))
    model.fit(rows[:cut], labels[:cut])
    model.calibrate(rows[cut:], labels[cut:], class_cond=True, seed=seed)
    return model.predict_p(rest, smoothing=False) > EPSILON


def compared(seed, name):
    train, labels, test, truth = split(*real_tracks(name), seed)
    classifier = cc.TrackClassifier.train(train, labels, epsilon=EPSILON, seed=seed)
    early, whole = classifier.run(test, early=True), classifier.run(test)
    used = 100 * early.measurements.sum() / sum(map(len, test))
    theirs = forest(train, labels, test, seed)
    return [*figures(early.sets, truth), used, *figures(whole.sets, truth), *figures(theirs, truth)]


def left_out(seed):
    """How often the tracks of a speaker that training lacks, and the others', get an empty set."""
    train, labels, test, truth = split(*real_tracks("japanese_vowels.csv"), seed)
    kept = np.flatnonzero(labels != seed % 9)
    classifier = cc.TrackClassifier.train(
        [train[n] for n in kept], labels[kept], epsilon=EPSILON, seed=seed
    )
    sizes = [classifier.run(test, early=early).sizes for early in (False, True)]
    return [
        100 * np.mean(own[(truth == seed % 9) == is_new] == 0)
        for own in sizes
        for is_new in (True, False)
    ]


if __name__ == "__main__":
    header = ["Data", "Early: error, %", "Size", "Measurements, %", "Whole: error, %", "Size"]
    rows = ([name, *over_seeds(compared, SEEDS, name).mean(axis=0)] for name in FILES)
    table("Real tracks", [*header, "Forest and crepes: error, %", "Size"], rows)
    header = ["Whole: the new speaker", "The others", "Early: the new speaker", "The others"]
    table(
        "Empty sets with one speaker left out, %", header, [over_seeds(left_out, 18).mean(axis=0)]
    )
