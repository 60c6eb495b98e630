"""CR2's sums for a design with a large factor, whose whitened rows would be dense.

With a unit's rows X, their information W and the covariance V, its share M has the eigenvalues of
W K, where K = X V X'. So the work is in K, which is only as wide as the unit has rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.inference.variance.protocol import SparseRows
from berkson.inference.variance.shares import IN_CACHE, INFLUENTIAL, SERIES, roots_of


class SparseUnits:
    """`codes` numbers each row's unit from 0. Those with a leverage under `least` are slight."""

    def __init__(self, rows: SparseRows, bread: Array, codes: Array, least: float) -> None:
        self._rows, self._codes, self._lift = rows, codes, rows.lift @ bread
        variances = rows.quadratic_forms(self._lift @ self._lift.T)
        self.leverages = np.bincount(codes, rows.information * variances)
        self._lengths, self._order = np.bincount(codes), np.argsort(codes, kind="stable")
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._left = self.leverages >= least  # until `sums` has dealt with them
        self._scales = ~self._left / np.sqrt(1 - np.minimum(self.leverages, least))

    def sums(self, directions: Array) -> tuple[Array, Array, Array]:
        """Over all but the `rest`: the meat, the sum of M^2 and each direction's of (c'Mc)^2."""
        rows, lift = self._rows, self._lift
        residuals, along = rows.residuals * self._scales[self._codes], lift @ directions.T
        form, quartic = np.zeros(lift.shape), np.zeros(len(directions))
        # M's norm is at least its trace over the root of its rank.
        for units, members in self._short(self.leverages < INFLUENTIAL * np.sqrt(self._lengths)):
            X, weights = rows.design[members.ravel()], rows.information[members][:, :, None]
            whitened = (X @ lift).reshape(*members.shape, -1)
            weighted = weights * (whitened @ whitened.mT)
            is_mild = np.einsum("grs,gsr->g", weighted, weighted) < INFLUENTIAL**2
            self._left[units[is_mild]] = False
            weights *= is_mild[:, None, None]
            total = term = (rows.residuals[members] * is_mild[:, None])[:, :, None]
            for factor in SERIES:
                term = factor * (weighted @ term)
                total = total + term
            residuals[members] = total[:, :, 0]
            if len(directions):
                form += X.T @ ((weighted * weights.mT) @ whitened).reshape(members.size, -1)
                moved = (X @ along).reshape(*members.shape, -1)
                shares = (weights.mT @ np.square(moved, out=moved))[:, 0]
                quartic += np.einsum("gk,gk->k", shares, shares)
        totals = rows.totals(residuals, self._codes)
        return lift.T @ ((totals.T @ totals) @ lift), lift.T @ form, quartic

    def rest(self) -> Iterator[tuple[Array, Array]]:
        """Whitened (units, size) scores and (units, r, size) roots of influential or long units."""
        rows, lift = self._rows, self._lift
        totals = rows.totals(rows.residuals * self._left[self._codes], self._codes)
        for units, members in self._short(True):
            roots = self._roots(members.ravel()) @ lift
            yield totals[units] @ lift, roots.reshape(*members.shape, -1)
        for unit in np.flatnonzero(self._left & (self._lengths > lift.shape[1])):
            X = self._roots(self._order[self._starts[unit] :][: self._lengths[unit]])
            gram = (X.T @ X).toarray()
            used = np.flatnonzero(gram.diagonal())  # few, if the unit lies within one level
            scales = np.sqrt(gram.diagonal()[used, None])
            root = roots_of((gram[used][:, used] / scales / scales.T)[None])
            yield totals[[unit]] @ lift, root @ (scales * lift[used])

    def _short(self, wanted: Array | bool) -> Iterator[tuple[Array, Array]]:
        """Batches of units of one length, no more than the parameters, and their rows."""
        size = self._lift.shape[1]
        units = np.flatnonzero(wanted & self._left & (self._lengths <= size))
        for length in np.unique(self._lengths[units]).tolist():
            alike = units[self._lengths[units] == length]
            for run in runs(len(alike), max(IN_CACHE // (length * size), 1)):
                yield alike[run], self._order[self._starts[alike[run], None] + np.arange(length)]

    def _roots(self, members: Array) -> Any:
        X = self._rows.design[members]
        X.data *= np.sqrt(self._rows.information[members]).repeat(np.diff(X.indptr))
        return X
