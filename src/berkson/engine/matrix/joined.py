"""Numeric columns beside category codes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from berkson.engine.arrays import Array
from berkson.engine.matrix.block import ArrayBlock, Block, Cost, total
from berkson.engine.matrix.coded import CodedMatrix, CodedTerm
from berkson.engine.matrix.sparse import SparseBlock
from berkson.engine.tiers import JOINED, SPARSE

_FEW_NUMBERS = 8  # numeric columns, beyond which BLAS and wide registers beat one loop
_SAVED_PER_ENTRY = 60  # nanoseconds, by compiled loops in the thirty or so products of a wide fit


def sparse_block(terms: Sequence[CodedTerm], shape: tuple[int, int]) -> SparseBlock:
    """Every term takes one entry in every row: an explicit zero where it fills no column."""
    indices = np.empty((shape[0], len(terms)), np.int32)
    plain = all(term.values is None for term in terms)
    data = np.empty(indices.shape, np.uint8 if plain else np.float64)
    for slot, term in enumerate(terms):
        indices[:, slot] = np.maximum(term.codes, 0).astype(np.int32) + term.first_column
        data[:, slot] = (term.codes >= 0) * (1 if term.values is None else term.values)
    indptr = np.arange(shape[0] + 1, dtype=np.int32) * np.int32(len(terms))
    return SparseBlock(data.ravel(), indices.ravel(), indptr, shape[1])


def all_sparse_block(X: CodedMatrix, shift: Array) -> SparseBlock:
    """With the numbers among the entries, which suits conjugate gradients' fused products."""
    everywhere = np.zeros(X.shape[0], np.int32)
    numbers = zip(X.numeric_columns.tolist(), X.numeric.T, strict=True)
    terms = [*X.terms, *(CodedTerm(j, 1, everywhere, x - shift[j]) for j, x in numbers)]
    SPARSE.repay(_SAVED_PER_ENTRY * X.shape[0] * len(terms))  # so that they serve from the start
    return sparse_block(sorted(terms, key=lambda term: term.first_column), X.shape)


class JoinedBlock(Block):
    """The sum of a sparse block of full width and a dense one that covers some of its columns.

    `numeric` is (columns, rows), since NumPy is slow along a short last axis. The column of ones
    is the sparse block's.
    """

    def __init__(self, sparse: SparseBlock, numeric: Array, positions: Array) -> None:
        self._sparse, self._numeric, self._positions = sparse, numeric, positions
        self.n_rows, self.n_columns = sparse.n_rows, sparse.n_columns
        dense = Cost.dense(len(positions))
        across = 0.3 * sparse.cost.sweep * len(positions)
        self.cost = Cost(sparse.cost.sweep + dense.sweep, sparse.cost.gram + dense.gram + across)

    @classmethod
    def from_codes(cls, X: CodedMatrix, shift: Array) -> "JoinedBlock":
        sparse = sparse_block(X.terms, X.shape)
        numeric = np.subtract(X.numeric.T, shift[X.numeric_columns, None], order="C")
        return cls(sparse, numeric, np.asarray(X.numeric_columns, np.intp) + 1)

    def binary_pass(
        self, coef: Array, y: Array, weights: Array | None, offset: Array | None
    ) -> tuple[Array, float, Array] | None:
        sparse = self._sparse
        if not (kernels := JOINED.worth(15 * self.n_rows)):
            return None
        from berkson.engine.compiled_loss import or_nothing

        scores, gradient = np.empty((1, self.n_rows)), np.full(coef.shape, 0.0)
        design = sparse.data, sparse.indices, sparse.indptr, self._numeric, self._positions
        vectors = map(or_nothing, (coef[0], y, weights, offset))
        loss = kernels.binary_pass(*design, *vectors, scores[0], gradient[0], np.empty(512))
        return scores, loss, gradient

    def tiles(self, n_scores: int = 1) -> Iterator[tuple[slice, Block]]:
        for rows, sparse in self._sparse.tiles(n_scores):
            assert isinstance(sparse, SparseBlock)
            yield rows, JoinedBlock(sparse, self._numeric[:, rows], self._positions)

    def times(self, coef: Array) -> Array:
        scores = self._sparse.times(coef)
        scores += coef[:, self._positions] @ self._numeric
        return scores

    def transposed_times(self, values: Array) -> Array:
        result = self._sparse.transposed_times(values)
        result[:, self._positions] = np.dot(values, self._numeric.T)
        return result

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        result = self._sparse.gram(weights, rows)
        if len(weights) and len(self._positions):
            result[self._positions] = self._numeric_gram(weights, rows)
            result[:, self._positions] = result[self._positions].T
        return result

    def _numeric_gram(self, weights: Array, rows: Array | None) -> Array:
        """The Gram matrix's rows for the numeric columns."""
        block, sparse, count = self, self._sparse, len(self._positions)
        if count <= _FEW_NUMBERS and (kernels := JOINED.worth(20 * len(weights))):
            design = sparse.data, sparse.indices, sparse.indptr, self._numeric, self._positions
            chosen = np.arange(self.n_rows) if rows is None else rows
            out, scratch = np.full((self.n_columns, count), 0.0), np.empty((2, count, 256))
            kernels.numeric_gram(*design, chosen, np.ascontiguousarray(weights), out, scratch)
            return out.T
        if rows is not None:
            X = sparse.tocsr()[rows]
            sparse = SparseBlock(X.data, X.indices, X.indptr, X.shape[1])
            block = JoinedBlock(sparse, self._numeric.take(rows, 1), self._positions)
        result: Array = total(
            tile.transposed_times(block._numeric[:, run] * weights[run])
            for run, tile in block.tiles(count)
        )
        return result

    def column_squares(self, weights: Array) -> Array:
        result = self._sparse.column_squares(weights)
        result[:, self._positions] = ArrayBlock(self._numeric.T).column_squares(weights)
        return result

    def margins(self, weights: Array) -> tuple[Array, Array]:
        sums, squares = self._sparse.margins(weights)
        numeric = ArrayBlock(self._numeric.T).margins(weights)
        sums[:, self._positions], squares[:, self._positions] = numeric
        return sums, squares

    def quadratic_forms(self, matrix: Array) -> Array:
        across = matrix[self._positions] + matrix[:, self._positions].T
        within = matrix[np.ix_(self._positions, self._positions)]
        forms = self._sparse.quadratic_forms(matrix)
        for run, tile in self._sparse.tiles(max(len(self._positions), 1)):
            numeric = self._numeric[:, run]
            forms[run] += np.einsum("ji,ji->i", tile.times(across) + within @ numeric, numeric)
        return forms

    def toarray(self) -> Array:
        array = self._sparse.toarray()
        array[:, self._positions] = self._numeric.T
        return array

    def to_sparse(self) -> Any:
        X, shape = self._sparse.tocsr(), (self.n_rows, self.n_columns)
        full = np.c_[np.ones(self.n_rows), self._numeric.T]
        places = np.tile(np.r_[0, self._positions], self.n_rows)
        numbers = csr_array((full.ravel(), places, np.r_[0 : full.size + 1 : full.shape[1]]), shape)
        return numbers + csr_array((X.data, X.indices + 1, X.indptr), shape)

    def columns(self, chosen: Array) -> Block:
        kept = np.isin(self._positions, chosen)
        positions = np.searchsorted(chosen, self._positions[kept])
        numeric = self._numeric.compress(kept, axis=0)
        return JoinedBlock(self._sparse.columns(chosen), numeric, positions)
