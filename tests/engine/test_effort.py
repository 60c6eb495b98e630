"""Which solver each kind of problem gets, and the most iterations and passes that it may take."""

import numpy as np
import pytest
from interior_point import least_objective
from optimality import simulate
from routes import ROUTES
from scipy import sparse

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.objective import Objective
from berkson.engine.penalty import PenaltyArrays, SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import solve
from berkson.engine.solvers.duality import duality_gap
from berkson.engine.solvers.path import largest_strength, solve_path
from berkson.engine.threads import thread_budget

# Iterations and passes, a fifth above what each takes.
MOST = {
    "small": (7, 13),
    "small multinomial": (9, 16),
    "rare events": (4, 5),
    "rare levels": (16, 49),
    "sorted": (6, 9),
    "many classes": (10, 37),
    "wide": (1, 3),
    "sparse": (10, 59),
    "sparse classes": (9, 42),
    "wide lasso": (15, 24),
    "tall lasso": (6, 7),
    "multinomial lasso": (9, 15),
    "many classes, lasso": (16, 257),
    "sparse lasso": (18, 123),
    "sparse elastic net": (9, 49),
    "dense elastic net": (45, 198),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_fit(route):
    (make, l1, l2, method), (iterations, passes) = ROUTES[route], MOST[route]
    X, y = make()
    with thread_budget(1):
        solution = solve(make_dataset(X, y, family_for(y.max() + 1)), SlopePenalty(l1, l2))
    assert solution.status is Status.CONVERGED
    assert solution.method.startswith(method)
    assert solution.iterations <= iterations
    assert solution.passes <= passes


PATHS = {
    "tall ridge": (lambda: simulate(20_000, 30), 0, "Newton with L-BFGS", 177),
    "tall lasso": (lambda: simulate(20_000, 30), 1, "proximal Newton", 195),
    "wide lasso": (lambda: simulate(80, 2000, signal=4), 1, "proximal Newton", 225),
    "sparse ridge": (ROUTES["sparse"][0], 0, "Newton-CG with a diagonal", 317),
    "sparse lasso": (ROUTES["sparse"][0], 1, "proximal Newton by", 820),
}


@pytest.mark.parametrize("kind", PATHS)
def test_a_path(kind):
    make, l1, method, passes = PATHS[kind]
    with thread_budget(1):
        data = make_dataset(*make())
        strengths = largest_strength(data, SlopePenalty(l1=1.0)) * np.geomspace(1, 0.03, 30)
        path = list(solve_path(data, SlopePenalty(l1, 1 - l1), strengths))
    assert path[-1].method.startswith(method)
    assert sum(solution.passes for solution in path) <= passes


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("l1", "bound"), [(0, np.inf), (1, np.inf), (0, 0.3)])
@pytest.mark.parametrize("tol", [1e-2, 1e-5])
def test_the_duality_gap_bounds_the_true_one_closely(tol, l1, bound, classes):
    X, y = simulate(400, 60, classes, density=0.05, signal=3)
    X = sparse.hstack([X, 1e6 * np.random.default_rng(0).normal(size=(400, 1))], format="csr")
    penalty = SlopePenalty(l1, 1.0, -bound, bound) if bound < np.inf else SlopePenalty(l1, 1.0)
    data = make_dataset(X, y, family_for(classes))
    terms = PenaltyArrays.of(penalty, data.n_scores, data.n_columns)
    objective = Objective(data, terms.l2)
    if not penalty.is_smooth:
        objective.penalise(terms)
    point = objective.evaluate(solve(data, penalty).centred * (1 - tol**0.5))
    gap = point.value - least_objective(X, sparse.eye_array(61), y, l1, 1.0, bound)
    assert gap <= duality_gap(objective, point, 5 * gap) <= 5 * gap
