"""Large frames and matrices, which are compressed or predicted in parts."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import coefficients, simulate, violation
from scipy import sparse
from scipy.special import expit, softmax

from berkson import InputError, LogisticRegression


def with_indicators(library):
    rng, (numbers, y) = np.random.default_rng(0), simulate(20_000, 2)
    levels = rng.integers(0, 80, len(y))
    columns = {"a": numbers[:, 0], "year": 2020 + numbers[:, 1].astype(int)}
    columns |= {f"level {k}": levels == k for k in range(80)}
    return library.DataFrame(columns), np.column_stack(list(columns.values())), y


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_of_indicators_is_fitted_without_being_expanded(library):
    frame, X, y = with_indicators(library)
    model = LogisticRegression().fit(frame, y)
    assert violation(coefficients(model), X, y, l2=1.0) < 1e-4
    assert model.feature_names_in_.tolist() == list(frame.columns)
    assert_allclose(
        model.decision_function(frame), X @ model.coef_[0] + model.intercept_, atol=1e-9
    )
    tracemalloc.start()
    model.fit(frame, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(("library", "blank"), [(pd, np.nan), (pl, np.nan), (pl, None)])
def test_a_missing_cell_among_indicators_is_named(library, blank):
    frame, _, y = with_indicators(library)
    model = LogisticRegression().fit(frame, y)
    (frame.loc if library is pd else frame)[12_345, "a"] = blank
    for call in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(InputError, match="NaN in column 'a', row 12345"):
            call(frame)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, np.float32, sparse.csc_array])
def test_predictions_made_in_parts(classes, storage):
    X, y = simulate(70_001, 3, classes)
    X = X.astype(np.float32).astype(float)
    model, stored = LogisticRegression().fit(X[:300], y[:300]), storage(X)
    offset = {"offset": X[:, 0]} if classes == 2 else {}
    scores = X @ model.coef_.T + model.intercept_ + (X[:, :1] if offset else 0)
    expected = softmax(scores, axis=1) if classes > 2 else expit(scores * [-1, 1])
    assert_allclose(model.decision_function(stored, **offset), scores.squeeze(), atol=1e-12)
    assert_allclose(model.predict_proba(stored, **offset), expected, rtol=1e-12)
    assert_allclose(model.predict_log_proba(stored, **offset), np.log(expected), atol=1e-12)
    assert_array_equal(model.predict(stored, **offset), expected.argmax(axis=1))
