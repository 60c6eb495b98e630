"""Nearly equal columns, such as start and end times, and a change of variables that parts them.

What tells such columns apart is lost when a Gram matrix squares them, is invisible to conjugate
gradients and coordinate descent, and drowns in the scores' rounding. Every solver would stop early
and call it convergence. So they are found first, and replaced by orthogonal combinations from
their QR factorisation. A large dense X is not copied for it, but a small or sparse one is.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from berkson.engine import aliasing
from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.block import ArrayBlock
from berkson.engine.matrix.layout import recombined
from berkson.engine.penalty import SlopePenalty, with_intercept
from berkson.engine.solution import Solution

# The least Cholesky pivots that the solvers are trusted with. Narrow designs get a float64 factor.
# Wide ones are iterated on, partly in float32.
_FACTORED_PIVOT, _ITERATED_PIVOT = 1e-8, 1e-4
_FEWEST_EXAMINED, _MOST_EXAMINED = 48, 432  # columns
_WHITENED_CELLS = 1 << 22
_COPY = 1e-14  # of its length: a residual that may be only the rounding of 15 written digits


def nearly_equal_columns(
    data: Dataset, penalty: SlopePenalty, candidates: Array, fewest: int = _FEWEST_EXAMINED
) -> Array:
    """Marks the `candidates` that are in a near dependence which the penalty does not settle."""
    is_dense = data.cost.gram >= 1.5 * data.n_columns or data.cost.call > 1e5
    limit = _FACTORED_PIVOT if data.n_columns <= (4000 if is_dense else 100) else _ITERATED_PIVOT
    # Along a direction with less curvature than this, an L1 penalty keeps the coefficients at 0.
    ridge = 4 * penalty.l2 + penalty.l1**2 / data.total_weight
    # No pivot is below the ridge's share of the diagonal, which settles most small problems.
    if data.in_memory and limit * data.map_sum(_bound_on_squares) < np.min(ridge, initial=np.inf):
        return np.zeros(data.n_columns, bool)
    width = max(fewest, is_dense * int((4 * data.n_rows * data.cost.sweep) ** (1 / 3)))
    rows = (
        3 * min(width, data.n_columns) + 100 if is_dense else max(500, 3 * width, data.n_rows // 32)
    )
    sample, step = data, data.n_rows // rows | 1
    if step > 2 and data.n_rows * data.cost.gram > 1e5:
        sample = data.take(np.arange(0, data.n_rows, step))
    ridge = with_intercept(ridge * (sample.total_weight / data.total_weight), 0.0, data.n_columns)
    suspects, unseen = _suspects(sample, ridge, candidates, min(width, data.n_rows // 2), limit)
    if sample is not data and unseen.any():  # such as times that only a few rows have
        sizes = np.abs(data.map_sum(_column_sums)) * unseen
        scale = penalty.l1 + np.sqrt(penalty.l2 * data.total_weight / data.n_rows)
        sizes /= with_intercept(scale, 1.0, data.n_columns) + 1e-30 * sizes.max() + 1e-300
        suspects[_largest(sizes, _FACTORED_PIVOT**-0.5, width)] = True
    if not suspects[1:].any():
        return np.zeros(data.n_columns, bool)
    suspects[0] = candidates[0]
    found = aliasing.find_dependence(data, suspects, limit, _COPY)
    # Between exact copies a ridge decides, however faint. An L1 penalty is indifferent.
    near: Array = found.near | (found.exact & (with_intercept(penalty.l2, 1, data.n_columns) > 0))
    # Where most of those examined are near others, more lie beyond. Whitening makes them dense.
    affordable = width < min(_MOST_EXAMINED, data.n_columns, _WHITENED_CELLS / data.n_rows / 3)
    if not is_dense and affordable and np.count_nonzero(near) > width / 2:
        return nearly_equal_columns(data, penalty, candidates, 3 * width)
    return near


def _suspects(
    sample: Dataset, ridge: Array, candidates: Array, width: int, limit: float
) -> tuple[Array, Array]:
    """Masks of the candidates that are dependent in the `sample`, and of those that are 0 in it.

    A ridge bounds the condition number of all but the columns that are long beside it, so only the
    longest are examined: the `width` that about one pass pays for.
    """
    columns, suspects = np.arange(sample.n_columns), np.zeros(sample.n_columns, bool)
    if sample.n_columns > width:
        squares = sample.map_sum(_column_squares)
        stiffness = candidates * squares / (ridge + 1e-30 * squares.max() + 1e-300)
        columns = np.union1d(_largest(stiffness, 0.1 / limit, width), 0)
        gram = sample.columns(columns).map_sum(aliasing.weighted_gram)
    else:
        gram = sample.map_sum(aliasing.weighted_gram)
        squares = gram.diagonal().copy()
    unseen, squares = candidates & (squares == 0), squares[columns]
    gram.flat[:: len(gram) + 1] += ridge[columns]
    if Cholesky(gram).least_pivot() > limit or not np.isfinite(gram).all():
        return suspects, unseen
    # Indicators repeat one another exactly or not at all, and the solvers cope with that.
    skipped = _are_indicators(np.append(0.0, sample.shift)[columns], gram[0], squares)
    doubtful, combinations = aliasing.eliminate(gram, limit, skipped | ~candidates[columns])
    residuals = np.sqrt(np.abs(np.vecdot(combinations @ gram, combinations)))
    suspects[columns] = aliasing.involved(doubtful, combinations, np.sqrt(squares), residuals)
    return suspects, unseen


def _largest(values: Array, least: float, count: int) -> Array:
    places = np.flatnonzero(values > least)
    return (
        places[np.argpartition(-values[places], count)[:count]] if len(places) > count else places
    )


def _bound_on_squares(chunk: Chunk) -> float:
    """On any column's weighted sum of squares, where one is quickly had."""
    if not isinstance(chunk.block, ArrayBlock):
        return np.inf
    cells = chunk.block.array.ravel("K")
    return float(cells.dot(cells) * (1.0 if chunk.weights is None else chunk.weights.max()))


def _column_sums(chunk: Chunk) -> Array:
    sums: Array = chunk.block.transposed_times(chunk.row_weights()[None])[0]
    return sums


def _column_squares(chunk: Chunk) -> Array:
    squares: Array = chunk.block.column_squares(chunk.row_weights()[None])[0]
    return squares


def _are_indicators(shift: Array, sums: Array, squares: Array) -> Array:
    """Whether x^2 sums to what x does, from the sums of the shifted columns."""
    uncentred = sums + shift * sums[0]
    marked: Array = np.isclose(squares + shift * (sums + uncentred), uncentred, 1e-9, 0.0)
    marked[0] = False
    return marked


@dataclass(frozen=True)
class Whitening:
    """Some columns replaced by (X[:, columns] - centre) @ transform, which are orthogonal.

    They are turned so that the ridge penalty stays diagonal (a generalised singular value
    decomposition). An L1 penalty or bounds do not, and need `solvers.profiled`.
    """

    data: Dataset
    whole: Dataset
    columns: Array  # among the coefficients, so from 1
    centre: Array
    transform: Array
    inverse: Array
    l2: Array  # the new slopes' ridge penalty

    @classmethod
    def of(cls, data: Dataset, marked: Array, penalty: SlopePenalty) -> "Whitening | None":
        if not np.count_nonzero(marked[1:]):
            return None
        columns = np.flatnonzero(marked[1:]) + 1
        factor = _r_factor(np.vstack(data.map(_triangular_factor, np.append(0, columns))))
        centre = data.shift[columns - 1]
        if marked[0]:
            centre, factor = centre + factor[0, 1:] / factor[0, 0], factor[1:]
        factor, l2 = factor[:, 1:], np.array(np.broadcast_to(penalty.l2, len(data.shift)), float)
        roots = np.sqrt(l2[columns - 1])
        # The floor only keeps the transform finite, where columns are exact copies.
        floor = aliasing.ALIASED * np.linalg.norm(factor, axis=0) * (roots == 0)
        stacked = np.vstack([factor, np.diag(roots + floor)])
        inverse = _r_factor(stacked) / np.sqrt(data.total_weight)
        transform = solve_triangular(inverse, np.eye(len(columns)))
        if roots.any():
            _, singular, turn = np.linalg.svd(roots[:, None] * transform)
            singular[np.count_nonzero(roots) :] = 0.0
            transform, inverse = transform @ turn.T, turn @ inverse
            l2[columns - 1] = np.where(roots.all(), np.maximum(singular, 1e-100), singular) ** 2
        recombine = partial(
            recombined,
            columns=columns - 1,
            centre=centre,
            transform=transform,
            may_patch=data.in_memory,
        )
        return cls(data.transformed(recombine), data, columns, centre, transform, inverse, l2)

    def whiten(self, coef: Array) -> Array:
        """Coefficients of `data` from those of `whole`, both in the columns' units."""
        new = np.array(coef, np.float64)
        self.data.family.shift(new, coef[:, self.columns] @ self.centre)
        new[:, self.columns] = coef[:, self.columns] @ self.inverse.T
        return new

    def expand(self, solution: Solution, slopes: Array | None = None) -> Solution:
        """The `whole` problem's solution, with these columns' `slopes` if they are known."""
        if slopes is None:
            slopes = solution.coef[:, self.columns] @ self.transform.T
        coef, shift = np.array(solution.coef), self.whole.shift[self.columns - 1]
        coef[:, self.columns] = 0.0
        centred = self.whole.to_centred(coef)
        coef[:, self.columns] = centred[:, self.columns] = slopes
        self.data.family.shift(coef, -slopes @ self.centre)
        self.data.family.shift(centred, slopes @ (shift - self.centre))
        if len(coef) > 1 and solution.hessian is None:  # the classes' intercepts sum to zero
            common = coef[:, 0].mean() - solution.coef[:, 0].mean()
            coef[:, 0] -= common
            centred[:, 0] -= common
        return replace(solution, coef=coef, centred=centred)


def _triangular_factor(chunk: Chunk, columns: Array) -> Array:
    """Stacked, the chunks' factors have the R of all the rows (tall-skinny QR)."""
    roots, tiles = np.sqrt(chunk.row_weights()), chunk.block.columns(columns).tiles(len(columns))
    return np.vstack([_r_factor(tile.toarray() * roots[run, None]) for run, tile in tiles])


def _r_factor(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, "r"))
