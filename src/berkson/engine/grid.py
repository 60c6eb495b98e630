"""Grids of penalty strengths that follow from the data, whatever its size and units."""

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.penalty import Penalty
from berkson.engine.solvers.choice import NotFinite
from berkson.engine.solvers.path import largest_strength


def strength_range(data: Dataset, unit: Penalty) -> tuple[float, float]:
    """From a multiple of `unit` that leaves no model, to one that hardly matters."""
    n_rows = data.n_rows if data.weights is None else np.count_nonzero(data.weights)
    # With more columns than rows the classes separate, and weak penalties are slow and useless.
    depth = 1e-2 if max(n_rows, data.total_weight) < data.n_columns - 1 else 1e-4
    if np.any(unit.l1):
        top = largest_strength(data, unit)
        return (top, top * depth) if top > 0 else (1.0, depth)
    curvature = _relative_curvature(data, unit)
    if not len(curvature):
        return 1.0, depth
    # Ridge shrinks a direction of curvature c by c / (c + strength), and no c exceeds their sum.
    return 10 * float(curvature.sum()), depth * float(np.median(curvature))


def _relative_curvature(data: Dataset, unit: Penalty) -> Array:
    """The loss's curvature at the null model over the penalty's, for the columns that have both."""
    mean, spread = data.moments()
    if not np.isfinite(mean).all():
        raise NotFinite("X holds a missing, infinite or overflowing value. Mend or drop its row.")
    squares = spread**2 if data.intercept else spread**2 + mean**2
    shares = data.class_weights / data.total_weight
    of_loss = data.total_weight * np.mean(shares * (1 - shares)) * squares
    of_penalty = np.broadcast_to(unit.l2, squares.shape)
    both = (of_loss > 0) & (of_penalty > 0)
    ratio: Array = of_loss[both] / of_penalty[both]
    return ratio
