"""Scaling, polynomials and splines: what each learns from the data, and how it is applied.

`frequencies` says how many rows each value stands for (None: one), so that counted rows and
bootstrap resamples teach exactly what their copies would.
"""

from collections.abc import Sequence

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError

Numbers = Sequence[float]


def quantiles(x: Array, shares: Numbers | Array, frequencies: Array | None = None) -> Array:
    """Quantiles with linear interpolation, the default of NumPy and R."""
    ends = None
    if frequencies is None:
        ordered, total = np.sort(x), len(x)
    else:
        order = np.argsort(x)
        order = order[frequencies[order] > 0]
        ordered, ends = x[order], np.cumsum(frequencies[order])
        total = ends[-1]
    ranks = np.asarray(shares) * max(total - 1, 0)
    below = np.floor(ranks)
    pair = np.array([below, below + 1])
    positions = pair.astype(np.intp) if ends is None else ends.searchsorted(pair, "right")
    low, high = ordered.take(positions, mode="clip")
    return np.asarray(low + (ranks - below) * (high - low))


def learn_scale(x: Array, frequencies: Array, centre: float, scale: float, ddof: float) -> Numbers:
    mean = np.average(x, weights=frequencies) if centre else 0.0
    if not scale:
        return mean, 1.0
    spread = np.sqrt(frequencies @ (x - mean) ** 2 / (frequencies.sum() - ddof))
    constant = centre and np.ptp(x[frequencies > 0]) == 0  # left for the fit to report as aliased
    return mean, spread if spread > 0 and not constant else 1.0


def scaled(x: Array, learnt: Numbers) -> Array:
    mean, spread = learnt
    return (x - mean) / spread


def learn_polynomial(x: Array, frequencies: Array, degree: float) -> Numbers:
    """The three-term recurrence of orthogonal polynomials: `degree` centres, then squared norms."""
    _distinct_values(x, frequencies, int(degree) + 1)
    centres: list[float] = []
    norms = [frequencies.sum()]
    previous, current = np.zeros_like(x), np.ones_like(x)
    for k in range(int(degree)):
        centres.append(frequencies @ (x * current**2) / norms[k])
        previous, current = current, (x - centres[k]) * current - norms[k] / norms[k - 1] * previous
        norms.append(frequencies @ current**2)
    return centres + norms


def polynomial(x: Array, learnt: Numbers) -> Array:
    degree = len(learnt) // 2
    centres, norms = learnt[:degree], learnt[degree:]
    columns = []
    previous, current = np.zeros_like(x), np.ones_like(x)
    for k in range(degree):
        previous, current = current, (x - centres[k]) * current - norms[k] / norms[k - 1] * previous
        columns.append(current / np.sqrt(norms[k + 1]))
    return np.array(columns)


def learn_knots(x: Array, frequencies: Array, n_knots: float) -> Numbers:
    """Evenly spaced quantiles, as in Harrell's Regression Modeling Strategies, section 2.4.6."""
    n_knots = int(n_knots)
    distinct = _distinct_values(x, frequencies, n_knots)
    outer = 0.1 if n_knots == 3 else 0.05 if n_knots < 7 else 0.025
    shares = np.linspace(outer, 1 - outer, n_knots)
    knots = quantiles(x, shares, frequencies)
    total = frequencies.sum()
    if 10 < total < 100:  # in a small sample, the fifth value from each end
        fifth = 4 / (total - 1)
        knots[[0, -1]] = quantiles(x, [fifth, 1 - fifth], frequencies)
    if (np.diff(knots) <= 0).any():  # heavy ties: count each value once
        knots = quantiles(distinct, shares)
    return list(knots)


def spline(x: Array, knots: Numbers) -> Array:
    """The restricted cubic spline basis: x, then one column for each knot but the last two."""
    first, next_to_last, last = knots[0], knots[-2], knots[-1]
    # Past the last knot the cubes cancel only on paper, so the straight line is added apart.
    inside = np.where(x.real > last, last, x)
    bend = _cube_past(inside, next_to_last) / (last - next_to_last)
    columns = [x]
    for knot in knots[:-2]:
        curve = _cube_past(inside, knot) - (last - knot) * bend
        line = 3 * (last - knot) * (next_to_last - knot) * (x - inside)
        columns.append((curve + line) / np.square(last - first))
    return np.array(columns)


def _cube_past(x: Array, knot: float) -> Array:
    excess = np.where(x.real > knot, x - knot, 0)
    return np.asarray(excess * excess * excess)


def _distinct_values(x: Array, frequencies: Array, needed: int) -> Array:
    distinct = np.unique(x[frequencies > 0])
    if len(distinct) < needed:
        raise InputError(
            f"it needs {needed} distinct values and the data have {len(distinct)}. "
            "Ask for fewer, or use C() to make a factor."
        )
    return distinct
