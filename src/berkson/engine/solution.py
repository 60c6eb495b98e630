"""What every solver returns."""

from dataclasses import dataclass
from enum import StrEnum

from berkson.engine.arrays import Array
from berkson.engine.thresholds import ThresholdHessian


class Status(StrEnum):
    CONVERGED = "converged"
    SEPARATED = "separated"  # the objective stopped falling, but a finite optimum is not certain
    ITERATION_LIMIT = "iteration limit"
    STALLED = "stalled"  # no step lowers the objective, although it is not at its optimum


@dataclass(slots=True)
class Solution:
    coef: Array  # (K, 1 + columns), in the columns' own units
    centred: Array  # the same, for the dataset's shifted columns
    objective: float
    loss: float
    status: Status
    method: str
    iterations: int
    passes: int  # sweeps over all the rows
    gap: float  # estimate of (objective - optimum) / objective
    aliased: Array  # (1 + columns,) unpenalised columns that repeat earlier ones; held at zero
    # Of the objective, in centred coefficients, class by class.
    hessian: Array | ThresholdHessian | None = None
