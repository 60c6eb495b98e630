"""The columns that the default penalty does not standardise, and their scales.

A rare column has a tiny standard deviation, so standardising it would all but lift its penalty,
though few rows inform it. Such a column is scaled by the root mean square of its values other
than zero, which is 1 for an indicator and still ignores the column's units.
"""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.matrix.layout import Matrix
from berkson.tables.sample import Sample
from berkson.tables.streamed_sample import StreamedSample

_RARE = 0.05  # of the rows; a column that is non-zero in fewer is treated as an indicator is


def indicator_scales(sample: Sample | StreamedSample) -> Array:
    """A scale for each column of a factor's term, each 0/1 column and each rare one; else NaN."""
    if isinstance(sample, Sample):
        sums = _sums(sample.X, sample.case_weights)
    else:
        sums = sample.shards.map_sum(lambda stored: _sums(stored.X, stored.weights))
    filled, squares, not_indicator, total = sums
    scales = np.sqrt(np.divide(squares, filled, out=np.ones_like(filled), where=squares > 0))
    return np.where((not_indicator == 0) | (filled < _RARE * total), scales, np.nan)


def _sums(X: Matrix, weights: Array | None) -> Array:
    """By column: the weight not at zero, the squares, whether any is not 0 or 1, and all weight."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    sums = np.zeros((4, X.shape[1]))
    sums[3] = weights.sum()
    if isinstance(X, np.ndarray):
        X = CodedMatrix(X, np.arange(X.shape[1]))
    if not isinstance(X, CodedMatrix):
        by_cell = np.repeat(weights, np.diff(X.indptr)) * (X.data != 0)
        for row, factor in enumerate([1.0, X.data**2, X.data != 1]):
            sums[row] = np.bincount(X.indices, by_cell * factor, X.shape[1])
        return sums
    cells = X.numeric
    filled = cells != 0
    sums[:3, X.numeric_columns] = (
        np.einsum("i,ij->j", weights, filled),
        np.einsum("i,ij,ij->j", weights, cells, cells),
        (filled & (cells != 1)).any(axis=0),
    )
    for term in X.terms:
        if term.values is not None:  # a slope for each level: they share their number's scale
            columns = slice(term.first_column, term.first_column + term.n_columns)
            sums[0, columns] = weights @ (term.values != 0)
            sums[1, columns] = weights @ term.values**2
    return sums
