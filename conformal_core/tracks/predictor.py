"""From tracks and what has been learned, to answers and what is learned next."""

import bisect
import math
from typing import Any

import numpy as np

from conformal_core.data import inputs
from conformal_core.data.batch import Tracks
from conformal_core.inference.ranks import Tree, random_key
from conformal_core.interfaces import AnytimeMeasure, Likelihood, Taxonomy
from conformal_core.tracks import calibration, scoring
from conformal_core.tracks import labelling as selection
from conformal_core.tracks.labelling import ANSWERED, OFFERED, SIZES
from conformal_core.tracks.refitting import Knowledge, Lesson
from conformal_core.tracks.results import Answers, Held, Thresholds
from conformal_core.types import ConformalError, Floats, Ints


class Ranker:
    """Holds a classifier's settings and its categories. All else is in the `Knowledge` given."""

    def __init__(
        self, likelihoods: dict[Any, Likelihood], taxonomy: Taxonomy, epsilon: dict[Any, float],
        form: int, seed: int,
    ) -> None:  # fmt: skip
        self.labels, self.laws = list(likelihoods), tuple(likelihoods.values())
        self.taxonomy, self.epsilon, self.form = taxonomy, epsilon, form
        self.rates = np.array([epsilon[label] for label in self.labels])
        self.codes: dict[Any, int] = {}
        self._tags = np.asarray(inputs.as_tags(self.labels, len(self.labels), "labels"))[:, None]
        self._key = random_key(seed, "tracks")

    def truth(self, labels: list[Any]) -> Ints:
        """Each label's column, or -1 for None."""
        columns = {None: -1} | {label: column for column, label in enumerate(self.labels)}
        try:
            return np.fromiter(map(columns.__getitem__, labels), np.int64, len(labels))
        except KeyError as error:
            label = error.args[0]
            raise ConformalError(
                f"position {labels.index(label)}: the label {label!r} is not one of {self.labels}."
            ) from None

    def run(
        self, known: Knowledge, tracks: Tracks, number: int, truth: Ints
    ) -> tuple[Knowledge, Answers]:
        """Answer and learn each track in turn. The first is the classifier's `number`th."""
        labelled, parts, done = known.labelled + np.cumsum(truth >= 0), [], 0
        while done < len(tracks):  # in pieces, since a learning measure changes at each fit
            due = known.labelled + known.until_fit
            stop = min(int(np.searchsorted(labelled, due)) + 1, len(tracks))
            piece = tracks if stop - done == len(tracks) else tracks.select(np.arange(done, stop))
            ceiling = np.ones((len(piece), len(self.labels)))
            known, part = self._answer(known, piece, number + done, truth[done:stop], ceiling)
            parts.append(part)
            done = stop
        return known, Answers.join(parts, len(self.labels))

    def look(self, known: Knowledge, held: Held, has_ended: bool) -> tuple[Knowledge, Held]:
        """Bring a live track's answer up to date. A final answer is tallied, once."""
        if held.answered is not None:
            return known, held
        if not has_ended and (self.taxonomy.needs_whole_track or not known.measure.stops_early):
            return known, held._replace(used=len(held.values))
        ceiling, unlabelled = held.p_values[None].copy(), np.array([-1])
        tallied, answers = self._answer(known, self._batch(held), held.number, unlabelled, ceiling)
        p_values, _, kind, used, decided = (part[0] for part in answers)
        held = held._replace(p_values=p_values, kind=int(kind), used=int(used))
        if isinstance(known.measure, AnytimeMeasure) and not has_ended:
            decided = (p_values > self.rates).sum() <= 1 or used >= known.measure.horizon
        if not (decided or has_ended):
            return known, held
        return tallied, held._replace(decided=bool(decided), answered=tallied.tallies[ANSWERED])

    def learn(self, known: Knowledge, held: Held, truth: Ints) -> Knowledge:
        """Learn the label of a track that was answered earlier."""
        known, held = self.look(known, held, has_ended=True)
        assert held.answered is not None
        tracks, tallies = self._batch(held), known.tallies.copy()
        shelves = self._categories(tracks)[truth[0]] * tallies.shape[1] + held.kind
        scores, decided = scoring.true_scores(known.measure, tracks, truth)
        tallies[OFFERED] = np.maximum(tallies[OFFERED], held.answered)
        typical = calibration.learn(
            *self._tree(known, 1), tallies, scores[0], shelves[0], decided[0]
        )
        lesson = Lesson(
            np.array([held.number]), truth, shelves, scores, decided, np.array([typical])
        )
        return known.absorb(tracks, lesson, tallies, _enough(self.rates.min()))

    def caveats(self, known: Knowledge) -> list[str]:
        return [
            f"None of the last {count:.0f} {SIZES[kind % len(SIZES)]} answers with the best label "
            f"{self.labels[kind // len(SIZES)]!r} was labelled, so their errors are unseen. "
            "Label a random share of all tracks (see audit)."
            for kind, count in enumerate(selection.unheard(known.tallies))
            if count
        ] + [
            f"The labelled tracks changed after about {alarm.change:,} tracks, counting any from "
            "training or earlier runs, so the calibration is out of date. Start a new classifier "
            "on the tracks since."
            for alarm in known.alarms[-1:]
        ]

    def needed(self, known: Knowledge) -> dict[Any, int]:
        shelves = known.bag.contents(known.size)[1]
        sizes = np.bincount(shelves // known.tallies.shape[1], minlength=len(self.codes))
        lacking = {}
        for category, size in zip(self.codes, sizes.tolist(), strict=True):
            parts = (category, *category) if isinstance(category, tuple) else (category,)
            rates = [self.epsilon[part] for part in parts if part in self.epsilon]
            lacking[category] = _enough(min(rates or self.rates)) - size
        lacking = lacking or {label: _enough(rate) for label, rate in self.epsilon.items()}
        return {category: count for category, count in lacking.items() if count > 0}

    def thresholds(self, known: Knowledge) -> Thresholds | None:
        if len(self.labels) != 2 or (len(self.codes) > 1 and set(self.codes) != set(self.labels)):
            return None
        _, _, nodes, roots = self._tree(known, 0)
        scores = [-math.inf, *np.sort(known.bag.contents(known.size)[0]).tolist(), math.inf]

        def limit(label: Any) -> float:
            code = self.codes.get(label, 0)

            def is_ruled_out(score: float) -> bool:
                p = calibration.p_value(nodes, roots, known.tallies, score, code, self.form, 1.0)
                return p <= self.epsilon[label]

            return float(scores[bisect.bisect(scores, False, key=is_ruled_out) - 1])

        return Thresholds(limit(self.labels[0]), -limit(self.labels[1]))

    def _answer(
        self, known: Knowledge, tracks: Tracks, number: int, truth: Ints, p_values: Floats
    ) -> tuple[Knowledge, Answers]:
        """Answer and learn under one fit of the measure. No p-value rises above `p_values`."""
        count, tallies = len(tracks), known.tallies.copy()
        evidence, offsets, first_used, decided = scoring.looks(known.measure, tracks)
        categories = self._categories(tracks)
        scores, typical = np.zeros(p_values.shape), np.zeros(count)
        stops, kinds = offsets[:-1].copy(), np.empty(count, np.int64)
        calibration.answer(
            *self._tree(known, count), tallies, evidence, offsets, decided, categories, truth,
            self.rates, self.form, self._key + number * len(self.labels),
            p_values, scores, stops, kinds, typical,
        )  # fmt: skip
        rows = np.arange(count)
        lesson = Lesson(
            number + rows, truth, categories[truth, rows] * tallies.shape[1] + kinds,
            np.maximum.reduceat(evidence, offsets[:-1], axis=1)[truth, rows], decided, typical,
        )  # fmt: skip
        used = (
            tracks.lengths if self.taxonomy.needs_whole_track else first_used + stops - offsets[:-1]
        )
        answers = Answers(p_values, evidence[:, stops].T, kinds, used, decided)
        return known.absorb(tracks, lesson, tallies, _enough(self.rates.min())), answers

    def _batch(self, held: Held) -> Tracks:
        groups = None if held.group is None else inputs.as_tags([held.group], 1, "groups")
        return Tracks(held.values, np.array([0, len(held.values)]), self.laws, None, groups)

    def _categories(self, tracks: Tracks) -> Ints:
        """(labels, tracks)."""
        candidates = (tag.repeat(len(tracks)) for tag in self._tags)
        found = np.array(
            [inputs.categorize(self.taxonomy, tracks, y, self.codes) for y in candidates]
        )
        if len(set(self.epsilon.values())) > 1 and (found[1:] == found[0]).any():
            raise ConformalError(
                "A rate for each class needs a taxonomy that separates the labels."
            )
        return found

    def _tree(self, known: Knowledge, extra: int) -> Tree:
        return known.bag.tree(known.size, extra, (len(self.codes) or 1) * known.tallies.shape[1])


def _enough(epsilon: float) -> int:
    """The fewest calibration tracks with which a p-value can be as low as `epsilon`."""
    return math.ceil(1 / epsilon - 1e-9) - 1
