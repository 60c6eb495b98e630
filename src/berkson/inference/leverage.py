"""How much each row pulls on the fit: leverage, residuals and Cook's distance.

With several classes, a row's leverage is a matrix H = V Q, where V is its outcome's covariance and
Q that of its fitted scores. With two classes, everything below reduces to the familiar scalars.
A row with a count is judged as one of its copies.
"""

from dataclasses import dataclass

import numpy as np

from berkson.engine import loss
from berkson.engine.arrays import Array
from berkson.engine.dataset import PerRow
from berkson.inference.basis import Rows, inverse_root
from berkson.inference.maximum import Maximum


@dataclass(frozen=True)
class RowLeverage:
    """Arrays hold one small matrix for each row."""

    residuals: Array  # (rows, classes, 1), weighted
    score_covariance: Array  # Q
    variance_root: Array  # S, with V = S S'
    sizes: Array  # (rows, classes): the eigenvalues of S'QS, and so of H
    axes: Array

    def inflated_residuals(self, halfway: bool = False) -> Array:
        """(classes, rows): the residuals times (I - H)^-1, or its square root; NaN if H has a 1."""
        room = np.where(self.sizes < 1 - 1e-10, 1 - self.sizes, np.nan)
        # f(H) = I + S g(S'QS) S'Q for g(h) = (f(h) - 1) / h, which never inverts a tiny V.
        factors = 1 / (room + np.sqrt(room)) if halfway else 1 / room
        spread = self.variance_root @ self.axes
        pull = spread.swapaxes(1, 2) @ self.score_covariance @ self.residuals
        result: Array = (self.residuals + spread @ (factors[:, :, None] * pull))[:, :, 0].T
        return result


class Leverage:
    def __init__(self, maximum: Maximum, counts: PerRow | None) -> None:
        self._maximum = maximum
        self._counts = counts
        root = inverse_root(maximum.information)
        self._covariance = maximum.basis.unwhiten((root @ root.T)[None])

    def of(self, rows: Rows) -> RowLeverage:
        basis = self._maximum.basis
        fitted = self._maximum.likelihood.fitted(rows, self._maximum.theta[None])
        forms = basis.quadratic_forms(rows, self._covariance)[:, :, 0].transpose(2, 0, 1)
        everyone = loss.probabilities(fitted.scores[:, 0])
        free = np.delete(everyone, basis.baseline, axis=0).T
        # A closed form for the root of diag(p) - pp'.
        shrink = 1 + np.sqrt(everyone[basis.baseline])[:, None, None]
        root = (np.eye(free.shape[1]) - free[:, :, None] / shrink) * np.sqrt(free)[:, None]
        root *= np.sqrt(weight_per_copy(rows, self._counts))[:, None, None]
        sizes, axes = np.linalg.eigh(root.swapaxes(1, 2) @ forms @ root)
        return RowLeverage(fitted.residuals[:, 0].T[:, :, None], forms, root, sizes, axes)


def copies_in(rows: Rows, counts: PerRow | None) -> Array:
    return np.ones(len(rows.chunk.y)) if counts is None else rows.chunk.part_of(counts)


def weight_per_copy(rows: Rows, counts: PerRow | None) -> Array:
    weights = rows.chunk.weights
    result: Array = (1.0 if weights is None else weights) / copies_in(rows, counts)
    return result


def row_diagnostics(maximum: Maximum, counts: PerRow | None) -> dict[str, Array]:
    """With several classes, "fitted" is the probability of the class that was seen."""
    leverage = Leverage(maximum, counts)

    def measure(rows: Rows) -> dict[str, Array]:
        scores = maximum.likelihood.fitted(rows, maximum.theta[None]).scores[:, 0]
        row = leverage.of(rows)
        deleted = row.inflated_residuals() / copies_in(rows, counts)
        distance = np.einsum("ki,ikl,li->i", deleted, row.score_covariance, deleted)
        return _residuals(scores, rows.chunk.y, weight_per_copy(rows, counts)) | {
            "leverage": row.sizes.sum(axis=1),
            "cooks_distance": distance / maximum.basis.size,
        }

    parts = maximum.basis.map(measure)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def saturated_loss(y: Array) -> Array:
    """The least loss that any model could have on a row with this proportion of successes."""
    from scipy.special import entr

    result: Array = entr(y) + entr(1 - y)
    return result


def _residuals(scores: Array, y: Array, weights: Array) -> dict[str, Array]:
    if len(scores) > 1:  # each row as its own class against the rest
        logs = loss.log_probabilities(scores)[y.astype(np.intp), np.arange(len(y))]
        fitted, against, losses, residual = np.exp(logs), -np.expm1(logs), -logs, -np.expm1(logs)
    else:
        against, fitted = loss.probabilities(scores)
        losses, slope = loss.binary_terms(scores[0], y, np)
        losses, residual = losses - saturated_loss(y), -slope
    with np.errstate(divide="ignore", invalid="ignore"):
        pearson = np.where(residual == 0, 0.0, residual * np.sqrt(weights / (fitted * against)))
    return {
        "fitted": fitted,
        "residual": residual,
        "pearson_residual": pearson,
        "deviance_residual": np.sign(residual) * np.sqrt(2 * weights * np.maximum(losses, 0.0)),
    }
