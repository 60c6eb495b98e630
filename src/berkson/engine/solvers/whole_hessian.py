"""A preconditioner for a multinomial fit where one block for each class fails.

If some classes are never confused with the rest, moving them together has almost no curvature,
which their blocks cannot see. On unscaled columns a step then takes hundreds of passes.
"""

from itertools import combinations
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, namespace
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk
from berkson.engine.draw import draw
from berkson.engine.families.softmax import SoftmaxCurvature
from berkson.engine.objective import Objective
from berkson.engine.solvers import costs
from berkson.engine.threads import parallel_map

_ROWS_PER_COLUMN = 6  # for each pair of classes


class WholeHessian:
    """One factor for all the classes but the largest, from a sample of each pair's rows."""

    name = "Cholesky"

    def __init__(self, objective: Objective) -> None:
        self._objective, data = objective, objective.data
        self.diagonal = np.empty(0)  # only its precision is read
        self._share = min(1.0, _ROWS_PER_COLUMN * data.n_columns / data.n_rows)
        self._kept = np.ones(data.n_scores, bool)
        if objective.sums_to_zero:
            self._kept[np.argmax(data.class_weights)] = False
        self.passes = costs.hessian(objective, self._share) / objective.pass_cost
        self.price = self.passes / 5  # an old factor's products cost more with every step

    def refresh(self, coef: Array) -> None:
        objective, kept, self._factor = self._objective, self._kept, None  # makes room
        n_kept, places, columns = kept.sum(), np.cumsum(kept) - 1, np.arange(coef.shape[1])
        hessian = np.zeros((n_kept, len(columns)) * 2)

        def fill(pair: tuple[int, int]) -> None:
            gram = objective.data.map_sum(_between, coef, *pair, self._share)
            first, second = places[list(pair)]
            if kept[list(pair)].all():
                hessian[first, :, second] = hessian[second, :, first] = -gram
            else:
                own = first if kept[pair[0]] else second
                hessian[own, :, own] = -gram

        # The first goes alone, since it leaves the curvature for the rest.
        pairs = list(combinations(range(len(coef)), 2))
        fill(pairs[0])
        each: Any = parallel_map if objective.data.in_memory else map
        list(each(fill, pairs[1:]))
        for k in range(n_kept):
            hessian[k, :, k] = -hessian[k].sum(axis=1)
        between = np.eye(n_kept) - objective.sums_to_zero / len(coef)
        hessian[:, columns, :, columns] += objective.l2[:, None, None] * between
        matrix = hessian.reshape(n_kept * len(columns), -1)
        if objective.fixed is not None:
            held = np.flatnonzero(objective.fixed[kept])
            matrix[held] = matrix[:, held] = 0.0
            matrix[held, held] = 1.0
        self._factor = Cholesky(matrix, in_place=True)

    def apply(self, residual: Array) -> Array:
        assert self._factor is not None
        result, own = np.zeros_like(residual), residual[self._kept]
        result[self._kept] = self._factor.solve(own.ravel()).reshape(own.shape)
        return result


def _between(chunk: Chunk, coef: Array, first: int, second: int, share: float) -> Array:
    curvature = chunk.curvature(coef, keep=True)
    assert isinstance(curvature, SoftmaxCurvature)
    weights = curvature.between(first, second)
    # The heaviest rows are all taken. They are often few, and the next may still outweigh a ridge.
    lighter = int((1 - share) * len(chunk.y))
    xp = namespace(weights)
    ordered = xp.sort(weights)
    rest = xp.sum(ordered[:lighter]) / (len(chunk.y) - lighter)
    quantum = float(max(ordered[lighter], rest, 1e-7 * ordered[-1]))
    rows, sampling_weights = draw(weights, quantum)
    return chunk.block.gram(sampling_weights, rows)
