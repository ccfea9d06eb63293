"""What a track's first measurements show. Rows are (m, features), already standardised."""

import numpy as np

import conformal_core as cc

POINTS, MOST_CELLS = 32, 256  # a prefix is resampled to this many points, or numbers in all
SUMMARIES = 5  # for each feature: mean, sd, mean step, least and largest
FILTERS, TAPS, LEVELS = 320, 9, 3
DILATION, FIRST_TAP = 0, 1  # in a filter's row. Its levels and its features' weights follow


def points_for(checkpoint: int, features: int) -> int:
    return min(checkpoint, POINTS, max(MOST_CELLS // features, 1))


def outlines(rows: cc.Floats, starts: cc.Ints, lengths: cc.Ints, points: int) -> cc.Floats:
    """(prefixes, points + SUMMARIES, features): each prefix resampled, and then summarised."""
    found = np.zeros((len(starts), points + SUMMARIES, rows.shape[1]))
    _outline(rows, starts, lengths, found)
    return found


def views(found: cc.Floats) -> list[cc.Floats]:
    """Three ways to compare outlines: by their paths, their steps and their summaries."""
    path = found[:, :-SUMMARIES]
    parts = path, np.diff(path, axis=1), found[:, -SUMMARIES:]
    return [np.ascontiguousarray(part.reshape(len(found), -1)) for part in parts]


def random_filters(rows: cc.Floats, offsets: cc.Ints, rng: np.random.Generator) -> cc.Floats:
    """Dilated convolutions, each with levels from its own output, after Dempster's MiniRocket."""
    lengths, width = np.diff(offsets), rows.shape[1]
    if (widest := (np.median(lengths) - 1) * 0.8 / (TAPS - 1)) < 1:
        return np.zeros((0, FIRST_TAP + TAPS + LEVELS + width))
    taps = rng.permuted(np.tile([2.0] * 3 + [-1.0] * 6, (FILTERS, 1)), axis=1)
    mixes = rng.normal(size=(FILTERS, width)) * (rng.random((FILTERS, width)) < 2 / width)
    mixes[np.arange(FILTERS), rng.integers(width, size=FILTERS)] = 1
    dilations = np.floor((int(widest) + 1) ** rng.random(FILTERS))
    filters = np.column_stack([dilations, taps, np.zeros((FILTERS, LEVELS)), mixes])
    for one in filters:
        span = int(one[DILATION]) * (TAPS - 1)
        track = rng.choice(np.flatnonzero(lengths > span))
        mixed = rows[offsets[track] : offsets[track + 1]] @ one[-width:]
        spaced = np.zeros(span + 1)
        spaced[:: int(one[DILATION])] = one[FIRST_TAP : FIRST_TAP + TAPS]
        levels = np.quantile(np.correlate(mixed, spaced), rng.random(LEVELS))
        one[FIRST_TAP + TAPS : -width] = levels
    return filters


def shares(
    rows: cc.Floats, offsets: cc.Ints, filters: cc.Floats, checkpoints: cc.Ints
) -> cc.Floats:
    """(tracks, checkpoints, filters · LEVELS): how often each output has been above each level."""
    found = np.zeros((len(offsets) - 1, len(checkpoints), len(filters) * LEVELS))
    longest = min(int(np.diff(offsets).max()), checkpoints[-1])
    _count_above(rows, offsets, filters, checkpoints, np.empty((2, longest)), found)
    return found


@cc.kernel
def _outline(rows: cc.Floats, starts: cc.Ints, lengths: cc.Ints, found: cc.Floats) -> None:
    points = found.shape[1] - SUMMARIES
    for track in range(len(starts)):
        for feature in range(rows.shape[1]):
            values = rows[starts[track] : starts[track] + lengths[track], feature]
            own = found[track, :, feature]
            count = len(values)
            for point in range(points):  # the mean over its share of the prefix
                left, right = point * count / points, (point + 1) * count / points
                for i in range(int(left), min(int(right) + 1, count)):
                    own[point] += values[i] * (min(right, i + 1) - max(left, i)) * points / count
            mean, squares, steps = values.sum() / count, 0.0, 0.0
            for i in range(count):
                squares += (values[i] - mean) ** 2
                steps += abs(values[i] - values[max(i - 1, 0)])
            own[points] = mean
            own[points + 1] = np.sqrt(squares / count)
            own[points + 2] = steps / count
            own[points + 3], own[points + 4] = values.min() / 2, values.max() / 2


@cc.kernel
def _count_above(
    rows: cc.Floats,
    offsets: cc.Ints,
    filters: cc.Floats,
    checkpoints: cc.Ints,
    scratch: cc.Floats,
    found: cc.Floats,
) -> None:
    mixed, outputs, first_weight = scratch[0], scratch[1], FIRST_TAP + TAPS + LEVELS
    for track in range(len(offsets) - 1):
        length = min(offsets[track + 1] - offsets[track], len(mixed))
        for number in range(len(filters)):
            one = filters[number]
            dilation = int(one[DILATION])
            span = dilation * (TAPS - 1)
            mixed[:length], outputs[:length] = 0.0, 0.0
            for feature in range(rows.shape[1]):
                for i in range(length if one[first_weight + feature] else 0):
                    mixed[i] += one[first_weight + feature] * rows[offsets[track] + i, feature]
            for tap in range(TAPS):
                weight, shifted = one[FIRST_TAP + tap], mixed[tap * dilation :]
                for i in range(length - span):
                    outputs[i] += weight * shifted[i]
            for level in range(LEVELS):
                bar, above, done = one[FIRST_TAP + TAPS + level], 0, 0
                for place in range(len(checkpoints)):
                    part = outputs[done : max(min(checkpoints[place], length) - span, done)]
                    for i in range(len(part)):
                        above += part[i] > bar
                    done += len(part)
                    found[track, place, number * LEVELS + level] = above / max(done, 1)


def distances(rows: cc.Floats, others: cc.Floats) -> cc.Floats:
    found = np.empty((len(rows), len(others)))
    _fill(rows, others, True, found)
    return np.sqrt(found)


def products(rows: cc.Floats, others: cc.Floats) -> cc.Floats:
    """rows @ others.T, rounded alike in a batch of any size, as BLAS's is not."""
    found = np.empty((len(rows), len(others)))
    _fill(np.ascontiguousarray(rows), np.ascontiguousarray(others), False, found)
    return found


@cc.summing_helper
def _fill(rows: cc.Floats, others: cc.Floats, is_distance: bool, found: cc.Floats) -> None:
    for i in range(len(rows)):
        for j in range(len(others)):
            total = 0.0
            for k in range(rows.shape[1]):
                total += (
                    (rows[i, k] - others[j, k]) ** 2 if is_distance else rows[i, k] * others[j, k]
                )
            found[i, j] = total
