"""What the estimators inherit from scikit-learn's, and what its tools expect of them."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import sklearn
from numpy.testing import assert_allclose
from optimality import simulate
from scipy.special import expit, softmax
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from skl2onnx.operator_converters.linear_classifier import convert_sklearn_linear_classifier
from sklearn import datasets, linear_model, metrics
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils import estimator_html_repr, get_tags

from berkson import (
    GradientDescentClassifier,
    InputError,
    LogisticRegression,
    LogisticRegressionCV,
    logistic_path,
)

X, Y = simulate(200, 4)
OFFSET = np.linspace(-3, 3, 200)
FITS = {
    "exact": lambda X, y: LogisticRegression().fit(X, y),
    "tuned": lambda X, y: LogisticRegressionCV().fit(X, y),
    "descent": lambda X, y: GradientDescentClassifier().fit(X, y),
    "path": lambda X, y: logistic_path(X, y, [0.01]).classifier(0),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", FITS)
def test_every_classifier_is_one_of_scikit_learns(kind, classes):
    X, y = simulate(200, 4, classes)
    model = FITS[kind](X, y)
    assert isinstance(model, linear_model.LogisticRegression)
    assert isinstance(model, linear_model.LogisticRegressionCV) == (kind == "tuned")
    scores = X @ model.coef_.T + model.intercept_
    expected = softmax(scores, axis=1) if classes > 2 else expit(scores * [-1, 1])
    assert_allclose(linear_model.LogisticRegression.predict_proba(model, X), expected)
    assert_allclose(pickle.loads(pickle.dumps(model.sparsify())).predict_proba(X), expected)
    assert_allclose(model.densify().predict_proba(X), expected)
    assert model.score(X, y) == metrics.accuracy_score(y, expected.argmax(axis=1))
    assert repr(model) == f"{type(model).__name__}()"
    assert type(model).__name__ in estimator_html_repr(model)
    assert not hasattr(model, "set_callbacks") and not get_tags(model).array_api_support
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", FITS)
def test_skl2onnx_converts_it(kind, classes):
    X, y = simulate(200, 4, classes)
    model, X = FITS[kind](X, y), X.astype(np.float32)
    skl2onnx.update_registered_converter(
        type(model),
        f"Berkson{type(model).__name__}",
        calculate_linear_classifier_output_shapes,
        convert_sklearn_linear_classifier,
        options={"zipmap": [True, False], "nocl": [True, False], "raw_scores": [True, False]},
    )
    graph = skl2onnx.to_onnx(model, X[:1], options={"zipmap": False}).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    assert_allclose(session.run(None, {"X": X})[1], model.predict_proba(X), atol=1e-5)


def test_a_refused_fit_leaves_no_stale_coefficients():
    model = LogisticRegression().fit(X, Y).set_params(lower={"a": 0})
    with pytest.raises(InputError, match="no column names"):
        model.fit(X, Y + 5)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_fit_from_a_path_is_not_fitted_again():
    with pytest.raises(InputError, match="one fit of a path"):
        FITS["path"](X, Y).fit(X, Y)


def test_liblinear_is_multinomial_and_says_so():
    model = LogisticRegression(solver="liblinear")
    assert get_tags(model).classifier_tags.multi_class
    with pytest.warns(UserWarning, match="Leave solver out"):
        model.fit(*simulate(200, 4, 3))


@pytest.mark.parametrize("from_path", [False, True])
def test_a_forgotten_offset_is_refused(from_path):
    model = LogisticRegression().fit(X, Y, offset=OFFSET)
    if from_path:
        model = logistic_path(X, Y, [0.01], offset=OFFSET).classifier(0)
    model = pickle.loads(pickle.dumps(model))
    for name in ("predict", "predict_proba", "predict_log_proba", "decision_function", "score"):
        with pytest.raises(InputError, match="fitted with an offset"):
            getattr(model, name)(*((X, Y) if name == "score" else (X,)))
    scores = X @ model.coef_[0] + model.intercept_
    assert_allclose(model.decision_function(X, offset=0), scores)
    assert model.score(X, Y, offset=OFFSET) == np.mean((scores + OFFSET > 0) == Y)


def test_a_new_fit_forgets_the_offset():
    model = LogisticRegression().fit(X, Y, offset=OFFSET).fit(X, Y)
    assert_allclose(model.predict_proba(X), LogisticRegression().fit(X, Y).predict_proba(X))


def test_an_offset_is_routed_through_cross_validation():
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(offset=True).set_score_request(offset=True)
        found = cross_val_score(model, X, Y, cv=KFold(2), params={"offset": OFFSET})
    half = LogisticRegression().fit(X[100:], Y[100:], offset=OFFSET[100:])
    assert found[0] == half.score(X[:100], Y[:100], offset=OFFSET[:100])


@pytest.mark.parametrize(
    ("scoring", "event"),
    [
        ("f1", "yes"),
        (metrics.make_scorer(metrics.f1_score), "yes"),
        (metrics.make_scorer(metrics.f1_score, pos_label="no"), "no"),
        (
            metrics.make_scorer(metrics.f1_score, labels=["no"], pos_label=None, average="macro"),
            "no",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*edge of its grid")
def test_a_scorer_learns_the_event_and_keeps_its_own_arguments(scoring, event):
    y = np.array(["no", "yes"])[Y]
    found = LogisticRegressionCV(Cs=[1.0], cv=KFold(2), scoring=scoring).fit(X, y).scores_
    predicted = LogisticRegression().fit(X[100:], y[100:]).predict(X[:100])
    assert found[0, 0, 0] == pytest.approx(metrics.f1_score(y[:100], predicted, pos_label=event))


@pytest.mark.filterwarnings("error")
def test_an_almost_perfect_fit_is_pointed_out():
    pixels, digits = datasets.load_digits(return_X_y=True)
    pixels, digits = 16 * pixels[:400], digits[:400]
    with pytest.warns(UserWarning, match="almost perfectly.*smaller C"):
        LogisticRegression().fit(pixels, digits)
    LogisticRegression().fit(pixels / 256, digits)
    X, y = datasets.load_breast_cancer(return_X_y=True)
    with pytest.warns(UserWarning, match="almost perfectly.*C=1000 "):
        LogisticRegression(C=1000).fit(((X - X.mean(axis=0)) / X.std(axis=0))[::2], y[::2])


@pytest.mark.parametrize("name", ["breast_cancer", "iris", "wine", "digits"])
@pytest.mark.filterwarnings("error")
def test_ordinary_fits_are_quiet(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    for outcome in (y, y == 0):
        assert LogisticRegression().fit(X, outcome).outcome_ == "converged"


@pytest.mark.filterwarnings("error")
def test_a_rare_event_is_not_taken_for_a_perfect_fit():
    model = LogisticRegression().fit(X, Y, np.where(Y, 1, 1e6))
    assert model.predict_proba(X)[:, 1].max() < 0.01


def test_aliased_columns_are_named():
    frame = pd.DataFrame(X, columns=[*"abcd"]).assign(total=lambda t: t.a + t.b, ones=1.0)
    with pytest.warns(UserWarning, match="aliased.*: 'total', 'ones'"):
        assert not LogisticRegression(C=np.inf).fit(frame, Y).coef_[0, 4:].any()
    with pytest.warns(UserWarning, match="aliased.*: 4, 5"):
        logistic_path(frame.to_numpy(), Y, [0.1, 0], l1_ratio=0)
    with pytest.warns(UserWarning, match="aliased.*: 'ones'"):
        LogisticRegressionCV(penalty_factor={"ones": 0}).fit(frame, Y)
