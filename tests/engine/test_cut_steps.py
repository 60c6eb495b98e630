"""Unscaled and almost separable data, on which plain Newton steps are cut short."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning

from berkson import LogisticRegression
from berkson.engine.families import LOGIT, family_for
from berkson.errors import SeparationWarning


def images(n_rows, n_columns, n_classes, noise, seed=0):
    """Bytes whose later columns are nearly always 0, like the corners of pictures."""
    random = np.random.default_rng(seed)
    latent = random.normal(size=(n_rows, 12))
    smooth = latent @ random.normal(size=(12, n_columns)) + random.normal(size=(n_rows, n_columns))
    X = np.clip(30 * (smooth - np.linspace(-3, 11, n_columns)), 0, 255).round()
    leads = 3 * latent[:, :n_classes] + noise * random.gumbel(size=(n_rows, n_classes))
    return X, leads.argmax(axis=1)


@pytest.mark.filterwarnings("ignore:The training rows are fitted almost perfectly")
@pytest.mark.parametrize("noise", [0.0, 0.3, 2.0])
@pytest.mark.parametrize("seed", [0, 1])
def test_two_classes_on_raw_bytes(noise, seed):
    X, y = images(5000, 260, 2, noise, seed)
    model = LogisticRegression().fit(X, y)
    A, ridge = np.c_[np.ones(len(y)), X - X.mean(axis=0)], np.r_[0.0, np.ones(260)]
    scores, pull = model.decision_function(X), np.r_[0.0, model.coef_[0]]
    gradient = (expit(scores) - y) @ A + pull
    hessian = A.T * (expit(scores) * expit(-scores)) @ A + np.diag(ridge)
    value = np.logaddexp(0, (1 - 2 * y) * scores).sum() + pull @ pull / 2
    assert model.outcome_ == "converged" and model.n_passes_ <= 60
    assert gradient @ np.linalg.solve(hessian, gradient) / 2 < 1e-9 * value


def test_a_tempered_row_is_moved_about_as_far_as_it_lags():
    scores, y = np.array([[-40.0, 40.0, -40.0]]), np.array([1.0, 0.0, 0.0])
    curvature = LOGIT.tempered_curvature(scores, y, None).diagonal[0]
    np.testing.assert_allclose(curvature, [41 / 42**2, 41 / 42**2, np.exp(-40)])


@pytest.mark.parametrize("n_rows", [50, 30_000])
def test_tempering_lifts_only_a_rows_own_class(n_rows):
    random = np.random.default_rng(0)
    scores, y = 20 * random.normal(size=(4, n_rows)), random.integers(4, size=n_rows)
    given, own, weights = scores.copy(), (y, np.arange(n_rows)), random.random(n_rows)
    curvature = family_for(4).tempered_curvature(given, y, weights)
    lifted = scores.copy()
    lifted[own] = scores.max(axis=0) - np.log1p(scores.max(axis=0) - scores[own])
    p = softmax(lifted, axis=0)
    np.testing.assert_allclose(curvature.of_class(2), weights * p[2] * (1 - p[2]), atol=1e-13)
    np.testing.assert_allclose(curvature.between(0, 3), weights * p[0] * p[3], atol=1e-13)
    np.testing.assert_array_equal(given, scores)


def many_coefficients(n_rows, strength):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 210))
    return X, (strength * X[:, :10] + random.gumbel(size=(n_rows, 10))).argmax(axis=1)


def largest_gradient(model, X, y):
    return np.abs((model.predict_proba(X) - np.eye(10)[y]).T @ X).max()


@pytest.mark.parametrize("zero", [0.0, -3.0])
def test_a_rare_indicator_leaves_no_ridge_on_nearly_equal_columns(zero):
    X, y = many_coefficients(6000, 0.5)
    X[:, -1] = zero + (X[:, -1] > 1) * (y != 4)
    X[:, 0] = X[:, 20] + 1e-3 * X[:, 0]
    with pytest.warns(SeparationWarning):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.outcome_ == "separated" and largest_gradient(model, X, y) < 1e-2
    assert model.predict_proba(X[X[:, -1] > zero])[:, 4].max() < 1e-3
    assert (model.coef_[0, 0] - model.coef_[1:, 0].mean()) * 1e-3 == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("held", [np.array, sparse.csr_array])
def test_a_sentinel_does_not_make_the_faint_ridge_strong(held):
    X, y = many_coefficients(6000, 0.5)
    X[:, -1] = (X[:, -1] > 1) * (y != 4)
    X[:, 0] += 2 * (y == 0)
    far = np.arange(len(y)) == np.argmax(y == 0)
    X[far, 0] = 1e9
    with pytest.warns(SeparationWarning):
        fitted = LogisticRegression(C=np.inf).fit(held(X), y)
        plain = LogisticRegression(C=np.inf).fit(held(X[~far]), y[~far])
    np.testing.assert_allclose(fitted.coef_[:, 0], plain.coef_[:, 0], atol=0.1)


def wide_and_sparse():
    random = np.random.default_rng(0)
    X = (random.random((3000, 2100)) < 0.001).astype(float)
    X[:, 0] = random.random(len(X))
    return X, (random.random(len(X)) < expit(4 * X[:, 0] - 2)).astype(int)


@pytest.mark.filterwarnings("ignore::berkson.errors.SeparationWarning")
@pytest.mark.parametrize(("far", "weight"), [([1e9], 1.0), (np.arange(1, 300) * 1e3, 0.0)])
def test_far_cells_do_not_make_the_faint_ridge_strong(far, weight):
    X, y = wide_and_sparse()
    plain = LogisticRegression(C=np.inf).fit(sparse.csr_array(X), y)
    added = np.outer(far, np.eye(1, X.shape[1]))
    weights = np.r_[np.ones(len(y)), np.full(len(far), weight)]
    fitted = LogisticRegression(C=np.inf)
    fitted.fit(sparse.csr_array(np.r_[X, added]), np.r_[y, np.ones(len(far), int)], weights)
    assert fitted.outcome_ == "separated"
    assert fitted.coef_[0, 0] == pytest.approx(plain.coef_[0, 0], rel=0.05)


def test_the_faint_ridge_does_not_hide_the_iteration_limit():
    X, y = wide_and_sparse()
    with pytest.warns(ConvergenceWarning):
        model = LogisticRegression(C=np.inf, max_iter=2).fit(sparse.csr_array(X), y)
    assert model.outcome_ == "iteration limit"


def test_many_classes_that_are_wholly_separated():
    X, y = many_coefficients(900, 5.0)
    X[:, -1] = X[:, 0]
    with pytest.warns(SeparationWarning), pytest.warns(UserWarning, match="209"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.outcome_ == "separated" and model.score(X, y) == 1
    assert not model.coef_[:, -1].any()


def test_many_classes_that_overlap_keep_no_trace_of_the_faint_ridge():
    X, y = many_coefficients(6000, 0.5)
    model = LogisticRegression(C=np.inf, tol=1e-15).fit(X, y)
    assert model.outcome_ == "converged" and largest_gradient(model, X, y) < 1e-4
