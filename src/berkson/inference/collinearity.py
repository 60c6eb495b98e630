"""Columns that repeat others, exactly or nearly."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.inference.basis import Basis, design_gram, inverse_root


def repeated_columns(basis: Basis) -> dict[int, list[int]]:
    """For each aliased column, the earlier columns that it combines. Column 0 is the intercept."""
    aliased = np.flatnonzero(~basis.columns[1:]) + 1
    if not len(aliased):
        return {}
    data, kept = basis.data, np.flatnonzero(basis.columns)
    gram = design_gram(data)
    root = inverse_root(gram[np.ix_(kept, kept)])
    sizes = np.sqrt(np.diagonal(gram))
    repeats = {}
    for column in aliased.tolist():
        earlier = kept[kept < column]
        leading = root[: len(earlier), : len(earlier)]
        relation = np.zeros((1, data.n_columns))
        relation[0, earlier] = leading @ (leading.T @ gram[earlier, column])
        relation[0, np.abs(relation[0]) * sizes <= 1e-6 * sizes[column]] = 0.0
        relation[0, column] = -1.0
        original = data.to_original(relation)[0]
        cancelled = abs(relation[0, 0]) + np.abs(relation[0, 1:]) @ np.abs(data.shift)
        original[0] *= abs(original[0]) > 1e-9 * cancelled
        repeats[column] = np.flatnonzero(original[:column]).tolist()
    return repeats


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
