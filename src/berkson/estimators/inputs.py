"""Checks on an estimator's X, weights and offset.

Usual inputs take a short route, since scikit-learn's general checks cost more than a small fit.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_array, validate_data

from berkson.engine import sentinels
from berkson.engine.arrays import Array, runs
from berkson.engine.matrix.layout import Matrix, is_on_device
from berkson.errors import InputError
from berkson.estimators import devices
from berkson.estimators.frames import NUMBERS, as_numbers, numeric_frame
from berkson.estimators.pairing import is_partitioned

_LARGEST = np.float64(1e140)  # leaves room to square a sum of such values


def check_X(
    X: Any,
    estimator: Any = None,
    *,
    reset: bool = True,
    anywhere: bool = False,
    compact: bool = False,
) -> Matrix:
    """X as a numeric array or CSR matrix, copied only if it must be. NaN is not looked for.

    Records (`reset`) or checks the estimator's `n_features_in_` and `feature_names_in_`. An array
    on a GPU is copied to the host unless it may be `anywhere`. With `compact` the result may be
    CSC, which spares converting such a matrix, or expanding a frame of indicators.
    """
    if devices.is_foreign(X):
        X = devices.in_place(X) if anywhere else devices.on_host(X)
    if is_on_device(X):
        if estimator is not None:
            check_X(X[:1].toarray(), estimator, reset=reset)
        return X
    matrix, names = _usual(X, compact)
    if matrix is not None and estimator is None:
        return matrix
    if matrix is not None and reset:
        estimator.n_features_in_ = matrix.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        if names is not None:
            estimator.feature_names_in_ = np.array(names, dtype=object)
        return matrix
    if matrix is not None and matrix.shape[1] == estimator.n_features_in_:
        known = getattr(estimator, "feature_names_in_", None)
        if names == (None if known is None else known.tolist()):
            return matrix
    if is_partitioned(X):
        raise InputError(
            "X is a Dask collection, and this fit needs its rows in memory. Pass X.compute(), or "
            "use LogisticRegression or LogisticRegressionCV, which leave the rows where they are."
        )
    options = {
        "accept_sparse": "csr",
        "dtype": [np.float64, np.float32],
        "ensure_all_finite": False,
    }
    try:
        if matrix is None:
            X = as_numbers(X)
        if estimator is None:
            return check_array(X, input_name="X", **options)
        return validate_data(estimator, X, reset=reset, **options)
    except ValueError as error:
        raise InputError(str(error)) from None


def _usual(X: Any, compact: bool) -> tuple[Matrix | None, list[str] | None]:
    X, names = numeric_frame(X, compact) or (X, None)
    if isinstance(X, np.memmap):
        X = np.asarray(X)
    formats = ("csr", "csc") if compact else ("csr",)
    known = type(X) is np.ndarray or (sparse.issparse(X) and X.format in formats)
    usable = known and X.ndim == 2 and X.dtype.kind in NUMBERS and 0 not in X.shape
    return (X, names) if usable else (None, None)


def check_finite(X: Matrix, estimator: Any = None, names: Array | None = None) -> None:
    """Raises an error that names X's first missing, infinite or overflowing cell, if it has one."""
    for rows in runs(
        X.shape[0], 1 + (1 << 20) // X.shape[1] if isinstance(X, np.ndarray) else 1 << 16
    ):
        part = X[rows].toarray() if is_on_device(X) else X[rows]
        if np.all(np.abs(part if isinstance(part, np.ndarray) else part.data) < _LARGEST):
            continue
        cells = sparse.coo_array(part.astype(np.float64))
        first = np.argmin(np.abs(cells.data) < _LARGEST)
        names = getattr(estimator, "feature_names_in_", names)
        column = int(cells.col[first]) if names is None else names[cells.col[first]]
        value = cells.data[first]
        what = "NaN" if np.isnan(value) else "infinity"
        if np.isfinite(value):
            what = f"{value:g}, which is too large to compute with,"
        raise InputError(
            f"Input X contains {what} in column {column!r}, row {rows.start + cells.row[first]} "
            "(counting from 0). Drop the row or impute the value, with SimpleImputer for example."
        ) from None


def refuse_sentinels(X: Matrix, weights: Array | None, names: Array | None) -> None:
    if cell := sentinels.find_sentinel(X, weights):
        check_finite(X, names=names)
        column = cell.column if names is None else names[cell.column]
        raise InputError(
            f"Input X contains {cell.value:g} in column {column!r}, row {cell.row} "
            f"(counting from 0), {sentinels.REMEDY}"
        )


def check_vector(values: Any, n_rows: int, name: str) -> Array:
    """One finite number for each row."""
    try:
        vector = np.asarray(as_numbers(devices.on_host(values)))
        if vector.dtype.kind in "mMc":
            raise TypeError(f"it has the type {vector.dtype}.")
        vector = vector.astype(np.float64, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    vector = np.full(n_rows, vector) if vector.ndim == 0 else vector
    if vector.shape != (n_rows,):
        raise InputError(f"{name} has shape {vector.shape}; give one number a row, ({n_rows},).")
    _refuse_rows(~np.isfinite(vector), vector, name, "a finite number")
    return np.ascontiguousarray(vector)


def _refuse_rows(bad: Array, vector: Array, name: str, wanted: str) -> None:
    if bad.any():
        row = np.argmax(bad)
        raise InputError(
            f"{name} is {vector[row]} in row {row} (counting from 0). Make it {wanted}."
        )


def check_weights(
    sample_weight: Any, codes: Array, classes: Array, class_weight: Any = None
) -> Array | None:
    """Each row's sample weight times its class's weight; None if there are neither."""
    weights = check_sample_weight(sample_weight, len(codes))
    if class_weight is not None:
        factors = class_factors(class_weight, classes, np.bincount(codes, weights, len(classes)))
        weights = weighted_by_class(weights, codes, factors)
    if weights is not None:
        check_some_weight(weights)
    return weights


def check_sample_weight(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = check_vector(sample_weight, n_rows, "sample_weight")
    _refuse_rows(weights < 0, weights, "sample_weight", "zero or more: it cannot be negative")
    return weights


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array | None:
    """Each class's weight, given the `totals` of its sample weights."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str):
        return np.asarray(totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf))
    try:
        factors = compute_class_weight(class_weight, classes=classes, y=classes)
    except ValueError as error:
        raise InputError(str(error)) from None
    if not np.all(np.isfinite(factors) & (factors >= 0)):
        raise InputError(f"class_weight is {class_weight}; give finite weights, 0 or more.")
    return np.asarray(factors)


def weighted_by_class(weights: Array | None, codes: Array, factors: Array | None) -> Array | None:
    if factors is None:
        return weights
    return np.asarray(factors[codes] if weights is None else weights * factors[codes])


def check_some_weight(weights: Array) -> None:
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows a non-zero weight.")


def check_two_classes_weighted(class_weights: Array, classes: Array) -> None:
    if np.count_nonzero(class_weights) < 2:
        only = classes.tolist()[np.argmax(class_weights)]
        raise InputError(
            f"Only one class, {only!r}, has any weight. A fit needs weight in at least 2 classes."
        )


def check_offset(offset: Any, n_rows: int, n_scores: int) -> Array | None:
    if offset is None:
        return None
    if n_scores > 1:
        raise InputError("An offset is added to the log-odds of two classes, but y has more.")
    return check_vector(offset, n_rows, "offset")
