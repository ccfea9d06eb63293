"""Wald's sequential probability ratio test, for any number of labels.

It stops when one label leads every other by its margin: -a for the first label and b for the
rest, where a = log(β / (1 - α)) and b = log((1 - β) / α). With more than two labels each margin
grows by log(labels - 1), which shares the error among the rivals.
"""

import math

import numpy as np

import conformal_core as cc


def check_rates(alpha: float, beta: float) -> None:
    if alpha + beta >= 1:
        raise cc.ConformalError("alpha + beta must be below 1.")


def margins(alpha: float, beta: float, labels: int) -> cc.Floats:
    odds = [(1 - alpha) / beta] + [(1 - beta) / alpha] * (labels - 1)
    return np.array([math.log(ratio * (labels - 1)) for ratio in odds])


def run(
    tracks: cc.Tracks, label: int, leads: cc.Floats, extra: int = 0, clip: float = math.inf
) -> tuple[cc.Scores, cc.Ints]:
    """The log ratio against `label` at τ + `extra`, and each track's winner at τ."""
    ratios, used, winners = np.zeros(len(tracks)), tracks.lengths, np.full(len(tracks), -1)
    sums = np.empty(len(leads))
    _walk(
        tracks.log_densities, tracks.offsets, leads, label, extra, clip, sums, ratios, used, winners
    )
    return cc.Scores(ratios, used, winners >= 0), winners


@cc.helper
def _walk(
    log_densities: cc.Floats,
    offsets: cc.Ints,
    leads: cc.Floats,
    label: int,
    extra: int,
    clip: float,
    sums: cc.Floats,
    ratios: cc.Floats,
    used: cc.Ints,
    winners: cc.Ints,
) -> None:
    for track in range(len(offsets) - 1):
        winner, last = -1, -1
        for j in range(len(sums)):
            sums[j] = 0.0
        for i in range(offsets[track], offsets[track + 1]):
            leader = 0
            for j in range(len(sums)):
                sums[j] += max(log_densities[j, i], -clip)
                leader = j if sums[j] > sums[leader] else leader
            if winner < 0 and -_against(sums, leader) >= leads[leader]:
                winner, last = leader, i + extra
            if i == last:
                ratios[track], winners[track] = _against(sums, label), winner
                used[track] = i + 1 - offsets[track]
                break


@cc.helper
def _against(sums: cc.Floats, label: int) -> float:
    rival = -np.inf
    for j in range(len(sums)):
        rival = rival if j == label else max(rival, sums[j])
    return float(rival - sums[label])
