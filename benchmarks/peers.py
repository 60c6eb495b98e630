"""Berkson and its peers as single fits. Each peer gets X in the order that it works in."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.data import Data
from benchmarks.needs import need_module
from benchmarks.workload import Prepare

Call = Callable[[], Any]
_ENOUGH = 100_000  # iterations: only the tolerance may stop a peer


def by_columns(X: Any) -> Any:
    return X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)


def warmed(prepare: Prepare, part: Callable[[Any], Any]) -> Prepare:
    """A slow peer that first makes its call, untimed, on `part` of the data."""

    def prepare_warm(data: Any, **setting: Any) -> Call:
        prepare(part(data), **setting)()
        return prepare(data, **setting)

    return prepare_warm


def berkson_fit(data: Data, **model: Any) -> Call:
    from berkson import LogisticRegression

    return lambda: LogisticRegression(**model).fit(*data)


def sklearn_fit(data: Data, **options: Any) -> Call:
    from sklearn.linear_model import LogisticRegression

    return lambda: LogisticRegression(max_iter=_ENOUGH, random_state=0, **options).fit(*data)


def intelex_fit(data: Data, **options: Any) -> Call:
    need_module("sklearnex", "scikit-learn-intelex")
    os.environ["SKLEARNEX_PREVIEW"] = "1"  # admits its newton-cg
    from sklearnex.linear_model import LogisticRegression

    return lambda: LogisticRegression(max_iter=_ENOUGH, **options).fit(*data)


def glum_fit(data: Data, C: float, l1_ratio: float, tol: float) -> Call:
    need_module("glum")
    from glum import GeneralizedLinearRegressor

    X, y = by_columns(data[0]), data[1]
    return lambda: GeneralizedLinearRegressor(
        family="binomial", alpha=1 / (C * len(y)), l1_ratio=l1_ratio, gradient_tol=tol
    ).fit(X, y)


def skglm_fit(data: Data, C: float, l1_ratio: float, tol: float) -> Call:
    need_module("skglm")
    from skglm import SparseLogisticRegression

    X, y = by_columns(data[0]), data[1]
    model = SparseLogisticRegression(1 / (C * len(y)), l1_ratio, tol=tol, max_iter=1000)
    some = np.random.default_rng(0).choice(len(y), 100)
    model.fit(by_columns(data[0][some]), y[some])  # compiles, which a trial's limit has no room for
    return lambda: model.fit(X, y)
