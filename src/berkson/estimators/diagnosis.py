"""Warnings about fits whose coefficients would mislead."""

import math
import warnings
from itertools import compress
from typing import Any

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.dataset import Chunk, Dataset
from berkson.engine.solution import Solution, Status
from berkson.estimators.pairing import column_labels
from berkson.tables.wording import listing

# A fit is overconfident if its loss is under the first share of the null model's, and the median
# row is classified by more than the second, in log-odds. At C=1, raw Fashion-MNIST pixels give
# (3e-6, 13) to (0.07, 38), and test losses of 2 to 6. scikit-learn's raw digits give (1e-3, 12),
# one digit against the rest (8e-4, 21), and its raw breast cancer data (0.13, 7).
_ALMOST_PERFECT = (1e-4, 11.0)
_VERY_SURE = (0.1, 22.0)


def is_separated(data: Dataset, solution: Solution) -> bool:
    """Settles the engine's suspicion, if it has one."""
    if solution.status is not Status.SEPARATED:
        return False
    from berkson.inference import separation

    return separation.is_separated(data, solution)


def warn_if_aliased(aliased: Array, X: Any, stacklevel: int) -> None:
    """`aliased` marks the columns of X, without the intercept."""
    if not aliased.any():
        return
    names = list(compress(column_labels(X, len(aliased)), aliased))
    warnings.warn(
        "These unpenalised columns are aliased, being constant or combinations of earlier ones: "
        f"{listing(names, 8)}. The data do not determine their coefficients, which are set to 0. "
        "Drop the columns, or penalise them.",
        stacklevel=stacklevel + 1,
    )


def warn_if_overfitted(data: Dataset, coef: Array, loss: float, C: float, stacklevel: int) -> None:
    """For a penalised fit, whose weighted log losses sum to `loss`."""
    mean_loss = loss / data.total_weight
    if mean_loss > _VERY_SURE[0] * math.log(data.family.n_classes):  # no null loss is larger
        return
    shares = data.class_weights[data.class_weights > 0] / data.total_weight
    ratio = mean_loss / -(shares @ np.log(shares))
    most, margin = _ALMOST_PERFECT if ratio < _ALMOST_PERFECT[0] else _VERY_SURE
    if ratio > most:
        return
    if data.map_sum(_weight_beyond, data.to_centred(coef), margin) < data.total_weight / 2:
        return
    warnings.warn(
        f"The training rows are fitted almost perfectly (log loss {mean_loss:.1e}): C={C:g} is a "
        "very weak penalty for columns of this scale, so probabilities on new rows are likely to "
        "be overconfident. Use a smaller C, scale the columns down, or let LogisticRegressionCV "
        "choose C.",
        stacklevel=stacklevel + 1,
    )


def _weight_beyond(chunk: Chunk, centred: Array, margin: float) -> float:
    """The weight of the rows whose likeliest class leads the next by more than `margin`."""
    scores = chunk.scores(centred)
    if len(scores) == 1:
        is_beyond = np.abs(scores[0]) > margin
    else:
        is_beyond = (scores > scores.max(axis=0) - margin).sum(axis=0) == 1
    return float(chunk.row_weights() @ is_beyond)
