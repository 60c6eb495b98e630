"""Proximal Newton steps on sparse columns, by coordinate descent on the quadratic model.

Hundreds of coefficients may enter and leave in a step, which costs coordinate descent nothing. It
crawls along columns that nearly repeat one another, such as "united" and "united states", but those
are few, and show themselves by still moving when the rest have settled. So after every few sweeps
the model is minimised exactly in the coordinates that move most.
"""

import math
from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.matrix.sparse import SparseBlock
from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.active_set import Quadratic
from berkson.engine.solvers.driver import StepRule
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.proximal import ProximalRule
from berkson.engine.tiers import COORDINATES

_NEARLY = 0.9  # of its threshold: a zero whose gradient is below this is left out of the sweeps
_REACH = 6.0  # a step may double a coefficient, or let it move a typical score by this much
_FAINT = 1e-4  # of its column's mean curvature: an entry with less is left out of the model
_DAMPING = 1e-6  # keeps rounding errors from driving coefficients along flat directions
_CYCLE = 4  # sweeps to an exact solve
_MOST_CYCLES = 30
_FEWEST_MOVERS, _MOST_MOVERS = 120, 1000
_GROWTH = 1.07  # of the exact solve, with each cycle that fails to finish
_FLATTER = 0.75  # of the curvature, while Newton's steps keep stopping short
_FAR = 3e-3  # a step that gains this share of the objective needs no exact solve


def suits(data: Dataset, gradient: Array) -> bool:
    """Weights and values must fit in float32. The loss's `gradient` shows the values' scale."""
    if not (data.in_memory and data.cost.is_sparse and all(data.map(_is_compressed))):
        return False
    weight, sizes = data.total_weight / data.n_rows, np.abs(gradient).max(axis=0)
    faint = (sizes > 0) & (sizes < 1e-25 * weight)
    return 1e-15 < weight < 1e15 and sizes.max() < 1e25 * weight and not faint.any()


def _is_compressed(chunk: Chunk) -> bool:
    return isinstance(chunk.block, SparseBlock)


class CoordinateNewton(ProximalRule):
    name = "proximal Newton by coordinate descent"
    polishes, guesses_gap = False, True

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._reach, self._stuck = _REACH, False
        self.new_penalty()

    def new_penalty(self) -> None:
        self._decrease, self._gap = 0.0, math.inf  # of the last step, and what it left
        self._is_far: bool | None = None  # whether the curvature is likely to fall along the next

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._stuck = not length
        self._reach = min(self._reach * 1.2, _REACH) if length == 1 else max(self._reach / 3, 1.0)
        # The model's curvature errs by the faint entries, and by a factor e for each unit of score.
        error = 10 * _FAINT + math.expm1(min(after.movement, 50.0)) ** 2
        self._gap += error * self._decrease if length == 1 and not self._is_far else math.inf
        if self._decrease:  # a gain above the promise shows that the curvature fell
            least = max(self._decrease * (0.85 if self._is_far else 1.1), _FAR * after.value)
            self._is_far = length == 1 and before.value - after.value > least

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        terms, exact = self.terms, exact or self._stuck
        pull = terms.pull_from_zero(point.gradient)
        if self._gap <= target and not exact and not (pull > terms.l1)[~self._likely].any():
            return Step(np.zeros_like(point.coef), 0.0, self._gap, False)
        self._likely: Array = (point.coef != 0) | (pull >= _NEARLY * terms.l1)
        faint = 0.0 if exact or self._reach < _REACH else _FAINT
        data = self._objective.data
        if self._is_far is None:  # at even odds, curvature can only fall
            is_even = data.class_weights.min() > 0.15 * data.total_weight
            self._is_far = bool(is_even and not point.coef[:, 1:].any())
        flatten = _FLATTER if self._is_far and data.n_scores == 1 and not exact else 1.0
        options = self._likely, faint, self._reach, flatten
        model = _Model(self._objective, self._columns, point, *options)
        self._decrease, self._gap = model.minimise(0.0 if exact else target)
        limits = terms.lower, terms.upper
        # Where rare columns creep along the loss's tail, the gap is up to five such steps.
        return Step(model.direction(), self._decrease, 6 * self._decrease, exact, limits)

    @cached_property
    def _columns(self) -> "_Columns":
        return _Columns(self._objective.data)


class UntilCompiled(StepRule):
    """Another rule, until its passes have cost enough to repay coordinate descent's loops."""

    polishes, guesses_gap = False, True

    def __init__(self, objective: Objective, rule: StepRule) -> None:
        self._objective, self._rule, self.name = objective, rule, rule.name
        self._passes_then = objective.passes

    def new_penalty(self) -> None:
        self._passes_then = self._objective.passes
        self._rule.new_penalty()

    def observe(self, before: Point, after: Point, length: float) -> None:
        self._rule.observe(before, after, length)

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        spent = (self._objective.passes - self._passes_then) * self._objective.pass_cost
        if not isinstance(self._rule, CoordinateNewton) and COORDINATES.repay(spent):
            self._rule = CoordinateNewton(self._objective)
        step = self._rule.propose(point, target, exact)
        self.name, self.guesses_gap = self._rule.name, self._rule.guesses_gap
        return step


class _Columns:
    """The design by column, with its column of ones, longest first.

    Sweeps in that order need fewer rounds than random ones, and their loops end predictably.
    """

    def __init__(self, data: Dataset) -> None:
        parts = data.map(lambda chunk: (chunk.rows.start, chunk.block.without_repeats()))
        counts = np.zeros(data.n_columns, np.uint64)
        counts[0] = data.n_rows
        for _, block in parts:
            COORDINATES.module.count_entries(block.indices, block.indptr, counts[1:])
        self.order = np.argsort(~np.minimum(counts, 65_535).astype(np.uint16), kind="stable")
        self.spans = np.zeros((len(counts), 3), np.uint64)
        self.spans[self.order, 1] = np.cumsum(counts[self.order])
        self.spans[:, 0] = self.spans[:, 1] - counts
        room = int(counts.sum()) + 1  # kernels may touch one entry beyond the last
        self.values, self.rows = np.zeros(room, "f4"), np.empty(room, "u4")
        ones = slice(*self.spans[0, :2])
        self.values[ones], self.rows[ones] = 1.0, np.arange(data.n_rows)
        filled = self.spans[1:, 0].copy()
        for first_row, block in parts:
            csr = block.data, block.indices, block.indptr
            COORDINATES.module.transpose(*csr, first_row, self.values, self.rows, filled)
        # For a binary model's weighted copy. Pages that are never written take no memory.
        room *= data.n_scores == 1
        self.spare = np.empty(room, "f4"), np.empty(room, "u4")


def _curvatures(chunk: Chunk, coef: Array) -> tuple[Array, Array, Array]:
    """The root of each score's curvature, and the kernels' u and v."""
    curvature = chunk.curvature(coef)
    u, v, nothing = curvature.weighted_probability, curvature.probability, curvature.diagonal[:0]
    if u is None or v is None:
        return np.sqrt(curvature.diagonal).astype(np.float32), nothing, nothing
    u = u * (curvature.diagonal.sum(axis=0) > 1e-100)  # a certain row would leave rounding error
    # In float32, adding a constant to every class's score would seem to change the loss.
    return np.sqrt(curvature.diagonal + 1e-15 * u), u, v


class _Model:
    """The quadratic model at `point`, in the coordinates that are `likely` to move.

    A binary model's intercept is no coordinate. It follows the slopes to its best value, which
    centres the columns: the Hessian loses the outer product of their `means`, which
    are weighted by the curvature and scaled by its root.
    """

    def __init__(
        self,
        objective: Objective,
        columns: _Columns,
        point: Point,
        likely: Array,
        faint: float,
        reach: float,
        flatten: float,
    ) -> None:
        terms, data = objective.terms, objective.data
        assert terms is not None
        parts = zip(*data.map(_curvatures, point.coef), strict=True)
        roots, u, v = (np.ascontiguousarray(np.hstack(part)) for part in parts)
        roots *= math.sqrt(flatten)
        centred = data.n_scores == 1 and data.intercept
        ranked = likely.T.take(columns.order, axis=0)
        ranked[columns.order == 0] = not centred
        rank, k = np.divmod(np.flatnonzero(ranked), data.n_scores)
        j = columns.order[rank]
        spans, sums = columns.spans.take(j, axis=0), np.empty((3, len(j)))
        spans[:, 2] = k
        COORDINATES.module.weigh(
            (columns.values, columns.rows, spans), roots, faint, *columns.spare, sums
        )
        self._entries = (columns.values, columns.rows, spans) if len(u) else (*columns.spare, spans)
        self._lengths = (spans[:, 1] - spans[:, 0]).astype(np.float64)
        self._scale = centred / math.sqrt(np.square(roots).sum(dtype=np.float64) + 1e-100)
        self._pull = point.gradient[0, 0] * self._scale  # on the intercept, in standard errors
        self._start, self._typical, self._means = point.coef[k, j], sums[0], sums[2] * self._scale
        reaches = reach * np.maximum(1 / self._typical, np.abs(self._start) / _REACH)
        self._table = np.column_stack(
            [
                self._start,
                point.gradient[k, j] - self._means * self._pull,
                terms.l1[j],
                terms.l2[j],
                np.maximum(terms.lower[k, j], self._start - reaches),
                np.minimum(terms.upper[k, j], self._start + reaches),
                sums[1] * (1 + _DAMPING) - self._means**2 + terms.l2[j] + 1e-300,
                self._means,
            ]
        )
        self._objective, self._point, self._chosen = objective, point, (k, j)
        self._u, self._v = u, v
        self._coef = self._start.copy()
        self._scores = np.zeros((len(u) + 1, data.n_rows), roots.dtype)
        self._weights = np.vstack([u, -u.sum(axis=0)]) if len(u) else None

    def direction(self) -> Array:
        direction, move = np.zeros_like(self._point.coef), self._coef - self._start
        direction[self._chosen] = move
        direction[0, 0] -= (self._pull + self._means @ move) * self._scale
        return direction

    def minimise(self, target: float) -> tuple[float, float]:
        """Sweep with momentum. Returns the model's decrease, and an estimate of what is left."""
        state, best, run = (self._coef, self._scores), [0.0], 0
        before = [part.copy() for part in state]
        while True:
            COORDINATES.module.sweep(self._entries, self._u, self._v, self._table, *state)
            self._objective.passes += 1
            velocity = [now - old for now, old in zip(state, before, strict=True)]
            cycles, extra = divmod(len(best), _CYCLE)
            if not extra:
                self._solve_for_movers(velocity[0], _GROWTH ** (cycles - 1))
            decrease = self._decrease()
            run = 0 if decrease < best[-1] else run + 1  # momentum that does harm starts again
            best.append(max(decrease, best[-1]))
            if decrease >= 0.9 * best[-1] and (left := self._left(best, target)) is not None:
                return decrease, left
            if cycles == _MOST_CYCLES:
                return max(decrease, 0.0), math.inf
            for now, old, speed in zip(state, before, velocity, strict=True):
                old[:] = now
                speed *= run / (run + 3)
                now += speed

    def _left(self, best: list[float], target: float) -> float | None:
        """None if more sweeps are worth while, judging by the `best` decrease after each so far."""
        sweeps, decrease = len(best) - 1, best[-1]
        if sweeps % _CYCLE and not (target and decrease > _FAR * self._point.value):
            return None
        lately = decrease - best[2 * sweeps // 3]
        if sweeps % _CYCLE or decrease > 300 * target > 0:
            return math.inf if lately <= 0.25 * decrease else None
        # The fit may end here. Flat directions show only in a whole cycle.
        lately = max(lately, decrease - best[-1 - _CYCLE])
        # The model itself errs by about the square of the scores' movement.
        movement = float(np.max(np.abs(self._coef - self._start) * self._typical, initial=0.0))
        enough = max(min(max(movement**2, 1e-3), 0.1) * decrease, 0.02 * target)
        return 30 * lately if lately <= enough else None

    def _decrease(self) -> float:
        start, gradient, l1, l2 = self._table.T[:4]
        move, scores = self._coef - start, self._scores
        rise = move @ (gradient + 0.5 * l2 * move) + l1 @ (np.abs(self._coef) - np.abs(start))
        squares = np.vdot(scores if self._weights is None else scores * self._weights, scores)
        return 0.5 * float(self._pull**2 + (self._means @ move) ** 2 - float(squares) - 2 * rise)

    def _movers(self, velocity: Array, effort: float) -> Array:
        """Those that move most for their length: a few sweeps' work, at an `effort` of 1."""
        total = self._lengths.sum()
        size = min(int(effort * max(_FEWEST_MOVERS, (30 * total) ** (1 / 3))), _MOST_MOVERS)
        energy = self._table[:, 6] * velocity**2 / np.sqrt(self._lengths + 50)
        movers = np.flatnonzero(energy)
        if len(movers) > size:
            movers = np.argpartition(-energy, size)[:size]
        movers = movers[np.argsort(-energy[movers])]
        return np.sort(movers[np.cumsum(self._lengths[movers]) <= effort * (total / 7 + 10_000)])

    def _solve_for_movers(self, velocity: Array, effort: float) -> None:
        movers, (values, rows, spans) = self._movers(velocity, effort), self._entries
        entries, coef, size = (values, rows, spans[movers]), self._coef[movers], len(movers)
        start, gradient, l1, l2, lower, upper, _, means = self._table[movers].T.copy()
        gradient += l2 * (coef - start) - means * (self._means @ (self._coef - self._start))
        half, count = np.zeros((size, size)), int(self._lengths[movers].sum())
        limits = np.zeros((self._scores.shape[1], 2), "u4")
        by_row = limits, np.empty(count, "u4"), np.empty(count, "f4")
        COORDINATES.module.restrict(entries, self._u, self._v, self._scores, by_row, half, gradient)
        hessian = half + half.T
        hessian.flat[:: size + 1] *= 1 + _DAMPING
        hessian -= np.outer(means, means)
        Quadratic(hessian, lower, upper).penalise(l1, l2).minimise(
            gradient, coef, self._point.value
        )
        COORDINATES.module.displace(entries, self._v, coef - self._coef[movers], self._scores)
        self._coef[movers] = coef
