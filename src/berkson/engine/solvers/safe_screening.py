"""Proof that a run of lasso solutions misses no column, from the gradients at its two ends.

Residuals between the ends are a mix of theirs plus a short remainder. So each gradient is that mix
of the ends' gradients, give or take the remainder's length times the column's (Cauchy-Schwarz).
"""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.families.binary import logit_terms


def column_lengths(data: Dataset) -> Array | None:
    """None unless the data are dense, binary and wide, where the bound is tight and pays."""
    is_wide = data.n_columns > max(data.n_rows, 1000) and not data.cost.is_sparse
    if not (is_wide and data.in_memory and data.family.is_logit and isinstance(data.X, np.ndarray)):
        return None
    squares = data.map_sum(lambda chunk: chunk.block.column_squares(np.ones((1, len(chunk.y)))))
    return np.asarray(np.sqrt(squares[0]))


def logit_residuals(chunk: Chunk, coefs: list[Array]) -> Array:
    """(fits, rows), weighted. One pass gives every fit's scores."""
    residuals: Array = logit_terms(chunk.scores(np.concatenate(coefs)), chunk.y, np)[1]
    return residuals if chunk.weights is None else residuals * chunk.weights


def may_miss(
    data: Dataset, residuals: Array, strengths: Array, ends: Array, lengths: Array, scale: Array
) -> Array:
    """Marks the fits at which a column's gradient, times its `scale`, may exceed the strength.

    `ends` holds the gradients in all the columns of `data` at the first fit and the last.
    """
    residuals, ends = residuals / strengths[:, None], ends / strengths[[0, -1], None]
    outer = residuals[[0, -1]]
    mix = np.linalg.lstsq(outer.T, residuals.T, rcond=1e-6)[0].T
    remainder = np.linalg.norm(residuals - mix @ outer, axis=1).max()
    bound = np.abs(mix).sum(axis=1).max() * np.abs(ends).max(axis=0) + remainder * lengths
    columns = np.append(0, 1 + np.flatnonzero(~(bound * scale < 0.999)[1:]))
    if not 1 < len(columns) < len(scale) / 8:
        return np.full(len(residuals), len(columns) > 1)
    narrow = data.columns(columns)
    gradients = narrow.map_sum(lambda chunk: chunk.block.transposed_times(residuals[:, chunk.rows]))
    return np.asarray((np.abs(gradients) * scale[columns] > 1).any(axis=1))
