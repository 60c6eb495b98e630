"""Combinations of nearly equal columns that predict the outcome, such as an end less its start.

They vary so little that only a very weak penalty lets them into the model.
"""

from typing import NamedTuple

import numpy as np

from berkson.engine import aliasing
from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.penalty import SlopePenalty
from berkson.engine.whitening import nearly_equal_columns

_PIVOT = 1e-2  # the share of a column's variance that the others leave unexplained
_WIDEST_SPARSE, _WIDEST_DENSE = 200, 1000  # columns, for all of them to be examined
_SIGNIFICANT = 9.0  # a score statistic, beyond what the largest of many reaches by chance


class Directions(NamedTuple):
    slopes: Array  # (directions, slopes)
    squares: Array  # the weighted sum of squares of X @ slopes, centred
    z: Array  # the score test against the model with no slopes


def faint_directions(data: Dataset) -> Directions:
    combinations, lengths = _near_dependences(data)
    found = [Directions(np.empty((0, data.n_columns - 1)), np.empty(0), np.empty(0))]
    for _ in range(2):  # the residuals may be nearly equal in their turn
        if not (count := len(combinations)):
            break
        sums = data.map_sum(_sums, combinations, data.class_weights / data.total_weight)
        gram, (scores, variances) = sums[:, :count], np.hsplit(sums[:, count:], 2)
        # With weights far below 1, the rows count for more than their weight.
        variances = variances * min(1.0, data.total_weight / data.n_rows)
        statistics = np.max(scores**2 / np.maximum(variances, 1e-300), axis=1)
        real = np.sqrt(gram.diagonal()) > aliasing.ALIASED * np.abs(combinations) @ lengths
        kept = real & (statistics > _SIGNIFICANT + 2 * np.log(scores.size))
        found.append(
            Directions(combinations[kept, 1:], gram.diagonal()[kept], np.sqrt(statistics[kept]))
        )
        combinations = aliasing.eliminate(gram, _PIVOT, ~real)[1] @ combinations
    return Directions(*map(np.concatenate, zip(*found, strict=True)))


@np.errstate(all="ignore")
def _near_dependences(data: Dataset) -> tuple[Array, Array]:
    """Combinations of the centred columns that nearly vanish, and the columns' lengths."""
    columns, examined = np.arange(data.n_columns), data
    widest = _WIDEST_SPARSE if data.cost.is_sparse else _WIDEST_DENSE
    if data.n_columns > min(widest, data.n_rows // 2):
        near = nearly_equal_columns(data, SlopePenalty(), np.ones(data.n_columns, bool))
        columns = np.union1d(np.flatnonzero(near), 0)
        examined = data.columns(columns)
    share = min(1.0, max(20_000, 20 * len(columns)) / data.n_rows)
    gram, lengths = examined.map_sum(aliasing.weighted_gram, share), np.zeros(data.n_columns)
    lengths[columns] = np.sqrt(gram.diagonal())
    if not np.isfinite(gram).all() or Cholesky(gram).least_pivot() > _PIVOT:
        return np.empty((0, data.n_columns)), lengths
    skipped = gram.diagonal() == 0
    skipped[0] = not data.intercept
    among_examined = aliasing.eliminate(gram, _PIVOT, skipped)[1]
    combinations = np.zeros((len(among_examined), data.n_columns))
    combinations[:, columns] = among_examined
    return combinations, lengths


def _sums(chunk: Chunk, combinations: Array, shares: Array) -> Array:
    """Side by side: the combinations' Gram matrix, their scores, and the scores' variances."""
    classes = np.arange(len(shares))
    if chunk.family.n_scores > 1:
        residuals = (chunk.y[:, None] == classes) - shares
    else:
        residuals = (chunk.y - shares @ classes)[:, None]
    values = chunk.block.times(combinations)
    weighted = values * chunk.row_weights()
    return np.hstack([weighted @ values.T, weighted @ residuals, weighted * values @ residuals**2])
