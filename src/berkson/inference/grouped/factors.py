"""Weighted least squares on the indicators of some factors, which are never formed densely.

The largest factor's block of the normal equations is diagonal, and is eliminated. What remains, its
Schur complement, is factored if that is cheap, and else solved by conjugate gradients.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.matrix.block import ALL_ROWS, total
from berkson.engine.threads import lent_to_blas, stop_if_cancelled
from berkson.errors import ConvergenceError

RIDGE = 1e-12  # of the diagonal: factors are always collinear, if only through the intercept
_MOST_RANKED = 2000  # levels beyond the largest factor's, up to which their rank is found
_MOST_ITERATIONS = 50_000


class Factors:
    """The levels that have rows, numbered through all the factors from the largest one."""

    def __init__(self, codes: Sequence[Array]) -> None:
        present = [np.bincount(each) > 0 for each in codes]
        sizes = [int(each.sum()) for each in present]
        self.order = np.argsort(np.negative(sizes), kind="stable")
        self.present = [present[k] for k in self.order]
        self.starts = np.cumsum([0] + [sizes[k] for k in self.order])
        self.n_rows, self.size, self.n_first = len(codes[0]), sum(sizes), max(sizes)
        self.n_rest = rest = self.size - self.n_first
        self.levels = [
            (np.cumsum(present[k]) + (start - 1)).take(codes[k])
            for k, start in zip(self.order, self.starts, strict=False)
        ]
        cells = self.n_first * rest
        self.is_dense = cells < 16 * self.n_rows + 1e5 and cells * rest < 4e3 * self.n_rows + 3e7
        self.is_dear = self.is_dense and cells * rest > 300 * self.n_rows + 3e7  # beside a pass

    def indicators(self, rows: slice = ALL_ROWS) -> Any:
        """Sparse (rows, levels)."""
        places = np.column_stack([levels[rows] for levels in self.levels])
        ends = np.arange(0, places.size + 1, len(self.levels))
        return sparse.csr_array(
            (np.ones(places.size), places.ravel(), ends), (len(places), self.size)
        )

    @cached_property
    def matrix(self) -> Any:
        return self.indicators()

    @cached_property
    def cells(self) -> list[Array]:
        """For each pair of factors, each row's place in a flat (levels, `n_rest`) table."""
        pairs = combinations(self.levels, 2)
        return [one * self.n_rest + (other - self.n_first) for one, other in pairs]

    def by_code(self, values: Array) -> tuple[Array, ...]:
        """One number for each level, as an array for each factor in the order and codes given."""
        parts = [np.full(len(present), np.nan) for present in self.present]
        for part, present, start in zip(parts, self.present, self.starts, strict=False):
            part[present] = values[start : start + present.sum()]
        return tuple(parts[k] for k in np.argsort(self.order))

    def components(self, tails: Array, heads: Array, connection: str) -> Array:
        """Labels the levels by their components in the graph with these edges."""
        from scipy.sparse.csgraph import connected_components

        graph = sparse.csr_array((np.ones(len(tails), bool), (tails, heads)), 2 * (self.size,))
        labels: Array = connected_components(graph, connection=connection)[1]
        return labels


class Projection:
    """Solves D'WD x = b, for indicators D. A `diagonal` above that of D'WD damps the solution."""

    def __init__(self, factors: Factors, weights: Array, diagonal: Array | None = None) -> None:
        self.factors, self.weights = factors, weights
        first, rest = factors.n_first, factors.n_rest
        if diagonal is None:
            diagonal = total(np.bincount(each, weights, factors.size) for each in factors.levels)
        self.diagonal = np.where(diagonal > 1e-300, diagonal, 1.0)[:, None]
        self._roots = np.sqrt(self.diagonal[:first])
        if not rest:
            return
        table: Any
        if factors.is_dense:
            table = np.zeros((factors.size, rest))
            for cells in factors.cells:
                np.add.at(table.ravel(), cells, weights)
            self._cross = table[:first]
            self._cross /= self._roots
        else:
            places = np.divmod(np.concatenate(factors.cells), rest)
            entries = np.tile(weights, len(factors.cells))
            table = sparse.csr_array((entries, places), (factors.size, rest))
            self._cross = sparse.diags_array(1 / self._roots[:, 0]) @ table[:first]
        ridged = (np.diag if factors.is_dense else sparse.diags_array)(
            self.diagonal[first:, 0] * (1 + RIDGE)
        )
        self._among = table[first:] + table[first:].T + ridged

    @cached_property
    def _schur(self) -> Array:
        with lent_to_blas():
            schur = self._among - self._cross.T @ self._cross
        return np.asarray(schur if self.factors.is_dense else schur.toarray())

    @cached_property
    def _factor(self) -> Cholesky:
        return Cholesky(self._schur)

    def solve(self, sums: Array, tolerance: float = 1e-9) -> Array:
        """For (levels, m) right-hand sides."""
        first = self.factors.n_first
        if not (self.factors.n_rest and sums.size):
            return np.asarray(sums / self.diagonal)
        own = sums[:first] / self._roots
        reduced = sums[first:] - self._cross.T @ own
        if self.factors.is_dense:
            rest = self._factor.solve(reduced)
        else:
            rest = self._iterate(reduced, tolerance**2 * _dots(sums, sums / self.diagonal))
        return np.vstack([(own - self._cross @ rest) / self._roots, rest])

    def _iterate(self, residual: Array, enough: Array) -> Array:
        """Conjugate gradients with Jacobi's preconditioner, on all the columns at once."""
        diagonal, transposed = self.diagonal[self.factors.n_first :], self._cross.T
        solution, direction = np.zeros_like(residual), residual / diagonal
        size = _dots(residual, direction)
        for _ in range(_MOST_ITERATIONS):
            stop_if_cancelled()
            if not (active := size > enough).any():
                return solution
            image = self._among @ direction - transposed @ (self._cross @ direction)
            length = active * size / np.where(active, _dots(direction, image), 1.0)
            solution += length * direction
            residual -= length * image
            scaled = residual / diagonal
            before, size = size, _dots(residual, scaled)
            direction = scaled + active * size / np.where(active, before, 1.0) * direction
        raise ConvergenceError(
            "The absorbed factors' levels are linked by too few rows for their effects to be "
            "found. Merge rare levels, or absorb fewer factors."
        )

    def residuals(self, values: Array) -> tuple[Array, Array]:
        """What the factors leave of (rows, m) `values`, and their effects, after one refinement."""
        matrix, effects = self.factors.matrix, np.zeros((self.factors.size, values.shape[1]))
        for _ in range(2):
            change = self.solve(matrix.T @ (values * self.weights[:, None]))
            values, effects = values - matrix @ change, effects + change
        return values, effects

    def null_directions(self, random: np.random.Generator, count: int) -> Array:
        """(levels, count) random effects that cancel in every row with a weight."""
        effects = np.zeros((self.factors.size, count))
        if self.factors.n_rest:
            effects[self.factors.n_first :] = random.normal(size=(self.factors.n_rest, count))
            effects -= self.residuals(self.factors.matrix @ effects)[1]
        return effects

    def rank(self) -> tuple[int, bool]:
        """The number of free effects, and whether it is exact rather than an upper bound."""
        factors = self.factors
        if not factors.n_rest:
            return factors.size, True
        if factors.is_dense or (len(factors.levels) > 2 and factors.n_rest <= _MOST_RANKED):
            roots = np.sqrt(self.diagonal[factors.n_first :])
            unit = self._schur / roots / roots.T
            rank = lapack.dpstrf(unit, tol=1e-8)[2] if unit.diagonal().max() > 1e-8 else 0
            return factors.n_first + int(rank), True
        # Each component that a factor forms with an earlier one makes one level redundant.
        redundant = sum(
            max(len(np.unique(factors.components(one, own, "weak")[own])) for one in earlier)
            for k, own in enumerate(factors.levels)
            if (earlier := factors.levels[:k])
        )
        return factors.size - redundant, len(factors.levels) == 2


def _dots(first: Array, second: Array) -> Array:
    result: Array = np.einsum("ij,ij->j", first, second)
    return result
