"""logistic_path against closed forms and the optimality conditions."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import violation
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning

from berkson import InputError, LogisticRegression, SeparationWarning, logistic_path

T_X = np.repeat([0.0, 0, 1, 1], [30, 10, 10, 30])[:, None]
T_Y = np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
_random = np.random.default_rng(0)
G_X = _random.normal(size=(500, 3))
G_Y = (_random.random(500) < expit(G_X @ [1, -1, 0.5] - 0.5)).astype(int)
STORES = [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix, pd.DataFrame]


def worst_violation(path, X, y, l1_ratio, spread, weights, factors, **others):
    sizes = path.lambdas[:, None] * weights.sum() * factors / factors.mean()
    return max(
        violation(
            np.column_stack([np.atleast_1d(intercept), np.atleast_2d(coef)]),
            X,
            y,
            size * l1_ratio * spread,
            size * (1 - l1_ratio) * spread**2,
            weights,
            **others,
        )
        for size, coef, intercept in zip(sizes, path.coef, path.intercept, strict=True)
    )


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10_000),
    shape=st.sampled_from([(40, 1), (60, 5), (30, 80), (200, 20)]),
    n_classes=st.integers(2, 4),
    l1_ratio=st.sampled_from([0.0, 0.05, 0.5, 1.0]),
    standardize=st.booleans(),
    bounded=st.booleans(),
    store=st.sampled_from(STORES),
)
def test_optimality_conditions(seed, shape, n_classes, l1_ratio, standardize, bounded, store):
    random = np.random.default_rng(seed)
    n, p = shape
    X = random.normal(1, 1, shape) * (random.random(shape) < 0.6) * random.uniform(0.2, 5, p)
    X[:, -1] = X[:, 0]  # a repeated column: the lasso's optimum is then not unique
    y = (
        X[:, :3] @ random.normal(0, 0.2, (min(p, 3), n_classes))
        + random.gumbel(size=(n, n_classes))
    ).argmax(1)
    y[: 2 * n_classes] = np.arange(2 * n_classes) % n_classes
    weights = np.append(np.ones(2 * n_classes), random.integers(0, 4, n - 2 * n_classes))
    factors = random.uniform(0.2, 3, p)
    factors[1:2] *= n_classes > 2 or seed % 2
    lower = random.choice([-np.inf, -0.1, 0.0] if bounded else [-np.inf], p)
    upper = random.choice([np.inf, 0.1, 0.0] if bounded else [np.inf], p)
    offset = random.normal(size=n) if n_classes == 2 else None

    path = logistic_path(
        store(X),
        y,
        None,
        l1_ratio,
        standardize,
        n_lambdas=6,
        sample_weight=weights,
        penalty_factor=factors,
        lower=lower,
        upper=upper,
        offset=offset,
    )
    spread = np.sqrt(np.cov(X.T, aweights=weights, bias=True).reshape(p, p).diagonal())
    spread = spread if standardize else 1.0
    others = {"bounds": (lower, upper), "offset": 0.0 if offset is None else offset}
    assert worst_violation(path, X, y, l1_ratio, spread, weights, factors, **others) < 1e-6


@pytest.mark.parametrize("n_classes", [2, 3])
def test_wide_sparse_data_stay_sparse(n_classes):
    random = np.random.default_rng(1)
    n, p = 2000, 200_000
    columns = (p * random.random(20 * n) ** 4).astype(int)
    X = sparse.csr_array((random.random(20 * n), (np.arange(n).repeat(20), columns)), (n, p))
    y = (X @ random.normal(size=(p, n_classes))).argmax(axis=1)
    logistic_path(X, y, n_lambdas=2, lambda_min_ratio=0.9)  # loads compiled code
    tracemalloc.start()
    path = logistic_path(X, y, n_lambdas=4, lambda_min_ratio=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * p / 20
    spread = np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2)
    assert worst_violation(path, X, y, 1.0, spread, np.ones(n), np.ones(p)) < 1e-6
    assert path.n_nonzero[0] == 0 < path.n_nonzero[-1]


@pytest.mark.parametrize("store", STORES)
def test_shifted_columns(store):
    slopes = [0.789852, -0.744664, 0.281263]
    path = logistic_path(store(G_X + 3), G_Y, [0.02], standardize=False)
    assert path.coef[0] == pytest.approx(slopes, abs=1e-6)
    fit = LogisticRegression(C=1 / (0.02 * 500), l1_ratio=1).fit(store(G_X + 3), G_Y)
    assert fit.coef_[0] == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("shift", [0, 2020, 1.7e9])
def test_two_by_two_table(shift):
    path = logistic_path(T_X + shift, T_Y, [0.05, 0.125, 0.3, 0], standardize=False)
    assert path.coef[:, 0] == pytest.approx([1.238078, 0, 0, np.log(9)], abs=1e-6)
    assert path.n_nonzero.tolist() == [1, 0, 0, 1]
    assert path.intercept[0] + shift * path.coef[0, 0] == pytest.approx(-0.619039, abs=1e-6)


def test_a_tiny_lambda_alone_and_at_the_end_of_a_path():
    alone = logistic_path(G_X, G_Y, [1e-7])
    path = logistic_path(G_X, G_Y, np.geomspace(1, 1e-7, 50))
    np.testing.assert_allclose(alone.coef[0], path.coef[-1], rtol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_standardising_makes_units_irrelevant(l1_ratio):
    units = np.array([1e-4, 1, 1e4])
    plain, scaled = (logistic_path(X, G_Y, l1_ratio=l1_ratio) for X in (G_X, G_X * units + 7))
    assert plain.coef.shape == (100, 3) and plain.intercept.shape == (100,)
    np.testing.assert_allclose(scaled.lambdas, plain.lambdas, rtol=1e-8)
    np.testing.assert_allclose(scaled.coef * units, plain.coef, atol=1e-7)
    # The grid runs from next to no model to next to no penalty.
    assert np.abs(plain.coef[0]).max() < 0.03
    assert plain.coef[-1] == pytest.approx([0.989408, -0.942147, 0.417758], abs=1e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_constant_columns_get_zero(l1_ratio):
    X = np.column_stack([G_X, np.full(500, 3.0), np.zeros(500)])
    padded, plain = (logistic_path(x, G_Y, [0.01], l1_ratio) for x in (X, G_X))
    assert padded.coef[0, 3:].tolist() == [0, 0]
    np.testing.assert_allclose(padded.coef[:, :3], plain.coef, rtol=1e-7)
    assert not logistic_path(X[:, 3:], G_Y, l1_ratio=l1_ratio, n_lambdas=3).coef.any()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_without_an_intercept(l1_ratio):
    path = logistic_path(G_X + 1, G_Y, None, l1_ratio, False, n_lambdas=4, fit_intercept=False)
    assert not path.intercept.any() and path.n_nonzero[0] == 3 * (1 - l1_ratio)
    plain = np.ones(500), np.ones(3)
    assert worst_violation(path, G_X + 1, G_Y, l1_ratio, 1.0, *plain, intercept=False) < 1e-6


def test_a_classifier_from_the_path():
    X, y = pd.DataFrame(G_X, columns=list("abc")), np.array(["x", "y", "z"])[G_Y + (G_X[:, 2] > 1)]
    path = logistic_path(X, y, n_lambdas=5)
    assert path.coef.shape == (5, 3, 3) and path.intercept.shape == (5, 3)
    expected = softmax(G_X @ path.coef[2].T + path.intercept[2], axis=1)
    np.testing.assert_allclose(path.classifier(2).predict_proba(X), expected)
    assert path.loss[2] == pytest.approx(-np.log(expected[y[:, None] == path.classes]).mean())


def test_unfinished_fits_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        path = logistic_path(G_X, G_Y, [1e-3], max_iter=1)
    assert path.outcomes == ("iteration limit",)
    with pytest.warns(SeparationWarning):
        logistic_path(G_X, G_X[:, 0] > 0, [0.1], penalty_factor=[0, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lambdas": [0.1, -1]}, "lambdas"),
        ({"lambdas": []}, "lambdas"),
        ({"lambdas": [np.nan]}, "lambdas"),
        ({"lambdas": [np.inf]}, "lambdas"),
        ({"l1_ratio": 1.5}, "'l1_ratio' parameter of logistic_path"),
        ({"penalty_factor": [1, 1]}, "3 numbers"),
        ({"penalty_factor": [1, -1, 1]}, "column 1"),
        ({"lower": [0, 0, 2], "upper": 1}, "column 2"),
        ({"upper": np.nan}, "upper=nan"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        logistic_path(G_X, G_Y, **arguments)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("lambdas", [None, [0.1]])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_missing_value_is_located(l1_ratio, lambdas, value):
    X = pd.DataFrame(G_X, columns=list("abc"))
    X.loc[17, "b"] = value
    with pytest.raises(InputError, match="column 'b', row 17"):
        logistic_path(X, G_Y, lambdas, l1_ratio)
