"""Each label's probability given a whole track, from the likelihoods."""

import numpy as np

import conformal_core as cc

DIGITS = 9  # so that probabilities which were equal before their logs were taken still tie


def probabilities(tracks: cc.Tracks) -> cc.Floats:
    """(labels, tracks)."""
    if "posterior" not in tracks.shared:
        logs = np.array([tracks.total(row) for row in tracks.log_densities])
        odds = np.exp(logs - logs.max(axis=0))
        tracks.shared["posterior"] = (odds / odds.cumsum(axis=0)[-1]).round(DIGITS + 2)
    return np.asarray(tracks.shared["posterior"])


def mass_above(tracks: cc.Tracks, label: int, randomized: bool) -> tuple[cc.Floats, cc.Ints]:
    """The likelier labels' probability and a share of this one's, and how many are likelier."""
    chances = probabilities(tracks)
    own = chances[label]
    is_ahead = (chances > own) | ((chances == own) & (np.arange(len(chances)) < label)[:, None])
    mass = (chances * is_ahead).cumsum(axis=0)[-1] + own * (tracks.draws if randomized else 1)
    return mass.round(DIGITS), is_ahead.sum(axis=0)
