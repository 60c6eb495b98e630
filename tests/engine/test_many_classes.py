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


@pytest.mark.parametrize(("products", "guide"), [(costs.BLOCKS_FAIL, "block"), (40, "low-rank")])
def test_almost_separable_classes_on_raw_values(products, guide, monkeypatch):
    monkeypatch.setattr(costs, "BLOCKS_FAIL", products)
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
    solution = solve(data, SlopePenalty(l2=1.0), near)
    assert solution.status is Status.CONVERGED and "low-rank" in solution.method
    assert relative_gap(30 * X, y, np.ones(len(y)), solution.coef, 1.0) < 1e-9
