"""Draws of a regression's coefficients, from a normal approximation to their posterior.

Columns have shape (q, rows), with the intercept first. Each is a 0/1 indicator or is standardised.
"""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.families import Family

INDICATOR_SD = 3.0  # of the prior, which keeps a level that predicts perfectly from wild draws
SCORE_SD = 5.0  # of the prior on each direction of the linear predictor, whatever the coding
_ALIASED = 1e-11  # for each row, the precision that lets aliased columns be factored
_MOST_STEPS = 60


@dataclass(frozen=True)
class Noise:
    """Uncertainty in coefficients. With weights or clusters it has the sandwich's covariance."""

    rng: np.random.Generator
    units: Array | None  # codes of what is independent; None if the model's covariance will do

    def multipliers(self) -> Array:
        assert self.units is not None
        return np.asarray(self.rng.standard_normal(self.units.max() + 1)[self.units])

    def of_gradient(self, hessian: Array) -> Array:
        return np.asarray(np.linalg.cholesky(hessian) @ self.rng.standard_normal(len(hessian)))


def prior_precision(is_indicator: Array, n_rows: int) -> Array:
    return np.diag(is_indicator / INDICATOR_SD**2 + _ALIASED * n_rows)


def draw_linear(
    columns: Array, used: Array, target: Array, weights: Array | None, prior: Array, noise: Noise
) -> Array:
    """(2, rows): the least-squares fit on the `used` columns, and that of drawn coefficients."""
    weighted = columns if weights is None else columns * weights
    gram, coef = (weighted @ columns.T)[used][:, used] + prior, np.zeros(len(columns))
    coef[used] = np.linalg.solve(gram, (weighted @ target)[used])
    residuals = target - (fitted := coef @ columns)
    if noise.units is None:
        kept = residuals if weights is None else residuals[weights > 0]
        variance = kept @ kept / noise.rng.chisquare(len(kept) - len(gram))
        shock = noise.of_gradient(gram) * np.sqrt(variance)
    else:
        shock = (weighted @ (residuals * noise.multipliers()))[used]
    coef[used] += np.linalg.solve(gram, shock)
    return np.array([fitted, coef @ columns])


class Posterior:
    """A binary, multinomial or ordinal regression whose data change a little between draws.

    It keeps its mode, so that one Newton step usually finds the next.
    """

    def __init__(self, family: Family, prior: Array, noise: Noise) -> None:
        self.family, self.prior, self.noise, self.width = family, prior, noise, len(prior)
        self.first_free = int(family.n_scores > 1)  # a multinomial's first class has scores of 0
        self.mode = np.zeros((family.n_scores, self.width + family.n_thresholds))
        if family.n_thresholds:
            self.mode = family.start(np.ones(family.n_classes), self.width)

    def draw(self, columns: Array, y: Array, weights: Array, offset: Array | float = 0.0) -> Array:
        """Coefficients in the engine's shape."""
        family, first, free = self.family, self.first_free, self.mode[self.first_free :]
        block = np.zeros((free.shape[1], free.shape[1]))  # thresholds have no prior
        block[: self.width, : self.width] = self.prior + columns @ columns.T / len(y) / SCORE_SD**2
        prior, jacobians = np.kron(np.eye(len(free)), block), self._jacobians(columns, y)
        theta, step, least = free.reshape(-1), np.zeros(free.size), np.inf  # a view of the mode

        def gradient_of(residuals: Array) -> Array:
            total = np.zeros(len(theta))
            for (places, jacobian), own in zip(jacobians, residuals, strict=True):
                total[places] += jacobian @ own
            return total

        for _ in range(_MOST_STEPS):
            scores = family.scores(self.mode[:, : self.width] @ columns + offset, self.mode, y)
            losses, residuals = family.terms(scores, y)
            if not (loss := losses @ weights + theta @ prior @ theta / 2) <= least:
                step /= 2
                theta += step
                continue
            least, residuals, hessian = loss, residuals[first:] * weights, prior.copy()
            information = family.information(scores, y, np.arange(first, len(scores))) * weights
            for (rows, left), by_score in zip(jacobians, information, strict=True):
                for (places, right), own in zip(jacobians, by_score, strict=True):
                    hessian[rows, places] += (left * own) @ right.T
            gradient = gradient_of(residuals) + prior @ theta
            step = np.linalg.solve(hessian, gradient)
            theta -= step
            if gradient @ step < 0.1 or max(abs(step[i] @ J).max() for i, J in jacobians) < 1:
                break
        if self.noise.units is None:
            shock = self.noise.of_gradient(hessian)
        else:
            shock = gradient_of(residuals * self.noise.multipliers())
        coef = self.mode.copy()
        coef[first:] += np.linalg.solve(hessian, shock).reshape(free.shape)
        for each in (coef, self.mode):
            each[:, self.width :].sort()
        return coef

    def _jacobians(self, columns: Array, y: Array) -> list[tuple[slice, Array]]:
        """For each free score: the parameters that move it, and its derivatives in them."""
        if count := self.family.n_thresholds:
            limits = (np.arange(count)[:, None] == y - below for below in (0, 1))
            return [(slice(None), np.vstack([-columns, own])) for own in limits]
        starts = range(0, self.mode[self.first_free :].size, self.width)
        return [(slice(start, start + self.width), columns) for start in starts]
