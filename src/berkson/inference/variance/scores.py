"""A fit's bread and score contributions, from which every covariance is made."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, PerRow
from berkson.engine.storage.sums import ByKey
from berkson.inference.basis import DenseRows, Rows, inverse_root, tiles
from berkson.inference.leverage import Leverage, copies_in
from berkson.inference.maximum import Maximum
from berkson.inference.ordinal_basis import OrdinalBasis
from berkson.inference.variance.protocol import Covariance, Units, Variance

_FEWEST_SUMS = 1_000_000
_BYTES_PER_SUM = 150  # 8 in each of the copies that threads hold while they merge


@dataclass(frozen=True)
class Scores:
    """Each row's gradient in the whitened parameters (R's estfun). Only sums are ever held."""

    maximum: Maximum

    def outer_sum(self, counts: PerRow | None, leverage_power: float = 0.0) -> Array:
        """(size, size), over the copies of every row; NaN if a leverage of 1 is divided out."""
        basis = self.maximum.basis
        leverage = Leverage(self.maximum, counts) if leverage_power else None

        def sums(rows: Rows) -> Array:
            if leverage is None:
                residuals = self._residuals(rows)
            else:
                residuals = leverage.of(rows).inflated_residuals(halfway=leverage_power < 1)
            outer = residuals[:, None] * residuals / copies_in(rows, counts)
            return basis.outer_sums(rows, outer[:, :, None])

        total: Array = basis.whiten(basis.map_sum(sums))[0]
        return total

    def totals_by(self, groups: PerRow, count: int) -> Iterator[Array]:
        """(groups, size) sums, for as many of the groups at a time as the memory allows."""
        basis = self.maximum.basis

        def group_sums(chunk: Chunk, first: int, stop: int) -> ByKey:
            sums = ByKey(np.empty(0, np.intp), np.empty((0, basis.size)))
            for tile in tiles(chunk, basis.size):
                codes = tile.part_of(groups)
                if (wanted := (first <= codes) & (codes < stop)).any():
                    rows = DenseRows(tile, basis.transform)
                    scores = basis.row_gradients(rows, self._residuals(rows))
                    sums += ByKey(codes[wanted], scores[wanted])
            return sums

        band = count
        if basis.data.memory is not None:
            band = max(_FEWEST_SUMS, basis.data.memory // _BYTES_PER_SUM) // basis.size
        for first in range(0, count, band):
            yield basis.data.map_sum(group_sums, first, first + band).result()[1]

    def _residuals(self, rows: Rows) -> Array:
        """(free classes, rows): the gradient in each row's linear predictors."""
        return self.maximum.likelihood.terms(rows, self.maximum.theta[None]).residuals[:, 0]


def covariance_of(maximum: Maximum, variance: Variance, units: Units) -> Covariance:
    """With roots of shape (K * (1 + p), r), class by class, in the columns' own units."""
    bread = inverse_root(maximum.information)
    found = variance.estimate(bread, Scores(maximum), units)
    root = found.root
    if root is not bread and maximum.cone is not None and maximum.likelihood.firth:
        # Separated rows have next to no residuals, so a sandwich would call their
        # coefficients precise. Across the cone, the model's own variance is added.
        directions = maximum.cone.basis.to_centred(maximum.cone.span.T)
        span = np.column_stack([maximum.basis.from_centred(each) for each in directions])
        root = np.hstack([root, span @ inverse_root(span.T @ maximum.information @ span)])

    def in_own_units(whitened: Array) -> Array:
        coef = maximum.basis.to_original(whitened.T)
        return np.ascontiguousarray(coef.reshape(len(coef), maximum.finite_part.size).T)

    null_root = None if found.null_root is None else in_own_units(found.null_root)
    own = in_own_units(root)
    if isinstance(maximum.basis, OrdinalBasis) and not maximum.basis.is_complete:
        own = maximum.basis.with_threshold_errors(own, is_model_based=root is bread)
    return Covariance(own, found.df, null_root)
