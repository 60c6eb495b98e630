"""A quick proof that wide sparse data are separated, where following them to the limit is slow."""

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset

WIDEST_LIMIT = 2000  # columns; beyond this, following separated data to its limit takes minutes


def a_class_lacks_a_column(data: Dataset) -> bool:
    """Such as a word that one class never uses: its coefficient could fall for ever."""
    if not sparse.issparse(data.X) or np.any(data.X.data < 0):
        return False
    members = np.arange(data.loss.n_classes)[:, None] == data.y
    if data.weights is not None:
        members &= data.weights > 0
    used = members.astype(np.float64) @ data.X > 0
    return bool(np.any(used.any(axis=0) & ~used.all(axis=0)))


def faint_ridge(data: Dataset) -> Array:
    """A penalty, in each column's own units, that only keeps hopeless coefficients finite."""
    largest = abs(data.X).max(axis=0).toarray().ravel().astype(np.float64)
    ridge: Array = 1e-4 * data.total_weight / data.n_rows * np.where(largest > 0, largest, 1) ** 2
    return ridge
