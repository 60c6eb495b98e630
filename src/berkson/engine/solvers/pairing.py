"""A preconditioner for sparse columns that nearly repeat one another.

Under a lasso, pairs such as "united" and "united states" make the flattest directions, and scaling
alone leaves conjugate gradients crawling along them. Here each column is regressed on the one
larger column that it most resembles. The pairs form a forest, whose inverse has a closed form: a
factorised sparse approximate inverse with one entry beside the diagonal.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from berkson.engine.arrays import Array
from berkson.engine.compiled import kernel
from berkson.engine.dataset import Chunk
from berkson.engine.matrix.sparse import WorkingBlock
from berkson.engine.objective import Objective
from berkson.engine.solvers.preconditioners import Diagonal

_WEAKEST = 0.25  # correlation worth using
_STRONGEST = 0.995  # exact copies are left their singular direction
_PASSES_PER_SEARCH = 400
_PARTNERS = 16  # room for each column, on average
_SWEEPS = 8  # of the block that the search may take; the commonest columns are only parents


class Paired(Diagonal):
    """For one score per row."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._paired_at: int | None = None

    def refresh(self, coef: Array) -> None:
        super().refresh(coef)
        self._root = np.sqrt(self._inverse[0])

    def pair(self, coef: Array) -> None:
        """Find the pairs, unless that was done lately. Until then, columns are only scaled."""
        data, passes = self._objective.data, self._objective.passes
        if self._paired_at is not None and passes - self._paired_at < _PASSES_PER_SEARCH:
            return
        self._paired_at = passes
        gram = data.map_sum(_strong_gram, coef).tocoo()
        size = np.sqrt(gram.diagonal() + self._objective.l2[1:]) + 1e-150
        correlation = gram.data / (size[gram.row] * size[gram.col])
        strong = np.abs(correlation) > _WEAKEST
        child, parent, correlation = gram.row[strong], gram.col[strong], correlation[strong]
        # Parents that are always larger leave no cycle.
        rank = np.argsort(np.argsort(size))
        upward = np.flatnonzero(rank[parent] > rank[child])
        upward = upward[np.argsort(-np.abs(correlation[upward]))]
        self._edges = child[upward] + 1, parent[upward] + 1, correlation[upward]
        self._held: Array | None = None

    def _use_edges_within(self, held: Array) -> None:
        child, parent, correlation = self._edges
        free = np.flatnonzero(~(held[0, child] | held[0, parent]))
        self._child, best = np.unique(child[free], return_index=True)
        self._parent = parent[free[best]]
        self._slope = np.clip(correlation[free[best]], -_STRONGEST, _STRONGEST)
        self._held = held

    def _scale(self, residual: Array) -> None:
        if self._paired_at is None:
            return super()._scale(residual)
        held = self._objective.fixed
        assert held is not None
        if held is not self._held:
            self._use_edges_within(held)
        scaled = residual[0]
        scaled *= self._root
        unexplained = scaled[self._child] - self._slope * scaled[self._parent]
        unexplained /= 1 - self._slope**2
        scaled[self._child] = unexplained
        scaled -= np.bincount(self._parent, self._slope * unexplained, len(scaled))
        scaled *= self._root


def _strong_gram(chunk: Chunk, coef: Array) -> Any:
    block, size = chunk.block, chunk.block.n_columns - 1
    if not isinstance(block, WorkingBlock):
        return csr_array((size, size))
    # Looking for a column's partners costs a sweep of every row that holds it.
    counts = np.sort(np.diff(block.by_column[2]))
    affordable = np.cumsum(counts) <= _SWEEPS * block.n_rows
    longest = int(counts[affordable].max(initial=0))
    curvature = chunk.curvature(coef).diagonal[0]
    by_row = block.data, block.indices, block.indptr
    room = _PARTNERS * size
    rows, columns, values = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
    scratch = np.zeros(size), np.zeros(size), np.empty(size + 1, np.uint32)
    n = _strong_entries(
        *by_row, *block.by_column, curvature, longest, rows, columns, values, *scratch
    )
    return csr_array((values[:n], (rows[:n], columns[:n])), shape=(size, size))


@kernel
def _strong_entries(
    data: Array,
    indices: Array,
    indptr: Array,
    column_data: Array,
    column_indices: Array,
    column_indptr: Array,
    weights: Array,
    longest: int,
    rows: Array,
    columns: Array,
    values: Array,
    size: Array,
    products: Array,
    met: Array,
) -> int:
    """Write and count the Gram matrix's diagonal and the entries that stand for a sizeable
    correlation. The last three arguments are room to work in."""
    count = n_columns = len(column_indptr) - 1
    for j in range(n_columns):
        square = 1e-150
        for entry in range(column_indptr[j], column_indptr[j + 1]):
            square += weights[column_indices[entry]] * column_data[entry] * column_data[entry]
        size[j] = np.sqrt(square)
    for j in range(n_columns):
        rows[j], columns[j], values[j] = j, j, size[j] * size[j]
        if column_indptr[j + 1] - column_indptr[j] > longest:
            continue
        n_met = 0
        for entry in range(column_indptr[j], column_indptr[j + 1]):
            row = column_indices[entry]
            x = weights[row] * column_data[entry]
            for other in range(indptr[row], indptr[row + 1]):
                met[n_met] = k = np.uint32(indices[other])
                n_met += products[k] == 0 and n_met < n_columns
                products[k] += x * data[other]
        for k in met[:n_met]:
            if (
                abs(products[k]) > 0.5 * _WEAKEST * size[j] * size[k]
                and k != j
                and count < len(rows)
            ):
                rows[count], columns[count], values[count] = j, k, products[k]
                count += 1
            products[k] = 0.0
    return count
