"""With the rate left at "auto", every kind of descent finds the optimum of raw columns."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import check_estimator

from berkson import GradientDescentClassifier, InputError, SeparationWarning
from berkson.engine.solvers.descent import history, run

pytestmark = pytest.mark.filterwarnings("error")
SIZES = [None, 1, 32]


def exact(X, y, C=np.inf, **options):
    return LogisticRegression(C=C, solver="newton-cholesky", tol=1e-13, **options).fit(X, y)


def terms(model):
    return np.column_stack([model.intercept_, model.coef_]).ravel()


def descend(size, **options):
    return GradientDescentClassifier(batch_size=size, random_state=0, **options)


@pytest.mark.parametrize("batch_size", [None, 1, 8])
def test_scikit_learns_checks(batch_size):
    with warnings.catch_warnings(action="ignore"):  # most of its data sets are separated
        check_estimator(GradientDescentClassifier(batch_size))


def test_a_tally_takes_the_route_of_its_rows(cancer):
    X, y = cancer[0][:60], cancer[1][:60]
    copies = np.arange(60) % 4
    model = GradientDescentClassifier(batch_size=1, max_iter=3, tol=0, C=1, random_state=0)
    tallied = terms(model.fit(X[::-1], y[::-1], sample_weight=copies[::-1]))
    np.testing.assert_array_equal(tallied, terms(model.fit(X.repeat(copies, 0), y.repeat(copies))))


def test_exercise_a(cancer):
    X, _, y, _ = train_test_split(cancer[0][:, [0, 27]], cancer[1], test_size=0.05, random_state=0)
    model = GradientDescentClassifier().fit(X, y)
    assert model.n_iter_ < 100
    np.testing.assert_allclose(terms(model), terms(exact(X, y)), rtol=0, atol=1e-6)
    assert np.diff(model.history_.cost).max() < 1e-14


@pytest.mark.parametrize("intercept", [True, False])
def test_exercise_b(cancer, intercept):
    accuracies = []
    for seed in range(20):
        X, X_test, y, y_test = train_test_split(*cancer, test_size=0.4, random_state=seed)
        with pytest.warns(SeparationWarning, match="no finite optimum"):
            model = descend(1, fit_intercept=intercept).fit(X, y)
        assert (model.n_iter_, model.outcome_) == (100, "separated")
        accuracies.append(model.score(X_test, y_test))
    assert np.mean(accuracies) >= 0.96
    assert model.distance_from_optimum(X, y).coef is None


def test_large_separated_data_are_noticed_after_a_modest_number_of_epochs(cancer, monkeypatch):
    monkeypatch.setattr(run, "QUICK_TO_SOLVE", 0)
    with pytest.warns(SeparationWarning):
        assert GradientDescentClassifier().fit(*cancer).n_iter_ == 100


def test_a_long_run_on_separated_data_stays_finite():
    with pytest.warns(SeparationWarning):
        model = GradientDescentClassifier(max_iter=1500, tol=0).fit([[0], [1], [2]], [0, 1, 1])
    assert model.n_iter_ == 1500
    assert np.isfinite(terms(model)).all()


@pytest.mark.parametrize("size", SIZES)
def test_thirty_raw_columns_with_a_penalty(cancer, size):
    assert descend(size, C=1).fit(*cancer).cost_ * 569 == pytest.approx(53.794611, rel=1e-6)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_units_and_origins_do_not_matter(gaussian, size, storage):
    X, y = gaussian
    model = descend(size, tol=1e-9).fit(storage(X * [1e-4, 1, 1e4] + [0, 2020, 1.7e9]), y)
    slopes = model.coef_[0] * [1e-4, 1, 1e4]
    np.testing.assert_allclose(slopes, [0.989408, -0.942147, 0.417758], atol=1e-6)


@pytest.mark.parametrize("size", SIZES)
def test_weights(gaussian, size):
    weights = np.where(np.arange(500) < 5, 200, 1)
    model = descend(size, C=1, tol=1e-8).fit(*gaussian, sample_weight=weights)
    np.testing.assert_allclose(terms(model), [-0.291632, 1.885765, -0.025704, 0.4487], atol=1e-6)


@pytest.mark.parametrize("size", SIZES)
def test_constant_and_repeated_columns(gaussian, size):
    X, y = gaussian
    wide = np.column_stack([X, np.full(500, 0.1), np.zeros(500), X[:, 0]])
    model = descend(size, tol=1e-9).fit(wide, y)
    assert not model.coef_[0, 3:5].any()
    assert model.distance_from_optimum(wide, y).coef_error < 1e-7


@pytest.mark.parametrize("size", SIZES)
def test_three_classes(size):
    X, y = load_wine(return_X_y=True)
    model = descend(size, C=1, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(model.coef_, exact(X, y, C=1).coef_, atol=1e-5)
    assert model.distance_from_optimum(X, y).coef_error < 1e-4


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("dense", [True, False])
def test_l1_meets_the_optimality_conditions_with_exact_zeros(size, l1_ratio, dense):
    random = np.random.default_rng(0)
    X = sparse.random_array((1000, 150), density=0.05, rng=random).toarray()
    X[:, 0], X[:, 1] = random.normal(2020, 5, 1000), 0
    y = random.random(1000) < expit((X[:, 0] - 2020) / 5 + X[:, 2:8].sum(axis=1) * 4 - 1)
    model = descend(size, C=0.5, l1_ratio=l1_ratio, tol=1e-8)
    model.fit(X if dense else sparse.csr_array(X), y, coef_init=np.arange(150) == 1)

    slopes, residuals = model.coef_[0], model.predict_proba(X)[:, 1] - y
    gradient = 0.5 * residuals @ (X - X.mean(axis=0)) + (1 - l1_ratio) * slopes
    used = slopes != 0
    assert 5 < used.sum() < 100
    np.testing.assert_allclose(gradient[used], -l1_ratio * np.sign(slopes[used]), atol=1e-4)
    assert np.abs(gradient[~used]).max() <= l1_ratio


def test_rows_sorted_by_class_and_not_shuffled(gaussian):
    order = np.argsort(gaussian[1])
    model = descend(1, shuffle=False).fit(gaussian[0][order], gaussian[1][order])
    np.testing.assert_allclose(terms(model), terms(exact(*gaussian)), atol=1e-4)


def test_the_seed_fixes_the_order(gaussian):
    first, again, other = (
        GradientDescentClassifier(1, max_iter=1, tol=0, random_state=seed).fit(*gaussian).coef_
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("size", SIZES)
def test_a_stream_of_raw_chunks_approaches_the_optimum(cancer, size):
    X, y = cancer[0][:, [0, 27]], cancer[1]
    model = descend(size)
    for rows in np.random.default_rng(0).choice(569, (400, 50)):
        model.partial_fit(X[rows], y[rows], classes=[0, 1])
    assert model.distance_from_optimum(X, y).cost_gap < 0.003


def test_distance_is_measured_against_the_true_optimum(gaussian):
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 epochs.*max_iter"):
        model = GradientDescentClassifier(max_iter=2).fit(*gaussian)
    distance, best = model.distance_from_optimum(*gaussian), exact(*gaussian)
    least = -best.predict_log_proba(gaussian[0])[np.arange(500), gaussian[1]].mean()
    assert distance.cost_gap == pytest.approx(model.cost_ - least)
    assert distance.coef_error == pytest.approx(np.abs(terms(model) - terms(best)).max())


def test_a_pickled_model_holds_no_rows(gaussian):
    X, y = gaussian
    few, many = (
        descend(1, max_iter=2, tol=0).fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 50)
    )
    assert abs(len(pickle.dumps(many)) - len(pickle.dumps(few))) < 50


def test_the_history_of_a_wide_model_keeps_few_records(monkeypatch):
    monkeypatch.setattr(history, "MOST_NUMBERS", 10)
    records = history.History()
    for epoch in range(3001):
        records.extend(np.array([epoch]), np.full((1, 1, 5), epoch))
        assert len(records) <= 8
    assert records.epoch[[0, -1]].tolist() == [0, 3000]
    assert records.epoch.tolist() == records.cost.tolist() == records.coef[:, 0, 0].tolist()


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"learning_rate": np.inf}, {"learning_rate": "optimal"}, {"max_iter": 0}],
)
def test_a_bad_setting_is_named(gaussian, options):
    with pytest.raises(InputError, match=next(iter(options))):
        GradientDescentClassifier(**options).fit(*gaussian)


def test_bad_input_is_named(gaussian):
    X, y = gaussian
    with pytest.raises(InputError, match=r"coef_init has shape \(2,\).*\(1, 3\)"):
        descend(1).fit(X, y, coef_init=[1, 2])
    with pytest.raises(InputError, match="needs fit_intercept"):
        descend(1, fit_intercept=False).fit(X, y, intercept_init=1)
    with pytest.raises(InputError, match="classes must be passed"):
        descend(1).partial_fit(X, y)
    with pytest.raises(InputError, match="NaN in column 2, row 7"):
        descend(1).fit(np.where(np.arange(1500).reshape(500, 3) == 23, np.nan, X), y)


def test_a_word_that_one_class_never_uses_proves_separation():
    random = np.random.default_rng(0)
    X, y = sparse.random_array((400, 5000), density=0.002, rng=random), random.random(400) < 0.5
    with pytest.warns(SeparationWarning):
        model = descend(1).fit(X, y)
    assert model.distance_from_optimum(X, y).coef is None


def test_a_flat_valley_is_not_taken_for_the_optimum():
    random = np.random.default_rng(0)
    start, length = random.uniform(0, 1e7, 2000), random.exponential(3, 2000)
    y = random.logistic(size=2000) < 0.4 * length - 1.2
    model = GradientDescentClassifier(batch_size=32, random_state=0)
    with pytest.warns(ConvergenceWarning, match="nearly equal"):
        assert model.fit(np.c_[start, start + length], y).outcome_ == "stalled"
    assert model.fit(np.c_[start, length], y).outcome_ == "converged"
