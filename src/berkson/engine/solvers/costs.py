"""The cost model: rough nanoseconds on one core, and the break-even points that choose a method.

Each block states its own costs per row (`matrix.block.Cost`). Nothing here affects the answer.
tests/engine/test_effort.py pins the choice that they make for each kind of problem, and its passes.
Each special method was timed against the general one, on one thread. Without it, a fit takes: 2.4
to 3.5 times as long (coordinate descent, on text), 2.7 (class blocks for a lasso, on images), 3.8
(the span of the rows), 2 (folds in lockstep), 1.5 (a sample's fit as the start), 1.7 to 2 (a
sample's proof of existence).
"""

import numpy as np

from berkson.engine.cholesky import cholesky_cost
from berkson.engine.objective import Objective

# A millisecond. Anything quicker is mostly Python's overhead, and not worth avoiding.
NEGLIGIBLE = 1e6
DRAW = 8  # for each row, to draw a sample; more than a pass takes on a GPU

LARGEST_FACTOR = 4000  # columns; a Cholesky factor of this size takes 128 MB and a second
LARGEST_HESSIAN = 8000  # coefficients, as a last resort; it takes 512 MB
LARGEST_ACTIVE_SET = 3000  # coefficients; their Hessian and its factor take 144 MB

# Prices in passes. Conjugate gradients take 30 to 150 passes on tf-idf text, and over 200 on
# images, where a factor leaves 15 to 20. Coordinate descent takes 40 to 90 sweeps on text.
HESSIAN_AT_ONCE = 12  # a whole Hessian no dearer than this needs no conjugate gradients
BLOCKS_AT_ONCE = 100  # dearer factors wait until conjugate gradients have cost as much
BLOCKS_UNPENALISED = 2000  # nothing else then bounds the condition number
BLOCKS_FEW_ROWS = 15  # dense and binary; the first factors would be stale within a step
BLOCKS_FAIL = 45  # for one step; they need 3 to 15 unless the classes are almost separable
ACTIVE_SET_SPARSE, ACTIVE_SET_DENSE = 4, 60  # dense columns are often correlated


def hessian(objective: Objective, share: float = 1.0, n_columns: int | None = None) -> float:
    """To form and factor the Hessian from a `share` of the rows, in `n_columns` or all."""
    data = objective.data
    n_columns = n_columns or data.n_columns
    grams = max(1, data.n_scores * (data.n_scores - 1) // 2)
    forming = data.cost.of_grams(data.n_rows, grams, share, n_columns / data.n_columns)
    return min(forming) + cholesky_cost(max(1, data.n_scores - 1) * n_columns)


def suits_discriminant(objective: Objective) -> bool:
    """Whether there are classes enough, and its few factors cost no more than a few passes."""
    data = objective.data
    many = data.n_scores >= 5 and data.n_rows > 2 * data.n_columns and not data.cost.is_sparse
    cheap = cholesky_cost(data.n_columns) < objective.pass_cost
    return (
        many and cheap and objective.pass_cost > 5 * NEGLIGIBLE and isinstance(data.X, np.ndarray)
    )


def columns_to_certify(objective: Objective) -> int:
    """The most columns whose exact Hessian a duality gap may use; 0 with very many classes."""
    if hessian(objective, 1.0, 1) > max(3 * objective.pass_cost, 10 * NEGLIGIBLE):
        return 0
    return min(objective.data.n_columns, max(8, 64 // objective.data.n_scores))
