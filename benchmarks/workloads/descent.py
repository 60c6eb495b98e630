"""Gradient descent against a NumPy loop and against scikit-learn's SGDClassifier."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.objective import penalised_loss
from benchmarks.workload import Peer, Workload

_GROUP = "Gradient descent"
_RATE, _ITERATIONS = 0.03, 100_000
_START = np.random.default_rng(0).random(3)

Call = Callable[[], Any]


def _exercise_a() -> data.Data:
    from sklearn.model_selection import train_test_split

    X, y = data.cancer()
    X, _, y, _ = train_test_split(X[:, [0, 27]], y, test_size=0.05, random_state=0)
    return X, y


def _coefficients(model: Any) -> tuple[Any, Any]:
    return model.coef_, model.intercept_


def _textbook(rows: data.Data) -> Call:
    from berkson import GradientDescentClassifier

    model = GradientDescentClassifier(None, _RATE, _ITERATIONS, tol=0, standardize=False)
    return lambda: _coefficients(model.fit(*rows, _START[:2], _START[2]))


def _numpy_loop(rows: data.Data) -> Call:
    X, y = rows[0], rows[1].astype(float)

    def loop() -> tuple[Any, Any]:
        w, b, costs = _START[:2], _START[2], []
        for _ in range(_ITERATIONS):
            p = 1 / (1 + np.exp(-(X @ w + b)))
            costs.append(-(y @ np.log(p) + (1 - y) @ np.log(1 - p)) / len(y))
            error = (p - y) / len(y)
            w, b = w - _RATE * (error @ X), b - _RATE * error.sum()
        return w[None], np.array([b])

    return loop


def _per_sample(rows: data.Data, C: float, epochs: int) -> Call:
    from berkson import GradientDescentClassifier

    model = GradientDescentClassifier(batch_size=1, max_iter=epochs, tol=0, C=C, random_state=0)
    return lambda: _coefficients(model.fit(*rows))


def _sgd(rows: data.Data, C: float) -> Call:
    from sklearn.linear_model import SGDClassifier

    alpha = 1 / (C * len(rows[1]))
    model = SGDClassifier("log_loss", alpha=alpha, max_iter=5, tol=None, random_state=0)
    return lambda: _coefficients(model.fit(*rows))


def _against_sgd(name: str, C: float, epochs: int, suffix: str = "") -> Workload:
    return Workload(
        f"descent-{name}{suffix}",
        f"{name}, C={C:g}, per-sample descent",
        _GROUP,
        getattr(data, name),
        partial(_per_sample, C=C, epochs=epochs),
        [Peer("scikit-learn SGDClassifier", partial(_sgd, C=C), threaded=False)],
        2,
        lambda rows, fit: penalised_loss(rows, *fit, l1=0, l2=1 / C),
        peer_gap=np.inf,
        note=f"5 epochs of `SGDClassifier` against the {epochs} with which Berkson passes its "
        "objective. The gaps are from the lower of the two, not from the optimum.",
    )


WORKLOADS = [
    Workload(
        "descent-textbook",
        f"exercise A, {_ITERATIONS:,} textbook iterations",
        _GROUP,
        _exercise_a,
        _textbook,
        [Peer("NumPy loop", _numpy_loop, threaded=False)],
        5,
        lambda rows, fit: penalised_loss(rows, *fit, l1=0, l2=0),
        note="Both sides make the same updates and work out the cost after each.",
    ),
    _against_sgd("tall", C=1, epochs=1),
    _against_sgd("gloss", C=10, epochs=2),
    _against_sgd("gloss", C=1, epochs=3, suffix="-c1"),
]
