"""Several small factors held as the cells of their cross-classification.

A row then has one entry for all of them, and a Gram matrix costs the square of a row's entries.
"""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from berkson.engine.arrays import Array
from berkson.engine.matrix.block import Block
from berkson.engine.matrix.coded import CodedMatrix, CodedTerm
from berkson.engine.matrix.joined import JoinedBlock, all_sparse_block

_FEWEST_ROWS, _MOST_COLUMNS = 10_000, 2000  # beyond which mapping the results costs more
_WIDE, _FEW_NUMBERS = 10_000, 16  # wider fits never form a Gram matrix


def coded_block(X: CodedMatrix, shift: Array) -> Block:
    n_rows, n_features = X.shape
    if n_features > _WIDE and len(X.numeric_columns) <= _FEW_NUMBERS:
        return all_sparse_block(X, shift)
    if n_rows < _FEWEST_ROWS or n_features > _MOST_COLUMNS:
        return JoinedBlock.from_codes(X, shift)
    # The cells' own Gram matrix must stay small beside the rows.
    groups = _groups(X.terms, min(256, math.isqrt(n_rows) // 3))
    if len(groups) == len(X.terms):
        return JoinedBlock.from_codes(X, shift)
    width = n_numeric = len(X.numeric_columns)
    terms, cells, columns = [], [np.arange(-1, width)], [np.append(-1, X.numeric_columns)]
    for group in groups:
        sizes = [term.n_columns + 1 for term in group]  # the first place is for no column
        codes = np.zeros(n_rows, np.int32)
        for term, size in zip(group, sizes, strict=True):
            codes *= size
            codes += term.codes
            codes += 1
        # Cell 0, in which no factor fills a column, needs none itself.
        terms.append(CodedTerm(width, math.prod(sizes) - 1, codes - 1, group[0].values))
        for term, places in zip(group, np.indices(sizes).reshape(len(sizes), -1), strict=True):
            cells.append(width - 1 + np.flatnonzero(places))
            columns.append(term.first_column - 1 + places[places > 0])
        width += terms[-1].n_columns
    crossed = CodedMatrix(X.numeric, np.arange(n_numeric), tuple(terms))
    inner = JoinedBlock.from_codes(crossed, shift[X.numeric_columns])
    marked = np.concatenate(cells) + 1, np.concatenate(columns) + 1
    members = csr_array((np.ones(len(marked[0])), marked), (1 + width, 1 + n_features))
    return CrossedBlock(inner, members)


def _groups(terms: tuple[CodedTerm, ...], most_cells: int) -> list[list[CodedTerm]]:
    """First-fit decreasing. A factor times a number stays alone."""
    groups: list[list[CodedTerm]] = []
    for term in sorted(terms, key=lambda term: -term.n_columns):
        for group in groups if term.values is None else ():
            n_cells = math.prod(each.n_columns + 1 for each in (*group, term))
            if group[0].values is None and n_cells <= most_cells:
                group.append(term)
                break
        else:
            groups.append([term])
    return groups


class CrossedBlock(Block):
    """`cells` times `members`, a sparse matrix that marks the columns which each cell fills."""

    def __init__(self, cells: Block, members: Any) -> None:
        self._cells, self._members, self._transposed = cells, members, members.T.tocsr()
        self.n_rows, self.n_columns = cells.n_rows, members.shape[1]
        mapping = 4 * cells.n_columns**2 / cells.n_rows
        self.cost = replace(cells.cost, gram=cells.cost.gram + mapping)

    def _to_cells(self, values: Array) -> Array:
        return np.asarray((self._members @ values.T).T)

    def _to_columns(self, values: Array) -> Array:
        return np.asarray((self._transposed @ values.T).T)

    def times(self, coef: Array) -> Array:
        return self._cells.times(self._to_cells(coef))

    def transposed_times(self, values: Array) -> Array:
        return self._to_columns(self._cells.transposed_times(values))

    def binary_pass(
        self, coef: Array, y: Array, weights: Array | None, offset: Array | None
    ) -> tuple[Array, float, Array] | None:
        found = self._cells.binary_pass(self._to_cells(coef), y, weights, offset)
        return found and (found[0], found[1], self._to_columns(found[2]))

    def tiles(self, n_scores: int = 1) -> Iterator[tuple[slice, Block]]:
        for rows, cells in self._cells.tiles(n_scores):
            tile = copy(self)
            tile._cells, tile.n_rows = cells, cells.n_rows
            yield rows, tile

    def gram(self, weights: Array, rows: Array | None = None, float32: bool = False) -> Array:
        return self._to_columns(self._transposed @ self._cells.gram(weights, rows))

    def column_squares(self, weights: Array) -> Array:
        return self._to_columns(self._cells.column_squares(weights))

    def quadratic_forms(self, matrix: Array) -> Array:
        return self._cells.quadratic_forms(self._to_cells(self._members @ matrix))

    def toarray(self) -> Array:
        return np.asarray(self.to_sparse().toarray())  # the cells are many more than the columns

    def to_sparse(self) -> Any:
        return self._cells.to_sparse() @ self._members

    def columns(self, chosen: Array) -> Block:
        members = self._members[:, chosen]
        used = np.flatnonzero(np.diff(members.indptr))
        return CrossedBlock(self._cells.columns(used), members[used])
