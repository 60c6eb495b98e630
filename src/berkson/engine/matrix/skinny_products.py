"""Products of a tall row-major matrix with a few vectors.

BLAS spends most of so thin a product repacking the tall matrix, unless it is small. So the rows are
cut into a stack of small matrices, which one call multiplies without the GIL.
"""

import numpy as np

from berkson.engine.arrays import Array

SMALL_PRODUCT = 1_000_000  # multiplications, up to which OpenBLAS does not repack
_FEWEST_ROWS = 32


def times(vectors: Array, X: Array) -> Array:
    """vectors @ X', as a new row-major array."""
    # np.dot always releases the GIL; the @ operator does not when its result is small.
    if len(vectors) == 1:
        return np.asarray(np.dot(vectors, X.T))
    (stack, rest), by_column = _cut(X, len(vectors)), np.ascontiguousarray(vectors.T)
    result = np.empty((len(vectors), len(X)), X.dtype)
    result[:, : len(X) - len(rest)] = (stack @ by_column).reshape(-1, len(vectors)).T
    result[:, len(X) - len(rest) :] = np.dot(rest, by_column).T
    return result


def transposed_times(values: Array, X: Array) -> Array:
    """values @ X"""
    stack, rest = _cut(X, len(values))
    result: Array = np.dot(values[:, len(X) - len(rest) :], rest)
    if len(stack):
        parts = values[:, : len(X) - len(rest)].reshape(len(values), len(stack), -1)
        result += (parts.swapaxes(0, 1) @ stack).sum(axis=0)
    return result


def _cut(X: Array, n_vectors: int) -> tuple[Array, Array]:
    """A stack of equal runs of rows, and the rows left over."""
    length = SMALL_PRODUCT // (n_vectors * X.shape[1] or 1)
    count = len(X) // length if n_vectors > 1 and length >= max(_FEWEST_ROWS, n_vectors) else 0
    return X[: count * length].reshape(count, length, X.shape[1]), X[count * length :]
