"""One channel of a stream, from its rows to its findings."""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.recent import Recent
from conformal_core.data.series import Change
from conformal_core.inference.ranks import LARGEST, Bag
from conformal_core.interfaces import NonconformityMeasure, learns
from conformal_core.state.validation import count, indices, require
from conformal_core.streams.channels import MISSING, PREDICTION, Channel
from conformal_core.streams.clock import Clock
from conformal_core.streams.crossing import NEVER, Moment, Response
from conformal_core.streams.describing import differences
from conformal_core.streams.describing.differences import Difference
from conformal_core.streams.drift import SAMPLE, Drift
from conformal_core.streams.reporting import Unreported
from conformal_core.streams.rules import Rules
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.shares import Shares
from conformal_core.streams.step import (
    HISTORY,
    Block,
    ColumnState,
    Reference,
    Scored,
)
from conformal_core.streams.training import Training
from conformal_core.types import Floats, Ints, blame, checked

SMALLEST_BLOCK = 256


class Progress(NamedTuple):
    """What a channel keeps beside its `ColumnState`. Most observations leave it as it is."""

    unreported: Unreported
    lag: int = 0  # how many of the stream's observations it has not taken
    positions: Recent | None = None  # the stream's numbers for its latest own, once those differ
    drift: Drift | None = None
    rows: Any = None  # for a measure that is fitted again

    @property
    def due(self) -> int:
        return min(self.unreported.due, self.drift.due if self.drift else NEVER)


class Given(NamedTuple):
    """One channel's part of a batch, and the arrays that receive its results."""

    tracks: Tracks
    scores: Floats
    categories: Ints
    known: int  # how many categories there are
    clock: Clock  # it ends with these rows
    keys: tuple[int, int]  # the channel's and the stream's, for random draws
    has_ended: bool
    p_values: Floats
    path: Floats


class Finding(NamedTuple):
    observation: int  # the channel's, at which it was found
    change: Change
    drifted: bool | None = None


@attrs.define(eq=False)
class Advance:
    """A channel on its way through a batch."""

    column: ColumnState
    progress: Progress
    seen: int
    found: list[Finding] = attrs.Factory(list)


class Watcher:
    """Watches the measure's scores. Its subclasses watch the other roles."""

    largest_block = 2**17
    is_plain = True  # whether the martingale's step is all that most observations need

    def __init__(
        self, channel: Channel, rules: Rules, config: MonitorSettings, training: Training | None
    ) -> None:
        self.channel, self.config, self.training = channel, config, training
        self.policy, self.reporter, self.log_threshold, self.surprise = rules
        self.measure: NonconformityMeasure = config.measure
        self.fills = None  # with these, a row that lacks some cells can still be scored
        if training and len(channel.places) > 1 and not config.has_late_labels:
            self.fills = training.medians[list(channel.places)]

    @property
    def aspect(self) -> str | None:
        """What it watches of its columns, if not simply their values."""
        return {PREDICTION: "predictions", MISSING: "missing"}.get(self.channel.role)

    def own(self, tracks: Tracks) -> Tracks:
        """The batch, with this channel's columns alone."""
        values, places, role = tracks.values, self.channel.places, self.channel.role
        if values.ndim > 1 and len(places) < values.shape[1]:
            values = values[:, places[0]] if len(places) == 1 else values[:, places]
        elif role != PREDICTION:
            return tracks
        labels = None if role == PREDICTION else tracks.labels
        return Tracks(values, None, tracks.likelihoods, labels, tracks.groups)

    def usable(self, own: Tracks) -> tuple[Tracks, Any]:
        """The batch with any cells filled in, and which of its rows can be scored."""
        is_missing = np.isnan(own.values)
        if self.fills is None:
            return own, ~is_missing.reshape(len(own), -1).any(axis=1)
        values = np.where(is_missing, self.fills, own.values)
        return Tracks(values, None, own.likelihoods, own.labels, own.groups), ~is_missing.all(
            axis=1
        )

    def score(self, own: Tracks) -> Floats:
        try:
            return checked(self.measure.score(own, 0), len(own.values))
        except Exception as error:
            raise blame(self.measure, error) from error

    def set_apart(self, rows: int) -> int:
        """How many of so many training rows its scores were fitted to."""
        return rows // 2 if learns(self.measure) else 0

    def start_with(self, normal: Tracks, categories: Ints) -> tuple[ColumnState, Progress]:
        """With these training rows in its bag."""
        return self.start(Scored(self.score(normal), categories))

    def start(self, normal: Scored | None = None) -> tuple[ColumnState, Progress]:
        column, progress = self.policy.martingale.start(), Progress(self.reporter.initial)
        if normal is None or not len(normal.scores):
            return column, progress
        normal = normal._replace(scores=normal.scores.clip(-LARGEST, LARGEST))
        bag = normal.latest(self.config.memory // 2)
        column.reference, column.size = Reference(Bag(*bag)), len(bag.scores)
        return column, progress._replace(drift=Drift(normal.latest(SAMPLE).before(0)))

    def advance(self, column: ColumnState, progress: Progress, given: Given) -> Advance:
        total, size = len(given.scores), SMALLEST_BLOCK
        state = Advance(column, progress, first := given.clock.end - total)
        threshold = math.inf if given.has_ended else self.log_threshold
        while (done := state.seen - first) < total:
            stop = done + min(size, self._due(state.progress) - state.seen)
            block = Block(
                scores=self._scores(state, given, slice(done, stop)),
                categories=given.categories[done:stop],
                known=given.known,
                key=given.keys[0] + state.seen,
                log_threshold=threshold,
                path=given.path[done:stop],
                expected=min(total - done, self.config.memory - state.column.size),
            )
            state.column, p_values, is_due = self.policy.update(
                state.column, block, state.seen, given.clock
            )
            given.p_values[done : (stop := done + len(p_values))] = p_values
            self._taken(state, given, slice(done, stop))
            size = (
                self.largest_block if size > SMALLEST_BLOCK else min(4 * size, self.largest_block)
            )
            if is_due:
                crossed, before = state.column, len(state.found)
                now = Moment(state.seen, given.keys[1] - state.seen + 1, given.clock)
                response = self.policy.respond(crossed, now)
                self._responded(state, response)
                if response.change:
                    size = SMALLEST_BLOCK  # work past a crossing is wasted, so blocks start small
                if len(state.found) > before and not self.config.restart:
                    state.column, threshold = crossed, math.inf
            if state.seen == self._due(state.progress):
                self._review(state, given)
        return state

    def _due(self, progress: Progress) -> int:
        return progress.due

    def _scores(self, state: Advance, given: Given, rows: slice) -> Floats:
        return given.scores[rows]

    def _taken(self, state: Advance, given: Given, rows: slice) -> None:
        if state.progress.unreported.spikes is not None:
            unreported, spikes = self.reporter.spikes(
                state.progress.unreported, given.scores[rows], state.seen
            )
            state.progress = state.progress._replace(unreported=unreported)
            state.found += [Finding(*spike) for spike in spikes]
        state.seen += rows.stop - rows.start

    def _responded(self, state: Advance, response: Response) -> None:
        state.column, change, notice = response
        if (was := state.progress.drift) and (first := change or notice):
            since = min(first.position, state.seen - 1)
            if change:
                settled = since if self._is_sure(was) else min(change.last, state.seen - 1)
                found = self._difference(state, settled)
                drift = was.after_change(since, state.seen, found, self._is_sure(was))
            else:  # a pattern may hide a change, so it is compared at once
                drift = was._replace(since=max(since, was.since), due=state.seen)
            drift = drift if self.config.restart else drift._replace(due=NEVER)
            state.progress = state.progress._replace(drift=drift)
        if notice:
            self._report(state, notice)
        if change:
            self._changed(state, change, was)

    def _is_sure(self, drift: Drift) -> bool:
        """Whether a change is by itself one from training, since it was ranked against that."""
        return drift.due == NEVER

    def _changed(self, state: Advance, change: Change, was: Drift | None) -> None:
        kind = self.measure.interpret(change.kind, self.config.likelihoods)
        unreported, passed = self.reporter.changed(
            state.progress.unreported, state.column, change._replace(kind=kind), state.seen
        )
        state.progress = state.progress._replace(unreported=unreported)
        self._report(state, passed)

    def _review(self, state: Advance, given: Given) -> None:
        unreported, drift = state.progress.unreported, state.progress.drift
        if state.seen == unreported.due:
            unreported, change = self.reporter.reviewed(unreported, state.column, state.seen)
            state.progress = state.progress._replace(unreported=unreported)
            self._report(state, change)
        if drift and state.seen == drift.due:
            found = self._difference(state, drift.sampled_from(state.seen))
            later = drift.reviewed(state.seen, found, self.surprise)
            state.progress = state.progress._replace(drift=later)
            if later.difference and not drift.difference:
                span = drift.since, drift.since, state.seen - 1
                change = Change(*span, found.kind, found.before, found.after, found.subject)
                self._report(state, self.reporter.passed(change))

    def _report(self, state: Advance, change: Change | None) -> None:
        if change is not None:
            drift = state.progress.drift
            state.found.append(Finding(state.seen - 1, change, drift and bool(drift.difference)))

    def _difference(self, state: Advance, since: int) -> Difference:
        assert state.progress.drift is not None
        normal = state.progress.drift.normal
        sample = self.policy.recent(state.column, min(state.seen - since, SAMPLE))
        if isinstance(self.policy, Shares):
            return differences.of_shares(normal.scores, sample.scores)
        return differences.of_values(normal, sample)

    def saved(self, column: ColumnState, progress: Progress) -> dict[str, Any]:
        return self.policy.saved(column) | {
            "role": self.channel.role,
            "unreported": self.reporter.saved(progress.unreported),
            "lag": progress.lag,
            "positions": progress.positions and progress.positions.values[-HISTORY:],
            "drift": progress.drift and progress.drift.saved(),
        }

    def restored(
        self, saved: dict[str, Any], categories: int, stream: Clock
    ) -> tuple[ColumnState, Progress]:
        lag, positions = count(saved["lag"]), saved["positions"]
        require(lag <= stream.end and (positions is not None or not lag), "lag")
        if positions is not None:
            positions = Recent.of(indices(positions, len(positions), stream.end))
        clock = stream.of_channel(lag, positions)
        progress = Progress(
            unreported=self.reporter.restored(saved["unreported"]),
            lag=lag,
            positions=positions,
            drift=saved["drift"] and Drift.restored(saved["drift"], categories, clock.end),
        )
        require(progress.due > clock.end, "due")
        return self.policy.restored(saved, categories, clock), progress
