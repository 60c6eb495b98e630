"""How much each row pulls on the fit: leverage, residuals and Cook's distance.

With several classes, a row's leverage is a matrix H = V Q, where V is its outcome's covariance and
Q that of its fitted scores. With two classes, everything below reduces to the familiar scalars.
A row with a count is judged as one of its copies.
"""

from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import PerRow
from berkson.engine.families import Family
from berkson.inference.basis import Rows, inverse_root
from berkson.inference.maximum import Maximum

DIAGNOSTICS = (
    *("fitted", "residual", "pearson_residual", "deviance_residual"),
    *("leverage", "cooks_distance"),
)


@dataclass(frozen=True)
class RowLeverage:
    """Arrays hold one small matrix for each row, with the rows on the last axis."""

    scores: Array  # (K, rows)
    residuals: Array  # (classes, rows), weighted
    score_covariance: Array  # Q
    spread: Array  # S, with V = S S' and S'QS diagonal
    sizes: Array  # (classes, rows): that diagonal, which holds the eigenvalues of H

    def inflated_residuals(self, halfway: bool = False) -> Array:
        """(classes, rows): the residuals times (I - H)^-1, or its square root; NaN if H has a 1."""
        room = np.where(self.sizes < 1 - 1e-10, 1 - self.sizes, np.nan)
        # f(H) = I + S g(S'QS) S'Q for g(h) = (f(h) - 1) / h, which never inverts a tiny V.
        factors = 1 / (room + np.sqrt(room)) if halfway else 1 / room
        pull = _times(self.spread.swapaxes(0, 1), _times(self.score_covariance, self.residuals))
        result: Array = self.residuals + _times(self.spread, factors * pull)
        return result


class Leverage:
    def __init__(self, maximum: Maximum, counts: PerRow | None) -> None:
        self._maximum = maximum
        self._counts = counts
        root = inverse_root(maximum.information)
        self._covariance = maximum.basis.unwhiten((root @ root.T)[None])

    def of(self, rows: Rows) -> RowLeverage:
        basis = self._maximum.basis
        terms = self._maximum.likelihood.terms(rows, self._maximum.theta[None])
        forms = basis.quadratic_forms(rows, self._covariance)[:, :, 0]
        scores = terms.scores[:, 0]
        if len(forms) == 1:
            variance = terms.information[:, :, 0] / copies_in(rows, self._counts)
            spread, sizes = np.sqrt(variance), (variance * forms)[0]
        else:
            everyone = basis.data.family.probabilities(scores)
            free = everyone[basis.classes]
            # A closed form for the root of diag(p) - pp'.
            shrunk = free / (1 + np.sqrt(everyone[basis.baseline]))
            root = np.eye(len(free))[:, :, None] - shrunk[:, None]
            root *= np.sqrt(free * weight_per_copy(rows, self._counts))
            sizes, axes = np.linalg.eigh(_times(root.swapaxes(0, 1), _times(forms, root)).T)
            spread, sizes = _times(root, axes.transpose(1, 2, 0)), sizes.T
        return RowLeverage(scores, terms.residuals[:, 0], forms, spread, sizes)


def _times(matrices: Array, operands: Array) -> Array:
    """Each row's matrix times its vector or matrix."""
    result: Array = np.einsum("kli,l...i->k...i", matrices, operands)
    return result


def copies_in(rows: Rows, counts: PerRow | None) -> Array:
    return np.ones(len(rows.chunk.y)) if counts is None else rows.chunk.part_of(counts)


def weight_per_copy(rows: Rows, counts: PerRow | None) -> Array:
    weights = rows.chunk.weights
    result: Array = (1.0 if weights is None else weights) / copies_in(rows, counts)
    return result


def row_diagnostics(maximum: Maximum, counts: PerRow | None) -> Array:
    """(DIAGNOSTICS, rows). With several classes, "fitted" is for the class that was seen."""
    leverage = Leverage(maximum, counts)

    def measure(rows: Rows) -> Array:
        row = leverage.of(rows)
        deleted = row.inflated_residuals() / copies_in(rows, counts)
        distance = np.sum(deleted * _times(row.score_covariance, deleted), axis=0)
        residuals = _residuals(
            rows.chunk.family, row.scores, rows.chunk.y, weight_per_copy(rows, counts)
        )
        return np.array([*residuals, row.sizes.sum(axis=0), distance / maximum.basis.size])

    return np.hstack(maximum.basis.map(measure))


def saturated_loss(y: Array) -> Array:
    """The least loss that any model could have on a row with this proportion of successes."""
    from scipy.special import entr

    result: Array = entr(y) + entr(1 - y)
    return result


def _residuals(family: Family, scores: Array, y: Array, weights: Array) -> tuple[Array, ...]:
    if len(scores) > 1:  # each row as its own class against the rest
        logs = family.log_probabilities(scores)[y.astype(np.intp), np.arange(len(y))]
        fitted, against, losses, residual = np.exp(logs), -np.expm1(logs), -logs, -np.expm1(logs)
    else:
        against, fitted = family.probabilities(scores)
        losses, residual = family.terms(scores, y)[0], y * against - (1 - y) * fitted
        if (y != np.rint(y)).any():
            losses -= saturated_loss(y)
    with np.errstate(divide="ignore", invalid="ignore"):
        pearson = np.where(residual == 0, 0.0, residual * np.sqrt(weights / (fitted * against)))
    deviance = np.sign(residual) * np.sqrt(2 * weights * np.maximum(losses, 0.0))
    return fitted, residual, pearson, deviance
