"""Short cuts to whether an unpenalised optimum is finite."""

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.layout import take_rows
from berkson.engine.penalty import SlopePenalty
from berkson.engine.spans import usual_spans

WIDEST_LIMIT = 2000  # coefficients; with more, following separation to its limit takes minutes


def has_many_classes_and_columns(data: Dataset) -> bool:
    """Whether complete separation is better looked for under a faint ridge than followed."""
    is_array = data.in_memory and (sparse.issparse(data.X) or isinstance(data.X, np.ndarray))
    return is_array and data.n_scores > 1 and data.n_scores * data.n_columns > WIDEST_LIMIT


def classifies_all(data: Dataset, centred: Array) -> bool:
    """Whether every row is on its own side, so that any larger multiple fits better."""
    return all(data.map(_all_classified, centred))


def _all_classified(chunk: Chunk, centred: Array) -> bool:
    margins = chunk.family.margins(chunk.block.times(centred), chunk.y)
    return not np.any(has_margins(chunk) & (margins <= 0))


def has_margins(chunk: Chunk) -> Array:
    result: Array = chunk.family.has_margins(chunk.y) & chunk.in_use()
    return result


def a_class_lacks_a_column(data: Dataset) -> bool:
    """Such as a word that one class never uses: its coefficient could fall for ever."""
    if not sparse.issparse(data.X) or np.any(data.X.data < 0):
        return False
    members = np.arange(data.family.n_classes)[:, None] == data.y
    if data.weights is not None:
        members &= data.weights > 0
    used = members.astype(np.float64) @ data.X > 0
    return bool(np.any(used.any(axis=0) & ~used.all(axis=0)))


def faint_ridge(data: Dataset) -> SlopePenalty:
    """A weak penalty in each column's own units, which keeps hopeless coefficients finite."""
    X = data.X
    if data.weights is not None and not data.weights.all():
        X = take_rows(X, np.flatnonzero(data.weights))
    spans = usual_spans(X)
    mean_weight = data.total_weight / X.shape[0]
    return SlopePenalty(l2=1e-4 * mean_weight * np.where(spans > 0, spans, 1) ** 2)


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
    marked: Array = (curvature.max(axis=0) >= certain) & chunk.in_use()
    return marked
