"""LogisticRegression as a replacement for scikit-learn's."""

import inspect
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import coefficients, simulate
from scipy import sparse
from sklearn import linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from berkson import InputError, LogisticRegression

X, Y = simulate(200, 4)


@parametrize_with_checks([LogisticRegression(), LogisticRegression(l1_ratio=0.5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_it_takes_every_argument_of_scikit_learns():
    ours, theirs = (
        list(inspect.signature(kind).parameters)
        for kind in (LogisticRegression, linear_model.LogisticRegression)
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"fit_intercept": False, "C": 0.1},
        {"class_weight": "balanced"},
        {"class_weight": {"c0": 3.0}},
        {"l1_ratio": 0.5, "C": 0.2, "solver": "saga"},
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_matches_scikit_learn_run_to_convergence(classes, options):
    X, codes = simulate(200, 4, classes)
    y, weights = np.array(["c2", "c0", "c1"])[codes], np.linspace(0.5, 2, 200)
    ours = LogisticRegression(**options).fit(X, y, weights)
    tight = {"solver": "newton-cg", "tol": 1e-12, "max_iter": 10**5, "random_state": 0}
    theirs = linear_model.LogisticRegression(**tight | options).fit(X, y, weights)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(coefficients(ours), coefficients(theirs), atol=1e-7)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": "l2"}, {}),
        ({"penalty": "l1", "solver": "liblinear"}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
    ],
)
def test_the_penalty_argument(old, new):
    assert_array_equal(*(LogisticRegression(**options).fit(X, Y).coef_ for options in (old, new)))


def test_a_strength_that_no_penalty_overrides_is_pointed_out():
    with pytest.warns(UserWarning, match="penalty=None overrides C=0.01"):
        model = LogisticRegression(penalty=None, C=0.01).fit(X, Y)
    assert_array_equal(model.coef_, LogisticRegression(C=np.inf).fit(X, Y).coef_)


def test_scoring_a_sparse_row_copies_no_coefficients():
    rows = sparse.eye_array(6, 5000, format="csr")
    model = LogisticRegression().fit(rows, [0, 1, 2] * 2)
    model.predict_proba(rows[:1])
    tracemalloc.start()
    model.predict_proba(rows[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.coef_.nbytes / 4


def test_in_meta_estimators():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    grid = {"logisticregression__C": [1e-6, 1]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss").fit(X, Y)
    assert search.best_params_ == {"logisticregression__C": 1}
    calibrated = pickle.loads(pickle.dumps(CalibratedClassifierCV(pipeline).fit(X, Y)))
    assert (
        np.corrcoef(calibrated.predict_proba(X)[:, 1], search.predict_proba(X)[:, 1])[0, 1] > 0.99
    )


def test_a_pickle_holds_no_rows():
    small, large = (pickle.dumps(LogisticRegression().fit(*simulate(n, 4))) for n in (50, 5000))
    assert abs(len(large) - len(small)) < 50


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_warm_start_resumes(l1_ratio):
    model = LogisticRegression(l1_ratio=l1_ratio, warm_start=True, max_iter=1)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert model.fit(X, Y).outcome_ == "iteration limit"
    best = model.set_params(max_iter=100).fit(X, Y).coef_
    assert model.fit(X, Y).n_iter_[0] == 0
    assert_allclose(model.coef_, best, atol=1e-9)
    assert_allclose(LogisticRegression(l1_ratio=l1_ratio).fit(X, Y).coef_, best, atol=1e-9)


def test_a_large_read_only_memory_map(tmp_path):
    X, y = simulate(40_000, 20)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(*(LogisticRegression().fit(rows, y).coef_ for rows in (mapped, X)))


def test_small_fits_do_not_load_numba():
    code = (
        "import sys, berkson\n"
        "berkson.LogisticRegression().fit([[0.], [1], [2]], [0, 1, 0]).predict([[1.]])\n"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def changed(array, index, value):
    array = np.array(array, dtype=object if isinstance(value, str) else float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((changed(X, (7, 2), np.nan), Y), "NaN in column 2, row 7"),
        ((sparse.csr_array(changed(X, (7, 2), np.inf)), Y), "infinity in column 2, row 7"),
        ((pd.DataFrame(changed(X, (7, 2), np.inf), columns=[*"abcd"]), Y), "column 'c', row 7"),
        (
            (pd.DataFrame(changed(X, (7, 2), "12 kg"), columns=[*"abcd"]), Y),
            "'c'.*'12 kg' in row 7",
        ),
        ((X * 1e200, Y), "too large|overflow"),
        ((X[:0], Y[:0]), "0 sample"),
        ((X, Y[1:]), "inconsistent numbers of samples"),
        ((X, 0 * Y), "only one class"),
        ((X, changed(Y, 9, np.nan)), "row 9"),
        ((X, pd.Series(["a", "b", None, "a"] * 50)), "row 2"),
        ((X, X[:, 0]), "continuous"),
        ((X, Y, changed(Y, 4, -1)), "-1.0 in row 4"),
        ((X, Y, changed(Y, 4, np.nan)), "nan in row 4"),
        ((X, Y, 0 * Y), "weight is zero"),
        ((X, Y, Y), "Only one class, 1, has any weight"),
    ],
)
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.filterwarnings("error")
def test_bad_input_is_named(arguments, message, l1_ratio):
    with pytest.raises(InputError, match=message):
        LogisticRegression(l1_ratio=l1_ratio).fit(*arguments)


@pytest.mark.parametrize("density", [1, 0.05])
@pytest.mark.filterwarnings("error")
def test_a_missing_value_in_large_data_is_named(density):
    X, y = simulate(110_000, 40, density=density)
    X = X if density == 1 else X.toarray()
    X[98_765, 3] = np.nan
    with pytest.raises(InputError, match="column 3, row 98765"):
        LogisticRegression().fit(X, y)


def test_a_missing_value_is_never_scored():
    model = LogisticRegression(l1_ratio=1, C=1e-6).fit(X, Y)
    with pytest.raises(InputError, match="NaN in column 2, row 7"):
        model.predict(changed(X, (7, 2), np.nan))


@pytest.mark.parametrize("options", [{"C": 0}, {"l1_ratio": 2}, {"solver": "adam"}, {"n_jobs": 0}])
def test_bad_settings_are_named(options):
    with pytest.raises(InputError, match=f"'{next(iter(options))}' parameter"):
        LogisticRegression(**options).fit(X, Y)
