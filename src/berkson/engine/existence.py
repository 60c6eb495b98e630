"""Short cuts to whether an unpenalised optimum is finite."""

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset

WIDEST_LIMIT = 2000  # columns; beyond this, following separated data to its limit takes minutes


def a_class_lacks_a_column(data: Dataset) -> bool:
    """Such as a word that one class never uses: its coefficient could fall for ever."""
    if not sparse.issparse(data.X) or np.any(data.X.data < 0):
        return False
    members = np.arange(data.family.n_classes)[:, None] == data.y
    if data.weights is not None:
        members &= data.weights > 0
    used = members.astype(np.float64) @ data.X > 0
    return bool(np.any(used.any(axis=0) & ~used.all(axis=0)))


def faint_ridge(data: Dataset) -> Array:
    """A penalty, in each column's own units, that only keeps hopeless coefficients finite."""
    largest = abs(data.X).max(axis=0).toarray().ravel().astype(np.float64)
    ridge: Array = 1e-4 * data.total_weight / data.n_rows * np.where(largest > 0, largest, 1) ** 2
    return ridge


def rows_in_doubt(data: Dataset, coef: Array, certain: float) -> Dataset | None:
    """Without the few rows whose curvature is below `certain`. None if it is none, or over half."""
    in_doubt, in_use = data.map_sum(
        lambda chunk: np.array([_in_doubt(chunk, coef, least).sum() for least in (certain, 0.0)])
    )
    if not in_use / 2 < in_doubt < in_use:
        return None
    if data.in_memory:
        marked = np.concatenate(data.map(_in_doubt, coef, certain))
        return data.reweighted(marked * (1.0 if data.weights is None else data.weights))

    def choose(chunk: Chunk) -> tuple[Array, Array]:
        rows = np.flatnonzero(_in_doubt(chunk, coef, certain))
        return rows, chunk.row_weights()[rows]

    return data.drawn(choose)


def _in_doubt(chunk: Chunk, coef: Array, certain: float) -> Array:
    curvature = chunk.family.curvature(chunk.scores(coef), chunk.y, None).diagonal
    marked: Array = (curvature.max(axis=0) >= certain) & (chunk.row_weights() > 0)
    return marked
