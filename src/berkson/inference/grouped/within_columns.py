"""Which columns still vary once the groups are taken out."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from berkson.engine.aliasing import ALIASED
from berkson.engine.arrays import Array, runs
from berkson.engine.cholesky import Cholesky
from berkson.engine.objective import NotFinite

_WELL_CONDITIONED = 1e-5  # the share of a column's square that the others must leave
_ROUNDING = 16 * np.finfo(float).eps


class Relations(NamedTuple):
    aliased: Array  # (q,) mask
    combinations: Array  # (aliased, q) that vanish, each with 1 for its own column
    tolerances: Array  # (aliased,) the lengths below which they were held to
    root: Array  # (kept, kept): the R of the other columns' QR factorisation


def is_well_conditioned(gram: Array, squares: Array) -> bool:
    """Whether the groups and the other columns leave enough of each column's sum of `squares`."""
    if not np.isfinite(gram).all():
        raise NotFinite("X holds a missing, infinite or overflowing value. Mend or drop its row.")
    if not len(gram) or gram.diagonal().min() <= 0:
        return not len(gram)
    factor = Cholesky(gram)
    return not factor.damped and all(factor.factor.diagonal() ** 2 > _WELL_CONDITIONED * squares)


def find_relations(within: Array, centred: Array, uncentred: Array) -> Relations:
    """Gram-Schmidt from left to right, on what the groups leave of the columns.

    A remainder is judged against the column's original lengths, as in engine/aliasing.py.
    """
    size = within.shape[1]
    tiles = [np.linalg.qr(within[run], "r") for run in runs(len(within), 2000 + 4 * size)]
    columns = np.asarray(np.linalg.qr(np.vstack([*tiles, np.zeros((size, size))]), "r"))
    lengths, aliased = np.linalg.norm(columns, axis=0), np.zeros(size, bool)
    tolerances = np.maximum(np.minimum(ALIASED * uncentred, 2e-7 * centred), _ROUNDING * uncentred)
    axes, root, combinations = np.zeros((size, size)), np.eye(size), np.eye(size)
    for j, remainder in enumerate(columns.T):
        if lengths[j] <= tolerances[j]:
            aliased[j] = True
            continue
        along = axes @ remainder
        along += axes @ (remainder - along @ axes)
        remainder = remainder - along @ axes
        length, weights = np.linalg.norm(remainder), solve_triangular(root, along)
        tolerances[j] = max(tolerances[j], _ROUNDING * np.abs(weights) @ uncentred)
        aliased[j] = length <= tolerances[j]
        if aliased[j]:
            combinations[j] -= weights * (np.abs(weights) * lengths > tolerances[j])
        else:
            axes[j], root[:, j], root[j, j] = remainder / length, along, length
    kept = np.ix_(~aliased, ~aliased)
    return Relations(aliased, combinations[aliased], tolerances[aliased], root[kept])
