"""Averages of predicted probabilities, with their gradients for the delta method.

Each function returns an array (classes, 1 + K * (1 + p)): the average, then its gradient in the
coefficients. Both are linear, so a contrast of two averages is their difference.
"""

import numpy as np

from berkson.engine import loss
from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset


def mean_probability(data: Dataset, coef: Array) -> Array:
    centred = data.to_centred(coef)

    def sums(chunk: Chunk) -> Array:
        probability, jacobian = _probability(chunk.scores(centred))
        weights = chunk.row_weights()
        return np.column_stack([probability @ weights, _gather(data, chunk, jacobian * weights)])

    total: Array = data.map_sum(sums)
    return total / data.total_weight


def mean_slope(data: Dataset, derivative: Dataset, coef: Array) -> Array:
    """`derivative` holds the design's derivative in one variable, uncentred."""
    centred = data.to_centred(coef)
    slopes = np.column_stack([np.zeros(len(coef)), coef[:, 1:]])
    rates = np.hstack(derivative.map(lambda chunk: chunk.block.times(slopes)))
    scores = np.hstack(data.map(lambda chunk: chunk.scores(centred)))

    def through_scores(chunk: Chunk) -> Array:
        probability, jacobian = _probability(scores[:, chunk.rows])
        rate, weights = rates[:, chunk.rows], chunk.row_weights()
        relative = rate - np.sum(probability * rate, axis=0)
        slope = probability * relative
        second = jacobian * relative[:, None] - probability[:, None] * slope
        return np.column_stack([slope @ weights, _gather(data, chunk, second * weights)])

    def through_rates(chunk: Chunk) -> Array:
        _, jacobian = _probability(scores[:, chunk.rows])
        return _gather(derivative, chunk, jacobian * chunk.row_weights())

    total: Array = data.map_sum(through_scores)
    direct = derivative.map_sum(through_rates)
    direct[:, :: data.n_columns] = 0.0  # the intercept's column has no derivative
    total[:, 1:] += direct
    return total / data.total_weight


def _probability(scores: Array) -> tuple[Array, Array]:
    """The probability that goes with each score, and its derivatives (K, K, rows) in them all."""
    probability = loss.probabilities(scores)[-len(scores) :]
    return probability, probability[:, None] * (np.eye(len(scores))[:, :, None] - probability)


def _gather(data: Dataset, chunk: Chunk, values: Array) -> Array:
    """Sums of values (K, K, rows) times the uncentred rows."""
    sums = chunk.block.transposed_times(values.reshape(-1, values.shape[2]))
    sums[:, 1:] += sums[:, :1] * data.shift
    return sums.reshape(len(values), -1)
