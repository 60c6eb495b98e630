"""Conditional logistic regression, by Newton's method on the exact likelihood."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Dataset
from berkson.engine.families.conditional import SetTerms, one_case, several_cases
from berkson.engine.matrix.block import total
from berkson.engine.objective import Objective, Point
from berkson.engine.solution import Status
from berkson.engine.solvers.driver import minimise
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.starts import THINNING
from berkson.engine.solvers.stopping import Goal
from berkson.engine.threads import parallel_map
from berkson.inference.grouped.within import GroupedFit
from berkson.inference.grouped.within_fit import (
    FreeDesign,
    WithinPoint,
    WithinProblem,
    fit_within,
    weights_of,
)
from berkson.inference.variance.shares import roots_of

_BATCH = 200_000  # numbers, which stay in cache
_ROUGH = Goal(tol=1e-4, max_iter=8, may_separate=True)


def fit_conditional(
    data: Dataset,
    sets: Array,
    start: GroupedFit | None = None,
    held: Mapping[int, float] | None = None,
) -> GroupedFit:
    """`sets` are codes from 0. `held` gives the values of slopes that are not to be estimated.

    The link must be the logit, each outcome 0 or 1, and the weights constant within a set.
    """
    return fit_within(_Conditional, data, [sets], start, held)


class _EqualSets(NamedTuple):
    """Adjacent sets of one size."""

    sets: slice
    rows: slice
    size: int
    has_one_case: bool

    def of(self, values: Array) -> Array:
        return values[self.rows].reshape(
            self.sets.stop - self.sets.start, self.size, *values.shape[1:]
        )


@dataclass(slots=True)
class _ConditionalPoint(WithinPoint):
    information: Array


class _Conditional(WithinProblem):
    def __init__(self, design: FreeDesign, rows: Array) -> None:
        sets, y, width = design.codes[0][rows], design.data.y[rows], design.X.shape[1]
        sizes, cases = np.bincount(sets), np.bincount(sets, y).astype(np.intp)
        order = np.lexsort((cases, sizes))[np.count_nonzero(sizes == 0) :]
        ranks = np.empty(len(sizes), np.int64)
        ranks[order] = np.arange(len(order))
        # By set, with cases first. Sorting the rows' numbers along is far faster than argsort.
        keys = np.sort((2 * ranks[sets] + (y == 0)) << 32 | rows)
        super().__init__(design, keys & 0xFFFFFFFF)
        self._sizes, self._cases = sizes[order], cases[order]
        ends = np.r_[0, np.cumsum(self._sizes)]
        self.unit_rows = self.rows[ends[:-1]]
        self._y, self._weights = 1.0 - (keys >> 32 & 1), weights_of(self.data, self.unit_rows)
        kinds = np.flatnonzero(np.diff(2 * self._sizes + (self._cases > 1), prepend=0, append=0))
        self._batches = []
        for first, stop in zip(kinds[:-1].tolist(), kinds[1:].tolist(), strict=True):
            size, is_simple = int(self._sizes[first]), bool(self._cases[first] == 1)
            numbers = size * (width + 4 if is_simple else width + min(size, 20))
            for run in runs(stop - first, _BATCH // numbers):
                a, b = first + run.start, first + run.stop
                self._batches.append(
                    _EqualSets(slice(a, b), slice(ends[a], ends[b]), size, is_simple)
                )
        self.X = np.empty((len(rows), width))
        self._offset = None if design.offset is None else design.offset[self.rows].astype(float)
        sums = total(parallel_map(self._fill, self._batches))
        self.gram, self.uncentred = sums[1:], np.sqrt(sums[0])
        self.centred = np.sqrt(self.gram.diagonal())

    @np.errstate(all="ignore")
    def _fill(self, batch: _EqualSets) -> Array:
        """Subtracts one row from each set, which leaves a constant column exactly 0."""
        flat, out = self.design.gather(self.rows[batch.rows]), batch.of(self.X)
        x = flat.reshape(out.shape)
        origin = x[:, 0]
        if not batch.has_one_case:  # any one row might be far from all the others
            reach = np.log1p(np.abs(x[:, [0, -1]] - self.design.shift)).sum(axis=2)
            origin = np.where(reach[:, :1] <= reach[:, 1:], origin, x[:, -1])
        np.subtract(x, origin[:, None], out=out)
        if self._offset is not None:
            batch.of(self._offset)[:] -= batch.of(self._offset)[:, :1].copy()
        within = self.X[batch.rows]
        return np.vstack([np.einsum("ij,ij->j", flat, flat), within.T @ within])

    def _terms(
        self, batch: _EqualSets, coef: Array, by_set: bool = False
    ) -> tuple[Array, SetTerms]:
        scores, y = self.X[batch.rows] @ coef[0], batch.of(self._y)
        if self._offset is not None:
            scores += self._offset[batch.rows]
        terms = one_case if batch.has_one_case else several_cases
        weights = self._weights[batch.sets]
        return scores, terms(batch.of(self.X), scores.reshape(y.shape), y, weights, by_set)

    def evaluate(self, coef: Array, previous: Point | None = None) -> _ConditionalPoint:
        def of_batch(k: int) -> tuple[float, Array, Array, float, Array, Array]:
            scores, terms = self._terms(self._batches[k], coef)
            weights, moved = self._weights[self._batches[k].sets], 0.0
            if isinstance(previous, WithinPoint):
                moved = float(np.ptp(scores - previous.scores[k]))
            residuals = (terms.residuals * weights[:, None]).ravel()
            loss, gradient = float(weights @ terms.losses), weights @ terms.gradients
            return loss, gradient, terms.information, moved, scores, residuals

        found = zip(*parallel_map(of_batch, range(len(self._batches))), strict=True)
        losses, gradients, grams, moves, scores, residuals = map(list, found)
        loss, gradient = sum(losses), total(gradients)[None]
        return _ConditionalPoint(
            coef, loss, loss, gradient, max(moves), scores, residuals, total(grams)
        )

    def first_point(self, coef: Array) -> Point:
        """With many sets, the fit to a sixteenth of them, if that is better than no slopes."""
        if len(self._batches) >= 2 * THINNING and self._offset is None:
            few = copy(self)
            few._batches = self._batches[::THINNING]
            fit = minimise(few, few, Objective.first_point(few, coef), _ROUGH)
            if fit.status is Status.CONVERGED:
                point = self.evaluate(fit.point.coef)
                if point.value < -self.null_loglik(self.rows):
                    return point
        return super().first_point(coef)

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        assert isinstance(point, _ConditionalPoint)
        direction = -Cholesky(point.information).solve(point.gradient[0])
        decrease = -0.5 * float(point.gradient[0] @ direction)
        return Step(direction[None], decrease, decrease, True)

    def within(self) -> Array:
        return self.X

    def start(self, slopes: Array, scores: Array | None) -> Array:
        return slopes[None]

    def information(self) -> Array:
        assert isinstance(self.point, _ConditionalPoint)
        return self.point.information

    def null_loglik(self, rows: Array) -> float:
        if self.data.offset is not None:
            bare = self.design._replace(
                X=self.design.X[:, :0], shift=np.empty(0), offset=self.data.offset
            )
            return -_Conditional(bare, rows).evaluate(np.empty((1, 0))).loss
        sizes, cases = self._sizes, self._cases
        factorials = np.r_[0.0, np.cumsum(np.log(np.arange(1, sizes.max() + 1)))]
        return float(
            self._weights @ (factorials[cases] + factorials[sizes - cases] - factorials[sizes])
        )

    def contributions(self) -> Array:
        def of_batch(batch: _EqualSets, residuals: Array) -> Array:
            return np.asarray(residuals.reshape(-1, 1, batch.size) @ batch.of(self.X))[:, 0]

        return np.vstack(list(map(of_batch, self._batches, self.point.residuals)))

    def information_roots(self) -> Array:
        terms = (self._terms(batch, self.point.coef, by_set=True)[1] for batch in self._batches)
        return np.concatenate([roots_of(each.information) for each in terms])
