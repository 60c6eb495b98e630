"""Good first guesses. None is trusted: the solver judges each on all the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from berkson.engine.arrays import Array, runs
from berkson.engine.dataset import Chunk, Dataset, make_dataset
from berkson.engine.draw import draw
from berkson.engine.matrix.block import total
from berkson.engine.matrix.coded import CodedMatrix
from berkson.engine.matrix.layout import BLOCK_ROWS
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Solution
from berkson.engine.threads import parallel_map, thread_budget

Solver = Callable[..., Solution]

THINNING = 16
_LEVEL_RIDGE = 0.25  # the curvature of one row at even odds


def null_model(data: Dataset) -> Array:
    """Centred coefficients that predict each class's overall rate."""
    if not data.intercept:
        return np.zeros((data.n_scores, data.n_columns), order="F")
    totals = np.maximum(data.class_weights, 1e-18 * data.total_weight)
    coef = data.family.start(totals, data.n_columns)
    if data.has_offset:
        data.family.shift(coef, np.array([-data.map_sum(_offset_sum) / data.total_weight]))
    return coef


def null_loss(data: Dataset) -> float:
    """The loss of `null_model` where there is an intercept and no offset."""
    weights = data.class_weights[data.class_weights > 0]
    return float(-weights @ np.log(weights / data.total_weight))


def _offset_sum(chunk: Chunk) -> float:
    return float(chunk.offset @ chunk.row_weights())


def balanced_sample(data: Dataset, count: float) -> Dataset:
    """About `count` rows, drawn evenly from the classes so that rare ones are kept."""
    sample = data.drawn(_draw_by_class, 1 / np.maximum(data.class_weights, 1e-300), count)
    sample.for_blas = False  # its threads would still be spinning in the passes over all the rows
    return sample


def from_sample(data: Dataset, penalty: SlopePenalty, fixed: Array | None, solve: Solver) -> Array:
    """The fit to a sixteenth of the rows."""
    sample = balanced_sample(data, data.n_rows / THINNING)
    # Sampling error alone leaves a gap of about THINNING / 2 for each coefficient.
    tol = 0.05 * data.n_scores * data.n_columns / sample.n_rows
    if isinstance(sample.X, CodedMatrix):
        # A level with few rows in the sample would run far off, and take many passes to fetch back.
        ridge = _LEVEL_RIDGE * sample.total_weight / sample.n_rows * _indicators(sample.X)
        penalty = replace(penalty, l2=np.maximum(penalty.l2, ridge))
    return data.to_centred(solve(sample, penalty, fixed=fixed, tol=tol, max_iter=30).coef)


def _indicators(X: CodedMatrix) -> Array:
    marked = np.zeros(X.shape[1])
    for term in X.terms:
        marked[term.first_column : term.first_column + term.n_columns] = term.values is None
    return marked


def _draw_by_class(chunk: Chunk, rarity: Array, count: float) -> tuple[Array, Array]:
    if chunk.family.n_classes > 2:
        balance = rarity[chunk.y]
    else:
        balance = rarity[0] + chunk.y * (rarity[1] - rarity[0])
    importance = balance if chunk.weights is None else balance * chunk.weights
    rows, sampling_weights = draw(importance, len(rarity) / count)
    return rows, sampling_weights / balance[rows]


@dataclass(frozen=True)
class RowSpace:
    """Wide data restated with one column per row, since a ridge fit lies in the rows' span."""

    data: Dataset  # to be fitted with the same ridge penalty on every column
    whole: Dataset
    basis: Array
    l2: float | Array

    @classmethod
    def of(cls, data: Dataset, penalty: SlopePenalty) -> "RowSpace | None":
        """None unless the data are dense, wide and short enough for this to save time."""
        wide = data.n_columns > max(2 * data.n_rows, 100) and data.n_rows <= 1500
        if not (wide and isinstance(data.X, np.ndarray) and np.all(penalty.l2)):
            return None
        X, scale = data.X, np.broadcast_to(penalty.l2**-0.5, data.n_columns - 1)

        def row_gram(columns: slice) -> Array:
            part = X[:, columns] - data.shift[columns]
            part *= scale[columns]
            result: Array = np.dot(part, part.T)
            return result

        parts = runs(X.shape[1], max(256, BLOCK_ROWS // data.n_rows))
        with thread_budget() as threads:
            shares = [parts[i::threads] for i in range(min(threads, len(parts)))]
        gram = total(parallel_map(lambda share: total(map(row_gram, share)), shares))
        if not np.isfinite(gram).all():
            return None
        # gram = L L' to its numerical rank. The first `rank` pivoted rows span the rest.
        factor, pivots, rank, _ = lapack.dpstrf(gram, lower=True)
        factor = np.tril(factor[:, :rank])
        rows, basis = np.empty_like(factor), np.zeros((rank, data.n_rows))
        rows[pivots - 1] = factor
        basis[:, pivots[:rank] - 1] = solve_triangular(factor[:rank], np.eye(rank), lower=True)
        small = make_dataset(rows, data.y, data.family, data.weights, data.offset, data.intercept)
        return cls(small, data, basis, penalty.l2) if rank else None

    def expand(self, small: Array) -> Array:
        """The whole data's centred coefficients, from those fitted to `data`."""
        by_row = small[:, 1:] @ self.basis
        coef = self.whole.map_sum(lambda chunk: chunk.block.transposed_times(by_row[:, chunk.rows]))
        coef[:, 1:] /= self.l2
        coef[:, 0] = small[:, 0]
        return np.asfortranarray(coef)
