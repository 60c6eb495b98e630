"""Averages of predicted probabilities, with their gradients for the delta method.

Each function returns an array (averages, classes, 1 + K * (1 + p)): the average, then its gradient
in the coefficients. Both are linear, so a contrast of two averages is their difference.
"""

from collections.abc import Callable

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import total

_AT_ONCE = 32  # derivatives of each row in one pass

# For some rows and a batch of averages: values (K, batch, rows), and their derivatives in the
# scores (K, K, batch, rows).
Terms = Callable[[Chunk, slice], tuple[Array, Array]]


def mean_probabilities(data: Dataset, coef: Array, held: Array, values: Array) -> Array:
    """For each row of the mask `held` (averages, 1 + p), with those columns set to its `values`."""
    # Holding columns only moves their share of the score into the intercept.
    varied = np.where(held, 0.0, coef[:, None])
    varied[:, :, 0] += coef @ (held * values).T
    centred = data.to_centred(varied)

    def terms(chunk: Chunk, batch: slice) -> tuple[Array, Array]:
        scores = chunk.scores(centred[:, batch].reshape(-1, data.n_columns))
        return data.family.risk_jacobian(scores.reshape(len(coef), -1, len(chunk.y)))

    means, gradients = _averages(data, terms, len(held))
    moved = gradients[..., :1] * values[:, None, None]
    return _joined(means, np.where(held[:, None, None], moved, gradients))


def mean_slopes(data: Dataset, coef: Array, columns: Array) -> Array:
    """The slope in each of these `columns`, with the others fixed."""
    rates = coef[:, columns, None]
    means, gradients = _through_scores(data, coef, lambda _, batch: rates[:, batch], len(columns))
    jacobian = _through_rates(data, data, coef)[..., 0]
    gradients[np.arange(len(columns)), :, :, columns] += jacobian
    return _joined(means, gradients)


def mean_slope(data: Dataset, coef: Array, derivative: Dataset) -> Array:
    """`derivative` holds the design's derivative in one variable, uncentred."""
    slopes = np.column_stack([np.zeros(len(coef)), coef[:, 1:]])
    rates = np.hstack(derivative.map(lambda chunk: chunk.block.times(slopes)))[:, None]
    means, gradients = _through_scores(data, coef, lambda chunk, _: rates[..., chunk.rows], 1)
    gradients[..., 1:] += _through_rates(data, derivative, coef)[..., 1:]
    return _joined(means, gradients)


def _through_scores(
    data: Dataset, coef: Array, rates: Callable[[Chunk, slice], Array], count: int
) -> tuple[Array, Array]:
    """Mean slopes, and their gradients if the `rates` at which the scores change were fixed."""
    centred = data.to_centred(coef)

    def terms(chunk: Chunk, batch: slice) -> tuple[Array, Array]:
        return data.family.risk_slopes(chunk.scores(centred)[:, None], rates(chunk, batch))

    return _averages(data, terms, count)


def _through_rates(data: Dataset, derivative: Dataset, coef: Array) -> Array:
    """(K, K, 1 + p): the mean of the probabilities' Jacobian times each column of `derivative`."""
    scores = np.hstack(data.map(Chunk.scores, data.to_centred(coef)))[:, None]
    gradients = _averages(
        derivative, lambda c, _: data.family.risk_jacobian(scores[..., c.rows]), 1
    )[1]
    return np.asarray(gradients[0])


def _averages(data: Dataset, terms: Terms, count: int) -> tuple[Array, Array]:
    """The means of `count` terms (count, K), and their gradients (count, K, K, 1 + p)."""
    n_scores = data.n_scores

    def sums(tile: Chunk, batch: slice) -> Array:
        values, derivatives = terms(tile, batch)
        if tile.weights is not None:
            values, derivatives = values * tile.weights, derivatives * tile.weights
        gathered = tile.block.transposed_times(derivatives.reshape(-1, len(tile.y)))
        return np.concatenate([values.sum(axis=-1).ravel(), gathered.ravel()])

    def tile_by_tile(chunk: Chunk, batch: slice) -> Array:
        tiles = chunk.block.tiles(n_scores**2 * (batch.stop - batch.start))
        result: Array = total(sums(chunk.within(*tile), batch) for tile in tiles)
        return result

    means, gradients = np.empty((n_scores, count)), np.empty((n_scores**2, count, data.n_columns))
    for batch in runs(count, _AT_ONCE // n_scores**2) if count else ():
        found = data.map_sum(tile_by_tile, batch) / data.total_weight
        means[:, batch] = found[: means[:, batch].size].reshape(n_scores, -1)
        gradients[:, batch] = found[means[:, batch].size :].reshape(n_scores**2, -1, data.n_columns)
    gradients[..., 1:] += gradients[..., :1] * data.shift
    return means.T, gradients.swapaxes(0, 1).reshape(count, n_scores, n_scores, data.n_columns)


def _joined(means: Array, gradients: Array) -> Array:
    count, n_scores, _, n_columns = gradients.shape
    return np.dstack([means, gradients.reshape(count, n_scores, n_scores * n_columns)])
