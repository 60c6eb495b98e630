"""Each route through the solvers must end within its tolerance of an independent optimum."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import dense, loss_and_gradient, objective, simulate, violation
from routes import ROUTES, near_copies, sorted_by_outcome
from scipy.optimize import minimize

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import solve
from berkson.engine.solvers.path import largest_strength, solve_path
from berkson.engine.threads import thread_budget


def true_gap(solution, X, y, l1=0.0, l2=0.0, weights=None):
    """How much further SciPy's L-BFGS-B gets from here; slopes are split by sign for L1."""
    shape = solution.coef.shape
    scale = np.sqrt(np.append(len(y), (X * X).sum(axis=0)) + l2 + 1e-12)
    slopes = np.arange(shape[1]) > 0

    def value_and_gradient(parts):
        up, down = parts.reshape(2, *shape) / scale
        coef = up - down
        loss, gradient = loss_and_gradient(coef, X, y, weights)
        gradient += l2 * slopes * coef
        value = loss + np.sum(slopes * (l2 / 2 * coef**2 + l1 * (up + down)))
        return value, (np.array([gradient + l1 * slopes, l1 * slopes - gradient]) / scale).ravel()

    start = (np.maximum([solution.coef, -solution.coef], 0) * scale).ravel()
    options = {"ftol": 0, "gtol": 0, "maxiter": 60}
    bounds = [(0, None)] * len(start)
    best = minimize(value_and_gradient, start, jac=True, bounds=bounds, options=options).fun
    return objective(solution.coef, X, y, l1, l2, weights) / best - 1


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_reaches_the_optimum(route):
    make, l1, l2, method = ROUTES[route]
    X, y = make()
    solution = solve(make_dataset(X, y, family_for(y.max() + 1)), SlopePenalty(l1, l2))
    assert solution.status is Status.CONVERGED
    assert solution.method.startswith(method)
    assert solution.gap <= 1e-9
    assert solution.objective == pytest.approx(objective(solution.coef, X, y, l1, l2), rel=1e-11)
    assert true_gap(solution, X, y, l1, l2) <= 1e-9


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(20, 3), (200, 30), (25, 60), (500, 4)]),
    classes=st.sampled_from([2, 2, 3, 4]),
    strength=st.floats(0.01, 30),
    l1_ratio=st.sampled_from([0, 0, 0.5, 1]),
    bounds=st.sampled_from([None, None, (0, np.inf), (-0.3, 0.5)]),
    flaws=st.sets(st.sampled_from(["units", "year", "copy", "weights", "no intercept"])),
)
def test_optimality_conditions(seed, shape, classes, strength, l1_ratio, bounds, flaws):
    rng, (X, y) = np.random.default_rng(seed), simulate(*shape, classes, seed, signal=3)
    X *= 10 ** rng.uniform(-3, 3, shape[1]) if "units" in flaws else 1
    X[:, 0] += 2020 * X[:, 0].std() * ("year" in flaws)
    X[:, 2] = X[:, 1 if "copy" in flaws else 2]
    weights = rng.exponential(size=len(y)) if "weights" in flaws else None
    intercept, l1, l2 = "no intercept" not in flaws, strength * l1_ratio, strength * (1 - l1_ratio)
    data = make_dataset(X, y, family_for(classes), weights, intercept=intercept)
    solution = solve(data, SlopePenalty(l1, l2, *bounds or ()))
    assert solution.status is Status.CONVERGED
    assert violation(solution.coef, X, y, l1, l2, weights, 0.0, bounds, intercept) < 1e-6


def test_conjugate_gradients_give_way_to_a_factor_on_collinear_columns():
    X, y = simulate(1300, 2500)
    X = X[:, :30] @ X[:30] + 1e-3 * X * 10 ** np.linspace(0, 3, 2500)
    solution = solve(make_dataset(X, y), SlopePenalty(l2=0.1))
    assert solution.method.startswith("Newton with")
    assert violation(solution.coef, X, y, l2=0.1) ** 2 < 2e-9 * solution.objective


def test_the_answer_does_not_depend_on_threads_or_row_order():
    X, y = sorted_by_outcome()
    order = np.random.default_rng(0).permutation(len(y))
    threaded = solve(make_dataset(X, y), SlopePenalty(l2=1.0))
    with thread_budget(1):
        serial = solve(make_dataset(X[order], y[order]), SlopePenalty(l2=1.0))
    assert serial.objective == pytest.approx(threaded.objective, rel=1e-9)
    np.testing.assert_allclose(serial.coef, threaded.coef, atol=1e-4)
    np.testing.assert_array_equal(
        solve(make_dataset(X, y), SlopePenalty(l2=1.0)).coef, threaded.coef
    )


@pytest.mark.parametrize("make", [lambda: simulate(80, 2000, signal=4), near_copies])
def test_a_path_leaves_no_column_out(make):
    X, y = make()
    data, unit = make_dataset(X, y), SlopePenalty(l1=1.0)
    strengths = largest_strength(data, unit) * np.geomspace(1, 0.1, 15)
    path = list(solve_path(data, unit, strengths))
    assert not path[0].coef[:, 1:].any()
    assert path[1].coef[:, 1:].any()
    for strength, solution in zip(strengths, path, strict=True):
        assert violation(solution.coef, X, y, strength) ** 2 < 2e-9 * solution.objective


def test_exact_fits_return_the_hessian_at_the_optimum():
    X, y = simulate(70_000, 25)
    data = make_dataset(X, y)
    solution = solve(data, SlopePenalty(), exact=True)
    A = np.column_stack([np.ones(len(y)), X - data.shift])
    hessian = A.T / (2 + 2 * np.cosh(A @ solution.centred[0])) @ A
    np.testing.assert_allclose(solution.hessian, hessian, rtol=0, atol=1e-8 * hessian.max())
    assert violation(solution.coef, X, y) < 1e-7


def test_one_separating_column_among_many_rows_is_noticed():
    X, y = simulate(100_000, 10)
    X[:, 0] = 0
    X[np.flatnonzero(y)[:3], 0] = 1
    assert solve(make_dataset(X, y), SlopePenalty()).status is Status.SEPARATED


@pytest.mark.parametrize("seed", [435, *range(8)])
def test_separation_is_noticed_when_rounding_swamps_the_hessian(seed):
    X, y = simulate(100, 600, 5, seed, density=0.03, signal=10)
    weights = np.random.default_rng(seed).exponential(size=100) ** 2
    assert (
        solve(make_dataset(X, y, family_for(5), weights), SlopePenalty()).status is Status.SEPARATED
    )


@pytest.mark.parametrize("seed", range(6))
def test_bounds_without_a_penalty_never_stall(seed):
    X, y = simulate(200, 30, 3, 2301 + seed, signal=10)
    solution = solve(make_dataset(X, y, family_for(3)), SlopePenalty(lower=0.0))
    assert solution.status in (Status.CONVERGED, Status.SEPARATED)
    assert violation(solution.coef, X, y, bounds=(0, np.inf)) < 1e-4


@pytest.mark.parametrize("outcomes", [[1] * 3, [1] * 300, [1, 1, 0]])
def test_a_sample_neither_hides_a_separating_column_nor_aliases_a_rare_one(outcomes):
    X, y = simulate(140_000, 60)
    X[:, 9] = X[:, 1] - X[:, 2]
    X[:, 20] = 0
    rows = 5 + 7 * np.arange(len(outcomes))
    X[rows, 20], y[rows] = 1, outcomes
    solution = solve(make_dataset(X, y), SlopePenalty())
    assert np.flatnonzero(solution.aliased).tolist() == [10]
    assert solution.status is (Status.SEPARATED if all(outcomes) else Status.CONVERGED)
    assert violation(solution.coef, X, y) ** 2 < 2e-9 * solution.objective


def test_powers_of_a_year_are_not_mistaken_for_aliases():
    X, y = simulate(400, 2)
    year = np.round(2000 + 5 * X[:, 0])
    X = dense(np.column_stack([year, year**2, year**3, year + X[:, 1], X[:, 1]]))
    solution = solve(make_dataset(X, y), SlopePenalty())
    assert solution.aliased.tolist() == [False] * 5 + [True]


def test_a_fit_with_nothing_free():
    data = make_dataset(np.zeros((4, 2)), np.array([0, 1, 0, 1]), intercept=False)
    assert solve(data, SlopePenalty()).objective == pytest.approx(4 * np.log(2))


@pytest.mark.parametrize("seed", range(3))
def test_a_lasso_with_many_classes_and_repeated_columns(seed):
    X, y = simulate(60, 2000, 25, seed, density=0.004, signal=4)
    rng = np.random.default_rng(seed)
    X = (dense(X) > 0) * 10 ** rng.uniform(-2, 2, 2000)  # most columns have a single entry
    weights = rng.exponential(size=60) ** 2
    solution = solve(
        make_dataset(X, y, family_for(25), weights), SlopePenalty(l1=0.3), max_iter=150
    )
    assert solution.status is Status.CONVERGED
    assert violation(solution.coef, X, y, l1=0.3, weights=weights) < 1e-5
