"""Judging a fit by maximum likelihood within bounds, which is a penalty of strength 0."""

from collections.abc import Sequence

import numpy as np

from berkson.engine.dataset import Dataset
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.solution import Solution, Status
from berkson.errors import ConvergenceError, InputError
from berkson.inference.maximum import find_maximum
from berkson.tables.wording import listing


class SeparatedWithinBounds(InputError):
    """The bounds leave open a direction in which the likelihood rises for ever."""


def bounds_notice(
    data: Dataset, bounds: PenaltyRecipe, solution: Solution, columns: Sequence[str]
) -> str:
    """Names the coefficients that are at a bound. Raises if `solution` is no finite optimum."""
    slopes, names = solution.coef[0, 1 : 1 + len(columns)], np.array(columns, dtype=object)
    held = np.asarray((slopes == bounds.lower) | (slopes == bounds.upper))
    if solution.status is Status.SEPARATED:
        free = np.flatnonzero(~held)
        cone = find_maximum(data.columns(np.r_[0, 1 + free]), "ml").separation
        if cone is None:
            raise SeparatedWithinBounds(
                "The data are within rounding of being separated. Some coefficient rests only on "
                "rows that are predicted with certainty. Drop rare terms, or add a ridge penalty."
            )
        blamed = names[free[cone.signs[0, 1 : 1 + len(free)] != 0]].tolist()
        raise SeparatedWithinBounds(
            f"The data are separated within the bounds. {listing(blamed)} can grow without limit, "
            "so there is no finite estimate. Bound that side too, drop the term or merge levels, "
            "or add a ridge penalty: l1_ratio=0 with no strength, or --penalty ridge."
        )
    if solution.status is not Status.CONVERGED:
        raise ConvergenceError(
            f"The bounded fit ended short of its optimum ({solution.status}). Add a ridge penalty."
        )
    if not held.any():
        return "No coefficient is at its bound. Without bounds, the same fit has standard errors."
    return f"Held at a bound: {listing(names[held].tolist())}."
