"""New rows whose limit depends on which of the separating directions is taken."""

from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.records import Separation
from berkson.model.fitted import Fitted
from berkson.model.linear import CELLS_AT_ONCE, times

CONFLICT = "not estimable, as infinite coefficients pull it both ways"
_UNMOVED = 1e-4  # an edge moves some training row by 1 or more


def conflicting_rows(model: Fitted, X: Any) -> Array:
    """Marks the rows in which one separating direction favours a class and another its rival.

    An example has two rare levels, one seen only with events and the other only without.
    """
    found = np.zeros(X.shape[0], bool)
    if model.separation is None or model.separation.edges is None:
        return found
    coef, rivals, rounding = contest(model.separation, model.n_columns)
    matrix = np.ascontiguousarray(coef.reshape(-1, model.n_columns).T)
    step = max(16 * CELLS_AT_ONCE // matrix.shape[1], 1)
    for start in range(0, len(found), step):
        rows = slice(start, start + step)
        moves = times(X[rows], matrix).T.reshape(*coef.shape[:2], -1)
        if coef.shape[1] > 1:
            found[rows] = _leader_varies(moves, rounding)
            continue
        for rival in rivals.T[:, :, None, None]:
            found[rows] |= _leader_varies(np.hstack(np.broadcast_arrays(moves, rival)), rounding)
    return found


def contest(separation: Separation, n_columns: int) -> tuple[Array, Array, float]:
    """The separating directions, what a single score competes with in each, and their rounding."""
    assert separation.edges is not None
    directions = np.concatenate([separation.direction[None], separation.edges])
    coef, thresholds = np.split(directions, [n_columns], axis=2)
    rounding = _UNMOVED + 1e-13 * max(np.abs(coef[..., 0]).max(), np.abs(thresholds).max(initial=0))
    # A single score competes with each threshold, or with 0. Most thresholds move alike.
    rivals = np.unique(thresholds[:, 0], axis=1) if thresholds.size else np.zeros((len(coef), 1))
    return coef, rivals, rounding


def _leader_varies(moves: Array, rounding: float) -> Array:
    """Whether a class that leads in the first of (directions, classes, rows) trails in another."""
    trails = moves < moves.max(axis=1, keepdims=True) - rounding
    varies: Array = (trails & ~trails[0]).any(axis=(0, 1))
    return varies
