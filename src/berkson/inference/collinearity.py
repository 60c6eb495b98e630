"""Columns that repeat others, exactly or nearly."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.inference.basis import Basis, design_gram


def variance_inflation(root: Array, groups: list[Array]) -> list[float]:
    """The generalised VIF for each group of rows of a covariance root."""
    unit = root / np.linalg.norm(root, axis=1, keepdims=True)
    inverse = np.linalg.pinv(unit, rcond=1e-15).T

    def log_determinant(rows: Array) -> float:
        return float(2 * np.sum(np.log(np.linalg.svd(rows, compute_uv=False))))

    return [
        float(np.exp(log_determinant(unit[group]) + log_determinant(inverse[group])))
        for group in groups
    ]


def spans(data: Dataset, columns: Array, other: Dataset) -> bool:
    """Whether these columns of `data` can reproduce every column of `other`, on the same rows."""
    # A random mix of the other's columns lies in the span only if they all do.
    sizes = np.sqrt(np.diagonal(design_gram(other)))
    mix = np.random.default_rng(0).normal(size=(1, len(sizes))) / np.where(sizes > 0, sizes, 1.0)
    mix[0, 0] *= other.intercept
    target = np.hstack(other.map(lambda chunk: chunk.block.times(mix)))
    basis = Basis(data, columns, 0, design_gram(data))
    whitened = basis.map(lambda rows: rows.transposed_times(target[:, rows.chunk.rows]))
    coef = np.sum(whitened, axis=0) / data.n_rows
    nearest = np.hstack(basis.map(lambda rows: rows.times(coef)))
    return bool(np.linalg.norm(target - nearest) <= 1e-5 * np.linalg.norm(target))
