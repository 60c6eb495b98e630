"""Inputs on which other tools go wrong, with the right values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from optimality import coefficients, objective, simulate
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

from berkson import LogisticRegression, SeparationWarning

pytestmark = pytest.mark.filterwarnings("error")

LN3, LN9 = np.log(3), np.log(9)
TABLE_X = np.repeat([0.0, 0, 1, 1], [30, 10, 10, 30])[:, None]
TABLE_Y = np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
_rng = np.random.default_rng(0)
X = _rng.normal(size=(500, 3))
Y = (_rng.random(500) < expit(X @ [1, -1, 0.5] - 0.5)).astype(int)
BEST = np.array([-0.230322, 0.989408, -0.942147, 0.417758])

STORAGES = [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix, pd.DataFrame]


@pytest.fixture(params=[*STORAGES, pl.DataFrame, "large"])
def fit(request):
    """The coefficients, intercept first, through each way of holding X."""

    def fitted(X, y, weights=None, C=np.inf, **options):
        if request.param == "large":  # many copies of each row, sharing its weight
            copies = 1 + 600_000 // X.size
            weights = np.tile((np.ones(len(y)) if weights is None else weights) / copies, copies)
            X, y, options = np.tile(X, (copies, 1)), np.tile(y, copies), options | {"tol": 1e-15}
        else:
            X = request.param(X)
        return coefficients(LogisticRegression(C=C, **options).fit(X, y, weights))[0]

    return fitted


def digits(expected):
    return pytest.approx(expected, abs=6e-7)


def test_raw_breast_cancer(fit):
    X, y = load_breast_cancer(return_X_y=True)
    assert objective(fit(X, y, C=1)[None], X, y, l2=1) == digits(53.794611)


def test_units_do_not_matter(fit):
    assert fit(X * [1e-4, 1, 1e4], Y) * [1, 1e-4, 1, 1e4] == digits(BEST)


@pytest.mark.parametrize("origin", [0, 2020, 1.7e9])
def test_years_and_timestamps(fit, origin):
    assert fit(TABLE_X + origin, TABLE_Y) == pytest.approx([-LN3 - origin * LN9, LN9], rel=1e-7)


def test_rare_events(fit):
    x, weights = np.array([[0.0], [0], [1], [1]]), np.array([1e6, 10, 1e6, 40])
    assert fit(x, np.array([0, 1, 0, 1]), weights) == digits([-11.512925, np.log(4)])


def test_ridge_leaves_the_intercept_alone(fit):
    assert fit(TABLE_X, TABLE_Y, C=1) == digits([-0.876805, 1.753610])
    assert fit(X[:100], np.arange(100) < 90, C=1e-9)[0] == digits(LN9)
    assert fit(X + 3, Y, C=1) == digits([-1.597819, 0.968854, -0.922370, 0.409267])


def test_heavy_weights(fit):
    weights = np.where(np.arange(500) < 5, 200.0, 1.0)
    assert fit(X, Y, weights, C=1) == digits([-0.291632, 1.885765, -0.025704, 0.448700])


def test_lasso(fit):
    assert fit(X + 3, Y, C=0.1, l1_ratio=1)[1:] == digits([0.789852, -0.744664, 0.281263])
    assert fit(TABLE_X, TABLE_Y, C=0.25, l1_ratio=1) == digits([-0.619039, 1.238078])
    assert fit(TABLE_X, TABLE_Y, C=0.1, l1_ratio=1)[1] == 0


def test_repeated_and_constant_columns_get_zero(fit):
    with pytest.warns(UserWarning, match="aliased"):
        assert fit(np.hstack([TABLE_X, 1 - TABLE_X]), TABLE_Y) == digits([-LN3, LN9, 0])
    padded = np.column_stack([X, np.full(500, 3.0), np.zeros(500)])
    with pytest.warns(UserWarning, match="aliased"):
        assert fit(padded, Y) == digits([*BEST, 0, 0])
    assert fit(padded, Y, C=1) == digits([*fit(X, Y, C=1), 0, 0])


@pytest.mark.parametrize("labels", [[False, True], [1, 2], ["no", "yes"], [0.0, 1.0]])
def test_the_later_label_is_the_event(fit, labels):
    assert fit(TABLE_X, np.array(labels)[TABLE_Y])[1] == digits(LN9)


def test_an_offset():
    model = LogisticRegression(C=np.inf).fit(TABLE_X, TABLE_Y, offset=TABLE_X[:, 0])
    assert model.coef_[0, 0] == digits(1.197225)
    assert model.predict_proba([[1.0]], offset=[1.0])[0, 1] == digits(0.75)


def test_log_probabilities_far_out():
    model = LogisticRegression(C=np.inf).fit(TABLE_X, TABLE_Y)
    logs = model.predict_log_proba([[30.0], [-500.0]])
    assert [logs[0, 0], logs[1, 1]] == pytest.approx([LN3 - 30 * LN9, -LN3 - 500 * LN9], rel=1e-9)


def test_a_million_sparse_columns():
    X, y = simulate(2000, 1_000_000, density=2e-5)
    model = LogisticRegression().fit(X, y)
    residuals = y - model.predict_proba(X)[:, 1]
    np.testing.assert_allclose(model.coef_[0], X.T @ residuals, atol=1e-4)


def test_a_factor_with_5000_levels():
    rng = np.random.default_rng(0)
    levels = rng.integers(5000, size=200_000)
    y = rng.random(200_000) < expit(rng.normal(size=5000))[levels]
    X = sparse.csr_array((np.ones(200_000), levels, np.arange(200_001)))
    model = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_[0], X.T @ (y - model.predict_proba(X)[:, 1]), atol=5e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: load_breast_cancer(return_X_y=True),
        lambda: (np.repeat([[0.0], [1]], [20, 5], axis=0), np.repeat([0, 1], [10, 15])),
        lambda: (np.arange(30.0)[:, None], np.repeat([0, 1, 2], 10)),
        lambda: simulate(20, 50),
        lambda: simulate(3000, 5000, density=0.002),
    ],
)
def test_separation_is_named(make):
    X, y = make()
    with pytest.warns(SeparationWarning, match="separated"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert model.outcome_ == "separated"
    assert np.isfinite(model.predict_log_proba(X)).all()
