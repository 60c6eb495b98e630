"""A small binary lasso path, with all its strengths in each NumPy call.

Such a path spends its time in Python, not in arithmetic. Here a batch of strengths takes proximal
Newton steps together, from guesses interpolated between the solutions at a few of them. As in
`batch`, a fit is either certified or left to the general solver.
"""

from collections.abc import Sequence

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.pairs import ColumnPairs
from berkson.engine.penalty import PenaltyArrays
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers.batch import as_correlations, is_well_conditioned
from berkson.engine.solvers.pivoting import SLACK
from berkson.engine.solvers.starts import null_model
from berkson.engine.solvers.stopping import AT_REST, Goal

_FEWEST_STRENGTHS, _MOST_COLUMNS, _MOST_ROWS, _MOST_PRODUCTS = 8, 32, 4000, 800_000
_SPACING = 6  # of the strengths that are solved first
_SCORES = 1 << 16  # in a batch, so that its arrays stay in cache
_MOST_STEPS, _MOST_EXCHANGES, _IN_BLOCKS = 20, 12, 4


def solve_batched(
    data: Dataset, unit: PenaltyArrays, strengths: Sequence[float], goal: Goal
) -> list[Solution | None]:
    """The solution for `unit` times each strength, or None. No column may be aliased."""
    n_rows, n_columns = data.n_rows, data.n_columns
    if not (
        len(strengths) >= _FEWEST_STRENGTHS
        and data.in_memory
        and data.family.is_logit
        and data.intercept
        and goal.polish
        and n_columns <= _MOST_COLUMNS
        and 3 * n_columns <= n_rows <= min(_MOST_ROWS, _MOST_PRODUCTS / n_columns**2)
        and np.isinf([unit.lower, unit.upper]).all()
        and len(chunks := data.map(lambda chunk: chunk)) == 1
    ):
        return [None] * len(strengths)
    batch, every = _Batch(chunks[0], goal.max_iter), np.arange(len(strengths))
    l1, l2 = np.outer(strengths, unit.l1), np.outer(strengths, unit.l2)
    few = np.append(every[:-1:_SPACING], every[-1])
    rough = np.repeat(null_model(data), len(few), axis=0)
    reached = np.isfinite(batch.newton(rough, l1[few], l2[few], 1e-3)[0])
    if not reached.any():
        return [None] * len(strengths)
    within = slice(few[reached][-1] + 1)  # what failed at the weakest would fail again
    l1, l2, every = l1[within], l2[within], every[within]
    coef = np.column_stack([np.interp(every, few[reached], own) for own in rough[reached].T])
    found = []
    for run in runs(len(coef), _SCORES // n_rows):
        ends = batch.newton(coef[run], l1[run], l2[run], goal.polished(data))
        found.append((*ends, batch.losses(coef[run])))
    gaps, steps, losses = map(np.concatenate, zip(*found, strict=True))
    values = losses + np.vecdot(l1 + 0.5 * l2 * abs(coef), abs(coef))
    numbers = (each.tolist() for each in (values, losses, steps, gaps / values))
    fits = zip(data.to_original(coef)[:, None], coef[:, None], *numbers, strict=True)
    outcome, aliased = (Status.CONVERGED, "proximal Newton in a batch"), np.zeros(n_columns, bool)
    return [
        Solution(original, centred, value, loss, *outcome, count, count + 1, gap, aliased)
        if gap <= max(goal.tol, 1e-14)
        else None
        for original, centred, value, loss, count, gap in fits
    ] + [None] * (len(strengths) - len(coef))


class _Batch:
    """Coefficients and penalties are (fits, columns)."""

    def __init__(self, chunk: Chunk, max_iter: int) -> None:
        self._chunk, self._steps = chunk, min(max_iter, _MOST_STEPS)
        self._columns = np.ascontiguousarray(chunk.block.toarray().T)
        self._weighted = self._columns.T * chunk.row_weights()[:, None]
        self._pairs = ColumnPairs(self._columns * np.sqrt(chunk.row_weights()))

    def losses(self, coef: Array) -> Array:
        scores = self._scores(coef)
        losses = np.log1p(_lesser_odds(scores))
        scores *= (scores > 0) - self._chunk.y
        losses += scores
        return np.asarray(losses @ self._weighted[:, 0])

    def newton(self, coef: Array, l1: Array, l2: Array, target: float) -> tuple[Array, Array]:
        """Moves `coef`. Gives each fit's gap, infinite unless it met `target`, and its steps."""
        gaps, steps = np.full(len(coef), np.inf), np.zeros(len(coef), int)
        fits = np.arange(len(coef))
        for _ in range(self._steps):
            start = coef[fits]
            gradient, hessians = self._derivatives(start)
            gradient += l2 * start
            np.einsum("kii->ki", hessians)[:] += l2
            hessians, scale = as_correlations(hessians)
            ends, solved = _pivot(hessians, gradient / scale, scaled := start * scale, l1 / scale)
            step, reached = ends - scaled, ends / scale
            energy = np.vecdot(step, (hessians @ step[..., None])[..., 0])
            movement = self._largest_scores(step / scale)
            # There is no line search, but no step may move a score much further than it has come.
            if not movement.max() <= 4:
                length = np.minimum(1.0, (4 + self._largest_scores(start)) / movement)[:, None]
                reached = (1 - length) * start + length * reached
            coef[fits] = reached
            steps[fits] += 1
            # Along a step, no row's curvature changes by more than a factor exp(movement).
            gap = energy * movement**2
            done = solved & (gap <= target) & (movement < AT_REST)
            if done.any():
                # A coefficient no larger than the error that is left may belong at zero.
                done &= ((ends == 0) | (l1 == 0) | (ends**2 > 1e3 * gap[:, None])).all(axis=1)
                unique = is_well_conditioned(_restricted(hessians[done], ends[done] != 0))
                gaps[fits[done][unique]] = gap[done][unique]
            if not len(going := (~done & np.isfinite(gap)).nonzero()[0]):
                break
            fits, l1, l2 = fits[going], l1[going], l2[going]
        return gaps, steps

    def _largest_scores(self, coef: Array) -> Array:
        scores = coef @ self._columns
        largest: Array = np.abs(scores, out=scores).max(axis=1)
        return largest

    def _scores(self, coef: Array) -> Array:
        scores: Array = coef @ self._columns
        return scores if self._chunk.offset is None else scores + self._chunk.offset

    def _derivatives(self, coef: Array) -> tuple[Array, Array]:
        scores = self._scores(coef)
        lesser = _lesser_odds(scores)
        likelier = 1 + lesser
        np.reciprocal(likelier, out=likelier)
        lesser *= likelier  # the smaller probability, which keeps its digits in the tails
        likelier *= lesser
        hessians = self._pairs.grams(likelier)
        residuals = np.subtract(~np.signbit(scores), self._chunk.y, out=likelier)
        residuals -= np.copysign(lesser, scores, out=lesser)
        return residuals @ self._weighted, hessians


def _lesser_odds(scores: Array) -> Array:
    odds = np.abs(scores)  # then in place, since each new array of this size costs page faults
    return np.asarray(np.exp(np.negative(odds, out=odds), out=odds))


def _pivot(hessians: Array, gradient: Array, start: Array, l1: Array) -> tuple[Array, Array]:
    """Block principal pivoting: the quadratic models' minimisers, and which of them it found."""
    threshold, smooth = l1 * (1 + SLACK), l1 == 0
    sign = np.sign(np.where(start != 0, start, -gradient * (np.abs(gradient) > threshold)))
    at_zero = gradient - (hessians @ start[..., None])[..., 0]
    ends, fits = np.empty_like(start), np.arange(len(start))
    for exchange in range(_MOST_EXCHANGES):
        free = (sign != 0) | smooth
        pull = (at_zero + sign * l1) * free
        found = np.linalg.solve(_restricted(hessians, free), -pull[..., None])
        ends[fits], slope = found[..., 0], at_zero + (hessians @ found)[..., 0]
        leaves = (found[..., 0] * sign < 0) & ~smooth
        enters = ~free & (np.abs(slope) > threshold)
        if exchange >= _IN_BLOCKS:  # they may cycle, which Murty's rule of one at a time does not
            first = (leaves | enters).cumsum(axis=1) == 1
            leaves, enters = leaves & first, enters & first
        changed = (leaves | enters).any(axis=1).nonzero()[0]
        if not len(fits := fits[changed]):
            break
        each = hessians, sign * ~leaves - np.sign(slope) * enters, at_zero, l1, threshold, smooth
        hessians, sign, at_zero, l1, threshold, smooth = (part.take(changed, 0) for part in each)
    return ends, np.bincount(fits, minlength=len(start)) == 0


def _restricted(hessians: Array, free: Array) -> Array:
    """With the identity's rows and columns for the coefficients that are held."""
    return np.where(free[:, :, None] & free[:, None, :], hessians, np.eye(free.shape[1]))
