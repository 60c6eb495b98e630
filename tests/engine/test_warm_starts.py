"""Starts and predictions only save time: they change neither the optimum nor the verdict."""

import numpy as np
import pytest
from optimality import objective, simulate, violation

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import solve
from berkson.engine.solvers.path import largest_strength, solve_path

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


@pytest.mark.parametrize(
    ("classes", "columns", "unit"),
    [
        (2, 120, SlopePenalty(l1=1.0)),
        (2, 120, SlopePenalty(l1=1.0, l2=0.5, lower=-0.1, upper=0.2)),
        (3, 40, SlopePenalty(l1=1.0)),
    ],
)
def test_a_predicted_path_reaches_each_optimum_in_few_steps(classes, columns, unit):
    X, y = simulate(3000, columns, classes, signal=2)
    data = make_dataset(X, y, family_for(classes))
    strengths = largest_strength(data, unit) * np.geomspace(1, 1e-2, 60)
    path = list(solve_path(data, unit, strengths))
    assert sum(solution.iterations for solution in path) <= 2.2 * len(path)
    for strength, solution in list(zip(strengths, path, strict=True))[5::9]:
        alone = solve(data, unit * strength, tol=1e-13)
        values = [
            objective(fit.coef, X, y, strength, strength * unit.l2) for fit in (solution, alone)
        ]
        assert solution.status is Status.CONVERGED
        assert values[0] == pytest.approx(values[1], rel=1e-9)
