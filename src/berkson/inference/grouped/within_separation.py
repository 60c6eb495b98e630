"""Separation when every group has its own intercept, whether estimated or conditioned away.

A direction separates if, in each level of the largest factor, it scores no event below a non-event.
Like separation.py, this looks only among the directions that move no row still in doubt.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.errors import ConvergenceError
from berkson.inference import cone
from berkson.inference.grouped.factors import Factors, Projection
from berkson.inference.grouped.within_columns import find_relations

MOST_DIMENSIONS = 400  # of the factors' own separating directions, for the cone's routines
_MOST_PAIRS = 500_000
_PROBES = 8


class Separated(NamedTuple):
    rows: Array  # mask
    signs: Array  # by column
    direction: Array


def separated_by_pairs(factors: Factors, y: Array) -> Array:
    """The rows that two factors alone predict perfectly, however many levels they have.

    Events are edges from one factor's level to the other's, and non-events lead back. A row is
    separated if its edge is on no cycle: Fischer's condition for the Rasch model.
    """
    separated = np.zeros(len(y), bool)
    for one, other in combinations(factors.levels, 2):
        tails, heads = np.r_[one[y > 0], other[y < 1]], np.r_[other[y > 0], one[y < 1]]
        labels = factors.components(tails, heads, "strong")
        separated |= labels[one] != labels[other]
    return separated


def find_separated(
    X: Array, shift: Array, factors: Factors, y: Array, settled: Array, scores: Array
) -> Separated | None:
    """`X` is less its `shift`. No `settled` row is separated, and `scores` are near their limit."""
    moves, noise, slopes = _free_directions(X, shift, factors, settled)
    if not moves.size:
        return None
    # One more row, which never moves, stands for the settled ones.
    groups, events = factors.levels[0][~settled], y[~settled] > 0
    anchored = np.bincount(factors.levels[0], settled) > 0
    moves, noise = (np.pad(each, ((0, 1), (0, 0))) for each in (moves, noise))
    tied = np.flatnonzero(anchored[groups])
    pairs = np.where([events[tied], ~events[tied]], tied, -1)
    free = np.flatnonzero(~anchored[groups])
    closest = max(2, _MOST_PAIRS // max(1, len(free)))
    pairs = np.hstack(
        [pairs, free[_pairs(groups[free], events[free], scores[~settled][free], closest)]]
    )
    while True:
        walls = moves[pairs[0]] - moves[pairs[1]]
        walls *= np.abs(walls) > noise[pairs[0]] + noise[pairs[1]]
        if not len(walls := walls[walls.any(axis=1)]):
            return None
        basis = _round_basis(walls)
        walls = walls @ basis
        if (interior := cone.interior(cone.unit_length(walls))) is None:
            return None
        strict, span, inside = interior
        walls = walls[strict] @ span
        inside = inside / np.min(walls @ inside)
        moved = moves[:-1] @ (basis @ span @ inside)
        # Each row's lead over the nearest row of the other outcome in its group.
        signed, nearest = np.where(events, moved, -moved), np.where(anchored, 0.0, np.inf).repeat(2)
        np.minimum.at(nearest, 2 * groups + events, signed)
        leads = signed + nearest[2 * groups + ~events]
        if leads[free].min(initial=0.0) > -0.01:
            break
        more = np.hstack([pairs, free[_pairs(groups[free], events[free], moved[free], 1)]])
        if (more := np.unique(more, axis=1)).size <= pairs.size:
            break
        pairs = more
    rows = ~settled
    rows[rows] = leads > 0.01
    whole = slopes @ basis
    functions = whole @ span
    infinite = np.linalg.norm(functions, axis=1) > 1e-7 * np.linalg.norm(whole, axis=1)
    signs = np.zeros(len(infinite))
    signs[infinite] = cone.signs_on_cone(cone.unit_length(walls), functions[infinite], inside)
    return Separated(rows, signs, infinite * (functions @ inside)) if rows.any() else None


def _free_directions(
    X: Array, shift: Array, factors: Factors, settled: Array
) -> tuple[Array, Array, Array]:
    """How each moves the unsettled rows, the rounding error in that, and its (q, m) slopes."""
    projection, count = Projection(factors, 1.0 * settled), max(1, int(settled.sum()))
    within, lengths = projection.residuals(X)[0], np.linalg.norm(X[settled], axis=0)
    found = find_relations(within[settled], lengths, np.hypot(lengths, shift * count**0.5))
    slopes = found.combinations.T
    noise = 10 * found.tolerances / count**0.5 + 1e-13 * np.abs(X[~settled]) @ np.abs(slopes)
    probes, random = np.empty((len(noise), 0)), np.random.default_rng(0)
    while factors.n_rest and len(probes):
        effects = projection.null_directions(random, _PROBES)
        probes = np.hstack([probes, (factors.matrix @ effects)[~settled]])
        probes = probes * (np.abs(probes) > 1e-8)
        if np.linalg.matrix_rank(probes[probes.any(axis=1)], tol=1e-6) < probes.shape[1]:
            break
        if probes.shape[1] > MOST_DIMENSIONS:
            raise ConvergenceError(
                "Hundreds of the absorbed levels predict their rows all but perfectly, which is "
                "too many to analyse. Merge rare levels, or absorb fewer factors."
            )
    wider = (0, 0), (0, probes.shape[1])
    moves = np.hstack([within[~settled] @ slopes, probes])
    return moves, np.pad(noise, wider, constant_values=1e-8), np.pad(slopes, wider)


def _pairs(groups: Array, events: Array, scores: Array, closest: int) -> Array:
    """(2, pairs) of an event and a non-event in one group, of which one is among the `closest`."""
    keys = 2 * groups + events
    order = np.lexsort((np.where(events, scores, -scores), keys))
    near = np.empty(len(keys), bool)
    near[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order]) < closest

    def members(mask: Array) -> sparse.csr_array:
        rows, shape = np.flatnonzero(mask), (len(mask), groups.max(initial=0) + 1)
        return sparse.csr_array((mask[rows], (rows, groups[rows])), shape)

    both = members(events) @ members(near & ~events).T + members(near & events) @ members(~events).T
    return np.array(both.nonzero())


def _round_basis(walls: Array) -> Array:
    """Of the directions that move some wall, in which the walls' normals are evenly spread."""
    typical = [np.median(np.abs(each[each != 0])) if each.any() else np.inf for each in walls.T]
    _, sizes, axes = np.linalg.svd(np.linalg.qr(cone.unit_length(walls / typical), "r"), False)
    kept = sizes > 1e-8 * sizes[0]
    basis: Array = (axes[kept] / typical).T / sizes[kept]
    return basis
