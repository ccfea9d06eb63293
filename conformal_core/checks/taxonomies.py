"""Checks of a taxonomy."""

import numpy as np

from conformal_core.checks.common import (
    COUNT,
    expect,
    expect_independence,
    expect_resumption,
    sample,
)
from conformal_core.interfaces import Taxonomy
from conformal_core.tracks.classifier import TrackClassifier


def ignores_its_batch(taxonomy: Taxonomy) -> None:
    tracks, labels = sample("tracks")
    expect_independence(
        lambda chosen: taxonomy.categories(tracks.select(chosen), labels[chosen]), COUNT, "category"
    )


def says_if_it_needs_whole_tracks(taxonomy: Taxonomy) -> None:
    tracks, labels = sample("tracks")
    early, final = (taxonomy.categories(batch, labels) for batch in (tracks.head(1), tracks))
    expect(
        taxonomy.needs_whole_track or np.array_equal(early, final),
        "A category changes as its track goes on, so set needs_whole_track = True.",
    )


def survives_saving(taxonomy: Taxonomy) -> None:
    tracks, labels = sample("tracks")
    classifier = TrackClassifier(
        dict(enumerate(tracks.likelihoods)), "conformal_core.track_mean", taxonomy
    )
    groups = tracks.groups if "groups" in taxonomy.reads else None
    classifier.run(tracks, labels, groups=groups)
    expect_resumption(classifier, lambda twin: twin.run(tracks, labels, groups=groups).p_values)


CHECKS = [ignores_its_batch, says_if_it_needs_whole_tracks, survives_saving]
