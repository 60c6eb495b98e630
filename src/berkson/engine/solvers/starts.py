"""Good first guesses. None is trusted: the solver judges each on all the data."""

from collections.abc import Callable

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset, make_dataset
from berkson.engine.matrix.block import runs
from berkson.engine.matrix.layout import BLOCK_ROWS
from berkson.engine.objective import draw
from berkson.engine.penalty import Penalty
from berkson.engine.solution import Solution
from berkson.engine.threads import parallel_map

Solver = Callable[..., Solution]

THINNING = 16


def null_model(data: Dataset) -> Array:
    """Centred coefficients that predict each class's overall rate."""
    coef = np.zeros((data.n_scores, data.n_columns), order="F")
    if data.intercept:
        logs = np.log(np.maximum(data.class_weights, 1e-18 * data.total_weight))
        coef[:, 0] = logs[1] - logs[0] if data.n_scores == 1 else logs - logs.mean()
        if data.offset is not None:
            coef[:, 0] -= data.map_sum(_offset_sum) / data.total_weight
    return coef


def null_loss(data: Dataset) -> float:
    """The loss of `null_model` where there is an intercept and no offset."""
    weights = data.class_weights[data.class_weights > 0]
    return float(-weights @ np.log(weights / data.total_weight))


def _offset_sum(chunk: Chunk) -> float:
    return float(chunk.offset @ chunk.row_weights())


def from_sample(data: Dataset, penalty: Penalty, fixed: Array | None, solve: Solver) -> Array:
    """The fit to a sixteenth of the rows, drawn evenly from the classes so rare ones are kept."""
    rarity = 1 / np.maximum(data.class_weights, 1e-300)
    rows, weights = zip(*data.map(_draw_by_class, rarity, data.n_rows / THINNING), strict=True)
    sample = data.take(np.concatenate(rows), np.concatenate(weights))
    # Sampling error alone leaves a gap of about THINNING / 2 for each coefficient.
    tol = 0.05 * data.n_scores * data.n_columns / sample.n_rows
    return data.to_centred(solve(sample, penalty, fixed=fixed, tol=tol, max_iter=30).coef)


def _draw_by_class(chunk: Chunk, rarity: Array, count: float) -> tuple[Array, Array]:
    if chunk.loss.n_classes > 2:
        balance = rarity[chunk.y]
    else:
        balance = rarity[0] + chunk.y * (rarity[1] - rarity[0])
    importance = balance if chunk.weights is None else balance * chunk.weights
    rows, stand_ins = draw(importance, len(rarity) / count)
    return rows + chunk.rows.start, stand_ins / balance[rows]


def from_row_space(data: Dataset, l2: Array, solve: Solver) -> Array:
    """The ridge fit to wide dense data, which lies in the span of the rows and is cheap there."""
    X, roots = data.X, np.sqrt(l2[1:])

    def scaled(columns: slice) -> Array:
        part: Array = X[:, columns] - data.shift[columns]
        part /= roots[columns]
        return part

    def row_gram(share: slice) -> Array:
        gram = np.zeros((data.n_rows, data.n_rows))
        for run in runs(share.stop - share.start, max(256, BLOCK_ROWS // data.n_rows)):
            part = scaled(slice(share.start + run.start, share.start + run.stop))
            gram += np.dot(part, part.T)
        return gram

    shares = runs(X.shape[1], -(-X.shape[1] // max(2, len(data.chunks))))
    gram = np.sum(parallel_map(row_gram, shares), axis=0)
    if not np.isfinite(gram).all():
        return null_model(data)
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-14 * values[-1]
    lengths, vectors = np.sqrt(values[kept]), vectors[:, kept]
    classes = data.loss.n_classes
    small = make_dataset(
        vectors * lengths, data.y, classes, data.weights, data.offset, data.intercept
    )
    fitted = solve(small, Penalty(l2=1.0)).coef
    by_row = (fitted[:, 1:] / lengths) @ vectors.T
    coef = data.map_sum(lambda chunk: chunk.block.transposed_times(by_row[:, chunk.rows]))
    coef[:, 1:] /= l2[1:]
    coef[:, 0] = fitted[:, 0]
    return np.asfortranarray(coef)
