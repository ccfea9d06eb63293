"""A default classifier's error at ε = 5%, as it is really used. An argument sets the first seed."""

import numpy as np

import conformal_core as cc
from tests.benchmarks.timing import table


def laws(classes):
    return {label: f"gaussian({label})" for label in range(classes)}


def draw(rng, count, classes, length=12, shift=0.0):
    """Each track has an offset of its own, which the likelihoods know nothing of."""
    labels = rng.integers(classes, size=count)
    offsets = labels + rng.normal(0, 0.25, count) + shift * (labels == classes - 1)
    return rng.normal(offsets[:, None], size=(count, length)), labels


def by_class(missed, labels, classes):
    return [missed[labels == label].mean() for label in range(classes)]


def rare_and_pooled(seed, classes):
    rng, shares = (
        np.random.default_rng([seed, 20]),
        np.append(0.88, [0.12 / (classes - 1)] * (classes - 1)),
    )
    labels = rng.choice(classes, 1060, p=shares)
    labels[:60] = np.where(len(set(labels[:60])) > 1, labels[:60], np.arange(60) == 0)
    tracks = rng.normal(labels[:, None], size=(1060, 6))
    result = cc.TrackClassifier.train(tracks[:60], labels[:60], taxonomy="pooled", seed=seed).run(
        tracks[60:]
    )
    # A label that training never saw is outside any guarantee.
    return [
        np.mean(
            [y not in result[n].labels for n, y in enumerate(labels[60:]) if y in result.labels]
        )
    ]


def opening_together(seed, classes, count=600):
    """Long tracks are the harder ones, and their labels come last."""
    rng, classifier = (
        np.random.default_rng([seed, 21]),
        cc.TrackClassifier(laws(classes), seed=seed),
    )
    labels, lengths = rng.integers(classes, size=2 * count), rng.geometric(0.2, 2 * count)
    tracks = [
        rng.normal(y, 0.4 + length / 5, length) for y, length in zip(labels, lengths, strict=True)
    ]
    missed = np.zeros(2 * count, bool)
    for wave in range(count), range(count, 2 * count):
        for step in range(lengths.max()):
            for number in (number for number in wave if step < lengths[number]):
                classifier.observe(number, tracks[number][step])
                if step == lengths[number] - 1:
                    missed[number] = labels[number] not in classifier.end(number).labels
                    classifier.feedback(number, labels[number])
    return by_class(missed[count:], labels[count:], classes) + by_class(
        missed[:count], labels[:count], classes
    )


def cut_off(seed, classes, count=1500):
    rng, classifier = (
        np.random.default_rng([seed, 22]),
        cc.TrackClassifier(laws(classes), seed=seed),
    )
    (tracks, labels), missed = draw(rng, count, classes), np.zeros(count, bool)
    for number, track in enumerate(tracks):
        for value in track:
            if classifier.observe(number, value).decided:
                break
        missed[number] = labels[number] not in classifier.end(number).labels
        classifier.feedback(number, labels[number])
    return by_class(missed, labels, classes)


def selectively(classifier, rng, tracks, labels, audit, early, first=0):
    """Labels go to the tracks flagged as the last class, and to audits. Returns misses and those."""
    missed, is_labelled = np.zeros((2, len(labels)), bool)
    for number, (track, label) in enumerate(zip(tracks, labels, strict=True)):
        answer = classifier.predict(first + number, track, early=early).labels
        missed[number] = label not in answer
        is_labelled[number] = classifier.labels[-1] in answer or rng.random() < audit
        if is_labelled[number]:
            classifier.feedback(first + number, label)
    return missed, is_labelled


def selective(seed, classes, early=True, count=1500):
    rng, classifier = (
        np.random.default_rng([seed, 23]),
        cc.TrackClassifier(laws(classes), seed=seed),
    )
    tracks, labels = draw(rng, count, classes)
    return by_class(selectively(classifier, rng, tracks, labels, 0.05, early)[0], labels, classes)


def drift(seed, classes, audit=None, early=True, shift=-0.3):
    """The last class moves towards its neighbour. Errors count from 250 labelled tracks on."""
    rng, classifier = (
        np.random.default_rng([seed, 24]),
        cc.TrackClassifier(laws(classes), seed=seed),
    )
    before, (tracks, labels) = draw(rng, 1500, classes), draw(rng, 1500, classes, shift=shift)
    if audit is None:
        classifier.run(*before, early=early)
        missed, start = classifier.run(tracks, labels, early=early).errors, 250
    else:
        selectively(classifier, rng, *before, audit, early)
        missed, is_labelled = selectively(classifier, rng, tracks, labels, audit, early, 1500)
        start = is_labelled.cumsum().searchsorted(250)
    return [*by_class(missed[start:], labels[start:], classes), len(classifier.alarms) / 100]


USES = {
    "`train` on 60 tracks, `pooled`, with rare classes": (rare_and_pooled, 100),
    "600 live tracks open together": (opening_together, 10),
    "Tracks are cut off once decided": (cut_off, 16),
    "Flagged tracks and 5% of the others are labelled": (selective, 20),
    "After one class drifts": (drift, 60),
    "The same, with those labels only": (lambda seed, classes: drift(seed, classes, 0.05), 20),
}

if __name__ == "__main__":
    from tests.benchmarks.power import over_seeds

    rows = (
        [name, *(100 * np.nanmean(over_seeds(use, seeds, k), 0)[:k].max() for k in (2, 4, 10))]
        for name, (use, seeds) in USES.items()
    )
    table("The worst class's error, %", ["Use", "2 classes", "4", "10"], rows)
