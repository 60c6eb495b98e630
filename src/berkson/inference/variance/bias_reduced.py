"""CR2: Bell and McCaffrey's bias-reduced sandwich, from matrices no larger than the information.

With the information whitened, a unit's score s has variance M (I - M) at the estimate, where M is
its share of the information. So each is replaced by (I - M)^(-1/2) s. For single rows that is HC2.
A unit's leverage is the trace of its M.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from berkson.engine.arrays import Array, runs
from berkson.engine.storage.sums import ByKey, Several
from berkson.inference.variance.protocol import (
    Contributions,
    Covariance,
    ScoreSums,
    SparseRows,
    Sum,
    Units,
    bands,
    sandwich,
)
from berkson.inference.variance.satterthwaite import QuarticSums, unit_rows
from berkson.inference.variance.shares import IN_CACHE, INFLUENTIAL, SERIES, WIDE, SharesByCluster
from berkson.inference.variance.sparse_units import SparseUnits

if TYPE_CHECKING:
    from berkson.engine.dataset import PerRow

# Below this leverage, M counts as a multiple of I, which moves no limit by 0.2% of its margin.
# At most 1,000 units for each parameter can exceed it, however many rows there are.
_SLIGHT = 1e-3
_FEW_UNITS = 2000  # of which none is called slight
_ALONE = 1 - 1e-8  # an eigenvalue of 1: no other unit informs this direction


class _UnitBatch(NamedTuple):
    scores: Array  # (units, size)
    roots: Array  # (units, r, size)
    copies: Array
    sizes: Array | None = None  # (units, r): M's eigenvalues, if the roots' rows are orthogonal

    def take(self, chosen: Array | slice) -> "_UnitBatch":
        return _UnitBatch(self.scores[chosen], self.roots[chosen], self.copies[chosen])


class _Slight(NamedTuple):
    meat: Array
    squared_leverage: float
    n_influential: int  # among the others
    quartic: tuple[Array, Array] | None = None  # of any others that `meat` includes


class _Whitened(NamedTuple):
    """Contributions in the parameters that `bread` whitens, their information times `weights`."""

    scores: ScoreSums
    bread: Array
    weights: "PerRow | None" = None

    def map_sum(self, function: Callable[[Contributions], Sum]) -> Sum:
        def of_part(part: Contributions) -> Sum:
            if self.weights is not None:
                scales = np.sqrt(part.of(self.weights))
                part = part._replace(roots=part.roots * scales[:, None, None])
            return function(part)

        return self.scores.map_sum(of_part, self.bread)

    def sparse(self) -> SparseRows | None:
        rows = self.scores.sparse
        if rows is None or self.weights is None:
            return rows
        return rows._replace(information=rows.information * np.asarray(self.weights))

    def information(self) -> Array:
        if (rows := self.sparse()) is None:
            return self.map_sum(_information)
        X, lift = rows.design, rows.lift @ self.bread
        return np.asarray(lift.T @ (X.T @ X.multiply(rows.information[:, None]).tocsr() @ lift))


class BiasReduced:
    def estimate(self, bread: Array, scores: ScoreSums, units: Units) -> Covariance:
        if not len(bread):
            return Covariance(bread)
        plain, is_weighted = _Whitened(scores, bread), units.weights is not None
        axes = scores.in_own_units(bread)
        slight, batches = _units(plain, units, axes[:0] if is_weighted else axes)
        meat, sums = slight.meat, QuarticSums(axes, slight.n_influential, slight.quartic)
        for batch in batches:
            meat += _outer_sum(_adjusted(batch), batch.copies)
            if not is_weighted:
                _count(batch, sums)
        if is_weighted:
            # A sampling weight enters the information once, but the score's variance twice.
            # Shares of the information would overstate how many units the estimate rests on.
            twice = _Whitened(scores, bread, units.weights)
            spread = np.linalg.cholesky(twice.information() + 1e-10 * np.eye(len(bread)))
            twice = twice._replace(bread=bread @ np.linalg.inv(spread).T)
            axes = scores.in_own_units(bread @ spread)
            slight, batches = _units(twice, units, axes)
            sums = QuarticSums(axes, slight.n_influential, slight.quartic)
            for batch in batches:
                _count(batch, sums)
        freedom = sums.result(slight.squared_leverage / len(bread), units.n_clusters or units.nobs)
        return replace(sandwich(bread, meat, is_whitened=True), freedom=freedom)


def _units(source: _Whitened, units: Units, axes: Array) -> tuple[_Slight, Iterator[_UnitBatch]]:
    """Sums over the slight units, and the others in batches that are influential or not."""
    least = _SLIGHT if (units.n_clusters or units.nobs) > _FEW_UNITS else 0.0
    if (units.counts is None or units.clusters is not None) and (rows := source.sparse()):
        codes = np.arange(len(rows.residuals)) if units.clusters is None else units.clusters
        found = SparseUnits(rows, source.bread, np.asarray(codes), least)
        (meat, form, quartic), each = found.sums(unit_rows(axes)), found.leverages
        squares, n_influential = each**2 @ (each < least), (each >= INFLUENTIAL).sum()
        slight = _Slight(meat, float(squares), int(n_influential), (form, quartic))
        batches: Iterator[_UnitBatch] = (_UnitBatch(s, r, np.ones(len(s))) for s, r in found.rest())
    elif units.clusters is None or units.n_clusters is None:
        slight, batches = _rows(source, units.counts, least)
    else:
        slight, batches = _clusters(source, units.clusters, units.n_clusters, least)

    def split(batch: _UnitBatch) -> Iterator[_UnitBatch]:
        influential = _leverages(batch.roots) >= INFLUENTIAL
        if len(source.bread) > WIDE and influential.any():  # Frobenius's norm is a closer bound
            influential = _leverages(batch.roots @ batch.roots.mT) >= INFLUENTIAL**2
        if not influential.all():
            yield batch.take(~influential) if influential.any() else batch
        if influential.any():
            scores, roots, copies, _ = batch.take(influential)
            sizes, turn = np.linalg.eigh(roots @ roots.swapaxes(1, 2))
            yield _UnitBatch(scores, turn.swapaxes(1, 2) @ roots, copies, sizes)

    def pieces(batch: _UnitBatch) -> Iterator[_UnitBatch]:
        return map(batch.take, runs(len(batch.roots), IN_CACHE // (batch.roots[:1].size + 1)))

    return slight, (part for batch in batches for piece in pieces(batch) for part in split(piece))


def _rows(
    source: _Whitened, counts: "PerRow | None", least: float
) -> tuple[_Slight, Iterator[_UnitBatch]]:
    """Each copy of each row is a unit."""

    def sums(part: Contributions) -> Several:
        each, roots, copies = part.scores, part.roots, np.ones(len(part.scores))
        if counts is not None:
            copies = part.of(counts)
            each, roots = each / copies[:, None], roots / np.sqrt(copies)[:, None, None]
        leverages = _leverages(roots)
        batch = _UnitBatch(each, roots, copies).take(np.flatnonzero(leverages >= least))
        return Several([*_slight_sums(each, leverages, copies, least), [batch]])

    *slight, batches = source.map_sum(sums)
    return _Slight(*slight), iter(batches)


def _clusters(
    source: _Whitened, clusters: "PerRow", count: int, least: float
) -> tuple[_Slight, Iterator[_UnitBatch]]:
    """One pass finds the clusters that are not slight, and another gathers their shares."""
    size, memory = len(source.bread), source.scores.memory

    def totals_in(band: range) -> Array:
        def sums(part: Contributions) -> ByKey:
            codes = part.of(clusters)
            lengths = np.full(len(codes), part.roots.shape[1])
            values = np.column_stack([part.scores, _leverages(part.roots), lengths])
            wanted = (band.start <= codes) & (codes < band.stop)
            return ByKey(codes, values) if wanted.all() else ByKey(codes[wanted], values[wanted])

        return np.column_stack(source.map_sum(sums).result())

    def shares_of(chosen: Array) -> SharesByCluster:
        def shares(part: Contributions) -> SharesByCluster:
            codes = part.of(clusters)
            wanted = np.isin(codes, chosen)
            return SharesByCluster(codes[wanted], part.roots[wanted])

        return source.map_sum(shares)

    slight, rest = Several([np.zeros((size, size)), 0.0, 0]), []
    for totals in map(totals_in, bands(count, size + 2, memory)):
        slight += _slight_sums(totals[:, 1:-2], totals[:, -2], np.ones(len(totals)), least)
        rest.append(totals[totals[:, -2] >= least])
    totals = np.vstack(rest)
    codes = totals[:, 0].astype(np.intp)

    def batches() -> Iterator[_UnitBatch]:
        width = size * int(min(size, totals[:, -1].max(initial=1)))
        for band in bands(len(codes), width, memory):
            for own, roots in shares_of(codes[band.start : band.stop]).batches():
                yield _UnitBatch(totals[codes.searchsorted(own), 1:-2], roots, np.ones(len(own)))

    return _Slight(*slight), batches()


def _slight_sums(scores: Array, leverages: Array, copies: Array, least: float) -> Several:
    counted = np.where(leverages < least, copies, 0.0)
    meat = _outer_sum(scores, counted / (1 - np.minimum(leverages, least)))
    return Several([meat, float(counted @ leverages**2), int((leverages >= INFLUENTIAL).sum())])


def _adjusted(batch: _UnitBatch) -> Array:
    """(I - M)^(-1/2) s, by the pseudo-inverse where M has an eigenvalue of 1."""
    scores, roots, _, sizes = batch

    def through_roots(vectors: Array, factors: Array | float) -> Array:
        along = factors * np.einsum("gri,gi->gr", roots, vectors)
        return np.asarray(np.einsum("gri,gr->gi", roots, along))

    if sizes is None and roots.shape[1] == 1:
        return np.asarray(scores + through_roots(scores, _step(_leverages(roots)[:, None])))
    if sizes is not None:
        return np.asarray(scores + through_roots(scores, _step(sizes)))
    total, term = scores.copy(), scores
    for factor in SERIES:
        term = through_roots(term, factor)
        total += term
    return total


def _step(sizes: Array) -> Array:
    """f(M) = I + F'g F for g(h) = (f(h) - 1) / h, which never divides by a tiny eigenvalue."""
    room = 1 - np.minimum(sizes, _ALONE)
    return np.where(sizes > _ALONE, -1 / np.maximum(sizes, _ALONE), 1 / (room + np.sqrt(room)))


def _count(batch: _UnitBatch, sums: QuarticSums) -> None:
    if batch.sizes is None:
        sums.add(batch.roots, batch.copies)
        return
    is_alone = batch.sizes > _ALONE
    sums.unseen.append(batch.roots[is_alone])
    inflation = np.where(is_alone, 1.0, 1 - batch.sizes) ** -0.5
    sums.add(batch.roots * ~is_alone[:, :, None], batch.copies, inflation)


def _information(part: Contributions) -> Array:
    rows = part.roots.reshape(-1, part.roots.shape[2])
    return np.asarray(rows.T @ rows)


def _leverages(roots: Array) -> Array:
    return np.asarray(np.einsum("gri,gri->g", roots, roots))


def _outer_sum(scores: Array, weights: Array) -> Array:
    weighted = scores * np.sqrt(weights)[:, None]
    return np.asarray(weighted.T @ weighted)
