"""A start only saves time: it changes neither the optimum nor the verdict."""

import numpy as np
import pytest
from optimality import simulate, violation

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import solve

FIRST_IS_FREE = np.array([0.0, 1, 1, 1])
PENALTIES = {
    "none": SlopePenalty(),
    "ridge": SlopePenalty(l2=FIRST_IS_FREE),
    "lasso": SlopePenalty(l1=FIRST_IS_FREE),
    "bounds": SlopePenalty(upper=np.array([np.inf, 5, 5, 5])),
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize(("classes", "ordered"), [(2, False), (3, False), (3, True)])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_start_far_along_a_separating_direction_is_not_convergence(
    penalty, classes, ordered, intercept
):
    X, y = simulate(300, 4, classes)
    X[:, 0] = (y == classes - 1) * (np.arange(300) < 40)
    family = family_for(classes, ordered=ordered)
    data = make_dataset(X, y, family, intercept=intercept or ordered)
    cold = solve(data, PENALTIES[penalty])
    assert cold.status is Status.SEPARATED
    for further in (10, 100, 1e4):
        start = cold.coef.copy()
        start[-1, 1] += further
        assert solve(data, PENALTIES[penalty], start).status is Status.SEPARATED


def test_a_warm_start_with_certain_rows_still_converges():
    X, y = simulate(300, 4)
    X[:, 0] += 2 * y
    X[0, 0] = 60 * (2 * y[0] - 1)
    data = make_dataset(X, y)
    warm = solve(data, PENALTIES["lasso"], solve(data, PENALTIES["lasso"]).coef)
    assert warm.status is Status.CONVERGED
    assert violation(warm.coef, X, y, FIRST_IS_FREE) < 1e-6
