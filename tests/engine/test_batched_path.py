"""Small lasso paths, whose strengths are solved together, against the optimality conditions."""

import numpy as np
import pytest
from optimality import objective, simulate, violation

from berkson.engine.dataset import make_dataset
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.path import largest_strength, solve_path


def path_of(X, y, unit, weights=None, offset=None, **options):
    data = make_dataset(X, y, weights=weights, offset=offset)
    strengths = largest_strength(data, unit) * np.geomspace(1, 1e-3, 40)
    return strengths, list(solve_path(data, unit, strengths, **options))


def in_batch(path):
    return [solution.method.endswith("batch") for solution in path]


@pytest.mark.parametrize("seed", range(12))
def test_every_strength_is_at_its_optimum(seed):
    rng = np.random.default_rng(seed)
    X, y = simulate(300, 3 + 2 * seed, seed=seed, signal=1 + seed % 3)
    X = X * 10.0 ** rng.integers(-1, 2, X.shape[1]) + 5
    weights = rng.poisson(2, 300) * 1.0 if seed % 2 else None
    offset = rng.normal(size=300) if seed % 3 else np.zeros(300)
    l1, l2 = 1.0 * (np.arange(X.shape[1]) >= seed % 2), 0.5 * (seed % 4 == 0)
    strengths, path = path_of(X, y, SlopePenalty(l1, l2), weights, offset)
    assert all(in_batch(path))
    assert sum(solution.iterations for solution in path) <= 4 * len(path)
    assert not path[0].coef[0, 1:][l1 > 0].any()
    for strength, solution in zip(strengths, path, strict=True):
        problem = solution.coef, X, y, strength * l1, strength * l2, weights, offset
        assert violation(*problem) < 1e-7
        assert solution.objective == pytest.approx(objective(*problem), rel=1e-12)


@pytest.mark.parametrize("trouble", ["copy", "sentinel"])
def test_what_the_batch_cannot_certify_is_still_solved(trouble):
    X, y = simulate(300, 6, signal=2)
    if trouble == "copy":
        X[:, 1] = X[:, 0]
    else:
        X[0, 0] = 1e9
    strengths = np.geomspace(50, 0.01, 30)
    path = solve_path(make_dataset(X, y), SlopePenalty(l1=1.0), strengths)
    for strength, solution in zip(strengths, path, strict=True):
        alone = next(solve_path(make_dataset(X, y), SlopePenalty(l1=1.0), [strength]))
        assert solution.status is Status.CONVERGED
        assert solution.objective == pytest.approx(alone.objective, rel=1e-9)


def test_an_unpenalised_column_that_separates_is_reported():
    X, y = simulate(300, 4)
    X[:, 0] = y * (np.arange(300) < 40)
    unit = SlopePenalty(l1=np.array([0.0, 1, 1, 1]))
    path = solve_path(make_dataset(X, y), unit, np.geomspace(10, 0.1, 10))
    assert {solution.status for solution in path} == {Status.SEPARATED}


def test_the_iteration_limit_holds():
    _, path = path_of(*simulate(300, 4), SlopePenalty(l1=1.0), max_iter=1)
    assert max(solution.iterations for solution in path) == 1
