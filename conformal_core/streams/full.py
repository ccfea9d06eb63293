"""Watch rows with a full conformal measure, which scores the whole bag again for each new row.

The channel's score is -log p. That gives the bet its p-value, and is what alarms describe.
"""

from typing import Any, NamedTuple

import numpy as np

from conformal_core.compiled import helper
from conformal_core.data.batch import Tracks
from conformal_core.data.cells import code_of
from conformal_core.data.recent import Recent
from conformal_core.data.series import Change
from conformal_core.inference.draws import random_key, uniform
from conformal_core.interfaces import FullMeasure
from conformal_core.state.validation import floats, indices
from conformal_core.streams.clock import Clock
from conformal_core.streams.describing import differences
from conformal_core.streams.drift import Drift
from conformal_core.streams.step import ColumnState, Scored, sample_of
from conformal_core.streams.watcher import Advance, Given, Progress, Watcher
from conformal_core.types import ConformalError, Floats, Ints, State, blame, checked

MOST_ROWS = 2**14  # in the bag, since each new row meets them all
TEXT = -(2.0**52)  # labels that are text become numbers below this
COMPARED = 256  # of the latest rows, with the training rows


class Members(NamedTuple):
    """The rows of a bag, and the measure's state for them."""

    cells: Recent  # row after row
    labels: Recent  # NaN without labels
    categories: Recent
    state: State

    @classmethod
    def of(cls, values: Floats, labels: Floats, categories: Ints) -> "Members":
        return cls(Recent.of(values.ravel()), Recent.of(labels), Recent.of(categories), {})

    def select(self, rows: Any) -> "Members":
        return Members.of(self.values[rows], self.labels.values[rows], self.categories.values[rows])

    @property
    def values(self) -> Floats:
        return self.cells.values.reshape(self.labels.size, -1)


class Bags(NamedTuple):
    current: Members
    training: Members | None = None
    ahead: Members | None = None  # with the block in hand, of which only a part may be taken
    scored: int = 0  # the rows of that block


EMPTY = Members.of(np.empty(0), np.empty(0), np.empty(0, np.int64))


class FullWatcher(Watcher):
    is_plain = False
    largest_block = 256  # a row costs so much that none should be scored in vain
    measure: FullMeasure

    def score(self, own: Tracks) -> Floats:
        return np.empty(len(own))  # filled in block by block, since a restart empties the bag

    def start_with(self, normal: Tracks, categories: Ints) -> tuple[ColumnState, Progress]:
        rows, key = slice(self._most // 2), random_key(self.config.seed, "training")
        bag, scores = self._added(EMPTY, _members(normal, categories).select(rows), key)
        column, progress = super().start(Scored(scores, categories[rows]))
        return column, progress._replace(
            rows=Bags(bag, bag.select(slice(None))._replace(state=bag.state))
        )

    def start(self, normal: Scored | None = None) -> tuple[ColumnState, Progress]:
        column, progress = super().start()
        return column, progress._replace(rows=Bags(EMPTY))

    @property
    def _most(self) -> int:
        return min(MOST_ROWS, self.config.memory)

    def _scores(self, state: Advance, given: Given, rows: slice) -> Floats:
        bags, new = state.progress.rows, _members(given.tracks, given.categories, rows)
        ahead, given.scores[rows] = self._added(bags.current, new, given.keys[0] + state.seen)
        state.progress = state.progress._replace(
            rows=bags._replace(ahead=ahead, scored=len(new.values))
        )
        return given.scores[rows]

    def _taken(self, state: Advance, given: Given, rows: slice) -> None:
        if rows.stop - rows.start < state.progress.rows.scored:
            self._scores(state, given, rows)
        bags = state.progress.rows
        state.progress = state.progress._replace(rows=Bags(bags.ahead, bags.training))
        super()._taken(state, given, rows)

    def _added(self, bag: Members, new: Members, key: int) -> tuple[Members, Floats]:
        """The bag with each new row in turn, and -log p for each."""
        _check_labels(bag, new)
        scores = np.empty(new.labels.size)
        for row, (cells, label, category) in enumerate(
            zip(new.values, new.labels.values[:, None], new.categories.values[:, None], strict=True)
        ):
            if bag.labels.size >= self._most:
                bag = bag.select(sample_of(bag.labels.size, key + row))
            bag = Members(
                bag.cells.extended(cells),
                bag.labels.extended(label),
                bag.categories.extended(category),
                bag.state,
            )
            found, following = self._scored(bag)
            bag = bag._replace(state=following)
            scores[row] = _surprise(found, bag.categories.values, key + row)
        return bag, scores

    def _scored(self, bag: Members) -> tuple[Floats, State]:
        values, labels = bag.values, bag.labels.values
        tracks = Tracks(values[:, 0] if values.shape[1] == 1 else values)
        tracks.likelihoods = self.config.likelihoods
        tracks.labels = None if np.isnan(labels[-1]) else labels
        try:
            scores, state = self.measure.rescore(tracks, bag.state)
            return checked(scores, len(values)), state
        except Exception as error:
            raise blame(self.measure, error) from error

    def _changed(self, state: Advance, change: Change, was: Drift | None) -> None:
        super()._changed(state, change, was)
        if self.config.restart:
            bags = state.progress.rows._replace(current=EMPTY)
            state.progress = state.progress._replace(rows=bags)

    def _difference(self, state: Advance, since: int) -> differences.Difference:
        """Each of the latest rows is ranked among the training rows alone."""
        assert state.progress.drift is not None
        current, training, *_ = state.progress.rows
        latest = current.select(slice(-min(state.seen - since, COMPARED), None))
        if not training.state:  # it is not saved
            training = training._replace(state=self._scored(training)[1])
        rows = range(latest.labels.size)
        scores = [self._added(training, latest.select([row]), since + row)[1] for row in rows]
        sample = Scored(np.concatenate(scores), latest.categories.values)
        return differences.of_values(state.progress.drift.normal, sample)

    def saved(self, column: ColumnState, progress: Progress) -> dict[str, Any]:
        bags = {name: _saved(getattr(progress.rows, name)) for name in ("current", "training")}
        return super().saved(column, progress) | {"bags": bags}

    def restored(
        self, saved: dict[str, Any], categories: int, stream: Clock
    ) -> tuple[ColumnState, Progress]:
        column, progress = super().restored(saved, categories, stream)
        width, bags = len(self.channel.places), saved["bags"]
        training = bags["training"] and _restored(bags["training"], width, categories)
        current = _restored(bags["current"], width, categories)
        return column, progress._replace(rows=Bags(current, training))


def _members(tracks: Tracks, categories: Ints, rows: slice = slice(None)) -> Members:
    values = tracks.values[rows]
    if tracks.labels is None:
        labels = np.full(len(values), np.nan)
    else:
        listed = tracks.labels[rows].tolist()
        labels = np.array(
            [x if isinstance(x, int | float) else _text_code(x) for x in listed], float
        )
    return Members.of(values, labels, categories[rows])


def _text_code(label: Any) -> float:
    return TEXT * (1 + code_of(label) / 16)


def _check_labels(bag: Members, new: Members) -> None:
    labels = np.concatenate([bag.labels.values[-1:], new.labels.values])
    kinds = {"missing": np.isnan(labels), "text": labels <= TEXT, "numbers": labels > TEXT}
    if len(found := [kind for kind, flags in kinds.items() if flags.any()]) > 1:
        raise ConformalError(
            f"Some rows' labels are {found[0]} and others' are {found[1]}. A full measure compares "
            "each row with earlier ones, and any of train, so all need labels of one kind, or none."
        )


def _saved(bag: Members | None) -> dict[str, Any] | None:
    return bag and {name: getattr(bag, name).values for name in Members._fields[:3]}


def _restored(saved: dict[str, Any], width: int, categories: int) -> Members:
    labels = np.asarray(saved["labels"], np.float64).ravel()
    values = floats(saved["cells"]).reshape(len(labels), width)
    return Members.of(values, labels, indices(saved["categories"], len(labels), categories))


@helper
def _surprise(scores: Floats, categories: Ints, key: int) -> float:
    """-log of the last score's smoothed p-value, within its category."""
    stranger = ties = total = 0
    for i in range(len(scores)):
        is_alike = categories[i] == categories[-1]
        stranger += is_alike & (scores[i] > scores[-1])
        ties += is_alike & (scores[i] == scores[-1])
        total += is_alike
    return float(-np.log((stranger + uniform(key) * ties) / total))
