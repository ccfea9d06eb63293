"""Wald's sequential probability ratio test, for any number of labels.

It stops when one label leads every other by its margin: -a for the first label and b for the
rest, where a = log(β / (1 - α)) and b = log((1 - β) / α). With more than two labels each margin
grows by log(labels - 1), which shares the error among the rivals.
"""

import functools
import math

import numpy as np

import conformal_core as cc

WINNER, SINCE, SUMS = range(3)  # a track's memory. SINCE counts measurements from τ on


def check_rates(alpha: float, beta: float) -> None:
    if alpha + beta >= 1:
        raise cc.ConformalError("alpha + beta must be below 1.")


@functools.lru_cache(64)
def margins(alpha: float, beta: float, labels: int) -> cc.Floats:
    odds = [(1 - alpha) / beta] + [(1 - beta) / alpha] * (labels - 1)
    return np.array([math.log(ratio * (labels - 1)) for ratio in odds])


def run(
    tracks: cc.Tracks, label: int, leads: cc.Floats, extra: int = 0, clip: float = math.inf
) -> tuple[cc.Scores, cc.Ints]:
    """The log ratio against `label` at τ + `extra`, and each track's winner at τ."""
    if (key := ("sprt", leads.tobytes(), extra, clip)) not in tracks.shared:
        walks, used = tracks.memory(key, SUMS + len(leads)), tracks.lengths
        winners, ratios = np.empty(len(tracks), np.int64), np.zeros((len(leads), len(tracks)))
        _walk(tracks.log_densities, tracks.offsets, (leads, extra, clip), walks, used, winners)
        _ratios(walks, ratios)
        tracks.shared[key] = ratios, used, winners
    ratios, used, winners = tracks.shared[key]
    return cc.Scores(ratios[label], used, winners >= 0), winners


@cc.helper
def _walk(
    log_densities: cc.Floats,
    offsets: cc.Ints,
    test: tuple[cc.Floats, int, float],
    walks: cc.Floats,
    used: cc.Ints,
    winners: cc.Ints,
) -> None:
    leads, extra, clip = test
    for track in range(len(offsets) - 1):
        walk, sums, winners[track] = walks[track], walks[track, SUMS:], -1
        for i in range(offsets[track], offsets[track + 1]):
            leader = 0
            for j in range(len(sums)):
                sums[j] += max(log_densities[j, i], -clip)
                leader = j if sums[j] > sums[leader] else leader
            if not walk[SINCE] and -_against(sums, leader) >= leads[leader]:
                walk[WINNER], walk[SINCE] = leader, 1
            elif walk[SINCE]:
                walk[SINCE] += 1
            if walk[SINCE] > extra:
                winners[track], used[track] = walk[WINNER], i + 1 - offsets[track]
                break


@cc.helper
def _ratios(walks: cc.Floats, ratios: cc.Floats) -> None:
    for track in range(len(walks)):
        sums = walks[track, SUMS:]
        leader = sums.argmax()
        for label in range(len(sums)):
            ratios[label, track] = (
                _against(sums, label) if label == leader else sums[leader] - sums[label]
            )


@cc.helper
def _against(sums: cc.Floats, label: int) -> float:
    rival = -np.inf
    for j in range(len(sums)):
        rival = rival if j == label else max(rival, sums[j])
    return float(rival - sums[label])
