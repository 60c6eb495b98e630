"""A fit's bread and score contributions, from which every covariance is made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import vstack

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, PerRow
from berkson.engine.matrix.block import Cost, total
from berkson.engine.storage.sums import ByKey
from berkson.inference.basis import DenseRows, Rows, inverse_root, tiles
from berkson.inference.leverage import Leverage, copies_in
from berkson.inference.maximum import Maximum
from berkson.inference.ordinal_basis import OrdinalBasis
from berkson.inference.variance.protocol import (
    Contributions,
    Covariance,
    SparseRows,
    Sum,
    Units,
    Variance,
    bands,
)
from berkson.inference.variance.satterthwaite import Satterthwaite
from berkson.inference.variance.shares import WIDE, row_roots


@dataclass(frozen=True)
class RowScores:
    """The `ScoreSums` of a maximum, in its whitened parameters. No dense rows are held."""

    maximum: Maximum

    @property
    def memory(self) -> int | None:
        return self.maximum.basis.data.memory

    @cached_property
    def sparse(self) -> SparseRows | None:
        basis, data = self.maximum.basis, self.maximum.basis.data
        suits = data.in_memory and basis.size > WIDE and len(basis.free_scores) == 1
        if not suits or basis.ill_conditioned or 2 * data.cost.sweep > Cost.dense(basis.size).sweep:
            return None

        def parts(chunk: Chunk) -> tuple[object, Array, Array]:
            rows = Rows(chunk, basis.transform)
            terms = self.maximum.likelihood.terms(rows, self.maximum.theta[None])
            return chunk.block.to_sparse(), terms.residuals[0, 0], terms.information[0, 0, 0]

        def forms(matrix: Array) -> Array:
            return np.concatenate(data.map(lambda chunk: chunk.block.quadratic_forms(matrix)))

        designs, *vectors = zip(*data.map(parts), strict=True)
        residuals, information = map(np.concatenate, vectors)
        return SparseRows(vstack(designs, "csr"), basis.transform, residuals, information, forms)

    def outer_sum(self, counts: PerRow | None, leverage_power: float = 0.0) -> Array:
        basis = self.maximum.basis
        leverage = Leverage(self.maximum, counts) if leverage_power else None

        def sums(rows: Rows) -> Array:
            if leverage is None:
                residuals = self._residuals(rows)
            else:
                residuals = leverage.of(rows).inflated_residuals(halfway=leverage_power < 1)
            outer = residuals[:, None] * residuals / copies_in(rows, counts)
            return basis.outer_sums(rows, outer[:, :, None])

        meat: Array = basis.whiten(basis.map_sum(sums))[0]
        return meat

    def totals_by(self, groups: PerRow, count: int) -> Iterator[Array]:
        basis = self.maximum.basis
        if whole := self.sparse:
            yield whole.totals(whole.residuals, np.asarray(groups)) @ whole.lift
            return

        def group_sums(chunk: Chunk, first: int, stop: int) -> ByKey:
            sums = ByKey(np.empty(0, np.intp), np.empty((0, basis.size)))
            for tile in tiles(chunk, basis.size):
                codes = tile.part_of(groups)
                if (wanted := (first <= codes) & (codes < stop)).any():
                    rows = DenseRows(tile, basis.transform)
                    scores = basis.row_gradients(rows, self._residuals(rows))
                    sums += ByKey(codes[wanted], scores[wanted])
            return sums

        for band in bands(count, basis.size, self.memory):
            yield basis.data.map_sum(group_sums, band.start, band.stop).result()[1]

    def map_sum(self, function: Callable[[Contributions], Sum], bread: Array) -> Sum:
        basis, likelihood, theta = self.maximum.basis, self.maximum.likelihood, self.maximum.theta

        def of_tile(tile: Chunk) -> Sum:
            rows = DenseRows(tile, basis.transform)
            terms = likelihood.terms(rows, theta[None])
            values = np.concatenate(
                [terms.residuals[None, :, 0], row_roots(terms.information[:, :, 0])]
            )
            if len(basis.free_scores) == 1:
                parts = values * (bread.T @ rows.whitened)
            else:
                parts = np.array([bread.T @ basis.row_gradients(rows, each).T for each in values])
            roots = parts[1:].transpose(2, 0, 1)
            return function(Contributions(parts[0].T, roots, tile.part_of))

        width = basis.size * len(basis.free_scores)
        result: Sum = basis.data.map_sum(lambda chunk: total(map(of_tile, tiles(chunk, width))))
        return result

    def in_own_units(self, root: Array) -> Array:
        coef = self.maximum.basis.to_original(root.T)
        return np.ascontiguousarray(coef.reshape(len(coef), self.maximum.finite_part.size).T)

    def _residuals(self, rows: Rows) -> Array:
        """(free classes, rows): the gradient in each row's linear predictors."""
        return self.maximum.likelihood.terms(rows, self.maximum.theta[None]).residuals[:, 0]


def covariance_of(maximum: Maximum, variance: Variance, units: Units) -> Covariance:
    """With roots of shape (K * (1 + p), r), class by class, in the columns' own units."""
    bread, scores = inverse_root(maximum.information), RowScores(maximum)
    found = variance.estimate(bread, scores, units)
    root, freedom = found.root, found.freedom
    if root is not bread and maximum.cone is not None and maximum.likelihood.firth:
        # Separated rows have next to no residuals, so a sandwich would call their
        # coefficients precise. Across the cone, the model's own variance is added.
        directions = maximum.cone.basis.to_centred(maximum.cone.span.T)
        span = np.column_stack([maximum.basis.from_centred(each) for each in directions])
        root = np.hstack([root, span @ inverse_root(span.T @ maximum.information @ span)])
        if isinstance(freedom, Satterthwaite) and units.clusters is None:
            freedom = replace(freedom, unseen=freedom.unseen[:, :0])  # a lone row is separated
    own = replace(found, root=root, freedom=freedom).mapped(scores.in_own_units)
    if isinstance(maximum.basis, OrdinalBasis) and not maximum.basis.is_complete:
        return replace(own, root=maximum.basis.with_threshold_errors(own.root, root is bread))
    return own
