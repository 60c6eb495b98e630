"""A start for a ridge fit with many classes, from regularised linear discriminant analysis.

From the null model, Newton's first steps overshoot by tens of units of log odds, and each spoils
the preconditioner. With 100 classes this start saves about half of the passes.
"""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import total
from berkson.engine.objective import Objective
from berkson.engine.solvers import starts

_SHRINKAGES = 10.0 ** np.arange(3, -3, -1)  # as multiples of the mean variance within classes


def discriminant_start(objective: Objective) -> Array:
    """Centred coefficients: the best shrinkage and scale, as judged on a sample."""
    data, l2 = objective.data, objective.l2[1:]
    sums = data.map_sum(_class_sums)
    sizes = np.maximum(sums[:, 0], 1e-18 * data.total_weight)
    centre = sums[:, 1:].sum(axis=0) / data.total_weight
    means = sums[:, 1:] / sizes[:, None] - centre
    within = _within_classes(starts.balanced_sample(data, 4 * data.n_columns + 10 * len(sums)))
    judges, priors = starts.balanced_sample(data, 15 * len(sums) + 500), np.log(sizes)
    best, least, scale = starts.null_model(data), starts.null_loss(data), 1.0
    for shrinkage in _SHRINKAGES * np.mean(within.diagonal() / l2):
        slopes = Cholesky(within + np.diag(shrinkage * l2)).solve(means.T).T
        coef = np.column_stack([-np.vecdot(slopes, means / 2 + centre), slopes])
        coef -= coef.mean(axis=0)
        own = judges.to_centred(data.to_original(coef))
        scores = np.hstack(judges.map(Chunk.scores, own))
        scale, value = _best_scale(judges, scores, priors, float(np.sum(l2 * coef[:, 1:] ** 2)))
        if not value < least:
            break
        best, least = starts.null_model(data) + scale * coef, value
    return best


def _class_sums(chunk: Chunk) -> Array:
    classes, weights = np.arange(chunk.family.n_classes)[:, None], chunk.row_weights()
    sums: Array = total(
        tile.transposed_times((chunk.y[rows] == classes) * weights[rows])
        for rows, tile in chunk.block.tiles(len(classes))
    )
    return sums


def _within_classes(sample: Dataset) -> Array:
    gram = sample.map_sum(lambda chunk: chunk.block.gram(chunk.row_weights()))[1:, 1:]
    sums = sample.map_sum(_class_sums)
    between = sums[:, 1:].T / np.maximum(sums[:, 0], 1e-300) @ sums[:, 1:]
    result: Array = (gram - between) / sample.total_weight
    return result


def _best_scale(sample: Dataset, scores: Array, priors: Array, ridge: float) -> tuple[float, float]:
    """Newton's method on the scale's logarithm. Also returns the objective there."""
    family, y, weights = sample.family, sample.y, sample.weights
    scale, best = 3 / float(scores.std(axis=0).mean()), (0.0, np.inf)
    for _ in range(8):
        scaled = scale * scores + priors[:, None]
        loss, residuals = family.value_and_residuals(scaled, y, weights)
        best = min(best, (scale, loss + ridge * scale**2 / 2), key=lambda pair: pair[1])
        response = family.curvature(scaled, y, weights).times(scores, slice(None))
        slope, bend = np.vdot(residuals, scores) + ridge * scale, np.vdot(response, scores) + ridge
        if not abs(step := slope / (bend * scale)) > 0.05:
            break
        scale *= np.exp(-np.clip(2 * step if step < -0.2 else step, -1.4, 1.4))
    return best
