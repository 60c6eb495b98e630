"""Satterthwaite's degrees of freedom for any contrast under CR2, from a summary of fixed size.

In parameters whose information is the identity, unit g has the share M_g of it. If the model is
right, the estimated variance of a unit contrast c has mean 1 and variance 2 Q(c), so df = 1 / Q:

    Q(c) = sum_g (c' M_g c)^2 + sum_{g != h} (c' U_g U_h c)^2,    U_g = M_g (I - M_g)^(-1/2).

See Bell and McCaffrey (2002). Q is a quartic form, which a narrow model keeps whole. A wide one
keeps its value for each coefficient, and for other contrasts the bound (c'Mc)^2 <= c'M^2 c.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.variance.protocol import Jacobian

MOST_EXACT = 12  # parameters, for which the quartic form has 3,081 numbers
_MOST_UNSEEN = 0.05  # of a contrast's variance that may lie where the sandwich sees none
_MOST_PAIRING = 5e7  # multiplications, for the sum over pairs of units in a wide model


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    axes: Array  # (coefficients, size): a root of the covariance, if the model is right
    unseen: Array  # (size, k): orthonormal directions that one unit alone determines
    # Narrow: half the covariance of the estimate's upper triangle. Wide: a multiple of sum M^2.
    form: Array
    by_coefficient: Array | None  # Q, if wide
    floor: float  # what the slight units add to any Q
    most: float  # the units, less 1
    rows: slice = field(default_factory=lambda: slice(None))

    def within(self, rows: slice) -> "Satterthwaite":
        return replace(self, rows=rows)

    def of(self, jacobian: Array | Jacobian) -> Array:
        contrasts = unit_rows(jacobian @ self.axes[self.rows])
        unseen = np.square(contrasts @ self.unseen).sum(axis=1)
        seen = np.where(unseen > _MOST_UNSEEN, np.nan, 1 - unseen)
        if self.by_coefficient is None:
            spread = self._variances(contrasts, contrasts)
        else:
            spread = np.einsum("ij,ij->i", contrasts @ self.form, contrasts)
            which, coefficient = np.nonzero(np.abs(contrasts @ self._directions.T) > 1 - 1e-12)
            spread[which] = self.by_coefficient[coefficient]
        return self._freedom(spread / seen**2)

    def joint(self, jacobian: Array | Jacobian) -> tuple[float, float]:
        """Pustejovsky and Tipton's (2018) approximation by Hotelling's T-squared (HTZ)."""
        each = self.of(jacobian)
        count = len(each)
        contrasts = np.linalg.qr(unit_rows(jacobian @ self.axes[self.rows]).T)[0].T
        if np.square(contrasts @ self.unseen).sum() > _MOST_UNSEEN:
            return 1.0, 0.0
        if self.by_coefficient is None and count > 1:
            first, second = np.indices((count, count)).reshape(2, -1)
            spread = self._variances(contrasts[first], contrasts[second]).sum()
            wishart = float(self._freedom(2 * spread / (count * (count + 1))))
        else:  # the harmonic mean, which is exact for a Wishart matrix and otherwise lower
            wishart = float(1 / np.mean(1 / each))
        return (wishart - count + 1) / wishart, wishart - count + 1

    @cached_property
    def _directions(self) -> Array:
        return unit_rows(self.axes)

    def _variances(self, left: Array, right: Array) -> Array:
        """Half the variance of the estimated covariance of each pair of contrasts."""
        i, j = np.triu_indices(left.shape[1])
        variances = np.empty(len(left))
        for start in range(0, len(left), 4096):  # so that the products stay in cache
            a, b = left[start : start + 4096].T.copy(), right[start : start + 4096].T.copy()
            products = a[i] * b[j] + a[j] * b[i]
            products[i == j] /= 2
            variances[start : start + 4096] = np.einsum("ki,ki->i", self.form @ products, products)
        return variances

    def _freedom(self, spread: Array) -> Array:
        return np.asarray(1 / np.clip(spread + self.floor, 1 / self.most, 1.0))


def unit_rows(rows: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return np.asarray(rows / np.where(lengths > 0, lengths, 1.0)[:, None])


class QuarticSums:
    """Builds a `Satterthwaite` from batches of units. `copies` counts identical ones."""

    def __init__(self, axes: Array, n_influential: int, start: tuple[Array, Array] | None) -> None:
        """A wide model may `start` from other units' sums of M^2 and of (c'Mc)^2."""
        self._axes, self._directions = axes, unit_rows(axes)
        size = axes.shape[1]
        self._is_wide = size > MOST_EXACT
        cost = n_influential * size**2 * min(n_influential, size)
        self._can_pair = not self._is_wide or cost < _MOST_PAIRING
        width = size if self._is_wide else size * (size + 1) // 2
        self._form: Array = start[0] if start else np.zeros((width, width))
        self._by_coefficient: Array = start[1] if start else np.zeros(len(axes))
        self._pulls = [np.empty((0, size, size))]  # U_g
        self._copies = [np.empty(0)]
        self.unseen = [np.empty((0, size))]

    def add(self, roots: Array, copies: Array, inflation: Array | None = None) -> None:
        """Influential units have orthogonal rows in `roots`, and (1 - eigenvalue)^(-1/2) for each.

        The sum over pairs leaves out the others, whose part of Q is at most their leverage.
        """
        inflated = roots if inflation is None else roots * np.sqrt(inflation)[:, :, None]
        if inflation is not None and self._can_pair:
            self._pulls.append(inflated.swapaxes(1, 2) @ inflated)
            self._copies.append(copies)
            inflated = roots
        count, _, size = roots.shape
        if self._is_wide:
            squares = roots @ roots.mT @ roots
            squares *= copies[:, None, None]
            self._form += squares.reshape(-1, size).T @ roots.reshape(-1, size)
            # Unpaired, the sum of (c'Uc)^2 bounds both of Q's sums.
            along = np.square(inflated.reshape(-1, size) @ self._directions.T)
            self._by_coefficient += copies @ along.reshape(count, -1, len(self._axes)).sum(1) ** 2
        else:
            i, j = np.triu_indices(size)
            if roots.shape[1] == 1:
                columns = roots[:, 0].T.copy()
                shares = columns[i] * columns[j]
            else:
                shares = (roots.swapaxes(1, 2).copy() @ roots)[:, i, j].T
            shares *= np.sqrt(copies)
            self._form += shares @ shares.T

    def result(self, floor: float, n_units: float) -> Satterthwaite:
        pulls, copies = np.concatenate(self._pulls), np.concatenate(self._copies)
        form, exact = (self._wide if self._is_wide else self._narrow)(pulls, copies)
        return Satterthwaite(
            self._axes,
            np.vstack(self.unseen).T,
            (form + form.T) / 2,
            exact,
            floor,
            max(n_units - 1.0, 1.0),
        )

    def _narrow(self, pulls: Array, copies: Array) -> tuple[Array, None]:
        size = self._axes.shape[1]
        i, j = np.triu_indices(size)
        place = np.zeros((size, size), np.intp)
        place[i, j] = place[j, i] = np.arange(len(i))
        selves = (pulls @ pulls)[:, i, j]
        own = self._form - (selves.T * copies) @ selves
        # By Isserlis's theorem, entries ab and cd covary as M_ac M_bd + M_ad M_bc.
        a, b = i[:, None], j[:, None]
        form = (own[place[a, i], place[b, j]] + own[place[a, j], place[b, i]]) / 2
        entries = pulls[:, i, j]
        outer = (entries.T * copies) @ entries
        rows, columns = place[:, None], place[None, :]
        pairs = outer[rows[..., i], columns[..., j]] + outer[rows[..., j], columns[..., i]]
        pairs = pairs.reshape(size**2, len(i)) / 2
        return form + pairs.T @ pairs, None

    def _wide(self, pulls: Array, copies: Array) -> tuple[Array, Array]:
        exact = self._by_coefficient
        for k, direction in enumerate(self._directions if len(pulls) else ()):
            moved = pulls @ direction
            selves = copies @ np.square(moved).sum(axis=1) ** 2
            moved *= np.sqrt(copies)[:, None]
            inner = moved.T @ moved if len(moved) > len(direction) else moved @ moved.T
            exact[k] += max(np.square(inner).sum() - selves, 0.0)
        # The least multiple that is nowhere below Q among the coefficients.
        bounds = np.einsum("ij,ij->i", self._directions @ self._form, self._directions)
        known = bounds > 1e-8 * bounds.max()
        return self._form * (exact[known] / bounds[known]).max(initial=0.0), exact
