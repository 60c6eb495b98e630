"""Newton's method for ordinal models, on the slopes that remain once thresholds are eliminated.

A step costs little more with 10,000 classes than with three. Under an L1 penalty or bounds it is
proximal Newton's.
"""

from dataclasses import dataclass, replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.families import Cumulative
from berkson.engine.families.cumulative import limits
from berkson.engine.objective import Objective, Point
from berkson.engine.penalty import PenaltyArrays, SlopePenalty
from berkson.engine.solution import Solution
from berkson.engine.solvers.driver import StepRule, minimise
from berkson.engine.solvers.line_search import Step
from berkson.engine.solvers.starts import null_loss, null_model
from berkson.engine.solvers.stopping import Goal
from berkson.engine.storage.sums import Several
from berkson.engine.thresholds import ThresholdHessian, threshold_totals


@dataclass(slots=True)
class OrdinalPoint(Point):
    hessian: ThresholdHessian  # of the loss; few trial steps fail, so it comes with every pass


class OrdinalObjective(Objective):
    """`l2`, `terms` and `fixed` concern the columns alone. The intercept stays at 0."""

    def evaluate(self, coef: Array, previous: Point | None = None) -> OrdinalPoint:
        self.passes += 1
        width = self.data.n_columns
        before = coef if previous is None else previous.coef
        loss, gradient, hessian, moves = self.data.map_sum(_pass, coef, before)
        slopes = coef[0, :width]
        value = loss + 0.5 * float(self.l2 @ slopes**2)
        if self.terms is not None:
            value += float(self.terms.l1 @ np.abs(slopes))
        gradient[:width] += self.l2 * slopes
        # A class's probability also moves with its width.
        widths = np.log(np.diff(coef[0, width:]) / np.diff(before[0, width:]))
        movement = max(*moves, float(np.abs(widths).max(initial=0.0)))
        return OrdinalPoint(coef, loss, value, gradient[None], movement, hessian)


def hessian_at(data: Dataset, centred: Array, vanishing: float = 0.0) -> ThresholdHessian:
    """Curvatures below `vanishing` count only where there is no other, as in a separated limit."""
    hessian: ThresholdHessian = data.map_sum(_pass, centred, centred, vanishing)[2]
    return hessian


def _pass(chunk: Chunk, coef: Array, before: Array, vanishing: float = 0.0) -> Several:
    family, block, y, width = chunk.family, chunk.block, chunk.y, chunk.block.n_columns
    assert isinstance(family, Cumulative)
    scores, count = chunk.scores(coef), family.n_thresholds
    loss, residuals, curvatures, coupling = family.interval(scores)
    moves = (coef - before)[:, :width]
    moves = limits((coef - before)[0, width:], y, 0.0) - block.times(moves)
    moves = np.abs(family.link.stretch(scores) - family.link.stretch(scores - moves))
    if (weights := chunk.weights) is not None:
        loss, residuals, curvatures, coupling, moves = (
            np.where(weights > 0, each * weights, 0.0)
            for each in (loss, residuals, curvatures, coupling, moves / weights)
        )
    for part in (curvatures, coupling) if vanishing else ():
        part[part < vanishing] *= 1e-12
    slopes = block.transposed_times(-residuals.sum(axis=0, keepdims=True))
    gradient = np.append(slopes, threshold_totals(y, count, residuals))
    hessian = ThresholdHessian.of(block, y, count, curvatures, coupling)
    return Several([float(loss.sum()), gradient, hessian, [float(moves.max())]])


@dataclass(slots=True)
class _OrderedStep(Step):
    """A step that bends so as to keep the thresholds in order, however many there are."""

    weights: Array | None = None  # of the thresholds, whose mean moves straight

    def from_(self, coef: Array, length: float = 1.0) -> Array:
        assert self.weights is not None
        moved, count = Step.from_(self, coef, length), len(self.weights)
        widths = np.diff(coef[0, -count:])
        # For -log(width), a relative Newton step of -r means that the best width is over 1 + r.
        shrinkage = np.maximum(-length * np.diff(self.direction[0, -count:]) / widths, 0.0)
        bend = np.append(0.0, np.cumsum(widths * shrinkage**2 / (1 + shrinkage)))
        moved[0, -count:] += bend - np.average(bend, weights=self.weights)
        return moved


class OrdinalNewton(StepRule):
    name = "Newton with thresholds eliminated"

    def __init__(self, objective: OrdinalObjective) -> None:
        self._objective = objective
        assert objective.fixed is not None
        self._free = np.flatnonzero(~objective.fixed[0])

    def observe(self, before: Point, after: Point, length: float) -> None:
        """Every step has its own Hessian."""

    def propose(self, point: Point, target: float, exact: bool) -> Step:
        assert isinstance(point, OrdinalPoint)
        objective, hessian, free = self._objective, point.hessian, self._free
        slopes, thresholds = np.split(point.gradient[0], [objective.data.n_columns])
        gradient = (slopes + thresholds @ hessian.response)[free]
        matrix, move, bounds = hessian.schur[np.ix_(free, free)], np.zeros(len(slopes)), None
        factor = Cholesky(matrix + np.diag(objective.l2[free]))
        if (terms := objective.terms) is None:
            move[free] = -factor.solve(gradient)
            decrease = -0.5 * float(gradient @ move[free])
        else:
            from berkson.engine.solvers.active_set import Quadratic

            model, coef = (
                Quadratic(matrix, terms.lower[0, free], terms.upper[0, free]),
                point.coef[0, free],
            )
            decrease = model.penalise(terms.l1[free], terms.l2[free]).minimise(
                gradient, coef, point.value
            )
            move[free] = coef - point.coef[0, free]
            unbounded = np.full((1, len(thresholds)), np.inf)
            bounds = np.hstack([terms.lower, -unbounded]), np.hstack([terms.upper, unbounded])
        alone = hessian.solve(thresholds)
        decrease += 0.5 * float(thresholds @ alone)
        direction = np.append(move, hessian.response @ move - alone)[None]
        # A direction whose curvature has drowned in rounding may be a separating one.
        pivots = factor.factor.diagonal() ** 2 > 1e-12 * hessian.gram.diagonal()[free]
        exact = not factor.damped and bool(pivots.all())
        weights = hessian.cross[:, 0] + 1e-300
        return _OrderedStep(direction, decrease, decrease, exact, bounds, weights)


def fit_ordinal(
    data: Dataset,
    penalty: SlopePenalty,
    aliased: Array,
    start: Array | None,
    fixed: Array | None,
    goal: Goal,
) -> Solution:
    """The slopes marked `fixed` keep their values in `start`. The Hessian is the loss's."""
    terms, width = PenaltyArrays.of(penalty, 1, data.n_columns), data.n_columns
    held = aliased[None] | (False if fixed is None else fixed) | (np.arange(width) == 0)
    objective = OrdinalObjective(data, terms.l2, held)
    if not penalty.is_smooth:
        objective.penalise(terms)

    def feasible(coef: Array) -> Array:
        coef[:, :width] = np.clip(coef[:, :width] * ~aliased, terms.lower, terms.upper)
        return coef

    point: Point | None = None
    null = null_model(data)
    if start is not None:
        point = objective.evaluate(feasible(data.to_centred(start)))
        null[:, :width][held] = start[:, :width][held]
    if point is None or not point.value <= null_loss(data):
        other = objective.first_point(feasible(null))
        point = point if point is not None and point.value <= other.value else other
    finish = minimise(objective, OrdinalNewton(objective), point, goal)
    assert isinstance(finish.point, OrdinalPoint)
    solution = finish.solution(
        data, finish.point.coef, OrdinalNewton.name, objective.passes, aliased
    )
    return replace(solution, hessian=finish.point.hessian)
