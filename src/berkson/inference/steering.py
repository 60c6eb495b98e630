"""The curvature of Firth's penalty in a large binary fit, from the few rows that cause it.

Fisher scoring leaves it out, which matters only where rows have a high leverage, as in a factor's
rare levels. Its formula has a term for each pair of rows, so the others are left out here too.
"""

import numpy as np

from berkson.engine import loss
from berkson.engine.arrays import Array
from berkson.inference.basis import Rows, inverse_root
from berkson.inference.likelihood import Likelihood, Points

_ROWS = 500
_LEAST_SHARE = 0.2  # of the information that is kept where the penalty is convex


class Steering:
    def __init__(self, likelihood: Likelihood, point: Points) -> None:
        self._likelihood, basis = likelihood, likelihood.basis
        root = inverse_root(likelihood.information_at(point)[0])
        inverse = basis.unwhiten((root @ root.T)[None])

        def leverages(rows: Rows) -> Array:
            variance = likelihood.fitted(rows, point.theta).moments()[1]
            return (variance * basis.quadratic_forms(rows, inverse)).ravel()

        chosen = np.sort(np.argpartition(np.concatenate(basis.map(leverages)), -_ROWS)[-_ROWS:])
        few = basis.data.take(chosen)
        columns = few.to_centred(basis.to_original(np.eye(basis.size))[:, 0])
        self._whitened = np.hstack(few.map(lambda chunk: chunk.block.times(columns)))
        self._weights = 1.0 if few.weights is None else few.weights
        self._offset = 0.0 if few.offset is None else few.offset

    @staticmethod
    def suits(likelihood: Likelihood) -> bool:
        data = likelihood.basis.data
        return likelihood.firth and data.n_scores == 1 and data.in_memory and data.n_rows > 20_000

    def inverse(self, point: Points) -> Array:
        """(1, size, size): nearly the inverse of minus the Hessian, and positive definite."""
        root = inverse_root(self._likelihood.information_at(point)[0])
        chance = loss.sigmoid(point.theta[0] @ self._whitened + self._offset)
        variance = chance * (1 - chance)
        rows = root.T @ self._whitened  # in coordinates where the information is the identity
        forms, slopes = rows.T @ rows, self._weights * variance * (1 - 2 * chance)
        own = np.diagonal(forms) * self._weights * variance * (1 - 6 * variance)
        in_scores = (forms**2 * np.outer(slopes, slopes) - np.diag(own)) / 2
        sizes, turn = np.linalg.eigh(rows @ in_scores @ rows.T)
        axes = root @ turn / np.sqrt(np.maximum(1 + sizes, _LEAST_SHARE))
        return np.asarray(axes @ axes.T)[None]
