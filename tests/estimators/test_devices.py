"""Fits where X lives: on array-api-strict's pretend device always, and on a GPU if there is one."""

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose
from optimality import coefficients, simulate
from scipy import sparse

import berkson
from berkson import InputError, LogisticRegression
from berkson.engine.matrix import device
from berkson.engine.matrix.device import to_host
from berkson.estimators import devices


@pytest.fixture(params=["strict", "cupy", "torch"])
def send(request):
    if request.param == "strict":
        return lambda a: array_api_strict.asarray(a, device=array_api_strict.Device("device1"))
    library = pytest.importorskip(request.param)
    if request.param == "cupy":
        return library.asarray
    return lambda a: library.asarray(a, device="cuda" if library.cuda.is_available() else "cpu")


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((300, 5, 2), {"C": np.inf}),
        ((120_000, 6, 2), {}),
        ((2000, 50, 12), {}),
        ((50, 3000, 2), {}),
        ((100, 900, 2), {"l1_ratio": 1}),
        ((300, 10, 3), {"l1_ratio": 0.5}),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_fit_equals_the_hosts(send, shape, options, dtype):
    X, y = simulate(*shape)
    X, weights = X.astype(dtype), np.linspace(0.5, 2, len(y))
    host = LogisticRegression(tol=1e-13, **options).fit(X, y, weights)
    there = LogisticRegression(tol=1e-13, **options).fit(send(X), send(y), send(weights))
    assert_allclose(coefficients(there), coefficients(host), atol=1e-5)
    probabilities = there.predict_proba(send(X))
    assert probabilities.device == send(X).device
    assert_allclose(to_host(probabilities), host.predict_proba(X), atol=1e-5)
    assert there.score(send(X), send(y)) == host.score(X, y)


@pytest.mark.parametrize("labels", [[3, 7], [3, 7, 9], ["a", "b"]])
@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "decision_function"]
)
def test_predictions_equal_the_hosts(send, labels, method):
    X, y = simulate(200, 3, len(labels))
    predict = getattr(LogisticRegression().fit(X, np.array(labels)[y.astype(int)]), method)
    offset = np.linspace(-900, 900, 200) if len(labels) == 2 else None
    there, host = devices.on_host(predict(send(X), offset=offset)), predict(X, offset=offset)
    assert there == pytest.approx(host) if method != "predict" else np.array_equal(there, host)
    X[5, 1] = np.inf
    with pytest.raises(InputError, match="column 1, row 5"):
        predict(send(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_cross_to_the_host_only_as_one_byte_labels(send, n_classes, monkeypatch):
    X, y = simulate(120_000, 6, n_classes)
    X, y, crossed = send(X), send(y), []
    if str(X.device) == "cpu":
        pytest.skip("a tensor in main memory is read as NumPy")
    monkeypatch.setattr(
        device, "to_host", lambda array: crossed.append(to_host(array)) or crossed[-1]
    )
    LogisticRegression().fit(X, y)
    assert sum(array.nbytes for array in crossed) < 2 * X.shape[0]


def test_a_timestamp_column(send):
    x, y = np.repeat([0.0, 0, 1, 1], [30, 10, 10, 30]), np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
    model = LogisticRegression(C=np.inf).fit(send(x[:, None] + 1.7e9), y)
    assert model.coef_[0, 0] == pytest.approx(np.log(9), rel=1e-9)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_other_estimators(send):
    X, y = simulate(300, 5)
    assert_allclose(*(berkson.logistic_path(rows, y).coef for rows in (send(X), X)), atol=1e-7)
    for model in (
        berkson.LogisticRegressionCV(),
        berkson.LogisticRegressionCV(scoring="roc_auc", l1_ratios=[1], Cs=[0.01, 1]),
        berkson.GradientDescentClassifier(),
    ):
        assert_allclose(model.fit(send(X), send(y)).coef_.copy(), model.fit(X, y).coef_, atol=1e-6)


def test_separation_and_bad_values_are_named(send):
    X, y = simulate(100, 3)
    with pytest.warns(berkson.SeparationWarning):
        LogisticRegression(C=np.inf).fit(send(X), X[:, 0] > 0)
    X[5, 1] = np.nan
    with pytest.raises(InputError, match="column 1, row 5"):
        LogisticRegression().fit(send(X), y)


def test_cuda_is_refused_clearly_where_it_cannot_work(monkeypatch):
    X, y = simulate(20, 2)
    with pytest.raises(InputError, match="sparse"):
        LogisticRegression(device="cuda").fit(sparse.csr_array(X), y)
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="needs an NVIDIA GPU"):
        LogisticRegression(device="cuda").fit(X, y)
