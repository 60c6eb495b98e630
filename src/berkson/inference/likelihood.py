"""The log-likelihood, with or without Firth's penalty, at a batch of whitened parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from berkson.engine.arrays import Array
from berkson.engine.caching import cached_property
from berkson.engine.matrix.layout import BLOCK_ROWS
from berkson.inference.basis import CACHED_NUMBERS, Basis, Rows, inverse_root
from berkson.inference.separation import Cone


@dataclass(slots=True)
class Points:
    theta: Array  # (batch, size)
    value: Array  # (batch,), with the penalty
    loglik: Array  # (batch,), without it
    gradient: Array  # (batch, size)
    information: Array | None  # (batch, size, size), if it was needed anyway
    inverse: Array | None = None  # of the information, likewise


class RowTerms:
    """The family's weighted terms for some rows at a batch of parameters, in the m free scores."""

    def __init__(self, basis: Basis, rows: Rows, scores: Array) -> None:
        self.scores = scores  # (scores, batch, rows)
        self._family, self._free = basis.data.family, basis.free_scores
        self._y, self._weights = rows.chunk.y, rows.chunk.weights

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        return self._family.terms(self.scores, self._y)

    @property
    def losses(self) -> Array:
        """(batch, rows)"""
        return self._weighted(self._terms[0])

    @cached_property
    def residuals(self) -> Array:
        """(m, batch, rows)"""
        every = self._terms[1]
        return self._weighted(every[self._free] if len(self._free) < len(every) else every)

    @cached_property
    def information(self) -> Array:
        """(m, m, batch, rows)"""
        return self._weighted(self._family.information(self.scores, self._y, self._free))

    def penalty_slope(self, forms: Array) -> Array:
        """The derivative of Firth's penalty in the scores, whose covariances are `forms`."""
        return self._family.information_slope(self.scores, self.information, forms, self._free)

    def with_loss(self, slope: Array) -> Array:
        """The total loss beside a (batch, size) slope, so that chunks can add both at once."""
        return np.concatenate([np.add.reduce(self.losses, 1)[:, None], slope], axis=1)

    def _weighted(self, values: Array) -> Array:
        return values if self._weights is None else values * self._weights


@dataclass(frozen=True)
class Likelihood:
    """With `firth`, half the log-determinant of the information is added: Jeffreys's prior.

    With `limit`, this is what remains of the likelihood infinitely far along a separating
    direction. It is flat across the cone, where the information is set to 1 so as to be inverted.
    """

    basis: Basis
    firth: bool = False
    limit: Cone | None = None

    @property
    def batch_size(self) -> int:
        """How many parameter vectors to evaluate at once, within a bounded amount of memory."""
        rows = min(self.basis.data.n_rows, BLOCK_ROWS) * len(self.basis.free_scores) ** 2
        return max(1, CACHED_NUMBERS // (4 * max(rows, self.basis.size**2)))

    @property
    def cost(self) -> int:
        """Roughly, the multiplications that one evaluation takes."""
        size, per_row = self.basis.size, 500 * len(self.basis.free_scores) ** 2
        if not self.firth:
            return self.basis.data.n_rows * (per_row + 10 * size)
        return self.basis.data.n_rows * (per_row + size**2) + 10 * size**3

    @property
    def is_tall(self) -> bool:
        """With many rows for each parameter, the penalty's share of the curvature is slight."""
        return self.basis.data.n_rows > 20 * self.basis.size

    def at(self, theta: Array) -> Points:
        if self._logit_rows is not None:
            return self._logit_at(self._logit_rows, theta)
        if self.firth:
            return self._penalised_at(theta)

        def sums(rows: Rows) -> Array:
            terms = self.terms(rows, theta)
            with np.errstate(invalid="ignore"):  # a trial step may have an infinite loss
                return terms.with_loss(self.basis.gather(rows, terms.residuals))

        totals = -self.basis.map_sum(sums)
        return Points(theta, totals[:, 0], totals[:, 0], totals[:, 1:], None)

    def start_near(self, theta: Array) -> Points:
        """The point at `theta`, or nearer 0 if that is higher."""
        point, data = self.at(theta[None]), self.basis.data
        # The loss at 0 is known, so a point that is far better need not be compared with it.
        saved = point.loglik[0] + data.total_weight * math.log(data.family.n_classes)
        if not (saved > 20 * self.basis.size and np.isfinite(point.value[0])) or data.has_offset:
            point = max(point, self.at(0 * theta[None]), key=lambda at: at.value[0])
        # Where the information has all but vanished, scoring steps are wild.
        while point.value < point.loglik and (half := self.at(point.theta / 2)).value > point.value:
            point = half
        return point

    def terms(self, rows: Rows, theta: Array) -> RowTerms:
        scores = self.basis.with_offset(rows, self.basis.scores(rows, theta))
        if self.limit is not None:
            scores = self.limit.pushed(rows, scores)
        return RowTerms(self.basis, rows, scores)

    def information(self, theta: Array) -> Array:
        """(batch, size, size): the family's information, from which standard errors come."""
        information = self._information(lambda rows: self.terms(rows, theta))
        if self.limit is not None:
            information += self.limit.span @ self.limit.span.T
        return information

    def information_at(self, points: Points) -> Array:
        return self.information(points.theta) if points.information is None else points.information

    def inverse_curvature(self, top: Points) -> Array:
        """The inverse of minus the Hessian at a maximum, good enough to steer by."""
        axes, size = inverse_root(self.information_at(top)[0]).T, self.basis.size
        if not self.firth or size > self.batch_size or self.is_tall:
            return np.asarray(axes.T @ axes)
        # Differences of the gradient cost no more than the penalty's Hessian written out would.
        differences = (top.gradient - self.at(top.theta + 1e-5 * axes).gradient) @ axes.T / 1e-5
        sizes, turn = np.linalg.eigh((differences + differences.T) / 2)
        root = axes.T @ turn / np.sqrt(np.maximum(sizes, 0.01))
        return np.asarray(root @ root.T)

    def _information(self, terms: Callable[[Rows], RowTerms]) -> Array:
        basis = self.basis
        return basis.whiten(basis.map_sum(lambda r: basis.outer_sums(r, terms(r).information)))

    @cached_property
    def _logit_rows(self) -> Rows | None:
        """The rows, if they are one kept chunk of a binary logit."""
        if not (self.basis.keeps_rows and self.basis.data.family.is_logit and self.limit is None):
            return None
        first, *others = self.basis.map(lambda rows: rows)
        return None if others else first

    def _logit_at(self, rows: Rows, theta: Array) -> Points:
        """`at` with one exponential for all the terms, which halves the NumPy calls."""
        scores, weights = self.basis.with_offset(rows, rows.times(theta)), rows.chunk.weights
        odds, halves = np.exp(np.copysign(scores, -1.0)), np.copysign(0.5, scores)
        lesser, miss = odds / (total := 1.0 + odds), (halves + 0.5) - rows.chunk.y
        signed = np.copysign(lesser, scores)
        losses, residuals = miss * scores + np.log1p(odds), signed - miss
        if weights is not None:
            losses, residuals, lesser = losses * weights, residuals * weights, lesser * weights
        loglik = -np.add.reduce(losses, axis=1)
        if not self.firth:
            return Points(theta, loglik, loglik, rows.transposed_times(residuals), None)
        information = rows.grams(variance := lesser / total)
        inverse, penalty = _invert(information)
        residuals += rows.quadratic_forms(inverse) * variance * (signed - halves)
        gradient = rows.transposed_times(residuals)
        return Points(theta, loglik + penalty, loglik, gradient, information, inverse)

    def _penalised_at(self, theta: Array) -> Points:
        kept: dict[Rows, RowTerms] = {}  # for the second pass

        def terms_of(rows: Rows) -> RowTerms:
            terms = kept.get(rows) or self.terms(rows, theta)
            return kept.setdefault(rows, terms) if self.basis.keeps_rows else terms

        information = self._information(terms_of)
        inverse, half_log_determinant = _invert(information)
        prepared = self.basis.unwhiten(inverse)

        def sums(rows: Rows) -> Array:
            terms = terms_of(rows)
            pull = terms.penalty_slope(self.basis.quadratic_forms(rows, prepared))
            return terms.with_loss(self.basis.gather(rows, pull - terms.residuals))

        totals = self.basis.map_sum(sums)
        losses, gradient = totals[:, 0], totals[:, 1:]
        return Points(theta, half_log_determinant - losses, -losses, gradient, information, inverse)


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Inverses, and half of each log-determinant: -inf, with an inverse of 0, if one is singular.

    This loop over Cholesky factors is three times as fast as NumPy's batched inv and slogdet.
    """
    halves = matrices.copy()
    # Transposed, each is in Fortran's order, which LAPACK overwrites where it lies.
    for half in halves.mT:
        # Upper, cleaned and overwritten: keywords would take longer than the factor.
        if lapack.dpotrf(half, 0, 1, 1)[1]:
            half[:] = math.nan
        lapack.dtrtri(half, 0, 0, 1)
    logs = -np.add.reduce(np.log(halves.diagonal(0, 1, 2)), axis=1)
    if math.isnan(logs.dot(logs)):
        singular = np.isnan(logs)
        halves[singular], logs[singular] = 0.0, -np.inf
    with np.errstate(over="ignore"):
        return halves.mT @ halves, logs
