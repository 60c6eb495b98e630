"""The log-likelihood, with or without Firth's penalty, at a batch of whitened parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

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
    information: Array | None  # (batch, size, size), if Firth's penalty needed it anyway


class Fitted:
    """One chunk's rows at a batch of parameters. Everything is weighted but the probabilities."""

    def __init__(self, basis: Basis, rows: Rows, scores: Array) -> None:
        self.scores = scores  # (K, batch, rows)
        self._basis = basis
        self._weights = rows.chunk.weights
        if len(scores) == 1:
            losses, residuals = loss.binary_terms(scores, rows.chunk.y, np)
        else:
            y = np.tile(rows.chunk.y, scores.shape[1])
            losses, residuals = basis.data.loss.terms(scores.reshape(len(scores), -1), y)
            residuals = residuals.reshape(scores.shape)[basis.classes]
        self.losses = self._weighted(losses.reshape(scores.shape[1:]))  # (batch, rows)
        self.residuals = self._weighted(residuals)  # (free classes, batch, rows): fitted - seen
        self._binary_probability = residuals + rows.chunk.y if len(scores) == 1 else None

    @cached_property
    def probability(self) -> Array:
        """(free classes, batch, rows)"""
        if self._binary_probability is not None:
            return self._binary_probability
        result: Array = loss.probabilities(self.scores)[self._basis.classes]
        return result

    @cached_property
    def variance(self) -> Array:
        """(free classes, free classes, batch, rows): the outcome's covariance matrix."""
        if len(self.scores) == 1:
            return self._basis.data.loss.curvature(self.scores, self._weights).diagonal[None]
        identity = np.eye(len(self.probability))[:, :, None, None]
        result: Array = self._weighted(self.probability)[:, None] * (identity - self.probability)
        return result

    def _weighted(self, values: Array) -> Array:
        return values if self._weights is None else values * self._weights


@dataclass(frozen=True)
class Likelihood:
    """With `firth`, half the log-determinant of the information is added (Firth, 1993).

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

    def at(self, theta: Array) -> Points:
        if self.firth:
            return self._penalised_at(theta)

        def sums(rows: Rows) -> Array:
            fitted = self.fitted(rows, theta)
            slope = self.basis.gather(rows, fitted.residuals)
            return np.column_stack([fitted.losses.sum(axis=1), slope])

        totals = -self.basis.map_sum(sums)
        return Points(theta, totals[:, 0], totals[:, 0], totals[:, 1:], None)

    def better_of(self, *starts: Array) -> Array:
        return starts[int(np.argmax(self.at(np.stack(starts)).value))]

    def fitted(self, rows: Rows, theta: Array) -> Fitted:
        if rows.last_fit[0] is not theta:
            scores = self.basis.scores(rows, theta)
            if rows.chunk.offset is not None:
                scores += rows.chunk.offset
            if self.limit is not None:
                scores += self.limit.push(self.basis, rows)
            rows.last_fit = theta, Fitted(self.basis, rows, scores)
        result: Fitted = rows.last_fit[1]
        return result

    def information(self, theta: Array) -> Array:
        """(batch, size, size): the Fisher information, which is minus the unpenalised Hessian."""
        total = self.basis.map_sum(
            lambda rows: self.basis.outer_sums(rows, self.fitted(rows, theta).variance)
        )
        information = self.basis.whiten(total)
        if self.limit is not None:
            information += self.limit.span @ self.limit.span.T
        return information

    def information_at(self, points: Points) -> Array:
        return self.information(points.theta) if points.information is None else points.information

    def inverse_curvature(self, top: Points) -> Array:
        """The inverse of minus the Hessian at a maximum, good enough to steer by."""
        axes = inverse_root(self.information_at(top)[0]).T
        if not self.firth or self.basis.size > self.batch_size:
            return np.asarray(axes.T @ axes)[None]
        # Differences of the gradient cost no more than the penalty's Hessian written out would.
        differences = (top.gradient - self.at(top.theta + 1e-5 * axes).gradient) @ axes.T / 1e-5
        sizes, turn = np.linalg.eigh((differences + differences.T) / 2)
        root = axes.T @ turn / np.sqrt(np.maximum(sizes, 0.01))
        result: Array = (root @ root.T)[None]
        return result

    def _penalised_at(self, theta: Array) -> Points:
        information = self.information(theta)
        sign, log_determinant = np.linalg.slogdet(information)
        singular = (sign <= 0) | (log_determinant < -200 * self.basis.size)
        information[singular] = np.eye(self.basis.size)
        inverse = np.linalg.inv(information)
        # An inverse is symmetric only to its own accuracy, and half of it would be less accurate.
        inverse = (inverse + inverse.swapaxes(1, 2)) / 2
        prepared = self.basis.unwhiten(inverse)

        def sums(rows: Rows) -> Array:
            fitted = self.fitted(rows, theta)
            forms = self.basis.quadratic_forms(rows, prepared)
            # The penalty's derivative in the scores is V (diag Q - 2 Q p) / 2 for each row.
            if len(forms) == 1:
                pull = fitted.variance[0] * forms[0] * (0.5 - fitted.probability)
            else:
                inner = np.einsum("kk...->k...", forms) / 2 - np.sum(forms * fitted.probability, 1)
                pull = np.sum(fitted.variance * inner, axis=1)
            slope = self.basis.gather(rows, pull - fitted.residuals)
            return np.column_stack([fitted.losses.sum(axis=1), slope])

        totals = self.basis.map_sum(sums)
        losses, gradient = totals[:, 0], totals[:, 1:]
        value = np.where(singular, -np.inf, log_determinant / 2 - losses)
        return Points(theta, value, -losses, gradient, information)
