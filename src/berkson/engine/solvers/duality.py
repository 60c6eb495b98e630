"""A bound on the gap from Fenchel duality, for the rules that factor no Hessian.

With the residuals as the dual point, the gap is a sum over the coefficients: what each could gain
if the ridge were its only curvature. That is infinite for an intercept, and far too much for a
column with large values. So the residuals are first corrected by an exact Newton step in those few
columns, which leaves them nothing to gain.
"""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.cholesky import Cholesky
from berkson.engine.objective import Objective, Point, inner
from berkson.engine.penalty import PenaltyArrays
from berkson.engine.solvers import costs


def duality_gap(objective: Objective, point: Point, enough: float) -> float | None:
    """None if too many columns have no ridge. Only a bound that may be `enough` costs a pass."""
    most, terms, l2 = costs.columns_to_certify(objective), objective.terms, objective.l2
    if np.count_nonzero(l2 == 0) > most:
        return None
    gains = _gains(point.coef, point.gradient, l2, terms)
    if (left := gains.sum()) > enough / 4:
        ranked = (
            np.argpartition(-gains, most - 1)[: most - 1] if most < len(l2) else np.arange(most)
        )
        ranked = ranked[np.argsort(-gains[ranked])]
        ranked = ranked[: most - np.count_nonzero(l2 == 0)]
        largest, gains[ranked] = gains[ranked], 0.0
        if (left := gains.sum()) > enough:
            return float(left)
        ranked = ranked[largest > enough / 4 / most]
    else:
        ranked = np.zeros(0, np.intp)
    columns = np.union1d(np.flatnonzero(l2 == 0), ranked)
    step = _newton_step(objective, point, columns)
    gradient, moves, l2_there = (
        objective.hessian_times(point.coef, step),
        step[:, columns],
        l2[columns],
    )
    gradient[:, columns] -= l2_there * moves
    energy = inner(moves, gradient[:, columns])
    gradient += point.gradient
    # Without a ridge, only an L1 penalty or a bound can leave a coefficient something to gain.
    unridged, start = moves * (l2_there == 0), point.coef[:, columns]
    rest = -inner(gradient[:, columns], unridged)
    if terms is not None:
        rest += float(np.sum(terms.l1[columns] * (np.abs(start) - np.abs(start + unridged))))
    return 0.5 * energy + float(_gains(point.coef, gradient, l2, terms).sum()) + max(rest, 0.0)


def _gains(coef: Array, gradient: Array, l2: Array, terms: PenaltyArrays | None) -> Array:
    """Each column's term of the gap; 0 for those without a ridge."""
    inverse = np.divide(1.0, l2, out=np.zeros_like(l2), where=l2 > 0)
    if terms is None:
        return np.asarray(0.5 * inverse * np.einsum("kj,kj->j", gradient, gradient))
    # The proximal step, written so that a coefficient which hardly moves loses no digits.
    move = np.clip(-coef, (-gradient - terms.l1) * inverse, (terms.l1 - gradient) * inverse)
    move = np.clip(move, terms.lower - coef, terms.upper - coef)
    side = np.sign(coef + move)
    rise = move * (gradient + side * terms.l1 + 0.5 * l2 * move)
    rise += terms.l1 * (side * coef - np.abs(coef))
    return np.asarray(-rise.sum(axis=0) * (l2 > 0))


def _newton_step(objective: Objective, point: Point, columns: Array) -> Array:
    n_scores, step = len(point.coef), np.zeros(point.coef.shape, order="F")
    hessian = objective.loss_hessian(point.coef, columns=columns)
    gradient, l2 = point.gradient[:, columns].ravel(), np.tile(objective.l2[columns], n_scores)
    hessian.flat[:: len(hessian) + 1] *= 1 + 1e-13  # moving all the classes alike changes nothing
    if objective.terms is None:
        free = np.ones(len(l2), bool) if objective.fixed is None else ~objective.fixed[:, columns]
        move, free = np.zeros(len(l2)), free.ravel()
        move[free] = -Cholesky((hessian + np.diag(l2))[np.ix_(free, free)]).solve(gradient[free])
    else:
        from berkson.engine.solvers.active_set import Quadratic

        terms, start = objective.terms.columns(columns), point.coef[:, columns].ravel()
        model, move = Quadratic(hessian, terms.lower.ravel(), terms.upper.ravel()), start.copy()
        model.penalise(np.tile(terms.l1, n_scores), l2).minimise(gradient, move, 0.0)
        move -= start
    step[:, columns] = move.reshape(n_scores, -1)
    return step
