"""Dual coordinate ascent on sparse rows, against Newton-CG and the optimality conditions."""

import numpy as np
import pytest
from optimality import objective as value_at
from optimality import simulate, violation
from scipy import sparse

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.objective import NotFinite, Objective
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers import dual_ascent
from berkson.engine.solvers.choice import solve
from berkson.engine.threads import thread_budget


def ascend(data, ridge, tol, max_iter=100):
    l2 = np.append(0.0, np.full(data.n_columns - 1, ridge))
    return dual_ascent.fit(Objective(data, l2), tol, max_iter)


@pytest.mark.parametrize("classes", [2, 3, 19])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_its_gap_bounds_the_true_one(classes, intercept, weighted):
    X, y = simulate(1500, 900, classes, density=0.01, signal=3)
    weights = np.random.default_rng(1).integers(3, size=1500) * 1.0 if weighted else None
    data = make_dataset(X, y, family_for(classes), weights, intercept=intercept)
    best = solve(data, SlopePenalty(l2=2.0), tol=1e-13).coef
    assert violation(best, X, y, 0.0, 2.0, weights, intercept=intercept) < 1e-5
    least = value_at(best, X, y, 0.0, 2.0, weights)
    for tol, max_iter in [(1e-9, 2), (1e-4, 100), (1e-10, 100)]:
        found = ascend(data, 2.0, tol, max_iter)
        value = value_at(found.coef, X, y, 0.0, 2.0, weights)
        assert found.objective == pytest.approx(value, rel=1e-12)
        assert 1 - least / value <= found.gap + 1e-14
        assert (found.status is Status.CONVERGED) == (found.gap <= tol)
        assert intercept or not found.coef[:, 0].any()
        assert classes == 2 or np.abs(found.centred.sum(axis=0)).max() < 1e-12
    assert found.gap < 1e-9


@pytest.fixture(scope="module")
def text():
    return simulate(30_000, 5000, 3, density=0.002, signal=3)


def test_a_large_sparse_ridge_fit_takes_few_sweeps_on_any_threads(text):
    fits = []
    for threads in (1, 2):
        with thread_budget(threads):
            fits.append(solve(make_dataset(*text, family_for(3)), SlopePenalty(l2=1.0)))
    assert fits[0].method == "dual coordinate ascent" and fits[0].passes <= 15
    np.testing.assert_array_equal(fits[0].coef, fits[1].coef)


@pytest.mark.parametrize("flaw", ["far cell", "rare class", "repeated cells", "tight tolerance"])
def test_hard_data_still_reach_the_optimum(text, flaw):
    X, y, tol = text[0].copy(), text[1].copy(), 1e-14 if flaw == "tight tolerance" else 1e-9
    if flaw == "far cell":
        X.data[X.indptr[7]] = 1e5
    elif flaw == "rare class":
        y[5] = 3
    elif flaw == "repeated cells":
        parts = np.repeat(X.data / 4, 4), np.repeat(X.indices, 4), 4 * X.indptr
        X = sparse.csr_array(parts, X.shape)
    data = make_dataset(X, y, family_for(y.max() + 1))
    found = solve(data, SlopePenalty(l2=1.0), tol=tol)
    best = solve(data, SlopePenalty(l2=1.0), np.zeros_like(found.coef), tol=1e-13)
    assert found.status is Status.CONVERGED
    assert found.objective <= best.objective * (1 + max(tol, 1e-13))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_missing_cell_is_refused(text, bad):
    X = text[0].copy()
    X.data[X.indptr[7]] = bad
    with pytest.raises(NotFinite):
        solve(make_dataset(X, text[1], family_for(3)), SlopePenalty(l2=1.0))
