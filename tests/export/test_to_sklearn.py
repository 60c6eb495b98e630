import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import skl2onnx
import skops.io
from sklearn import linear_model
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import berkson

X, CLASSES = load_wine(return_X_y=True, as_frame=True)
ESTIMATORS = {
    "plain": berkson.LogisticRegression,
    "lasso": lambda: berkson.LogisticRegression(l1_ratio=1),
    "tuned": lambda: berkson.LogisticRegressionCV(Cs=2, cv=2),
    "descent": berkson.GradientDescentClassifier,
}


@pytest.mark.parametrize("y", [CLASSES, CLASSES.map({0: "a", 1: "b", 2: "a"})], ids=["3", "2"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_pipeline_goes_through_skops_and_skl2onnx(kind, y):
    rows = X.to_numpy()
    pipeline = make_pipeline(StandardScaler(), ESTIMATORS[kind]()).fit(rows, y)
    plain = make_pipeline(*pipeline[:-1], pipeline[-1].to_sklearn())
    expected = pipeline.predict_proba(rows)
    assert type(plain[-1]) is linear_model.LogisticRegression
    loaded = skops.io.loads(skops.io.dumps(plain))  # with no type to trust
    np.testing.assert_allclose(loaded.predict_proba(rows), expected, rtol=0, atol=1e-13)
    np.testing.assert_array_equal(loaded.predict(rows), pipeline.predict(rows))
    graph = skl2onnx.to_onnx(plain, rows[:1], options={"zipmap": False}).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"X": rows})[1], expected, rtol=0, atol=1e-12)


def test_the_copy_stands_alone():
    model = berkson.LogisticRegression().fit(X, CLASSES).sparsify()
    plain = model.to_sklearn()
    program = (
        "import pickle, sys; sys.modules['berkson'] = None;"
        "model, X = pickle.load(sys.stdin.buffer);"
        "pickle.dump(model.predict_proba(X), sys.stdout.buffer)"
    )
    found = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps((plain, X)))
    np.testing.assert_allclose(pickle.loads(found), model.predict_proba(X), rtol=0, atol=1e-13)
    assert list(plain.feature_names_in_) == list(X)
    assert not np.shares_memory(plain.intercept_, model.intercept_)


def test_what_has_no_plain_equal_is_refused():
    with pytest.raises(NotFittedError):
        berkson.LogisticRegression().to_sklearn()
    with pytest.raises(berkson.InputError, match="offset"):
        berkson.LogisticRegression().fit(X, CLASSES == 0, offset=X["hue"]).to_sklearn()
