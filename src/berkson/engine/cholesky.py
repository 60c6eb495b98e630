"""Cholesky factors of matrices that may be singular to working precision."""

import numpy as np
from scipy.linalg import blas, lapack

from berkson.engine.arrays import Array, even_runs, runs
from berkson.engine.threads import parallel_map, thread_budget


class Cholesky:
    """Factors a symmetric matrix, raising its diagonal a little (`damped`) if it must."""

    factor: Array  # its lower triangle; the other is not cleaned

    def __init__(self, matrix: Array, in_place: bool = False) -> None:
        """`in_place` overwrites the upper triangle, on all threads. A failure reads the lower."""
        self._diagonal = matrix.diagonal().copy()
        single = matrix.dtype == np.float32
        potrf = lapack.spotrf if single else lapack.dpotrf
        self._potrs = lapack.spotrs if single else lapack.dpotrs
        self._trsv = blas.strsv if single else blas.dtrsv
        self.factor, failed = _by_panels(matrix) if in_place else potrf(matrix.T, True, False)
        self.damped = bool(failed)
        damping = 1e-4 if single else 1e-14
        while failed and damping < 1e3:
            raised = np.array(matrix, order="F")
            np.fill_diagonal(
                raised, np.where(self._diagonal > 0, self._diagonal * (1 + damping), 1)
            )
            self.factor, failed = potrf(raised, lower=True, clean=False, overwrite_a=True)
            damping *= 100

    def least_pivot(self) -> float:
        """The smallest share of any column that the columns before it leave unexplained."""
        pivots = self.factor.diagonal() ** 2 / self._diagonal
        if self.damped or not len(pivots):
            return float(not self.damped)
        return min(float(pivots[pivots.argmin()]), 1.0)  # quicker than a reduction

    def solve(self, vector: Array) -> Array:
        solution: Array
        if vector.ndim == 1 and len(vector) > 100:  # potrs is three times slower on one vector
            halfway = self._trsv(self.factor, vector, lower=True)
            solution = self._trsv(self.factor, halfway, lower=True, trans=1, overwrite_x=True)
        else:
            solution = self._potrs(self.factor, vector, True)[0] if len(vector) else vector
        return solution

    def packed(self) -> Array:
        """The factor's triangle alone, in half the memory."""
        pack = lapack.strttp if self.factor.dtype == np.float32 else lapack.dtrttp
        triangle: Array = pack(self.factor, uplo="L")[0] if self.factor.size else np.empty(0)
        return triangle


def _by_panels(matrix: Array) -> tuple[Array, bool]:
    """As potrf, but on our threads: beside another process, BLAS's own slow it many times."""
    (potrf,) = lapack.get_lapack_funcs(["potrf"], [matrix])
    (trsm,) = blas.get_blas_funcs(["trsm"], [matrix])
    for rows in runs(len(matrix), 128):
        panel = matrix[rows, rows.start :]
        left, width = _unexplained(panel, matrix[: rows.start, rows.start :]), len(panel)
        corner, failed = potrf(left[:, :width].T, lower=True)
        if failed:
            return matrix.T, True
        np.copyto(panel[:, :width], corner.T, where=np.tri(width, dtype=bool).T)
        panel[:, width:] = trsm(1.0, corner, left[:, width:].T, side=1, lower=1, trans_a=1).T
    return matrix.T, False


def _unexplained(panel: Array, above: Array) -> Array:
    left, own = np.empty_like(panel), above[:, : len(panel)].T
    with thread_budget() as threads:
        parallel_map(
            lambda run: np.subtract(panel[:, run], own @ above[:, run], out=left[:, run]),
            even_runs(panel.shape[1], threads),
        )
    return left


def solve_packed(triangle: Array, vector: Array) -> Array:
    if not len(vector):
        return vector
    tpsv = blas.stpsv if triangle.dtype == np.float32 else blas.dtpsv
    halfway = tpsv(len(vector), triangle, vector, lower=True)
    solution: Array = tpsv(len(vector), triangle, halfway, lower=True, trans=1, overwrite_x=True)
    return solution


def cholesky_cost(size: int) -> float:
    """Nanoseconds, on the scale of a block's Cost."""
    return 0.01 * size**3 + 4.0 * size**2
