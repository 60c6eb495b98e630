"""Scaling, polynomials, splines and bands: what each learns, and how it is applied."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.quantiles import quantiles
from berkson.errors import InputError
from berkson.tables.formula.observed import Observed

State = Sequence[float]  # the numbers that a transform learns, or is given


def learn_scale(x: Observed, centre: float, scale: float, ddof: float) -> State:
    mean = float(x.sum(np.positive) / x.total) if centre else 0.0
    if not scale:
        return mean, 1.0
    spread = np.sqrt(x.sum(lambda values: (values - mean) ** 2) / (x.total - ddof))
    constant = centre and len(x.distinct(2)) == 1  # left for the fit to report as aliased
    return mean, float(spread) if spread > 0 and not constant else 1.0


def scaled(x: Array, learnt: State) -> Array:
    mean, spread = learnt
    return (x - mean) / spread


def learn_polynomial(x: Observed, degree: float) -> State:
    """The three-term recurrence of orthogonal polynomials: `degree` centres, then squared norms."""
    _require_distinct(x, int(degree) + 1)
    centres: list[float] = []
    norms: list[float] = []
    for _ in range(int(degree) + 1):
        norm, moment = x.sum(partial(_last_squared, tuple(centres), tuple(norms)))
        centres.append(moment / norm)
        norms.append(norm)
    return centres[:-1] + norms


def polynomial(x: Array, learnt: State) -> Array:
    degree = len(learnt) // 2
    centres, norms = learnt[:degree], learnt[degree:]
    return np.asarray(_recurrence(x, centres, norms)[1:] / np.sqrt(norms[1:])[:, None])


def _recurrence(x: Array, centres: State, norms: State) -> list[Array]:
    """The polynomials of degree 0 to len(centres)."""
    found = [np.zeros_like(x), np.ones_like(x)]
    for k, centre in enumerate(centres):
        found.append((x - centre) * found[-1] - norms[k] / norms[k - 1] * found[-2])
    return found[1:]


def _last_squared(centres: State, norms: State, x: Array) -> Array:
    squares = _recurrence(x, centres, norms)[-1] ** 2
    return np.array([squares, x * squares])


def learn_knots(x: Observed, n_knots: float) -> State:
    """Evenly spaced quantiles, as in Harrell's Regression Modeling Strategies, section 2.4.6."""
    n_knots = int(n_knots)
    _require_distinct(x, n_knots)
    outer = 0.1 if n_knots == 3 else 0.05 if n_knots < 7 else 0.025
    shares = np.linspace(outer, 1 - outer, n_knots)
    knots = x.quantiles(shares)
    if 10 < x.total < 100:  # in a small sample, the fifth value from each end
        fifth = 4 / (x.total - 1)
        knots[[0, -1]] = x.quantiles([fifth, 1 - fifth])
    if (np.diff(knots) <= 0).any():  # heavy ties: count each value once
        knots = quantiles(x.distinct(), shares)
    return list(knots)


def spline(x: Array, knots: State) -> Array:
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


def learn_edges(x: Observed, n_bands: float) -> State:
    """Evenly spaced quantiles, less those that would start an empty band."""
    last = max(x.total - 1, 1)
    ranks = np.arange(1, n_bands) * last / n_bands
    shares = ranks / last
    # Rounding must not lift an edge past the value that it falls on.
    edges = np.unique(x.quantiles(np.where(shares * last > ranks, np.nextafter(shares, 0), shares)))
    if np.count_nonzero(sizes := x.band_sizes(edges)) < 2:
        _require_distinct(x, 2)  # so nearly every row has the least value: part it from the rest
        n_least = x.sum(lambda values: values <= edges[0])
        edges = x.quantiles(np.nextafter([n_least / last], 0).clip(max=1))
        sizes = x.band_sizes(edges)
    tidy = np.array([float(f"{edge:.12g}") for edge in edges])  # 125, and not 124.99999999999997
    moves_no_row = np.isclose(x.band_sizes(tidy).cumsum(), sizes.cumsum(), 1e-12, 0)[:-1]
    below = edges - 4 * np.spacing(np.abs(edges))  # another program's log may differ in a last bit
    return list(np.where(moves_no_row, tidy, below)[np.flatnonzero(sizes)[1:] - 1])


def band_of(x: Array, edges: State) -> Array:
    """How many edges lie at or below each value."""
    return np.where(np.isfinite(x), np.searchsorted(edges, np.real(x), "right"), np.nan)


def _require_distinct(x: Observed, needed: int) -> None:
    if (found := len(x.distinct(needed))) < needed:
        raise InputError(
            f"it needs {needed} distinct values and the data have {found}. "
            "Ask for fewer, or use C() to make a factor."
        )
