"""Awkward inputs on the solvers' special routes, against the optimality conditions."""

from types import SimpleNamespace

import numpy as np
import pytest
from optimality import coefficients, loss_and_gradient, objective, simulate, violation
from scipy import sparse

from berkson import LogisticRegression, SeparationWarning, logistic_path
from berkson.engine.solvers import dual_ascent, safe_screening, working_set


def sparse_rows(classes):
    rng = np.random.default_rng(1)
    X = sparse.random_array((1200, 700), density=0.012, rng=rng, format="csr")
    utilities = 2 * X @ rng.normal(size=(700, classes)) + rng.gumbel(size=(1200, classes))
    return X, utilities.argmax(axis=1)


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.parametrize(("row", "value"), [(7, 1e5), (7, 1e6), (8, 1e6), (9, 1e6)])
def test_class_blocks_reach_the_optimum_past_a_large_cell(row, value, tier):
    X, y = sparse_rows(3)
    X.data[X.indptr[row]] = value
    fit = LogisticRegression().fit(X, y)
    assert "block" in fit.method_ and fit.outcome_ == "converged" and 0 <= fit.gap_ <= 1e-9
    coef = coefficients(fit)
    slopes = loss_and_gradient(coef, X, y)[1][:, 1:] + fit.coef_
    assert (slopes**2).sum() / 2 <= 1e-9 * objective(coef, X, y, l2=1.0)  # the duality gap
    assert np.abs(fit.coef_.sum(axis=0)).max() < 1e-12


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("tier", ["compiled"], indirect=True)
def test_dual_ascent_hands_over_when_float32_overflows(classes, scale, tier, monkeypatch):
    X, y = sparse_rows(classes)
    plain = LogisticRegression(fit_intercept=False).fit(X, y)
    monkeypatch.setattr(dual_ascent, "costs", SimpleNamespace(LARGEST_FACTOR=0, NEGLIGIBLE=0))
    calls = calls_of(monkeypatch, dual_ascent, "fit")
    fit = LogisticRegression(C=scale**-2, fit_intercept=False).fit(X * scale, y)
    assert calls and fit.outcome_ == "converged"
    np.testing.assert_allclose(fit.coef_ * scale, plain.coef_, atol=1e-4)


def test_a_wide_path_that_ends_at_zero_is_separated_there():
    X, y = simulate(60, 1100)
    with pytest.warns(SeparationWarning):
        path = logistic_path(X, y, [0.1, 0.0], max_iter=100)
    assert path.outcomes == ("converged", "separated") and path.loss[1] < 1e-8


@pytest.mark.parametrize("option", ["weights", "offset", "bounds", "no intercept", "elastic net"])
def test_a_screened_and_predicted_path_misses_no_column(option, monkeypatch):
    X, y = simulate(60, 1100, signal=3)
    rng = np.random.default_rng(0)
    weights = 10 ** rng.uniform(-3, 3, 60) if option == "weights" else np.ones(60)
    offset = rng.normal(size=60) * (option == "offset")
    lower, intercept = 0.0 if option == "bounds" else -np.inf, option != "no intercept"
    ratio = 0.4 if option == "elastic net" else 1.0
    monkeypatch.setattr(working_set, "_DEAR_PASS", 0)
    calls = calls_of(monkeypatch, safe_screening, "may_miss")
    options = {"sample_weight": weights, "offset": offset, "fit_intercept": intercept}
    path = logistic_path(X, y, None, ratio, False, lower=lower, n_lambdas=40, **options)
    assert calls
    for k, strength in enumerate(path.lambdas * weights.sum()):
        coef = np.append(path.intercept[k], path.coef[k])[None]
        penalty = strength * ratio, strength * (1 - ratio)
        assert violation(coef, X, y, *penalty, weights, offset, (lower, np.inf), intercept) < 1e-4


@pytest.mark.parametrize("shift", [0, 1], ids=["rows right", "rows wrong"])
def test_a_lasso_recovers_from_a_start_that_leaves_no_curvature(shift):
    X, y = simulate(100, 600)
    fit = LogisticRegression(C=10, l1_ratio=1, warm_start=True, max_iter=100)
    fit.fit(X, np.roll(y, shift))
    fit.fit(100 * X, y)
    assert fit.outcome_ == "converged"
    assert violation(coefficients(fit), 100 * X, y, l1=0.1) < 1e-4
