"""The range of each column's ordinary values, which a sentinel such as 9999999999 leaves alone."""

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.matrix.layout import Matrix


def usual_spans(X: Matrix) -> Array:
    return _dense_spans(X) if isinstance(X, np.ndarray) else _sparse_spans(X.tocoo())


def _dense_spans(X: Array) -> Array:
    """At most a few times the range that the distinct values would have at the median spacing."""
    spans: Array = X.max(axis=0).astype(np.float64) - X.min(axis=0)
    varied = np.flatnonzero(spans)
    gaps = np.diff(np.sort(X[:: 1 + len(X) // 2000, varied].astype(np.float64), axis=0), axis=0)
    seen = np.flatnonzero(counts := np.count_nonzero(gaps, axis=0))
    counts, varied = counts[seen], varied[seen]
    spacings = np.sort(gaps, axis=0)[-1 - counts // 2, seen]
    spans[varied] = np.minimum(spans[varied], 4 * counts * spacings)
    return spans


def _sparse_spans(X: sparse.coo_array) -> Array:
    sizes = np.abs(X.data, dtype=np.float64)
    largest, least = np.zeros(X.shape[1]), np.full(X.shape[1], np.inf)
    np.maximum.at(largest, X.col, sizes)
    np.minimum.at(least, X.col, np.where(sizes > 0, sizes, np.inf))
    spans: Array = np.minimum(largest, 100 * least)
    return spans
