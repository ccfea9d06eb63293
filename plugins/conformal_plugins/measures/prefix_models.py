"""The default model of prefixes: five simple ones at each checkpoint, blended by how they do.

Three are kernel ridge regressions on views of the prefix's outline, one is linear in random
convolutions, and one sums each measurement's normal log density. Each scores every fitting track
without its own label, and a logistic regression on those scores sets the blend.
"""

import numpy as np

import conformal_core as cc
from conformal_plugins.likelihoods import gaussians
from conformal_plugins.measures import prefix_features as features

RIDGES = 10.0 ** np.arange(-3, 2)
FOLDS = 5
WIDEST_NORMAL = 64  # features


def fit(
    rows: cc.Floats, offsets: cc.Ints, labels: cc.Ints, model: cc.State, rng: np.random.Generator
) -> cc.State:
    """`model` has the checkpoints and their outlines. Labels count from 0, and all occur."""
    checkpoints, count = model["checkpoints"], labels.max() + 1
    targets = np.eye(count)[labels] - np.bincount(labels) / len(labels)
    filters = features.random_filters(rows, offsets, rng)
    shares = features.shares(rows, offsets, filters, checkpoints)
    owners, folds = labels.repeat(np.diff(offsets)), labels.argsort(kind="stable").argsort() % FOLDS
    densities = np.zeros((len(rows), count))
    for fold in np.unique(folds):
        is_out = (folds == fold).repeat(np.diff(offsets))
        densities[is_out] = _densities(
            rows[is_out], *_normals(rows[~is_out], owners[~is_out], count)
        )
    means, covariances = _normals(rows, owners, count)
    fitted = {"filters": filters, "means": means, "covariances": covariances}
    losses = []
    for place, checkpoint in enumerate(checkpoints):
        views = features.views(model[f"outlines {place}"])
        apart = [features.distances(view, view) for view in views]
        widths = np.array([np.median(one[one > 0]) if one.any() else 1.0 for one in apart])
        own = shares[:, place]
        centre, scale = own.mean(axis=0), 1 / (own.std(axis=0) + 0.02) / np.sqrt(own.shape[1] or 1)
        scaled = (own - centre) * scale
        kernels = [np.exp(-one / width) for one, width in zip(apart, widths, strict=True)]
        duals, scores = zip(
            *(_ridge(one, targets) for one in (*kernels, scaled @ scaled.T)), strict=True
        )
        weights, intercepts, loss = _blend(
            [*scores, _summed(densities, offsets, checkpoint)], labels
        )
        linear = weights[-2] * (duals[-1].T @ scaled) * scale
        fitted |= {
            f"widths {place}": widths,
            f"duals {place}": np.hstack(
                [weight * dual.T for weight, dual in zip(weights, duals[:-1], strict=False)]
            ),
            f"linear {place}": linear,
            f"intercepts {place}": intercepts - linear @ centre,
            f"normal {place}": weights[-1:],
        }
        losses.append(loss)
    return fitted | {"losses": np.array(losses)}


def log_odds(
    rows: cc.Floats,
    offsets: cc.Ints,
    model: cc.State,
    apart: dict[int, tuple[cc.Ints, list[cc.Floats]]],
) -> dict[int, cc.Floats]:
    """At some checkpoints, for some tracks with their distances: (those tracks, labels)."""
    checkpoints, found = model["checkpoints"], {}
    shares = features.shares(rows, offsets, model["filters"], checkpoints)
    densities = _densities(rows, model["means"], model["covariances"])
    for place, (chosen, distances) in apart.items():
        near = np.hstack(
            [
                np.exp(-one / width)
                for one, width in zip(distances, model[f"widths {place}"], strict=True)
            ]
        )
        logits = features.products(near, model[f"duals {place}"]) + model[f"intercepts {place}"]
        logits += features.products(shares[chosen, place], model[f"linear {place}"])
        logits += model[f"normal {place}"] * _summed(densities, offsets, checkpoints[place])[chosen]
        logits -= logits.max(axis=1, keepdims=True)
        others = features.products(np.exp(logits), 1 - np.eye(logits.shape[1]))
        found[place] = np.log(others + 1e-300) - logits
    return found


def _ridge(kernel: cc.Floats, targets: cc.Floats) -> tuple[cc.Floats, cc.Floats]:
    """The weights, and each track's scores with itself left out, under the best of `RIDGES`."""
    values, vectors = np.linalg.eigh(kernel)
    rotated, fits = vectors.T @ targets, []
    for ridge in RIDGES:
        inverse = 1 / (values.clip(min=0) + ridge)
        duals = vectors @ (inverse[:, None] * rotated)
        errors = duals / (vectors**2 @ inverse)[:, None]
        fits.append(((errors**2).sum(), duals, targets - errors))
    return min(fits, key=lambda one: one[0])[1:]


def _blend(scores: list[cc.Floats], labels: cc.Ints) -> tuple[cc.Floats, cc.Floats, float]:
    """The models' weights, the labels' intercepts and the log loss. All labels count alike."""
    from scipy.optimize import minimize

    table, count = np.array(scores), labels.max() + 1
    units = table.std(axis=(1, 2)) + 1e-9
    table, shares = table / units[:, None, None], 1 / np.bincount(labels)[labels, None] / count
    doubt = 1 / (len(labels) + 2)  # or a perfect fit would have infinite weights
    targets = np.eye(count)[labels] * (1 - doubt) + doubt / count

    def loss(terms: cc.Floats) -> tuple[float, cc.Floats]:
        logits = np.tensordot(terms[: len(table)], table, 1) + terms[len(table) :]
        logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        errors = (np.exp(logs) - targets) * shares
        slopes = np.append((table * errors).sum(axis=(1, 2)), errors.sum(axis=0))
        return -(shares * targets * logs).sum() + doubt * terms @ terms / 2, slopes + doubt * terms

    bounds = [(0, None)] * len(table) + [(None, None)] * count
    best = minimize(loss, np.zeros(len(bounds)), jac=True, bounds=bounds, method="L-BFGS-B")
    return best.x[: len(table)] / units, best.x[len(table) :], float(best.fun)


def _normals(rows: cc.Floats, owners: cc.Ints, count: int) -> tuple[cc.Floats, cc.Floats]:
    """Each label's mean, and its covariance drawn towards that of all labels."""
    rows = rows[:, :WIDEST_NORMAL]
    parts = [rows[owners == label] for label in range(count)]
    means = np.array([part.sum(axis=0) / max(len(part), 1) for part in parts])
    squares = np.array(
        [(part - mean).T @ (part - mean) for part, mean in zip(parts, means, strict=True)]
    )
    pooled = squares.sum(axis=0) / max(len(rows), 1) + 0.01 * np.eye(rows.shape[1])
    prior, sizes = 10.0 * rows.shape[1], np.array([len(part) for part in parts])[:, None, None]
    return means, (squares + prior * pooled) / (sizes + prior)


def _densities(rows: cc.Floats, means: cc.Floats, covariances: cc.Floats) -> cc.Floats:
    rows = np.ascontiguousarray(rows[:, :WIDEST_NORMAL])
    logs = np.column_stack(
        [gaussians.log_gaussian(rows, *law) for law in zip(means, covariances, strict=True)]
    )
    return np.asarray((logs - logs.max(axis=1, keepdims=True)).clip(min=-30))


def _summed(densities: cc.Floats, offsets: cc.Ints, checkpoint: int) -> cc.Floats:
    """Each label's shortfall from the best over a prefix, which is tamed where it is large."""
    tracks = cc.Tracks(densities, offsets)
    last = np.minimum(offsets[:-1] + checkpoint, offsets[1:]) - 1
    sums = np.column_stack([tracks.accumulate(column)[last] for column in densities.T])
    return np.asarray(-np.sqrt(sums.max(axis=1, keepdims=True) - sums + 1))
