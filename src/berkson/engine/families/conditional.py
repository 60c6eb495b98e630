"""The exact conditional likelihood of sets of equal size: which rows are cases, given how many.

Scores and outcomes have shape (sets, size), and columns (sets, size, q).
"""

import math
from typing import NamedTuple

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families.binary import logit_terms
from berkson.engine.families.links import sigmoid

_NEGLIGIBLE = 45.0  # minus the logarithm of a probability that rounding hides


class SetTerms(NamedTuple):
    losses: Array  # (sets,) unweighted
    residuals: Array  # (sets, size): the chance of being a case, less the outcome
    gradients: Array  # (sets, q) unweighted
    information: Array  # weighted: (q, q), or (sets, q, q) if asked for by set


def one_case(x: Array, scores: Array, y: Array, weights: Array, by_set: bool) -> SetTerms:
    """The softmax. Each set's case comes first, and has been subtracted from all its rows."""
    odds = scores.T.copy()  # NumPy is slow to reduce a short last axis
    top = odds.max(axis=0)
    odds = np.exp(odds - top)
    others = odds[1:].sum(axis=0)
    residuals = np.ascontiguousarray((odds / (odds[0] + others)).T)
    residuals[:, 0] = -others / (odds[0] + others)
    means = (residuals[:, None] @ x)[:, 0]
    information = _squares(x[:, 1:], residuals[:, 1:] * weights[:, None], by_set)
    information -= _squares(means[:, None], weights[:, None], by_set)
    return SetTerms(top + np.log1p(odds[0] - 1 + others), residuals, means, information)


def several_cases(x: Array, scores: Array, y: Array, weights: Array, by_set: bool) -> SetTerms:
    """Independent rows' likelihood, over the Poisson-binomial probability of their total.

    That probability is the inverse discrete Fourier transform of the characteristic function. It
    is exact to rounding once an intercept, which cancels, makes the observed total a likely one.
    Few frequencies then count, so the time is linear in the rows, whatever a set's size.
    """
    counts = y.sum(axis=1).astype(np.intp)
    losses, residuals = logit_terms(_tilted(scores, counts), y, np)
    chances, variances = y + residuals, np.abs(residuals) * (1 - np.abs(residuals))
    period, steps = _frequencies(counts, y.shape[1], np.einsum("ij->i", variances))
    angles = 2 * np.pi / period * steps[:, None, None]
    drop, sine = -2 * np.sin(angles / 2) ** 2, np.sin(angles)  # of exp(i angle) - 1

    factors = (drop + 1j * sine) * np.ascontiguousarray(chances.T)
    factors += 1
    phases = np.exp(-2j * np.pi / period * np.arange(period))[steps[:, None] * counts % period]
    terms = 2 * factors.prod(axis=1) * phases  # each stands for its conjugate too
    total = 1 + terms.real.sum(axis=0)
    terms = np.ascontiguousarray((terms / total).T)

    # How each frequency changes each row's chance: real and imaginary parts, in turn.
    changes = np.empty((len(steps), 2, *y.shape))
    ratios = 2 * drop * variances
    ratios += 1
    np.divide(variances, ratios, out=ratios)
    np.multiply(ratios, sine, out=changes[:, 1])
    ratios *= drop
    np.multiply(ratios, 1 - 2 * chances, out=changes[:, 0])
    changes = changes.reshape(-1, *y.shape).transpose(1, 0, 2)

    def mixed(amounts: Array) -> Array:
        result: Array = (amounts.conj().view(np.float64)[:, None] @ changes)[:, 0]
        return result

    corrections = mixed(terms)
    residuals += corrections
    # The total is fixed, so each row's covariances add up to 0. That gives the diagonal.
    totals = (changes @ np.ones(y.shape[1])).view(np.complex128)
    diagonal = mixed(terms * (np.einsum("ij->i", corrections)[:, None] - totals))
    moments = (x.mT @ changes.mT).view(np.complex128)
    weighted = (moments * (terms * weights[:, None])[:, None]).conj().view(np.float64)
    between = weighted @ moments.view(np.float64).mT
    information = _outer(x, diagonal * weights[:, None], by_set)
    information += between if by_set else between.sum(axis=0)
    information -= _outer(corrections[:, None] @ x, weights[:, None], by_set)
    losses = np.einsum("ij->i", losses) + np.log(total / period)
    return SetTerms(losses, residuals, (residuals[:, None] @ x)[:, 0], information)


def _tilted(scores: Array, counts: Array) -> Array:
    """The scores plus an intercept for each set, at which it expects nearly `counts` cases."""
    ordered, sets = np.sort(scores, axis=1), np.arange(len(scores))
    between: Array = 0.5 * (ordered[sets, -counts] + ordered[sets, -counts - 1])
    scores = scores - between[:, None]
    while len(sets):
        chances = sigmoid(scores[sets])
        excess = np.einsum("ij->i", chances) - counts[sets]
        slopes, far = np.einsum("ij,ij->i", chances, 1 - chances), np.abs(excess) > 0.75
        sets = sets[far]
        # Newton's method, which steps of at most 1 keep from overshooting.
        scores[sets] -= np.clip(excess[far] / slopes[far], -1.0, 1.0)[:, None]
    return scores


def _frequencies(counts: Array, size: int, variances: Array) -> tuple[int, Array]:
    """An odd period beyond the reach of any set's total, and the multiples of it that count."""
    third = _NEGLIGIBLE / 3
    likely = 1 + third + math.sqrt(third**2 + 2 * _NEGLIGIBLE * variances.max())  # Bernstein's
    period = (int(min(likely, max(counts.max(), size - counts.min()))) + 1) | 1
    steps = np.arange(1, period // 2 + 1)
    decay = variances.min() * (1 - np.cos(2 * np.pi / period * steps))
    return period, steps[: 1 + np.count_nonzero(decay < _NEGLIGIBLE)]


def _squares(x: Array, weights: Array, by_set: bool) -> Array:
    """`_outer` for weights that are not negative, of which BLAS need find only one triangle."""
    scaled = x * np.sqrt(weights)[..., None]
    scaled = scaled if by_set else scaled.reshape(weights.size, -1)
    result: Array = scaled.mT @ scaled
    return result


def _outer(x: Array, weights: Array, by_set: bool) -> Array:
    if not by_set:
        x, weights = x.reshape(weights.size, -1), weights.ravel()
    result: Array = (x * weights[..., None]).mT @ x
    return result
