"""LogisticRegressionCV against scikit-learn's, and on the inputs that trouble it."""

import pickle

import numpy as np
import pytest
import sklearn
from optimality import coefficients, violation
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.metrics import accuracy_score, log_loss, make_scorer
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator

from berkson import InputError, LogisticRegression, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("ignore:Cross-validation did best at the edge")

CS = [0.3, 0.003, 30, 0.03]


def simulate(n=200, p=5, intercept=-0.5, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p))
    return X, (random.random(n) < expit(X[:, :3] @ [1, -1, 0.5] + intercept)).astype(int)


def test_scikit_learn_accepts_it():
    check_estimator(LogisticRegressionCV())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False},
        {"refit": False},
        {"class_weight": "balanced"},
        {"scoring": "roc_auc_ovr"},
        {"scoring": "d2_log_loss_score"},
        {"cv": ShuffleSplit(3, train_size=0.4, test_size=0.2, random_state=0)},
        {"l1_ratios": [0.2, 0.9], "solver": "saga", "Cs": [0.3, 0.1], "cv": 2},
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_same_as_scikit_learn(options, n_classes):
    X, y = simulate()
    y = np.array(["a", "b", "c"])[y + (n_classes == 3) * (X[:, 3] > 0.5)]
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    options = {
        "Cs": CS,
        "l1_ratios": [0],
        "scoring": "neg_log_loss",
        "solver": "newton-cg",
    } | options
    ours = LogisticRegressionCV(**options).fit(X, y, weights)
    theirs = linear_model.LogisticRegressionCV(
        **options, tol=1e-10, max_iter=10_000, use_legacy_attributes=False, random_state=0
    ).fit(X, y, weights)
    for name in (
        "Cs_",
        "l1_ratios_",
        "C_",
        "l1_ratio_",
        "scores_",
        "coefs_paths_",
        "coef_",
        "intercept_",
    ):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), atol=1e-6, err_msg=name
        )
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-6)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_folds_that_share_X_equal_fits_to_copies(store, l1_ratio):
    X, y = simulate(20_000, 30)
    splits = list(ShuffleSplit(2, test_size=0.3, random_state=0).split(X))
    fit = LogisticRegressionCV(Cs=[0.01], l1_ratios=[l1_ratio], cv=splits).fit(store(X), y)
    for (train, test), path, score in zip(splits, fit.coefs_paths_, fit.scores_, strict=True):
        alone = LogisticRegression(C=0.01, l1_ratio=l1_ratio).fit(X[train], y[train])
        np.testing.assert_allclose(path[0, 0, :, :-1], alone.coef_, atol=1e-5)
        assert -score[0, 0] == pytest.approx(log_loss(y[test], alone.predict_proba(X[test])), 1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_rare_events_are_tuned_by_log_loss_whatever_the_units(l1_ratio):
    X, y = simulate(500, 10, intercept=-3.9)
    plain, scaled = (
        LogisticRegressionCV(l1_ratios=[l1_ratio]).fit(X * unit, y) for unit in (1, 1e6)
    )
    assert 20 <= y.sum() <= 30
    assert 0 < plain.tuning_.best < len(plain.Cs_) - 1
    assert plain.coef_[0, 0] > 0.5
    np.testing.assert_allclose(scaled.coef_ * 1e6, plain.coef_, atol=1e-6)
    assert plain.score(X, y) == accuracy_score(y, plain.predict(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_grid_reaches_the_best_C_on_raw_columns(l1_ratio):
    fit = LogisticRegressionCV(l1_ratios=[l1_ratio]).fit(*load_breast_cancer(return_X_y=True))
    assert fit.Cs_[0] < fit.C_ < fit.Cs_[-1]
    assert fit.scores_.shape == (5, 1, len(fit.Cs_))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_grid_reaches_a_column_in_small_units(l1_ratio):
    X, y = simulate(500, 3)
    fit = LogisticRegressionCV(l1_ratios=[l1_ratio]).fit(X * [1e-4, 1, 1e4], y)
    assert fit.coef_[0] * [1e-4, 1, 1e4] == pytest.approx([0.99, -0.94, 0.42], abs=0.1)


@pytest.mark.parametrize("scoring", [None, "neg_brier_score", "accuracy"])
def test_a_class_of_one_row_is_named(scoring):
    X, y = load_iris(return_X_y=True)
    rows = np.r_[:30, 50:80, 100]
    with pytest.warns(UserWarning, match="Class 'rare' has too few rows"):
        fit = LogisticRegressionCV(scoring=scoring).fit(
            X[rows], np.array(["a", "b", "rare"])[y[rows]]
        )
    assert np.isfinite(fit.scores_).all() and np.isfinite(fit.coefs_paths_).all()


@pytest.mark.parametrize(("Cs", "end"), [([1e-5, 1e-4], "weakest"), ([1e3, 1e4], "strongest")])
def test_a_best_value_at_the_edge_is_reported(Cs, end):
    with pytest.warns(UserWarning, match=f"edge of its grid, with the {end}"):
        LogisticRegressionCV(Cs=Cs).fit(*simulate(100, 30))


def test_one_standard_error_rule():
    X, y = simulate(200, 20)
    best, simple = (LogisticRegressionCV(l1_ratios=[1], rule=r).fit(X, y) for r in ("min", "1se"))
    scores = simple.scores_[:, 0]
    mean, error = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(5)
    assert simple.C_ == simple.Cs_[mean >= mean.max() - error[mean.argmax()]].min() < best.C_
    assert np.count_nonzero(simple.coef_) < np.count_nonzero(best.coef_)


def test_groups_stop_copies_from_leaking():
    random = np.random.default_rng(0)
    groups = np.tile(np.arange(40), 5)
    X, y = random.normal(size=(40, 60))[groups], random.integers(0, 2, 40)[groups]
    assert LogisticRegressionCV(Cs=CS).fit(X, y).C_ == 30
    assert LogisticRegressionCV(Cs=CS).fit(X, y, groups=groups).C_ == 0.003
    direct = LogisticRegressionCV(Cs=CS, cv=GroupKFold(4)).fit(X, y, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = LogisticRegressionCV(Cs=CS, cv=GroupKFold(4)).fit(X, y, groups=groups)
    np.testing.assert_array_equal(routed.scores_, direct.scores_)


def test_routing_decides_whether_the_scorer_gets_weights():
    X, y = simulate()
    weights = np.linspace(0.1, 3, len(y))
    weighted = LogisticRegressionCV(Cs=CS).fit(X, y, weights).scores_
    with sklearn.config_context(enable_metadata_routing=True):
        np.testing.assert_allclose(LogisticRegressionCV(Cs=CS).fit(X, y, weights).scores_, weighted)
        for wanted in (True, False):
            scorer = make_scorer(log_loss, greater_is_better=False, response_method="predict_proba")
            scorer.set_score_request(sample_weight=wanted)
            fit = LogisticRegressionCV(Cs=CS, scoring=scorer).fit(X, y, sample_weight=weights)
            assert np.allclose(fit.scores_, weighted) == wanted
        with pytest.raises(TypeError, match="not routed"):  # rather than ignore them
            fit.score(X, y, sample_weight=weights)


def test_folds_that_follow_the_classes_are_named_as_the_fault():
    with pytest.raises(InputError, match="use stratified folds"):
        LogisticRegressionCV(cv=KFold(3)).fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize(("cv", "n_folds"), [(LeaveOneOut(), 40), (TimeSeriesSplit(3), 3)])
def test_other_splitters(cv, n_folds):
    fit = LogisticRegressionCV(Cs=3, cv=cv).fit(*simulate(40))
    assert fit.Cs_ == pytest.approx([1e-4, 1, 1e4])
    assert fit.scores_.shape == (n_folds, 1, 3) and np.isfinite(fit.scores_).all()


def test_bounds_and_factors_reach_every_fit():
    X, y = simulate()
    options = {"lower": 0, "penalty_factor": [0, 1, 1, 1, 1]}
    fit = LogisticRegressionCV(Cs=CS, l1_ratios=[1], **options).fit(X, y)
    assert fit.coefs_paths_[..., :-1].min() == 0 and fit.coefs_paths_[..., 0].min() > 0.3
    l1 = np.array(options["penalty_factor"]) / fit.C_
    assert violation(coefficients(fit), X, y, l1, bounds=(0, np.inf)) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": [1, 0]}, "above 0"),
        ({"Cs": 0}, "above 0"),
        ({"l1_ratios": [2]}, "l1_ratios"),
        ({"penalty": "elasticnet"}, "l1_ratios"),
        ({"scoring": "best"}, "scoring"),
        ({"cv": 1000}, "could not split"),
        ({"cv": []}, "no folds"),
        ({"use_legacy_attributes": True}, "new shapes"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        LogisticRegressionCV(**options).fit(*simulate())


def test_a_wide_lasso_keeps_its_paths_sparse_until_they_are_asked_for():
    X, y = sparse.random_array((200, 20_000), density=0.005, format="csr", rng=0), simulate()[1]
    search = LogisticRegressionCV(Cs=[5.0, 1.0, 2.0], l1_ratios=[1], cv=KFold(2)).fit(X, y)
    assert len(pickle.dumps(search)) < search.coefs_paths_.nbytes / 3
    path = search.coefs_paths_[1, 0, 0]
    assert path[:, :-1].any()
    assert violation(np.roll(path, 1), X[:100].toarray(), y[:100], 1 / 5.0, 0.0) < 1e-4
    assert search.set_params(Cs=[1.0]).fit(X, y).coefs_paths_.shape == (2, 1, 1, 1, 20_001)
