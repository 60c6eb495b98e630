"""The log-likelihood, with or without Firth's penalty, at a batch of whitened parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from berkson.engine import loss
from berkson.engine.arrays import Array
from berkson.engine.matrix.layout import BLOCK_ROWS
from berkson.inference.basis import CACHED_NUMBERS, Basis, Rows, inverse_root
from berkson.inference.separation import Cone


@dataclass(frozen=True)
class Points:
    theta: Array  # (batch, size)
    value: Array  # (batch,), with the penalty
    loglik: Array  # (batch,), without it
    gradient: Array  # (batch, size)
    information: Array | None  # (batch, size, size), if it was needed anyway


class Fitted:
    """One chunk's rows at a batch of parameters. Everything is weighted but the probabilities."""

    def __init__(self, basis: Basis, rows: Rows, scores: Array) -> None:
        self.scores = scores  # (K, batch, rows)
        self._basis, self._y, self._weights = basis, rows.chunk.y, rows.chunk.weights
        if len(scores) == 1:
            losses, self._errors = loss.binary_terms(scores, self._y, np)
        else:
            y = np.tile(self._y, scores.shape[1])
            losses, errors = basis.data.loss.terms(scores.reshape(len(scores), -1), y)
            self._errors = errors.reshape(scores.shape)[basis.classes]
        self.losses = self._weighted(losses.reshape(scores.shape[1:]))  # (batch, rows)
        self.residuals = self._weighted(self._errors)  # (free classes, batch, rows): fitted - seen

    def moments(self) -> tuple[Array, Array]:
        """The free classes' probabilities (m, batch, rows) and covariances (m, m, batch, rows)."""
        if len(self.scores) == 1:
            probability = self._errors + self._y
            # 1 - probability would round to 0 on a well predicted event; its error does not.
            return probability, self._weighted(probability * ((1 - self._y) - self._errors))[None]
        probability = loss.probabilities(self.scores)[self._basis.classes]
        identity = np.eye(len(probability))[:, :, None, None]
        return probability, self._weighted(probability)[:, None] * (identity - probability)

    def with_loss(self, slope: Array) -> Array:
        """The total loss beside a (batch, size) slope, so that chunks can add both at once."""
        return np.concatenate([self.losses.sum(axis=1, keepdims=True), slope], axis=1)

    def _weighted(self, values: Array) -> Array:
        return values if self._weights is None else values * self._weights


@dataclass(frozen=True)
class Likelihood:
    """With `firth`, half the log-determinant of the information is added.

    With `limit`, this is what remains of the likelihood infinitely far along a separating
    direction. It is flat across the cone, where the information is set to 1 so as to be inverted.
    """

    basis: Basis
    firth: bool = False
    limit: Cone | None = None

    @property
    def batch_size(self) -> int:
        """How many parameter vectors to evaluate at once, within a bounded amount of memory."""
        rows = min(self.basis.data.n_rows, BLOCK_ROWS) * len(self.basis.classes) ** 2
        return max(1, CACHED_NUMBERS // (4 * max(rows, self.basis.size**2)))

    @property
    def cost(self) -> int:
        """Roughly, the multiplications that one evaluation takes."""
        size, per_row = self.basis.size, 500 * len(self.basis.classes) ** 2
        if not self.firth:
            return self.basis.data.n_rows * (per_row + 10 * size)
        return self.basis.data.n_rows * (per_row + size**2) + 10 * size**3

    def at(self, theta: Array) -> Points:
        if self.firth:
            return self._penalised_at(theta)

        def sums(rows: Rows) -> Array:
            fitted = self.fitted(rows, theta)
            slope = self.basis.gather(rows, fitted.residuals)
            return fitted.with_loss(slope)

        totals = -self.basis.map_sum(sums)
        return Points(theta, totals[:, 0], totals[:, 0], totals[:, 1:], None)

    def start_near(self, theta: Array) -> Points:
        """The point at `theta`, or at 0 if that is higher."""
        point, data = self.at(theta[None]), self.basis.data
        # The loss at 0 is known, so a point that is far better need not be compared with it.
        saved = point.loglik[0] + data.total_weight * math.log(data.loss.n_classes)
        if saved > 20 * self.basis.size and np.isfinite(point.value[0]) and not data.has_offset:
            return point
        return max(point, self.at(0 * theta[None]), key=lambda at: at.value[0])

    def fitted(self, rows: Rows, theta: Array) -> Fitted:
        scores = self.basis.scores(rows, theta)
        if rows.chunk.offset is not None:
            scores += rows.chunk.offset
        if self.limit is not None:
            scores += self.limit.push(rows)
        return Fitted(self.basis, rows, scores)

    def information(self, theta: Array) -> Array:
        """(batch, size, size): the Fisher information, which is minus the unpenalised Hessian."""
        information = self._information(lambda rows: self.fitted(rows, theta).moments()[1])
        if self.limit is not None:
            information += self.limit.span @ self.limit.span.T
        return information

    def information_at(self, points: Points) -> Array:
        return self.information(points.theta) if points.information is None else points.information

    def inverse_curvature(self, top: Points) -> Array:
        """The inverse of minus the Hessian at a maximum, good enough to steer by."""
        axes, size = inverse_root(self.information_at(top)[0]).T, self.basis.size
        # With many rows for each parameter, the penalty's share of the curvature is slight.
        if not self.firth or size > self.batch_size or self.basis.data.n_rows > 20 * size:
            return np.asarray(axes.T @ axes)
        # Differences of the gradient cost no more than the penalty's Hessian written out would.
        differences = (top.gradient - self.at(top.theta + 1e-5 * axes).gradient) @ axes.T / 1e-5
        sizes, turn = np.linalg.eigh((differences + differences.T) / 2)
        root = axes.T @ turn / np.sqrt(np.maximum(sizes, 0.01))
        return np.asarray(root @ root.T)

    def _information(self, variance: Callable[[Rows], Array]) -> Array:
        basis = self.basis
        return basis.whiten(basis.map_sum(lambda r: basis.outer_sums(r, variance(r))))

    def _penalised_at(self, theta: Array) -> Points:
        kept: dict[Rows, tuple[Fitted, Array, Array]] = {}  # for the second pass

        def fitted_at(rows: Rows) -> tuple[Fitted, Array, Array]:
            if rows in kept:
                return kept[rows]
            fitted = self.fitted(rows, theta)
            found = fitted, *fitted.moments()
            return kept.setdefault(rows, found) if self.basis.keeps_rows else found

        information = self._information(lambda rows: fitted_at(rows)[2])
        inverse, half_log_determinant = _invert(information)
        prepared = self.basis.unwhiten(inverse)

        def sums(rows: Rows) -> Array:
            fitted, probability, variance = fitted_at(rows)
            forms = self.basis.quadratic_forms(rows, prepared)
            # The penalty's derivative in the scores is V (diag Q - 2 Q p) / 2 for each row.
            if len(forms) == 1:
                pull = variance[0] * forms[0] * (0.5 - probability)
            else:
                inner = np.einsum("kk...->k...", forms) / 2 - np.sum(forms * probability, 1)
                pull = np.sum(variance * inner, axis=1)
            slope = self.basis.gather(rows, pull - fitted.residuals)
            return fitted.with_loss(slope)

        totals = self.basis.map_sum(sums)
        losses, gradient = totals[:, 0], totals[:, 1:]
        return Points(theta, half_log_determinant - losses, -losses, gradient, information)


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Inverses, and half of each log-determinant: -inf, with an inverse of 0, if one is singular.

    This loop over Cholesky factors is three times as fast as NumPy's batched inv and slogdet.
    """
    halves = matrices.copy()
    for half in halves:
        # Transposed, each is in Fortran's order, which LAPACK overwrites where it lies.
        if lapack.dpotrf(half.T, overwrite_a=True)[1]:
            half[:] = 0.0
        else:
            lapack.dtrtri(half.T, overwrite_c=True)
    scales = halves.diagonal(0, 1, 2)
    logs = np.log(scales, out=np.full(scales.shape, np.inf), where=scales > 0)
    with np.errstate(over="ignore"):
        return halves.swapaxes(1, 2).copy() @ halves, -logs.sum(axis=1)
