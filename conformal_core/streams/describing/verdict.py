"""Why the evidence crossed its threshold: a change, a pattern, or both. No guarantee rests on this.

Positions count the stream's observations.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from conformal_core.data.series import Change
from conformal_core.streams.describing import figures
from conformal_core.streams.describing.scan import (
    BOTH,
    CONVINCING,
    DEPENDENCE,
    LEVEL,
    SPREAD,
    Scan,
    is_serial,
    locate,
    normal_scores,
)
from conformal_core.streams.describing.step_evidence import weigh_step, weigh_wander
from conformal_core.streams.patterns import contrasts
from conformal_core.streams.patterns.contrasts import BRIEF
from conformal_core.streams.patterns.pattern import Break, Pattern
from conformal_core.streams.patterns.whitening import LAG
from conformal_core.streams.step import Scored
from conformal_core.types import Floats


class Verdict(NamedTuple):
    change: Change  # the best account of it as a change
    is_change: bool
    pattern_from: int | None = None  # where a pattern began, if there is one
    is_open: bool = False  # whether a few more rows would tell a step from autocorrelation


def judge(history: Scored, stop: int, breaks: tuple[Break, ...], key: int) -> Verdict:
    """For scores that were taken for exchangeable since the last break, and end at `stop`."""
    run = history.latest(stop - breaks[-1].settled) if breaks else history
    start, first = stop - len(history.scores), stop - len(run.scores)
    if len(run.scores) <= LAG:
        return Verdict(Change(stop - 1, first, stop - 1, "other"), True)
    scan = Scan(*run, key)
    change, evidence = scan.change().moved(first), scan.evidence(LEVEL, SPREAD, BOTH)
    values = figures.without_categories(*history, change.position - start)
    normal = normal_scores(*history, key) if first > start else scan.normal
    edges = np.array([start, *(one.change.position for one in breaks), change.position, stop])
    edges = edges.clip(min=start) - start
    if change.kind.startswith("level") and (
        ramp := _ramp(values, stop, breaks, change, CONVINCING)
    ):
        if ramp.first <= max(start, _before_steps(breaks, change.kind)) + LAG:
            return Verdict(ramp, False, start)
        if stop - ramp.last > BRIEF / 2:  # a brief one is a step that took a while
            return Verdict(ramp, not is_serial(normal, edges.clip(max=ramp.first - start)), start)
    if is_serial(normal, edges):
        return Verdict(change, False, start)
    values = values[first - start :]
    if len(moves := np.flatnonzero(values[1:] != values[:-1])) == 1:  # ranks would blur it
        return Verdict(_as_step(np.bincount(moves + 1).astype(float), values).moved(first), True)
    wander = -math.inf
    if not breaks and len(values) < BRIEF**2 // 2:  # in more rows, `is_serial` would have seen it
        wander = weigh_wander(scan.normal) - max(scan.evidences[:DEPENDENCE])
    if wander > CONVINCING:
        return Verdict(change, False, start)
    if scan.dependence_throughout > max(CONVINCING - 1, evidence - 1.5 * CONVINCING):
        evidence, weights = weigh_step(figures.standardized(_without_spikes(values)))
        is_open = abs(evidence - CONVINCING) < CONVINCING and len(values) < 4 * BRIEF
        if evidence < CONVINCING:
            return Verdict(change, False, start, is_open)
        return Verdict(_as_step(weights, values).moved(first), True, None, is_open or wander > 0)
    if scan.evidence(DEPENDENCE) > max(evidence, 0) + CONVINCING / 2:
        onset = Change(*scan.locate(DEPENDENCE), "dependence").moved(first)
        return Verdict(onset, False, onset.position)
    change = change._replace(kind="other") if evidence < -CONVINCING else change
    return Verdict(figures.sized(change.moved(-first), values).moved(first), True, None, wander > 0)


def judge_against_training(
    history: Scored, stop: int, breaks: tuple[Break, ...], key: int
) -> Verdict:
    """For a first crossing, where the scores before position 0 are shuffled training rows."""
    found, normal = judge(history, stop, breaks, key), normal_scores(*history, key)
    change, live = found.change, normal[-stop:]
    is_recent = stop - max(change.position, 0) < BRIEF
    if change.sort in ("dependence", "trend") and is_recent:  # too few rows to say
        change = Scan(*history, key).change().moved(stop - len(history.scores))
    position, first, last = (max(one, 0) for one in change[:3])
    change = change._replace(position=position, first=first, last=last)
    if change.kind == "dependence":
        return Verdict(change, False, position)
    if stop >= BRIEF / 2 and is_serial(live, np.array([0, position, stop])):
        return Verdict(change, False, 0)
    usual, latest = history.scores[:-stop], history.scores[max(position, stop - BRIEF) - stop :]
    low, high = figures.quantiles(usual, 0.01, 0.99)
    moves = [figures.typical(np.abs(np.diff(one))) for one in (latest, usual) if len(one) > 1]
    # A few rows of a wandering series look just like a step, but move less than shuffled ones.
    is_smooth = len(moves) == 2 and moves[0] < 0.6 * moves[1]
    is_open = bool(stop < 2 * BRIEF and is_smooth and low <= np.median(latest) <= high)
    if change.sort == "trend":
        return Verdict(change, True, 0, is_open)
    if found.pattern_from is not None and not found.is_change and stop >= 2 * BRIEF:
        return Verdict(change, False, 0)
    if math.isnan(change.before) or found.change.position < 0:
        values = figures.without_categories(*history, len(usual))
        change = figures.sized(change.moved(len(usual)), values).moved(-len(usual))
    return Verdict(change, True, None, is_open)


def describe_contrast(
    pattern: Pattern, breaks: tuple[Break, ...], key: int, is_sloped: bool
) -> Change:
    """The change that made one of a pattern's contrasts pass its bar."""
    window, rows = contrasts.WINDOW_OF.item(pattern.crossed), pattern.rows
    unreported = pattern.history.size - pattern.fit.bars.fresh
    count = min(int(rows.ages[-1]), 4 * window + BRIEF, max(unreported, window + LAG + 1))
    if contrasts.KIND_OF[pattern.crossed] == contrasts.SPREAD:
        innovations = rows.innovations[-count:]
        found = Scan(innovations, np.zeros(count, np.int64), key).locate(SPREAD)
        change = figures.sized(Change(*found, "spread"), rows.cleaned[-count:])
        before, after = (np.abs(part).mean() for part in np.split(innovations, [change.position]))
        kind = "spread_up" if before < after else "spread_down"
        return change._replace(kind=kind).moved(pattern.stop - LAG - count)
    values = np.concatenate([rows.cleaned[-count:], rows.adjusted[-LAG:]])
    _, weights = weigh_step(figures.standardized(values))
    weights[: max(count - 3 * window - LAG, 0)] = weights[count:] = 0
    weights[count - window] += 1e-300
    change = _as_step(weights, values).moved(pattern.stop - len(values))
    alike = [one.change for one in _alike(breaks, change.kind)]
    if window < BRIEF // 2 and len(alike) < 2:
        return change
    cleaned = rows.cleaned[-(4 * (pattern.stop - [*alike, change][0].first) + BRIEF) :]
    needed = 0 if is_sloped else CONVINCING
    ramp = _ramp(cleaned[~np.isnan(cleaned)], pattern.stop - LAG, breaks, change, needed)
    return ramp if ramp and pattern.stop - ramp.position > BRIEF / 2 else change


def is_aftermath(earlier: Change, later: Change) -> bool:
    """Whether `later` is only the last of the move that `earlier` reported."""
    if later.position - earlier.position >= BRIEF or not earlier.kind.startswith("level"):
        return False
    is_smaller = abs(later.after - later.before) < abs(earlier.after - earlier.before) / 2
    return is_smaller or not later.kind.startswith("level")


def corrected_ramp(earlier: Break, later: Change, stop: int) -> Break | None:
    """If `later` only shows a new slope to have been misjudged, the break to put in its place."""
    ramp = earlier.change
    length = earlier.settled - ramp.position
    is_soon = later.position - earlier.settled <= length
    is_abrupt = BRIEF * (stop - later.position) < 2 * length
    if ramp.sort != "trend" or not is_soon or is_abrupt:
        return None
    if later.side != ramp.side and not later.kind.startswith("spread"):  # it was a gradual step
        ramp = ramp._replace(kind="other")
    return earlier._replace(change=ramp, settled=stop - LAG)


def has_bursts(breaks: tuple[Break, ...], stop: int) -> bool:
    """Whether brief excursions keep coming, which makes them a pattern."""
    pairs = itertools.pairwise(one.change for one in breaks)
    ends = [b.position for a, b in pairs if a.side != b.side and b.position - a.position < BRIEF]
    return len(ends) > 1 or any(stop - end < BRIEF**2 // 2 for end in ends)


def _as_step(weights: Floats, values: Floats) -> Change:
    step = figures.sized(Change(*locate(weights), "level"), values)
    return step._replace(kind="level_up" if step.after > step.before else "level_down")


def _without_spikes(values: Floats) -> Floats:
    cut = min(1 + len(values) // 40, LAG, (len(values) - 1) // 2)
    return values.clip(*np.partition(values, [cut, -1 - cut])[[cut, -1 - cut]])


def _alike(breaks: tuple[Break, ...], kind: str) -> list[Break]:
    """The latest breaks, as far back as they are all of this kind."""
    return list(itertools.takewhile(lambda one: one.change.kind == kind, reversed(breaks)))[::-1]


def _before_steps(breaks: tuple[Break, ...], kind: str) -> int:
    """Where the regime began that came before the latest run of steps of this kind."""
    others = breaks[: len(breaks) - len(_alike(breaks, kind))]
    return others[-1].settled if others else 0


def _ramp(
    values: Floats, stop: int, breaks: tuple[Break, ...], step: Change, needed: float
) -> Change | None:
    """A slope that explains this step, and any just before it that went the same way."""
    values = values[max(len(values) - stop + _before_steps(breaks, step.kind), 0) :]
    if len(values) <= 2 * LAG + 1:
        return None
    start = stop - len(values)
    steps = np.array([*(one.change.position for one in _alike(breaks, step.kind)), step.position])
    steps = steps[(steps > start) & (steps < stop)] - start
    ramp = figures.find_ramp(_without_spikes(values), steps, needed)
    return ramp.moved(start) if ramp and ramp.side == step.side else None
