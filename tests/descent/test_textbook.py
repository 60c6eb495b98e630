"""At a numeric rate, the iterates are those of a plain NumPy loop."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from scipy import sparse
from scipy.special import expit, log_softmax, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from berkson import ConvergenceError, GradientDescentClassifier
from berkson.engine import vector_maths
from berkson.engine.solvers.descent import full_batch

pytestmark = pytest.mark.filterwarnings("ignore")


def textbook(**options):
    return GradientDescentClassifier(**{"standardize": False, "shuffle": False, "tol": 0} | options)


def plain_loop(X, y, W, b, rate, epochs, size=None, l1=0, l2=0, weights=None, intercept=True):
    """Yields the weights (K, columns), intercepts and cost after each epoch."""
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    binary = len(W) == 1
    wanted = y[:, None] if binary else np.eye(len(W))[y]
    for _ in range(epochs):
        for first in range(0, len(y), size or len(y)):
            rows = slice(first, first + (size or len(y)))
            z = X[rows] @ W.T + b
            error = ((expit(z) if binary else softmax(z, axis=1)) - wanted[rows]) * weights[
                rows, None
            ]
            W = W - rate * (error.T @ X[rows] / len(z) + l2 * W)
            W = np.sign(W) * np.maximum(np.abs(W) - rate * l1, 0)
            b = b - rate * error.mean(axis=0) * intercept
        z = X @ W.T + b
        logs = log_softmax(np.column_stack([0 * z, z]) if binary else z, axis=1)
        penalty = l1 * np.abs(W).sum() + l2 / 2 * np.sum(W**2)
        yield W, b, penalty - np.mean(weights * logs[np.arange(len(y)), y])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    size=st.sampled_from([None, 1, 7, 1000]),
    n_classes=st.sampled_from([2, 3]),
    storage=st.sampled_from([np.array, np.asfortranarray, sparse.csr_array, sparse.csc_matrix]),
    C=st.sampled_from([np.inf, 2.0, 0.2, 0.01, 0.007]),  # the last two make 1 - rate * l2 <= 0
    l1_ratio=st.sampled_from([0.0, 0.3, 1.0]),
    weighted=st.booleans(),
    intercept=st.booleans(),
)
def test_every_iterate(size, n_classes, storage, C, l1_ratio, weighted, intercept):
    random = np.random.default_rng(1)
    X = random.normal(size=(40, 6)) * (random.random((40, 6)) < 0.4)
    y, weights = random.integers(n_classes, size=40), random.random(40) * 3 if weighted else None
    W = random.random((1 if n_classes == 2 else 3, 6))
    b = random.random(len(W)) * intercept
    model = textbook(
        batch_size=size,
        learning_rate=0.4,
        max_iter=4,
        C=C,
        l1_ratio=l1_ratio,
        fit_intercept=intercept,
    ).fit(storage(X), y, W, b, weights)

    strength = 1 / (C * (weights.sum() if weighted else 40))
    l1, l2 = strength * l1_ratio, strength * (1 - l1_ratio)
    expected = zip(*plain_loop(X, y, W, b, 0.4, 4, size, l1, l2, weights, intercept), strict=True)
    history = model.history_
    for found, wanted in zip(
        (history.coef, history.intercept, history.cost), expected, strict=True
    ):
        np.testing.assert_allclose(found[1:], wanted, rtol=1e-11, atol=1e-13)


def test_a_large_batch_takes_the_same_steps_as_a_small_one(gaussian, monkeypatch):
    small = textbook(learning_rate=0.5, max_iter=50, C=0.1, l1_ratio=0.5).fit(*gaussian)
    monkeypatch.setattr(full_batch, "SMALL", 0)
    large = textbook(learning_rate=0.5, max_iter=50, C=0.1, l1_ratio=0.5).fit(*gaussian)
    np.testing.assert_allclose(large.history_.coef, small.history_.coef, rtol=1e-12)


@pytest.mark.parametrize("size", [None, 1])
def test_standardising_is_the_same_loop_on_scaled_columns(cancer, size):
    X, y = cancer[0][:, :4], cancer[1]
    model = textbook(batch_size=size, learning_rate=0.1, max_iter=3, standardize=True).fit(X, y)
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    *_, (W, b, _) = plain_loop(scaled, y, np.zeros((1, 4)), np.zeros(1), 0.1, 3, size)
    np.testing.assert_allclose(model.decision_function(X), scaled @ W[0] + b, atol=1e-11)


def test_tol_is_the_change_in_cost(cancer):
    X, y = cancer[0][:, [0, 27]], cancer[1]
    model = textbook(learning_rate=0.03, tol=2.5e-5).fit(X, y, [0.3, 0.8], 0.5)
    loop = plain_loop(X, y, np.array([[0.3, 0.8]]), np.array([0.5]), 0.03, 5000)
    changes = np.abs(np.diff([cost for _, _, cost in loop]))
    assert model.n_iter_ == 2 + np.argmax(changes <= 2.5e-5) > 1000
    assert model.outcome_ == "converged"


def test_tol_zero_runs_every_epoch_even_at_a_standstill(gaussian):
    assert textbook(learning_rate=2, max_iter=9000).fit(*gaussian).n_iter_ == 9000


def test_exercise_a_stops_short_and_its_history_is_bounded(cancer):
    X, _, y, _ = train_test_split(cancer[0][:, [0, 27]], cancer[1], test_size=0.05, random_state=0)
    start = np.random.default_rng(0).random(3)
    model = textbook(learning_rate=0.03, tol=1e-8, max_iter=10**6).fit(X, y, start[:2], start[2])
    assert 650_000 < model.n_iter_ < 700_000
    assert model.coef_[0, 1] / model.distance_from_optimum(X, y).coef[0, 1] == pytest.approx(
        0.8, abs=0.01
    )

    history = model.history_
    assert len(history) <= 4096
    assert [*history.epoch[:100], history.epoch[-1]] == [*range(100), model.n_iter_]
    # Late records are still consecutive points of the same loop.
    steps = history.epoch[-2] - history.epoch[-3]
    *_, (W, _, cost) = plain_loop(X, y, history.coef[-3], history.intercept[-3], 0.03, steps)
    np.testing.assert_allclose([*history.coef[-2, 0], history.cost[-2]], [*W[0], cost], rtol=1e-11)


def test_exercise_b(cancer):
    X, _, y, _ = train_test_split(*cancer, test_size=0.4, random_state=0)
    start = np.random.default_rng(0).random((1, 30))
    model = textbook(batch_size=1, learning_rate=0.2, max_iter=100, fit_intercept=False)
    with pytest.warns(ConvergenceWarning, match="diverged.*Lower the learning rate.*no finite"):
        model.fit(X, y, start)
    *_, (W, _, _) = plain_loop(X, y, start, np.zeros(1), 0.2, 100, size=1, intercept=False)
    np.testing.assert_allclose(model.coef_, W, rtol=1e-8)


@pytest.mark.parametrize("size", [None, 1])
def test_overflow_is_an_error_with_a_remedy(gaussian, size):
    model = textbook(batch_size=size, learning_rate=0.1, max_iter=500, C=1).fit(*gaussian)
    with pytest.raises(ConvergenceError, match=r"diverged.*Lower the learning rate"):
        model.set_params(learning_rate=1e4).fit(*gaussian)
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize(("size", "chunk"), [(1, 1), (1, 64), (10, 50), (None, 50)])
def test_partial_fit_over_chunks_is_one_epoch(gaussian, size, chunk):
    X, y = gaussian
    model = textbook(batch_size=size, learning_rate=0.1)
    for first in range(0, 500, chunk):
        model.partial_fit(X[first : first + chunk], y[first : first + chunk], classes=[0, 1])
    [(W, _, _)] = plain_loop(X, y, np.zeros((1, 3)), np.zeros(1), 0.1, 1, size or chunk)
    np.testing.assert_allclose(model.coef_, W, rtol=1e-11)


@pytest.mark.parametrize("size", [None, 1])
def test_partial_fit_on_the_same_rows_is_the_next_epoch(gaussian, size):
    options = {
        "batch_size": size,
        "learning_rate": 0.1,
        "C": 0.1,
        "shuffle": True,
        "random_state": 3,
    }
    whole = textbook(max_iter=3, **options).fit(*gaussian)
    parts = textbook(max_iter=1, **options).fit(*gaussian)
    parts.partial_fit(*gaussian).partial_fit(*gaussian)
    np.testing.assert_allclose(parts.history_.coef, whole.history_.coef, rtol=1e-11)


def test_the_vectorised_functions_are_accurate():
    exp, log1p = njit(lambda x: vector_maths.exp(x)), njit(lambda x: vector_maths.log1p(x))
    for x in -np.geomspace(1e-9, 40, 500):
        assert exp(x) == pytest.approx(np.exp(x), rel=1e-14, abs=0)
        assert log1p(np.exp(x)) == pytest.approx(np.log1p(np.exp(x)), rel=1e-15, abs=0)
    assert exp(-700.0) == pytest.approx(np.exp(-700), rel=1e-12, abs=0)
    assert exp(-1e300) == 0
