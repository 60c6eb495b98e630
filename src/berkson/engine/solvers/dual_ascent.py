"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for a ridge on sparse rows.

Each row holds probabilities, whose residuals make up the coefficients, and moves them toward the
ones that it is given. The rate depends on the rows' lengths beside the ridge, and not on the common
columns that slow conjugate gradients. The intercept is a proximal term whose centre follows it (the
method of multipliers). Sweeps are in float32, and the duality gap that judges them in float64.
"""

from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk
from berkson.engine.matrix.sparse import SparseBlock, by_length
from berkson.engine.objective import Objective, Point, inner
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers import costs, starts
from berkson.engine.solvers.stopping import Finish
from berkson.engine.threads import stop_if_cancelled
from berkson.engine.tiers import SPARSE

_RUN = 32  # rows that stay together in a shuffle, so that memory is read in order


def suits(objective: Objective) -> bool:
    data, l2 = objective.data, objective.l2[1:]
    is_large = data.n_columns > costs.LARGEST_FACTOR and objective.pass_cost > costs.NEGLIGIBLE
    if not (is_large and data.in_memory and (data.family.is_logit or data.n_scores > 1)):
        return False
    held = objective.fixed is not None and (data.intercept or objective.fixed[:, 1:].any())
    if held or data.has_offset or np.ptp(l2) or not l2[0]:
        return False
    own, common = data.map_sum(_squared_lengths) * data.total_weight / data.n_rows**2 / l2[0]
    variance = 1 - np.sum((data.class_weights / data.total_weight) ** 2)
    # Newton-CG is faster with a ridge weaker or stronger, or rows that have much in common.
    is_faster = own < 50 and own * variance > 0.1 and common < 0.1 * own
    return bool(is_faster) and SPARSE.repay(20 * objective.pass_cost)


def _squared_lengths(chunk: Chunk) -> Array:
    """Of a typical row and of the mean row, times the number of rows."""
    if not isinstance(block := chunk.block, SparseBlock):
        return np.full(2, np.inf)
    X = block.tocsr()[:: 1 + block.n_rows // 256].astype(np.float64)
    mean = np.bincount(X.indices, X.data) / X.shape[0]
    return np.array([block.n_rows * sum_ for sum_ in (X.data @ X.data / X.shape[0], mean @ mean)])


def fit(objective: Objective, tol: float, max_iter: int) -> Solution:
    """It stalls, and leaves the rest to Newton-CG, unless it proves itself within `tol`."""
    data, ridge, random = objective.data, objective.l2[1], np.random.default_rng(0)
    order, csr = by_length(data.map(lambda chunk: chunk.block), random.permutation(data.n_rows))
    y = data.y[order, None]
    y = y if data.n_scores == 1 else y == np.arange(data.n_scores)
    weights = (np.ones(data.n_rows) if data.weights is None else data.weights[order]) / ridge
    coef, held = starts.null_model(data), y.astype(np.float64)
    n_sweeps = _ascend(csr, weights, held, coef, data.intercept, tol, max_iter)
    if data.n_scores > 1:
        coef -= np.full(len(coef), 1 / len(coef)) @ coef
    entropy, residuals = _dual_point(weights, y.T, held.T, data.intercept)
    held[order] = residuals[-len(coef) :].T  # its room is free
    pull = data.map_sum(lambda chunk: chunk.block.transposed_times(held[chunk.rows].T))[:, 1:]
    loss = data.map_sum(lambda c: c.family.value_and_residuals(c.scores(coef), c.y, c.weights)[0])
    value = loss + 0.5 * ridge * inner(coef[:, 1:], coef[:, 1:])
    gap = abs(value - ridge * (entropy - 0.5 * inner(pull, pull)))
    status = Status.CONVERGED if gap <= tol * value < np.inf else Status.STALLED
    finish = Finish(Point(coef, loss, value, np.empty(0), 0.0), status, n_sweeps, gap)
    aliased = np.zeros(data.n_columns, bool)
    return finish.solution(data, coef, "dual coordinate ascent", n_sweeps + 1, aliased)


def _ascend(
    csr: Any, weights: Array, held: Array, coef: Array, intercept: bool, tol: float, most: int
) -> int:
    """Move the `held` probabilities from the outcomes, and `coef` with them. Counts the sweeps."""
    (n_rows, n_scores), observed, random = held.shape, weights @ held, np.random.default_rng(1)
    slopes, stiffness = np.full(coef.T[1:].shape, 0, np.float32), np.zeros(n_rows)
    # The intercepts, how far a residual moves each (more for a rare class), and scratch space.
    state, sizes = np.zeros((4, n_scores)), np.minimum(observed, weights.sum() - observed)
    lifts = 0.02 * np.vdot(csr[0], csr[0]) / n_rows + 10 / (sizes + weights.mean())
    state[:2] = coef[:, 0], intercept * lifts
    model, kernels = (slopes, state, np.zeros((2, n_scores), np.float32)), SPARSE.module
    kernel = kernels.softmax_dual_sweep if n_scores > 1 else kernels.binary_dual_sweep

    def sweep(rows: Array) -> float:
        whole = len(rows) - len(rows) % _RUN
        runs = rows[:whole].reshape(-1, _RUN)[random.permutation(whole // _RUN)]
        return np.float64(kernel(csr, np.append(rows[whole:], runs), by_row, model))

    rows, by_row = np.arange(n_rows, dtype=np.uint32), (weights, held, stiffness)
    gaps = [np.inf] * 3 + [sweep(rows)]
    while gaps[-1] < gaps[-4] / 4 and len(gaps) - 3 < most:
        # A sweep leaves less of a gap than it met. The objective is seldom under twice the penalty.
        if gaps[-1] * np.clip(3 * gaps[-1] / gaps[-2], 0.25, 1) <= tol * np.vdot(slopes, slopes):
            break
        stop_if_cancelled()
        state[0] -= state[1] * (weights @ held - observed)
        sweep(rows.compress(stiffness > 0.5))  # the rows in doubt settle slowest
        gaps.append(sweep(rows))
    coef[:, 0], coef[:, 1:] = state[0], slopes.T
    return len(gaps) - 3


def _dual_point(weights: Array, y: Array, held: Array, intercept: bool) -> tuple[float, Array]:
    """The entropy and residuals of the `held` probabilities, tilted to fit any intercepts."""
    if len(y) == 1:
        y, held = np.vstack([1 - y, y]), np.vstack([1 - held, held])
    held = np.maximum(held, 1e-300, order="C")
    held /= held.sum(axis=0)
    work = held * weights
    if intercept:
        expected = work.sum(axis=1)
        response = np.diag(expected) - work @ held.T
        tilt = Cholesky(response[1:, 1:]).solve((np.einsum("ki,i", y, weights) - expected)[1:])
        held *= np.subtract.outer(np.append(1, 1 + tilt), tilt @ held[1:], out=work)
    entropy = -np.multiply(np.log(held, out=work), held, out=work).dot(weights).sum()
    return entropy, np.multiply(np.subtract(held, y, out=held), weights, out=held)
