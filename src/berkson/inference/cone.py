"""The linear feasibility problems behind separation, on the cone {d : rows @ d >= 0}.

Each is solved by projecting onto a cone, which is non-negative least squares. That is exact to
rounding where a simplex solver stops at 1e-7, and it needs only the few rows that bind.
"""

import numpy as np
from scipy.linalg import qr

from berkson.engine.arrays import Array
from berkson.inference.basis import inverse_root

# Rows have length 1. Angles below this count as ties, as rounding in the data cannot be told apart.
TIE = 1e-8
_FEW_DIMENSIONS = 16


def interior(rows: Array) -> tuple[Array, Array, Array] | None:
    """The rows that the cone can make positive, a basis of its span, and its widest direction.

    The direction is in that basis. None means that the cone makes no row positive.
    """
    strict = np.arange(len(rows))
    span = np.eye(rows.shape[1])
    while len(strict):
        current = unit_length(rows[strict] @ span)
        direction, blocking = _widest_direction(current)
        if not len(blocking):
            return strict, span, direction
        # A positive mix of these rows is zero, so the whole cone is orthogonal to each of them.
        _, sizes, axes = np.linalg.svd(current[blocking])
        rank = np.count_nonzero(sizes > 10 * TIE)
        span = span @ axes[rank:].T
        strict = strict[np.linalg.norm(rows[strict] @ span, axis=1) > 100 * TIE]
    return None


def _widest_direction(rows: Array) -> tuple[Array, Array]:
    """The shortest d with rows @ d >= 1, and the rows that rule any out (none if it exists).

    This is least-distance programming.
    """
    lifted = np.column_stack([rows, np.full(len(rows), -1.0)])
    upward = np.zeros(lifted.shape[1])
    upward[-1] = 1.0
    _, binding = _project(upward, lifted)
    # The projection's length is the margin, and it may be tiny; solving again keeps more digits.
    direction = np.linalg.lstsq(rows[binding], np.ones(len(binding)), rcond=TIE)[0]
    separates = np.min(rows @ direction) > 0.5
    return direction, binding[:0] if separates else binding


def signs_on_cone(rows: Array, functions: Array, inside: Array) -> Array:
    """+1 or -1 for each linear function that keeps one sign on the cone, and NaN for the others.

    `inside` is a direction in the cone's interior.
    """
    signs = np.where(functions @ inside < 0, -1.0, 1.0)
    slack = rows @ inside
    tightest = np.argsort(slack)[: 3 * len(inside)]
    # A thin cone is made round first, which changes no sign and takes far fewer pivots.
    scaled = rows / slack[:, None]
    stretch = inverse_root(scaled.T @ scaled)
    rows, functions = unit_length(rows @ stretch), unit_length(functions @ stretch)
    for index, function in enumerate(functions):
        if not np.isnan(signs[index]):
            witness, _ = _project(-signs[index] * function, rows, tightest)
            length = np.linalg.norm(witness)
            if length > 100 * TIE:  # one witness settles every function that it contradicts
                signs[signs * (functions @ witness) < -10 * TIE * length] = np.nan
    return signs


def edges(rows: Array, inside: Array) -> Array:
    """(count, dimensions): extreme rays, all of them if the cone has one wall for each dimension.

    That is the case of rare levels. Scaled to one hyperplane, those walls are the corners of a
    simplex, which QR with column pivoting picks out (the successive projection algorithm).
    """
    scaled = rows / (rows @ inside)[:, None]
    corners = qr(scaled.T, mode="r", pivoting=True)[1][: len(inside)]
    rays = np.linalg.pinv(scaled[corners]).T
    return np.asarray(rays[(scaled @ rays.T).min(axis=0) > -TIE])


def unit_length(rows: Array) -> Array:
    result: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return result


def _project(point: Array, rows: Array, likely: Array | None = None) -> tuple[Array, Array]:
    """The cone's nearest point to `point`, and the rows that hold it there (try `likely` first)."""
    batch = max(50, 2 * rows.shape[1])
    working = np.arange(0)
    multipliers = np.zeros(0)
    nearest = point
    while True:
        slack = rows @ nearest
        slack[working] = 0.0
        if slack.min() > -1e-15:
            return nearest, working[multipliers > TIE * multipliers.max(initial=0.0)]
        worst = np.flatnonzero(slack < 0)
        if len(worst) > batch:
            worst = worst[np.argpartition(slack[worst], batch)[:batch]]
        working = np.union1d(working, worst if len(working) or likely is None else likely)
        multipliers = _multipliers(point, rows[working])
        nearest = point + multipliers @ rows[working]


def _multipliers(point: Array, rows: Array) -> Array:
    def is_optimal(multipliers: Array) -> bool:
        slack = rows @ (point + multipliers @ rows)
        return bool(max(-slack.min(), np.abs(slack * multipliers).max()) <= 1e-11)

    multipliers: Array
    if rows.shape[1] <= _FEW_DIMENSIONS:
        # Where rare levels separate, every row binds, and SciPy's slow import can be spared.
        multipliers = np.linalg.lstsq(rows.T, -point, rcond=1e-12)[0]
        if multipliers.min() >= 0 and is_optimal(multipliers):
            return multipliers
    from scipy.optimize import lsq_linear, nnls

    multipliers = nnls(rows.T, -point, maxiter=50 * len(rows))[0]
    if not is_optimal(multipliers):
        # SciPy 1.17's nnls misses the optimum on about 1 in 1,000 problems with tied rows.
        multipliers = lsq_linear(rows.T, -point, (0, np.inf), method="bvls", tol=1e-14).x
    return multipliers
