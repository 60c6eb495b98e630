"""Cells of extreme size are fitted exactly, or named."""

import numpy as np
import pandas as pd
import pytest
from optimality import coefficients, objective, simulate
from scipy import sparse
from sklearn.datasets import load_digits

from berkson import (
    InputError,
    LogisticRegression,
    LogisticRegressionCV,
    SeparationWarning,
    logistic_path,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore:These unpenalised columns are aliased")

SHAPES = {
    "small": (300, 4, 2, 1.0),
    "three classes": (300, 4, 3, 1.0),
    "sampled Hessian": (6000, 100, 2, 1.0),
    "class blocks": (1000, 60, 8, 1.0),
    "sparse": (2000, 5000, 2, 0.003),
}
SENTINELS = [
    (shape, value)
    for shape, (_, _, classes, _) in SHAPES.items()
    for value in ([1e10, 1e20, 9.97e36] if classes == 2 else [1e10, 9.9e10])
]


@pytest.mark.parametrize(("shape", "value"), SENTINELS)
def test_a_sentinel_that_the_trend_predicts_changes_nothing(shape, value):
    rows, columns, classes, density = SHAPES[shape]
    X, y = simulate(rows, columns, classes, density=density)
    trend = np.random.default_rng(1).normal(size=(rows, 1)) + y[:, None]
    X = sparse.hstack([sparse.csr_array(trend), sparse.csr_array(X)], format="csr")
    with_sentinel = sparse.vstack([X, value * sparse.eye_array(1, columns + 1)], format="csr")
    if density == 1:
        X, with_sentinel = X.toarray(), with_sentinel.toarray()
    plain = LogisticRegression().fit(X, y)
    fitted = LogisticRegression().fit(with_sentinel, np.append(y, classes - 1))
    reached, best = (objective(coefficients(model), X, y, l2=1.0) for model in (fitted, plain))
    assert reached == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("tol", [1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize("value", [1e5, 1e9])
@pytest.mark.parametrize("shape", [(100_000, 20, 2), (30_000, 20, 4), (20_000, 100, 4)])
def test_sentinels_do_not_end_a_fit_short_of_its_tolerance(shape, value, tol):
    X, y = simulate(*shape)
    X[:, 0] = np.random.default_rng(1).normal(size=len(y)) + y
    far = np.isin(np.arange(len(y)), np.flatnonzero(y == y.max())[:15])
    X[far, 0] = value
    plain = LogisticRegression(C=0.01).fit(X[~far], y[~far])
    fitted = LogisticRegression(C=0.01, tol=tol).fit(X, y)
    reached, best = (objective(coefficients(model), X, y, l2=100) for model in (fitted, plain))
    assert reached == pytest.approx(best, rel=2 * tol)


def test_without_sentinels_a_loose_tolerance_saves_steps():
    X, y = simulate(20_000, 150, 4, signal=5)
    loose, exact = (LogisticRegression(tol=tol).fit(X, y) for tol in (1e-4, 1e-9))
    assert loose.n_iter_[0] < exact.n_iter_[0]
    reached, best = (objective(coefficients(model), X, y, l2=1.0) for model in (loose, exact))
    assert reached == pytest.approx(best, rel=2e-4)


@pytest.mark.parametrize("held", [np.array, np.asfortranarray, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize(
    "fit", [LogisticRegression().fit, LogisticRegressionCV().fit, logistic_path]
)
def test_with_more_classes_a_vast_sentinel_is_named(held, fit):
    X, y = simulate(300, 4, 4)
    X[[7, 90], 2] = -1e20
    with pytest.raises(InputError, match=r"-1e\+20 in column 2, row 7 .* too far"):
        fit(held(X), y)


def test_neither_timestamps_nor_rows_without_weight_hold_sentinels():
    X, y = simulate(300, 4, 4)
    X[:, 0] = np.where(np.arange(300) % 3, -1, 1.7e12 + 1e9 * X[:, 0])
    plain = LogisticRegression().fit(X[1:], y[1:])
    X[0, 2] = 1e14
    masked = LogisticRegression().fit(X, y, sample_weight=np.arange(300) > 0)
    np.testing.assert_allclose(masked.predict_proba(X[1:]), plain.predict_proba(X[1:]), atol=1e-6)


@pytest.mark.parametrize("value", [1e20, 1e100])
def test_without_a_penalty_too(value):
    X, y = simulate(300, 4, signal=3)
    plain = LogisticRegression(C=np.inf).fit(X, y)
    row = value * np.eye(1, 4)
    fitted = LogisticRegression(C=np.inf).fit(np.r_[X, row], np.r_[y, plain.predict(row)])
    np.testing.assert_allclose(coefficients(fitted), coefficients(plain), rtol=1e-6)


def test_a_cell_whose_square_overflows_is_named():
    X, y = simulate(100, 4)
    X[7, 2] = 1e200
    with pytest.raises(InputError, match=r"1e\+200, which is too large.* column 2, row 7"):
        LogisticRegression().fit(X, y)


def test_a_column_whose_squares_underflow_is_named_and_one_of_zeros_is_not():
    X, y = simulate(100, 4)
    with pytest.raises(InputError, match=r"column 2 .* too small"):
        LogisticRegression(C=np.inf).fit(X * [1, 0, 1e-200, 1], y)
    assert LogisticRegression(C=np.inf).fit(X * [1, 0, 1, 1], y).coef_[0, 1] == 0


def test_ten_separable_classes_are_called_separated():
    with pytest.warns(SeparationWarning):
        LogisticRegression(C=np.inf).fit(*load_digits(return_X_y=True))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("shape", [(100, 4, 2), (3000, 60, 2), (40_000, 12, 3)])
def test_separation_by_rows_that_are_far_out(shape, seed):
    rng, (X, y) = np.random.default_rng(seed), simulate(*shape, seed)
    rows = rng.choice(np.flatnonzero(y == 1), 1 + seed % 4 * 6)
    X[:, 1] = X[:, 0] * (seed % 3 == 0)
    X[rows, 1] += 10 ** rng.uniform(0, 5, len(rows))
    X[rows, 2] = [-1000, 30][seed % 2]
    with pytest.warns(SeparationWarning):
        LogisticRegression(C=np.inf, max_iter=200).fit(X, y)


@pytest.mark.parametrize("weight", [1e-60, 1e60])
def test_the_unit_of_the_weights_does_not_matter_to_a_sparse_lasso(weight):
    X, y = simulate(600, 3000, density=0.005, signal=4)
    plain = LogisticRegression(l1_ratio=1).fit(X, y)
    scaled = LogisticRegression(C=1 / weight, l1_ratio=1).fit(X, y, np.full(600, weight))
    reached, best = (objective(coefficients(model), X, y, l1=1.0) for model in (scaled, plain))
    assert reached == pytest.approx(best, rel=1e-8)


def test_a_sentinel_on_a_device_is_named():
    xp, (X, y) = pytest.importorskip("array_api_strict"), simulate(300, 4, 4)
    X[[7, 90], 2] = -1e20
    with pytest.raises(InputError, match=r"-1e\+20 in column 2, row 7 .* too far"):
        LogisticRegression().fit(xp.asarray(X), y)


@pytest.mark.parametrize("unit", [1e-100, 1e-45, 1e-25, 1e40])
@pytest.mark.parametrize("l1", [0, 1])
def test_the_unit_of_sparse_values_does_not_matter(l1, unit):
    X, y = simulate(2000, 4500, density=0.003, signal=4)
    plain = LogisticRegression(l1_ratio=l1).fit(X, y)
    scaled = LogisticRegression(C=unit ** (l1 - 2), l1_ratio=l1).fit(X * unit, y)
    scaled.coef_ *= unit
    reached, best = (objective(coefficients(model), X, y, l1, 1 - l1) for model in (scaled, plain))
    assert reached == pytest.approx(best, rel=2e-9)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_path_gets_past_a_sentinel_in_an_unpenalised_column(l1_ratio):
    X, y = simulate(300, 4, signal=3)
    settings = {"l1_ratio": l1_ratio, "penalty_factor": [0, 1, 1, 1], "standardize": False}
    plain = logistic_path(X, y, np.array([0.1, 0.01]) * 301 / 300, **settings)
    row, label = 1e20 * np.eye(1, 4), plain.coef[-1].ravel()[0] > 0
    fitted = logistic_path(np.r_[X, row], np.append(y, label), [0.1, 0.01], **settings)
    np.testing.assert_allclose(fitted.coef, plain.coef, atol=1e-6)
