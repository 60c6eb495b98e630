"""Dense ridge fits with many classes, or almost separable ones, against the exact Newton gap."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.objective import Objective
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers import costs
from berkson.engine.solvers.choice import solve
from berkson.engine.solvers.discriminant import discriminant_start
from berkson.engine.solvers.support_pairs import SupportPairs
from berkson.engine.threads import thread_budget


def embeddings(n_rows, n_columns, n_classes, noise):
    random = np.random.default_rng(0)
    latent = random.normal(size=(n_rows, 8))
    X = np.maximum(latent @ random.normal(size=(8, n_columns)), 0)
    X += 0.1 * random.normal(size=X.shape)
    distances = ((latent[:, None] - latent[:n_classes]) ** 2).sum(axis=2)
    return X, np.argmin(distances - noise * random.gumbel(size=distances.shape), axis=1)


def relative_gap(X, y, weights, coef, l2):
    """Half the Newton decrement, from the Hessian written out."""
    A, ridge = np.c_[np.ones(len(X)), X - X.mean(axis=0)], np.r_[0, np.full(X.shape[1], l2)]
    scores = coef[:, 0] + X @ coef[:, 1:].T
    p, count = softmax(scores, axis=1), len(coef)
    gradient = ((p - np.eye(count)[y]).T * weights @ A + ridge * coef).ravel()
    spread = (p[:, :, None] * A[:, None]).reshape(len(A), -1)
    hessian = np.diag(np.tile(ridge + 1e-9, count)) - spread.T * weights @ spread
    for k, block in enumerate(np.split(np.arange(len(hessian)), count)):
        hessian[np.ix_(block, block)] += A.T * (weights * p[:, k]) @ A
    value = weights @ (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
    return gradient @ np.linalg.solve(hessian, gradient) / 2 / (value + (ridge * coef**2).sum() / 2)


@pytest.mark.parametrize(("dtype", "weighted"), [(np.float32, False), (np.float64, True)])
def test_a_probe_on_embeddings(dtype, weighted, tier):
    X, y = embeddings(12_000, 60, 30, noise=0.5)
    X = X.astype(dtype)
    weights = np.random.default_rng(1).integers(3, size=len(y)) * 1.0 if weighted else None
    with thread_budget(1):
        data = make_dataset(X, y, family_for(30), weights)
        objective = Objective(data, np.r_[0.0, np.ones(60)])
        assert costs.suits_discriminant(objective)
        start = objective.evaluate(np.asfortranarray(discriminant_start(objective))).value
        solution, rough = (solve(data, SlopePenalty(l2=1.0), tol=tol) for tol in (1e-9, 1e-3))
    assert start < 2 * solution.objective and solution.status is Status.CONVERGED
    assert solution.passes <= 110 and rough.passes <= 0.6 * solution.passes
    weights = np.ones(len(y)) if weights is None else weights
    assert relative_gap(X.astype(float), y, weights, solution.coef, 1.0) < 1e-9


@pytest.mark.parametrize(
    ("limits", "guide"),
    [({"BLOCKS_FAIL": 500}, "block"), ({"LARGEST_HESSIAN": 0}, "low-rank"), ({}, "Cholesky")],
)
def test_almost_separable_classes_on_raw_values(limits, guide, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(costs, name, limit)
    X, y = embeddings(1500, 250, 6, noise=2.0)
    with thread_budget(1):
        solution = solve(make_dataset(300 * X, y, family_for(6)), SlopePenalty(l2=1.0))
    assert solution.status is Status.CONVERGED and guide in solution.method
    assert solution.passes <= 700
    assert relative_gap(300 * X, y, np.ones(len(y)), solution.coef, 1.0) < 1e-9


def test_the_preconditioner_can_change_on_a_short_step(monkeypatch):
    X, y = embeddings(1500, 250, 6, noise=2.0)
    data = make_dataset(30 * X, y, family_for(6))
    near = 0.9995 * solve(data, SlopePenalty(l2=1.0)).coef
    monkeypatch.setattr(costs, "BLOCKS_FAIL", 0)
    monkeypatch.setattr(costs, "LARGEST_HESSIAN", 0)
    solution = solve(data, SlopePenalty(l2=1.0), near)
    assert solution.status is Status.CONVERGED and "low-rank" in solution.method
    assert relative_gap(30 * X, y, np.ones(len(y)), solution.coef, 1.0) < 1e-9


def test_an_indefinite_preconditioner_does_not_pass_for_convergence(monkeypatch):
    X, y = embeddings(1500, 250, 6, noise=2.0)
    monkeypatch.setattr(costs, "BLOCKS_FAIL", 0)
    monkeypatch.setattr(costs, "LARGEST_HESSIAN", 0)
    monkeypatch.setattr(SupportPairs, "apply", lambda self, residual: -residual)
    solution = solve(make_dataset(300 * X, y, family_for(6)), SlopePenalty(l2=1.0), max_iter=60)
    assert "low-rank" in solution.method and solution.status is not Status.CONVERGED


@pytest.mark.parametrize("max_iter", [3, 8])
def test_a_fit_stopped_under_a_stronger_ridge_reports_its_own_objective(max_iter):
    X, y = embeddings(1500, 250, 6, noise=2.0)
    X *= 300
    solution = solve(make_dataset(X, y, family_for(6)), SlopePenalty(l2=1.0), max_iter=max_iter)
    scores = solution.coef[:, 0] + X @ solution.coef[:, 1:].T
    loss = np.sum(logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
    assert solution.status is Status.ITERATION_LIMIT and solution.iterations == max_iter
    assert solution.objective == pytest.approx(loss + np.sum(solution.coef[:, 1:] ** 2) / 2, 1e-10)


def two_kinds_of_class(n_rows, n_columns):
    """Classes overlap within a kind, and each kind has columns that the other never uses."""
    X, y = embeddings(n_rows, n_columns, 3, noise=6.0)
    kind = np.arange(n_rows) % 2
    X[kind == 0, : n_columns // 3] = X[kind == 1, -n_columns // 3 :] = 0.0
    return 200 * X, y + 3 * kind


@pytest.mark.parametrize(("intercept", "weighted"), [(True, False), (True, True), (False, False)])
def test_classes_that_are_never_confused_with_some_others(intercept, weighted):
    X, y = two_kinds_of_class(8000, 120)
    weights = np.random.default_rng(1).integers(3, size=len(y)) * 1.0 if weighted else None
    data = make_dataset(X, y, family_for(6), weights, intercept=intercept)
    solution = solve(data, SlopePenalty(l2=1.0))
    assert solution.status is Status.CONVERGED and "Cholesky" in solution.method
    assert solution.passes <= 600
    if intercept:
        weights = np.ones(len(y)) if weights is None else weights
        assert relative_gap(X, y, weights, solution.coef, 1.0) < 1e-9
    else:
        exact = solve(data, SlopePenalty(l2=1.0), solution.coef, exact=True)
        assert solution.objective == pytest.approx(exact.objective, 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_product_that_skips_certain_rows(dtype, tier):
    X, y = embeddings(9000, 240, 5, noise=0.5)
    random, weights = np.random.default_rng(2), 1.0 + np.arange(len(y)) % 3
    data = make_dataset(X.astype(dtype), y, family_for(5), weights)
    coef, direction = (np.asfortranarray(size * random.normal(size=(5, 241))) for size in (9, 1))
    product = Objective(data, np.zeros(241)).hessian_times(coef, direction)
    assert all(chunk.curvature(coef).groups_in_doubt for chunk in data.chunks)
    A = np.c_[np.ones(len(X)), X.astype(dtype) - data.shift]
    p, change = softmax(coef @ A.T, axis=0), direction @ A.T
    expected = weights * p * (change - np.sum(p * change, axis=0)) @ A
    np.testing.assert_allclose(product, expected, atol=1e-10 * np.abs(expected).max())
