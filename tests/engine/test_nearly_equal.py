"""Nearly equal columns must not stop a fit early, whichever solver they meet."""

import numpy as np
import pandas as pd
import pytest
from interior_point import least_objective
from nearly_equal import nearly_equal
from optimality import coefficients
from scipy import sparse

import berkson
from berkson import LogisticRegression
from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.folds import deal_folds
from berkson.engine.matrix import layout
from berkson.engine.penalty import SlopePenalty
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import examine, solve
from berkson.engine.solvers.path import solve_path
from berkson.engine.tuning import LogLoss, PenaltySearch

PENALTIES = {
    "ridge": (0.0, 1.0, np.inf),
    "lasso": (0.7, 0.0, np.inf),
    "elastic net": (0.5, 0.5, np.inf),
    "bounds": (0.0, 1.0, 0.15),
}
# The design, and the solvers that its ridge and its other fits must reach.
DESIGNS = {
    "small": (("dense", 300, 4, 2, (3,), 0.0, 1e3, 2**-10), "Newton", "proximal Newton"),
    "sampled": (("dense", 6000, 60, 2, (2, 2)), "L-BFGS", "proximal Newton"),
    "classes": (("dense", 1000, 8, 4, (2,), 1.7e12, 1e9), "Newton", "proximal Newton"),
    "coded": (("coded", 4000, 300, 2, (2,), 1.7e9, 1e8), "L-BFGS", "proximal Newton"),
    "sparse": (("one-hot", 12_000, 4200, 2, (2,), 1.7e9, 2e6), "diagonal", "coordinate"),
    "sparse classes": (("one-hot", 2500, 700, 3, (2,), 0.0, 1e4), "Newton-CG", "coordinate"),
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("design", DESIGNS)
def test_the_optimum_is_reached_about_as_soon_as_without_them(design, penalty):
    (arguments, *methods), (l1, l2, bound) = DESIGNS[design], PENALTIES[penalty]
    problem = nearly_equal(*arguments)
    terms = SlopePenalty(l1, l2, -bound, bound) if bound < np.inf else SlopePenalty(l1, l2)
    fit, parted = (
        solve(make_dataset(X, problem.y, family_for(arguments[3])), terms)
        for X in (problem.X, problem.parted)
    )
    assert fit.status is Status.CONVERGED
    assert methods[not terms.is_smooth] in fit.method
    assert problem.objective(fit.coef, l1, l2) <= problem.least(l1, l2, bound) * (1 + 1e-9)
    assert np.abs(fit.coef[:, 1:]).max() <= bound
    assert fit.passes <= (1.5 if terms.is_smooth else 4) * parted.passes


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("design", ["sampled", "classes"])
def test_a_large_array_is_patched_and_not_copied(design, penalty, tier, monkeypatch):
    monkeypatch.setattr(layout, "SMALL_DENSE", 1000)
    monkeypatch.setattr(layout, "PATCHED_ENTRIES", 1000)
    problem = nearly_equal(*DESIGNS[design][0])
    _, whitening = examine(make_dataset(problem.X, problem.y > 0), SlopePenalty(l2=1.0))
    assert whitening.data.X.X is problem.X
    test_the_optimum_is_reached_about_as_soon_as_without_them(design, penalty)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("design", [("dense", 1000, 8), ("one-hot", 3000, 1200)])
def test_along_a_path(design, l1_ratio):
    problem, strengths = nearly_equal(*design), [1e4, 300, 10, 1]
    path = solve_path(
        make_dataset(problem.X, problem.y), SlopePenalty(l1_ratio, 1 - l1_ratio), strengths
    )
    for strength, fit in zip(strengths, path, strict=True):
        terms = strength * l1_ratio, strength * (1 - l1_ratio)
        assert fit.status is Status.CONVERGED
        assert problem.objective(fit.coef, *terms) <= problem.least(*terms) * (1 + 1e-9)


@pytest.mark.parametrize("l1", [0, 1])
def test_in_each_fold(l1):
    problem = nearly_equal("dense", 1500, 6, seed=1)
    data = make_dataset(problem.X, problem.y)
    folds, judge = deal_folds(data, 3, 0), LogLoss(data, None)
    search = PenaltySearch(data, [PenaltyRecipe(l1)], folds, np.ones(3), judge, keep=np.copy)
    trials = search.run(np.array([10.0, 1.0]))
    assert trials.converged.all()
    for fold, coef in zip(folds, trials.coef[:, 0, -1], strict=True):
        weights = fold.training_weights(data)
        least = problem.least(l1, 1 - l1, weights=weights)
        assert problem.objective(coef, l1, 1 - l1, weights) <= least * (1 + 1e-9)


def visits(rows=3000, days=1000):
    rng = np.random.default_rng(0)
    start, took = 1.7e9 + rng.integers(days * 86_400, size=rows), rng.integers(1, 11, rows)
    y = 0.4 * (took - 5.5) + rng.logistic(size=rows) > 0
    return pd.DataFrame({"start": start, "end": start + took, "took": took, "y": y})


def test_estimates_and_errors_are_those_of_the_difference():
    fitted, parted = (berkson.fit(f"y ~ start + {last}", visits()) for last in ("end", "took"))
    np.testing.assert_allclose(
        fitted.coefficients().loc["end"].iloc[:2].astype(float),
        parted.coefficients().loc["took"].iloc[:2].astype(float),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("noise", "aliased"), [(0.0, True), (1e-13, True), (1e-10, False), (1e-6, False)]
)
def test_a_total_is_aliased_at_the_tolerance_of_glm(noise, aliased):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    X[:, 2] = X[:, 0] + X[:, 1] + noise * X[:, 2]
    fit = solve(make_dataset(X, rng.integers(2, size=5000)), SlopePenalty())
    assert fit.status is Status.CONVERGED
    assert fit.aliased.tolist() == [False, False, False, aliased]


@pytest.mark.parametrize("order", [("start", "end", "took"), ("took", "start", "end")])
def test_the_last_of_two_times_and_their_difference_is_aliased(order):
    table = visits()
    fit = solve(make_dataset(table[list(order)].to_numpy(), table.y.to_numpy()), SlopePenalty())
    plain = solve(
        make_dataset(table[["start", "took"]].to_numpy(), table.y.to_numpy()), SlopePenalty()
    )
    assert fit.aliased.tolist() == [False, False, False, True]
    assert fit.objective == pytest.approx(plain.objective, rel=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("held", [np.asarray, sparse.csr_array])
def test_times_that_few_rows_have(held, l1_ratio):
    table, rng = visits(40_000), np.random.default_rng(1)
    times = table[["start", "end"]].to_numpy() * (np.arange(40_000) % 1001 == 500)[:, None]
    others = rng.normal(size=(40_000, 10)) * (rng.random((40_000, 10)) < 0.2)
    fit, parted = (
        LogisticRegression(C=1e3, l1_ratio=l1_ratio).fit(held(np.c_[others, own]), table.y)
        for own in (times, times @ [[1, -1], [0, 1]])
    )
    assert fit.coef_[0, -1] == pytest.approx(parted.coef_[0, -1], rel=1e-3)


@pytest.mark.parametrize("settings", [{}, {"C": np.inf}, {"l1_ratio": 1}, {"fit_intercept": False}])
def test_on_a_device(settings):
    xp, table = pytest.importorskip("array_api_strict"), visits()
    X = table[["start", "end"]].to_numpy()
    there, here = (LogisticRegression(**settings).fit(own, table.y) for own in (xp.asarray(X), X))
    assert here.coef_[0, 1] == pytest.approx(0.4, abs=0.03)
    np.testing.assert_allclose(coefficients(there), coefficients(here), rtol=1e-4)


def test_a_path_that_leaves_them_unpenalised():
    table = visits().assign(x=np.random.default_rng(2).normal(size=3000))
    fitted, parted = (
        berkson.logistic_path(table[["start", last, "x"]], table.y, penalty_factor=[0, 0, 1])
        for last in ("end", "took")
    )
    np.testing.assert_allclose(fitted.coef[..., 1:], parted.coef[..., 1:], atol=1e-4)


def test_more_sparse_pairs_than_are_first_examined():
    rng = np.random.default_rng(0)
    words = sparse.random_array((700, 150), density=0.01, rng=rng)
    present = rng.random((700, 36)) < 0.03
    large, small = (present * values for values in rng.normal([[[1e4]], [[0]]], 1, (2, 700, 36)))
    X = sparse.hstack([words, large, large + small], format="csr")
    y = 2 * small.sum(axis=1) + rng.logistic(size=700) > 0
    data, penalty = make_dataset(X, y), SlopePenalty(l1=1.0)
    assert len(examine(data, penalty)[1].columns) == 72
    fit = solve(data, penalty)
    assert fit.status is Status.CONVERGED and fit.passes < 300
    parted = sparse.hstack([words, large / 1e4, small], format="csr")
    halves = [[sparse.eye_array(36) / 1e4, -sparse.eye_array(36)], [None, sparse.eye_array(36)]]
    to_slopes = sparse.block_diag([sparse.eye_array(150), sparse.block_array(halves)], "csr")
    assert fit.objective <= least_objective(parted, to_slopes, y * 1, 1.0, 0.0, np.inf) * (1 + 1e-9)
