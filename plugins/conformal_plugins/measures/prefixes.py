import itertools
from typing import Any, Self

import attrs
import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods.gaussians import as_rows, spreads
from conformal_plugins.measures import misfit, prefix_models
from conformal_plugins.measures import prefix_features as features
from conformal_plugins.measures.prefix_estimators import FittedEstimators

MOST_FITTED, AT_ONCE = 1000, 512  # tracks
PATIENCE = 3.0  # evidence held back at a checkpoint, for each nat of loss that waiting would save
# A reach is the distance within which USUAL of the fitted tracks have another.
USUAL, MARGIN = 0.97, 10.0  # a track is odd beyond one reach, and far beyond MARGIN
NOTHING = -1e3  # the evidence before the first checkpoint


@attrs.frozen
class Prefixes(cc.AnytimeMeasure):
    """The log odds against the label, from a model of each track's first measurements.

    It is what `TrackClassifier.train` uses by default. There is a model for each of about
    `checkpoints` lengths: a blend of kernel, convolutional and normal models, or else your
    scikit-learn or aeon `estimator`. A track that is far from all those it was fitted on has
    evidence against every label.
    """

    reads = ()
    checkpoints: int = cc.integer(12, at_least=1, at_most=100)
    estimator: Any = None
    model: Any = cc.arrays()
    estimators: Any = None

    def fit(self, tracks: cc.Tracks, labels: cc.Ints) -> Self:
        if self.model and (self.estimators or len(labels) <= self.model["tracks"]):
            return self  # it has been fitted on more
        rng, total = np.random.default_rng(tracks.seed), len(labels)
        if self.estimator is None and total > MOST_FITTED:  # rare labels keep all their tracks
            turns = rng.random(total) * np.bincount(labels)[labels]
            chosen = np.sort(turns.argsort()[:MOST_FITTED])
            tracks, labels = tracks.select(chosen), labels[chosen]
        present, labels = np.unique(labels, return_inverse=True)
        columns = np.full(len(tracks.likelihoods), -1)
        columns[present] = np.arange(len(present))
        raw, checkpoints = as_rows(tracks.values), _checkpoints(tracks.lengths, self.checkpoints)
        model = {"tracks": np.array(total), "columns": columns, "checkpoints": checkpoints}
        model |= {
            "centre": raw.mean(axis=0),
            "scale": np.maximum(spreads(raw), np.ptp(raw, axis=0) / 8),
        }
        rows, starts, reaches = _standardised(tracks, model), tracks.offsets[:-1], []
        sample = slice(None, None, -(-len(labels) // MOST_FITTED))
        for place, checkpoint in enumerate(checkpoints):
            lengths = np.minimum(tracks.lengths, checkpoint)
            points = features.points_for(checkpoint, rows.shape[1])
            outlines = model[f"outlines {place}"] = features.outlines(
                rows, starts[sample], lengths[sample], points
            )
            reaches.append(_reach(features.views(outlines)[0]))
        model["reaches"] = np.array(reaches)
        if self.estimator is not None:
            fitted = FittedEstimators(self.estimator, tracks, labels, checkpoints)
            return attrs.evolve(self, estimator=None, model=model, estimators=fitted)
        return attrs.evolve(
            self, model=model | prefix_models.fit(rows, tracks.offsets, labels, model, rng)
        )

    def evidence(self, tracks: cc.Tracks, label: int) -> cc.Floats:
        if not self.model:
            return np.zeros(len(tracks.values))
        steps = tracks.accumulate(np.ones(len(tracks.values)))
        places = self.model["checkpoints"].searchsorted(steps, "right") - 1
        owners = np.arange(len(tracks)).repeat(tracks.lengths)
        return np.where(places < 0, NOTHING, self._table(tracks)[owners, places, label])

    def next_look(self, measurements: int) -> int:
        later = [x for x in (self.model or {}).get("checkpoints", ()) if x > measurements]
        return int(min(later, default=self.horizon))

    def final(self, tracks: cc.Tracks, label: int, evidence: cc.Floats) -> cc.Floats:
        """From the next checkpoint's model, which was fitted on shorter tracks too."""
        if not self.model:
            return np.zeros(len(tracks))
        last = self._table(tracks)[np.arange(len(tracks)), self._last_places(tracks)]
        oddness = np.log(last[:, -1] + 1e-9) * (self.model["columns"][label] >= 0)
        return misfit.doubted(last[:, label], oddness)

    def with_label(self, label: int) -> Self:
        if not self.model:
            return self
        return attrs.evolve(
            self, model=self.model | {"columns": np.insert(self.model["columns"], label, -1)}
        )

    def _last_places(self, tracks: cc.Tracks) -> cc.Ints:
        return np.asarray(self.model["checkpoints"][:-1].searchsorted(tracks.lengths))

    def _table(self, tracks: cc.Tracks) -> cc.Floats:
        """(tracks, checkpoints, labels + 1): the evidence, and then how far the track lies."""
        if (key := ("prefixes", id(self))) not in tracks.shared:
            edges = itertools.pairwise([*range(0, len(tracks), AT_ONCE), len(tracks)])
            tracks.shared[key] = np.concatenate(
                [self._scored(tracks.part(*edge)) for edge in edges]
            )
        return np.asarray(tracks.shared[key])

    def _scored(self, tracks: cc.Tracks) -> cc.Floats:
        model, last = self.model, self._last_places(tracks)
        rows, columns, apart = _standardised(tracks, model), model["columns"], {}
        for place, checkpoint in enumerate(model["checkpoints"][: last.max() + 1]):
            chosen, fitted = np.flatnonzero(last >= place), model[f"outlines {place}"]
            lengths = np.minimum(tracks.lengths[chosen], checkpoint)
            points = fitted.shape[1] - features.SUMMARIES
            own = features.outlines(rows, tracks.offsets[chosen], lengths, points)
            apart[place] = (
                chosen,
                [*map(features.distances, features.views(own), features.views(fitted))],
            )
        if self.estimators:
            found = {
                place: self.estimators.evidence(tracks, chosen, place)
                for place, (chosen, _) in apart.items()
            }
        else:
            found = prefix_models.log_odds(rows, tracks.offsets, model, apart)
            losses = model["losses"]
            found = {
                place: odds - PATIENCE * (losses[place] - losses[place:].min())
                for place, odds in found.items()
            }
        table = np.zeros((len(tracks), len(model["checkpoints"]), len(columns) + 1))
        for place, (chosen, (by_path, _, _)) in apart.items():
            farness = by_path.min(axis=1, keepdims=True) / model["reaches"][place]
            # Against a label that it never saw, the evidence is how near the others' tracks are.
            known = found[place][:, columns] + misfit.FAR * (farness > MARGIN)
            table[chosen, place] = np.hstack(
                [np.where(columns < 0, 10 / (0.01 + farness) - 10, known), farness]
            )
        return table


def _checkpoints(lengths: cc.Ints, count: int) -> cc.Ints:
    """Closer together early on, where a few more measurements add most."""
    longest = np.quantile(lengths, 0.95, method="higher")
    return np.unique(np.ceil(longest * (np.arange(1, count + 1) / count) ** 1.5).astype(np.int64))


def _standardised(tracks: cc.Tracks, model: cc.State) -> cc.Floats:
    if (rows := as_rows(tracks.values)).shape[1] != len(model["centre"]):
        raise cc.ConformalError(f"it takes {len(model['centre'])} features, not {rows.shape[1]}.")
    return np.asarray(((rows - model["centre"]) / model["scale"]).clip(-1e6, 1e6))


def _reach(paths: cc.Floats) -> float:
    """How far from its nearest fitted track a track may lie."""
    apart = features.distances(paths, paths)
    usual = np.quantile(apart, 0.5) or 1.0
    np.fill_diagonal(apart, np.inf)
    return float(max(np.quantile(apart.min(axis=1).clip(max=1e9), USUAL), usual / 3))
