"""Leave out a sparse matrix's empty columns, which under hashing are most of them."""

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy import sparse

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.penalty import SlopePenalty, with_intercept
from berkson.engine.solution import Solution


def without_empty_columns(data: Dataset, needed: Array | bool) -> tuple[Dataset, Array] | None:
    """The columns of X that hold an entry or are marked `needed`; None unless that saves time."""
    if not (data.in_memory and data.cost.is_sparse and sparse.issparse(data.X)):
        return None
    if data.n_scores * data.n_columns < max(data.X.nnz / 8, 1000):
        return None
    X = data.X.tocsr()
    kept = np.full(X.shape[1], needed)
    kept[X.indices] = True
    if not 0 < np.count_nonzero(kept) < 0.7 * len(kept):
        return None
    columns, position = np.flatnonzero(kept), np.empty(len(kept), X.indices.dtype)
    position[columns] = np.arange(len(columns))
    narrow = sparse.csr_array((X.data, position[X.indices], X.indptr), (data.n_rows, len(columns)))
    by_row = data.y, data.family, data.weights, data.offset
    return make_dataset(narrow, *by_row, data.intercept), columns


@dataclass(frozen=True)
class NonEmptyColumns:
    """The same problem without the columns whose coefficients can only be 0."""

    data: Dataset
    penalty: SlopePenalty
    chosen: Array  # among the whole problem's columns, with the intercept's
    unpenalised: Array  # a mask of all those columns

    @classmethod
    def of(cls, data: Dataset, penalty: SlopePenalty) -> "NonEmptyColumns | None":
        nonzero: Array | bool = False
        if penalty.lower is not None or penalty.upper is not None:
            nonzero = np.clip(0.0, penalty.lower, penalty.upper) != 0
        if (found := without_empty_columns(data, nonzero)) is None:
            return None
        narrow, columns = found
        return cls(
            narrow,
            SlopePenalty(*(part[columns] if np.ndim(part) else part for part in astuple(penalty))),
            np.append(0, columns + 1),
            with_intercept(penalty.l1 + penalty.l2, 1.0, data.n_columns) == 0,
        )

    def expand(self, solution: Solution, whole: Dataset) -> Solution:
        """The `whole` problem's solution, from that for `data`."""
        coef = np.zeros((whole.n_scores, whole.n_columns), order="F")
        coef[:, self.chosen] = solution.coef
        aliased = self.unpenalised.copy()
        aliased[self.chosen] = solution.aliased
        centred = whole.to_centred(coef) if whole.shift.any() else coef
        return replace(solution, coef=coef, centred=centred, aliased=aliased)
