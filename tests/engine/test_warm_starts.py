"""Starts and predictions only save time: they change neither the optimum nor the verdict."""

import numpy as np
import pytest
from optimality import loss_and_gradient, objective, simulate, violation

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import solve
from berkson.engine.solvers.path import largest_strength, solve_path
from berkson.engine.solvers.safe_screening import column_lengths, may_miss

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


@pytest.mark.parametrize("seed", range(6))
def test_bounded_gradients_leave_no_column_out_of_a_wide_path(seed):
    rng = np.random.default_rng(seed)
    X, y = simulate(60 + 20 * seed, 2500, seed=seed, signal=4)
    X = X * rng.lognormal(0, 0.3, X.shape[1]) + 2
    weights = rng.poisson(2, len(y)) * 1.0 if seed % 2 else None
    offset = rng.normal(size=len(y)) * (seed % 3)
    unit = SlopePenalty(l1=1.0, l2=2.0 * (seed > 3), lower=0.0 if seed == 2 else None)
    data = make_dataset(X, y, weights=weights, offset=offset)
    strengths = largest_strength(data, unit) * np.geomspace(1, 0.01, 50)
    for strength, solution in zip(strengths, solve_path(data, unit, strengths), strict=True):
        slopes = loss_and_gradient(solution.coef, X, y, weights, offset)[1][0, 1:]
        pull = np.abs(slopes) if unit.lower is None else -slopes
        assert pull[solution.coef[0, 1:] == 0].max() < strength * (1 + 1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_a_column_that_passes_its_threshold_only_between_the_ends_is_found(seed):
    rng = np.random.default_rng(seed)
    X, y = simulate(50, 1200, seed=seed)
    data, along = make_dataset(X, y), np.linspace(0, 1, 9)[:, None]
    first, last, bulge = rng.normal(size=(3, 50))
    residuals = (1 - along) * first + along * last + along * (1 - along) * bulge
    gradients = residuals @ np.column_stack([np.ones(50), X - data.shift])
    sizes = np.abs(gradients)
    column = 1 + np.argmax((sizes[4] / sizes[[0, -1]].max(axis=0))[1:])
    scale = np.full(1201, 1e-4)
    scale[column] = 1.01 / sizes[4, column]
    found = may_miss(data, residuals, np.ones(9), gradients[[0, -1]], column_lengths(data), scale)
    assert found[4] and not found[0] and not found[-1]
    assert found.tolist() == (sizes * scale > 1).any(axis=1).tolist()
