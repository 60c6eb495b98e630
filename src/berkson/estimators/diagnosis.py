"""Warnings about fits whose coefficients would mislead."""

import warnings
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset
from berkson.engine.solution import Outcome, Solution
from berkson.estimators.pairing import column_labels, listed

_ALMOST_PERFECT = 1e-3


def is_separated(data: Dataset, solution: Solution) -> bool:
    """Settles the engine's suspicion, if it has one."""
    if solution.outcome is not Outcome.SEPARATED:
        return False
    from berkson.inference import separation

    return separation.is_separated(data, solution)


def warn_if_aliased(aliased: Array, X: Any, stacklevel: int) -> None:
    """`aliased` marks the columns of X, without the intercept."""
    if not aliased.any():
        return
    columns = column_labels(X, len(aliased))
    warnings.warn(
        "These unpenalised columns are aliased, being constant or combinations of earlier ones: "
        f"{listed(columns[j] for j in np.flatnonzero(aliased))}. The data do not determine their "
        "coefficients, which are set to 0. Drop the columns, or penalise them.",
        stacklevel=stacklevel + 1,
    )


def warn_if_overfitted(data: Dataset, mean_loss: float, C: float, stacklevel: int) -> None:
    """Compares the training loss of a penalised fit with the entropy of the classes."""
    if mean_loss > _ALMOST_PERFECT * np.log(data.loss.n_classes):  # no entropy is larger
        return
    shares = data.class_weights[data.class_weights > 0] / data.total_weight
    if mean_loss > _ALMOST_PERFECT * -(shares @ np.log(shares)):
        return
    warnings.warn(
        f"The training rows are fitted almost perfectly (log loss {mean_loss:.1e}): C={C:g} is a "
        "very weak penalty for columns of this scale, so probabilities on new rows are likely to "
        "be overconfident. Use a smaller C, scale the columns down, or let LogisticRegressionCV "
        "choose C.",
        stacklevel=stacklevel + 1,
    )
