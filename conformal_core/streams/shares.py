"""The crossing policy for scores that name categories: it says whose share has changed."""

import attrs
import numpy as np

from conformal_core.data.series import Change
from conformal_core.streams.clock import Clock
from conformal_core.streams.crossing import REMEMBERED, Moment, Past, Response, Restart, notice
from conformal_core.streams.describing.differences import dispersion, share_evidence, tallied
from conformal_core.streams.describing.scan import CONVINCING, locate
from conformal_core.streams.patterns.contrasts import BRIEF
from conformal_core.streams.patterns.pattern import Break
from conformal_core.streams.step import Block, ColumnState, ConformalMartingale
from conformal_core.types import Bools, Floats, Ints


class Shares(Restart):
    """Where categories come in runs, it gives one notice, and then counts runs in place of rows."""

    def __init__(self, martingale: ConformalMartingale, log_threshold: float, learns: bool) -> None:
        super().__init__(martingale, False, False)
        self.log_threshold, self.learns = log_threshold, learns

    def update(
        self, column: ColumnState, block: Block, seen: int, clock: Clock
    ) -> tuple[ColumnState, Floats, bool]:
        if column.past is not None:
            block = attrs.evolve(block, log_threshold=block.log_threshold * column.past.dispersion)
        return self.martingale.update(column, block)

    def respond(self, column: ColumnState, now: Moment) -> Response:
        past, history = column.past or Past(), column.history()
        start = now.stop - len(history.scores)
        run = history.latest(now.stop - past.breaks[-1].settled) if past.breaks else history
        if len(np.unique(run.scores)) == 1:  # only the draws that break ties have crossed
            return Response(attrs.evolve(column, capital=self.martingale.start().capital))
        change, is_subject = describe(run.scores, len(run.scores) - now.stop)
        change, announced = change.moved(now.stop - len(run.scores)), None
        if self.learns:
            live = history.scores[max(-start, 0) :]
            edges = [one.change.position for one in past.breaks] + [change.position]
            if len(edges) >= REMEMBERED - 2 and edges[-1] - edges[0] < BRIEF**2:
                edges = []  # so many changes, so close together, are runs
            flags = is_subject[-len(live) :] if change.subject is None else live == change.subject
            found = _dispersion(flags, np.array(edges, np.int64) - now.stop + len(flags))
            announced = notice(max(start, 0)) if found > 1 == past.dispersion else None
            past = past._replace(dispersion=max(found, past.dispersion))
            if column.capital.log_statistic < self.log_threshold * past.dispersion:
                return Response(attrs.evolve(column, past=past), None, announced)
        fresh = self._restarted(history, (*past.breaks, Break(change, change.last)), now)
        fresh.past = fresh.past._replace(dispersion=past.dispersion)
        return Response(fresh, change, announced)

    def describe(self, column: ColumnState) -> str | None:
        return "runs of the same value" if column.past and column.past.dispersion > 1 else None


def describe(scores: Floats, earliest: int) -> tuple[Change, Bools]:
    """The change of one category's share that fits best, and which scores are of that category."""
    codes, places = np.unique(scores, return_inverse=True)
    count, earliest, total = len(scores), max(earliest, 1), tallied(codes, places)
    best = np.zeros(len(total))
    for size in np.unique(np.geomspace(1, count - earliest, 32).round().astype(int)).tolist():
        later = tallied(codes, places[-size:])
        is_rise = later * count > total * size  # of two categories, name the one that rose
        best = np.maximum(
            best, share_evidence(total - later, count - size, later, size) + 1e-6 * is_rise
        )
    if (chosen := int(best.argmax())) < len(codes):
        subject, is_subject = codes.item(chosen), places == chosen
    else:
        subject, is_subject = None, scores > 1
    earlier, cuts = is_subject.cumsum()[earliest - 1 : -1], np.arange(earliest, count)
    evidence = share_evidence(earlier, cuts, total[chosen] - earlier, count - cuts)
    position, first, last = (earliest + one for one in locate(np.exp(evidence - evidence.max())))
    before, after = (float(part.mean()) for part in np.split(is_subject, [position]))
    return Change(position, first, last, "category", before, after, subject), is_subject


def _dispersion(flags: Bools, edges: Ints) -> float:
    """From the flags' autocorrelation in the pieces between `edges`; 1 if that may be chance."""
    pieces = [
        piece[1:-1] for piece in np.split(flags, np.sort(edges.clip(min=0))) if len(piece) > 3
    ]
    centred = [piece - piece.mean() for piece in pieces]
    products = np.concatenate([[0.0], *(piece[1:] * piece[:-1] for piece in centred)])
    pairs = sum(
        int((piece[1:] == piece[:-1])[piece[1:] == (piece.mean() < 0.5)].sum()) for piece in pieces
    )
    if pairs < BRIEF // 4 or products.sum() ** 2 < 4 * CONVINCING * (products**2).sum():
        return 1.0
    return float(dispersion(products.sum() / sum((piece**2).sum() for piece in centred)))
