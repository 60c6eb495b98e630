"""Sparse matrices whose columns are mostly empty, as hashing makes them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optimality import coefficients, simulate, violation
from scipy import sparse

from berkson import GradientDescentClassifier, LogisticRegression

WIDTH = 5000
PLACES = np.sort(np.random.default_rng(0).choice(WIDTH, 400, replace=False))


def hashed(classes):
    X, y = simulate(1000, len(PLACES), classes, density=0.02, signal=3)
    return X, sparse.csr_array((X.data, PLACES[X.indices], X.indptr), (len(y), WIDTH)), y


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("lower", [None, np.where(np.arange(WIDTH) % 7, -0.5, 0.1)])
def test_the_exact_fit_is_optimal_in_every_column(classes, lower):
    _, X, y = hashed(classes)
    factors = 1 + np.arange(WIDTH) % 3
    model = LogisticRegression(penalty_factor=factors, lower=lower, warm_start=True).fit(X, y)
    bounds = None if lower is None else (lower, np.inf)
    assert violation(coefficients(model), X, y, l2=factors, bounds=bounds) < 1e-4
    assert model.fit(X, y).n_iter_[0] <= 1


@pytest.mark.parametrize("rate", ["auto", 0.1])
def test_a_stream_learns_what_it_would_without_them(rate):
    plain, wide, y = hashed(3)
    options = {"batch_size": 1, "learning_rate": rate, "C": 1, "random_state": 0}
    models = GradientDescentClassifier(**options), GradientDescentClassifier(**options)
    for rows in (slice(500), slice(500, None)):
        for model, X in zip(models, (plain, wide), strict=True):
            model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    expected = np.zeros((3, WIDTH))
    expected[:, PLACES] = models[0].coef_
    assert_allclose(models[1].coef_, expected, atol=1e-10)
    assert_allclose(models[1].history_.coef[-1], expected, atol=1e-10)


def test_an_empty_column_that_starts_away_from_zero_still_decays():
    _, X, y = hashed(2)
    start = np.zeros(WIDTH)
    start[empty := np.setdiff1d(np.arange(WIDTH), PLACES)[0]] = 1.0
    model = GradientDescentClassifier(learning_rate=1, C=0.01, standardize=False, max_iter=3, tol=0)
    assert model.fit(X, y, coef_init=start).coef_[0, empty] == pytest.approx(0.9**3)
