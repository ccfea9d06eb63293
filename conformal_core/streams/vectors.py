"""Watch whole rows with a fitted measure, and fit it again after each change.

A distance from the training rows cannot tell one far place from another. So the rows since an
alarm are split at random: half to fit the measure on, and half to open its bag. A random split is
independent of their order, and so of every p-value so far, which lets the capital go on.
"""

from typing import Any, NamedTuple

import attrs
import numpy as np

from conformal_core.data.batch import Tracks
from conformal_core.data.recent import Recent
from conformal_core.data.series import Change
from conformal_core.inference.ranks import Bag
from conformal_core.interfaces import NonconformityMeasure
from conformal_core.plugin.specs import resolve
from conformal_core.state.validation import count, floats, require
from conformal_core.streams.channels import Channel
from conformal_core.streams.clock import Clock
from conformal_core.streams.crossing import NEVER
from conformal_core.streams.describing import differences, figures
from conformal_core.streams.describing.differences import NOTABLE, Difference
from conformal_core.streams.drift import Drift
from conformal_core.streams.patterns.contrasts import BRIEF
from conformal_core.streams.rules import Rules
from conformal_core.streams.settings import MonitorSettings
from conformal_core.streams.step import ColumnState, Reference, Scored
from conformal_core.streams.training import Training, fit
from conformal_core.streams.watcher import Advance, Given, Progress, Watcher
from conformal_core.types import ConformalError, Floats, blame, checked

KEPT = 2048  # rows. The measure is fitted again after 32, 128, 512 and so many
FIRST_SCORE, CATEGORY, CELLS = range(3)  # what is kept of each row


class Rows(NamedTuple):
    latest: Recent
    restarted: int = 0  # the count of observations at the last change
    due: int = NEVER
    fitted_on: Floats | None = None
    measure: NonconformityMeasure | None = None  # if it is not the first one

    def last(self, rows: int) -> Floats:
        return self.latest.values[:, -min(rows, KEPT) :]


class VectorWatcher(Watcher):
    is_plain = False
    largest_block = 2**13

    def start(self, normal: Scored | None = None) -> tuple[ColumnState, Progress]:
        column, progress = super().start(normal)
        nothing = Recent.of(np.empty((CELLS + len(self.channel.places), 0)))
        return column, progress._replace(rows=Rows(nothing))

    def _due(self, progress: Progress) -> int:
        return int(min(progress.due, progress.rows.due))

    def _scores(self, state: Advance, given: Given, rows: slice) -> Floats:
        if (measure := state.progress.rows.measure) is None:
            return given.scores[rows]
        return self._scored_by(measure, given.tracks.values[rows])

    def _scored_by(self, measure: NonconformityMeasure, values: Floats) -> Floats:
        try:
            return checked(
                measure.score(Tracks(values, None, self.config.likelihoods), 0), len(values)
            )
        except Exception as error:
            raise blame(measure, error) from error

    def _taken(self, state: Advance, given: Given, rows: slice) -> None:
        super()._taken(state, given, rows)
        rows = slice(max(rows.start, rows.stop - KEPT), rows.stop)
        table = np.vstack([given.scores[rows], given.categories[rows], given.tracks.values[rows].T])
        kept = state.progress.rows
        latest = kept.latest.extended(table)
        state.progress = state.progress._replace(rows=kept._replace(latest=latest.trimmed(KEPT)))

    def _changed(self, state: Advance, change: Change, was: Drift | None) -> None:
        kept = state.progress.rows
        if kept.measure is None:
            super()._changed(state, change, was)
        else:  # say it in the first measure's terms
            scores = kept.last(state.seen - kept.restarted)[FIRST_SCORE]
            position = min(max(len(scores) + change.position - state.seen, 1), len(scores) - 1)
            before, after = map(figures.typical, np.split(scores, [position]))
            is_clear = abs(after - before) > min(map(figures.spread, np.split(scores, [position])))
            kind = ("level_up" if after > before else "level_down") if is_clear else "other"
            self._report(
                state, self.reporter.passed(change._replace(kind=kind, before=before, after=after))
            )
        self._restart(state)

    def _restart(self, state: Advance) -> None:
        kept = state.progress.rows
        if self.config.restart and not self.policy.describe(state.column):
            state.progress = state.progress._replace(
                rows=Rows(kept.latest, state.seen, state.seen + BRIEF)
            )
            if kept.measure is not None:  # its scores say nothing of the first measure's
                earlier = _as_scored(kept.last(len(state.column.reference.earlier.scores) or 1))
                state.column.reference = state.column.reference._replace(earlier=earlier)

    def _review(self, state: Advance, given: Given) -> None:
        super()._review(state, given)
        if state.seen != (kept := state.progress.rows).due:
            return
        size, past = state.seen - kept.restarted, state.column.past
        kept = kept._replace(due=kept.restarted + 4 * size if size < KEPT else NEVER)
        tags = {"labels": given.tracks.labels, "groups": given.tracks.groups}
        is_tagged = any(tags.get(name) is not None for name in self.measure.reads)
        if past.due == NEVER and not is_tagged and size < self.config.memory:
            order = np.random.default_rng(given.keys[0] + state.seen).permutation(size)
            fitting, ranked = np.split(kept.last(size)[:, order], 2, axis=1)
            if measure := self._fitted(_cells(fitting)):
                kept = kept._replace(fitted_on=_cells(fitting), measure=measure)
                bag = Bag(self._scored_by(measure, _cells(ranked)), _as_scored(ranked).categories)
                state.column = attrs.evolve(state.column, reference=Reference(bag), size=size // 2)
        state.progress = state.progress._replace(rows=kept)

    def _fitted(self, values: Floats) -> NonconformityMeasure | None:
        try:
            return fit(
                self.measure, Tracks(values, None, self.config.likelihoods), self.config.seed
            )
        except ConformalError:  # it needs more rows than there are yet
            return None

    def _difference(self, state: Advance, since: int) -> Difference:
        assert state.progress.drift is not None
        latest = state.progress.rows.last(state.seen - since)
        found = differences.of_values(state.progress.drift.normal, _as_scored(latest))
        alone, pair = self._of_columns(latest)
        return found._replace(subject=tuple(alone) or (pair.subject if pair.surprise > 0 else None))

    def _of_columns(self, latest: Floats) -> tuple[list[int], Difference]:
        assert self.training is not None
        places = self.channel.places
        normal, _ = self.usable(self.own(self.training.tracks(slice(KEPT), self.config)))
        normal_rows = normal.values.reshape(len(normal), -1)
        alone, pair = differences.of_columns(normal_rows, latest[CELLS:].T)
        named = pair.subject and tuple(places[one] for one in pair.subject)
        return [places[one] for one in alone], pair._replace(subject=named)

    def saved(self, column: ColumnState, progress: Progress) -> dict[str, Any]:
        kept = progress.rows
        rows = {"latest": kept.last(KEPT), "restarted": kept.restarted, "fitted_on": kept.fitted_on}
        return super().saved(column, progress) | {
            "rows": rows | {"due": kept.due != NEVER and kept.due}
        }

    def restored(
        self, saved: dict[str, Any], categories: int, stream: Clock
    ) -> tuple[ColumnState, Progress]:
        column, progress = super().restored(saved, categories, stream)
        kept = self.start()[1].rows
        if rows := saved.get("rows"):
            latest, fitted_on = floats(rows["latest"], 2), rows["fitted_on"]
            due = count(rows["due"]) if rows["due"] else NEVER
            require(
                len(latest) == len(kept.latest.values) and due > stream.end - progress.lag, "rows"
            )
            require(((latest[CATEGORY] >= 0) & (latest[CATEGORY] < categories)).all(), "rows")
            measure = None if fitted_on is None else self._fitted(fitted_on)
            kept = Rows(Recent.of(latest), count(rows["restarted"]), due, fitted_on, measure)
        return column, progress._replace(rows=kept)


class JointWatcher(VectorWatcher):
    """Reports only what no column shows alone: that the correlation of two has changed."""

    def __init__(
        self, channel: Channel, rules: Rules, config: MonitorSettings, training: Training | None
    ) -> None:
        super().__init__(channel, rules, config, training)
        assert training is not None
        measure = resolve("conformal_core.mahalanobis", "measure")
        self.measure = training.fitted(measure, list(channel.places), config)

    def _difference(self, state: Advance, since: int) -> Difference:
        _, pair = self._of_columns(state.progress.rows.last(state.seen - since))
        return pair._replace(surprise=pair.surprise - NOTABLE)  # normal pairs are only a model

    def _is_sure(self, drift: Drift) -> bool:
        return False

    def _changed(self, state: Advance, change: Change, was: Drift | None) -> None:
        old, new = (drift and drift.difference for drift in (was, state.progress.drift))
        if new and not (old and old.subject == new.subject):
            self._report(
                state, Change(*change[:3], "correlation", new.before, new.after, new.subject)
            )
        elif old and not new:
            pair = [CELLS + self.channel.places.index(place) for place in old.subject]
            first, second = state.progress.rows.last(state.seen - change.position)[pair]
            first, second = (figures.standardized(one) for one in (first, second))
            after = float(first @ second) / float(
                np.linalg.norm(first) * np.linalg.norm(second) or 1
            )
            if abs(after - old.before) < abs(after - old.after):
                self._report(
                    state, Change(*change[:3], "correlation", old.after, after, old.subject)
                )
        self._restart(state)

    def _report(self, state: Advance, change: Change | None) -> None:
        if change and change.kind == "correlation":
            super()._report(state, change)


def _cells(table: Floats) -> Floats:
    return np.ascontiguousarray(table[CELLS] if len(table) == CELLS + 1 else table[CELLS:].T)


def _as_scored(table: Floats) -> Scored:
    return Scored(table[FIRST_SCORE].copy(), table[CATEGORY].astype(np.int64))
