"""Cheap approximations to the inverse Hessian, to guide conjugate gradients."""

from typing import Any, Protocol

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky, cholesky_cost, solve_packed
from berkson.engine.objective import Objective
from berkson.engine.solvers.sampling import Sampling
from berkson.engine.threads import parallel_map
from berkson.engine.tiers import SPARSE

# The full diagonal is a poor guide on text, where many columns are nearly copies of each other.
_DIAGONAL_SHARE = 0.5
_ROWS_PER_COLUMN = 4  # twice as many saved no passes on images or embeddings
_LARGEST_IN_FLOAT32 = 1e12  # of a Hessian's entries


class Preconditioner(Protocol):
    name: str
    price: float  # of a refresh, in passes
    diagonal: Array  # the Hessian's, (K, columns), in the precision that the iteration may use

    def refresh(self, coef: Array) -> None: ...

    def apply(self, residual: Array) -> Array: ...


class Diagonal:
    """Scales each column, after centring it on its curvature-weighted mean."""

    name = "diagonal"
    price = 8.0

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def refresh(self, coef: Array) -> None:
        objective = self._objective
        sums, squares = objective.hessian_margins(coef)
        mass = np.maximum(sums[:, :1], 1e-300)
        means = sums * (objective.data.intercept / mass)
        means[:, 0] = 0.0
        largest = squares.max()
        # In place, since with many classes these arrays can be larger than X.
        spread = np.subtract(squares, np.multiply(sums, means, out=sums), out=sums)
        np.maximum(spread, np.multiply(squares, 1e-12, out=squares), out=spread)
        scale = np.multiply(spread, _DIAGONAL_SHARE if objective.terms is None else 1, out=squares)
        scale += objective.l2
        scale[:, :1] = mass
        # Products in float32 are twice as fast, and good enough unless the penalty is very weak.
        ceiling = min(_LARGEST_IN_FLOAT32, 1e7 * np.median(scale[0, ::64]))
        modest = largest < ceiling and scale.min(where=scale > 0, initial=1.0) > 1e-12
        dtype = np.float32 if modest and _is_penalised(objective) else np.float64
        self._means: Array = np.asfortranarray(means, dtype)
        self.diagonal = np.asfortranarray(np.add(spread, objective.l2, out=spread), dtype)
        scale[scale < 1e-290] = np.inf  # a column without curvature is left alone
        self._inverse: Array = np.asfortranarray(np.reciprocal(scale, out=scale), dtype)

    def apply(self, residual: Array) -> Array:
        """The result is also projected, as by `Objective.project`."""
        objective, means, to_centre = self._objective, self._means, -residual[:, 0]
        is_plain = objective.fixed is None and residual.dtype == means.dtype
        if is_plain and objective.data.cost.is_sparse and (kernels := SPARSE.worth(means.size)):
            small, out = np.ones((3, len(means)), means.dtype), np.empty_like(means.T)
            small[0], small[1], share = to_centre, 0.0, objective.sums_to_zero / len(means)
            by_column = np.ascontiguousarray(residual.T), means.T, self._inverse.T
            kernels.scale_centred(*by_column, share, small, out)
            return out.T
        # NumPy's loops crawl down columns this short, so BLAS is faster even at K times the work.
        few = 1 < len(means) <= 10
        result: Array = (means.T @ np.diag(to_centre)).T if few else means * to_centre[:, None]
        result += residual
        result *= self._inverse
        if objective.fixed is not None:
            result[objective.fixed] = 0.0
        result[:, 0] -= np.diag(means @ result.T) if few else np.einsum("kj,kj->k", means, result)
        return objective.project(np.asfortranarray(result))


class ClassBlocks:
    """One Cholesky factor for each class, from the rows whose membership is most in doubt."""

    name = "block"

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        data = objective.data
        self._factors: Array = np.empty(0, bool)  # packed, since they can be larger than X
        wanted = max(_ROWS_PER_COLUMN * data.n_columns, 2000) / data.n_rows
        affordable = objective.pass_cost / (data.n_scores * data.n_rows * data.cost.gram)
        self._sampling = Sampling(min(1.0, max(wanted, affordable)), True)
        # A row is in doubt between a few classes at most, and counts for no others.
        n_rows = min(self._sampling.share, 5 / data.n_scores) * data.n_rows
        each = n_rows * data.cost.gram + cholesky_cost(data.n_columns) + 50_000
        self.price = data.n_scores * each / objective.pass_cost

    def refresh(self, coef: Array) -> None:
        diagonal = np.empty_like(coef)

        def factorise(k: int) -> float:
            matrix = self._class_hessian(coef, k)
            diagonal[k] = matrix.diagonal()
            return self._factorise(matrix, k)

        each: Any = parallel_map if self._objective.data.in_memory else map
        while True:
            dtype, size = np.float32 if self._sampling.float32 else np.float64, coef.shape[1]
            if self._factors.dtype != dtype:
                self._factors = np.empty((len(coef), size * (size + 1) // 2), dtype)
            # The first goes alone, since it leaves the curvature for the rest.
            if self._sampling.rejects(factorise(0)):
                continue
            if not self._sampling.rejects(min(each(factorise, range(1, len(coef))), default=1.0)):
                break
        # An estimated product would hide the flat directions by which separation shows itself.
        float32 = self._sampling.float32 and _is_penalised(self._objective)
        modest = 1e-6 < diagonal.max() < _LARGEST_IN_FLOAT32
        self.diagonal = diagonal.astype(np.float32 if float32 and modest else np.float64)

    def _class_hessian(self, coef: Array, k: int) -> Array:
        matrix = self._objective.class_hessian(
            coef, k, self._sampling.share, self._sampling.float32
        )
        matrix.flat[:: len(matrix) + 1] += self._objective.l2
        return matrix

    def _factorise(self, matrix: Array, k: int) -> float:
        """Keeps class k's factor, and returns its least pivot."""
        free = self._free(k)
        factor = Cholesky(matrix[free][:, free].astype(self._factors.dtype, copy=False))
        triangle = factor.packed()
        self._factors[k, : len(triangle)] = triangle
        return factor.least_pivot()

    def _free(self, k: int) -> Array | slice:
        return slice(None) if self._objective.fixed is None else ~self._objective.fixed[k]

    def apply(self, residual: Array) -> Array:
        result = np.zeros_like(residual)
        for k, factor in enumerate(self._factors):
            free = self._free(k)
            result[k, free] = solve_packed(factor, residual[k, free])
        return result


def _is_penalised(objective: Objective) -> bool:
    return objective.terms is not None or bool(objective.l2[1:].all())
