"""What all the estimators do once they have `coef_`, `intercept_` and `classes_`."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.validation import check_is_fitted

from berkson.engine.arrays import Array, namespace, runs
from berkson.engine.families import Family, family_for
from berkson.engine.matrix.block import ALL_ROWS
from berkson.engine.matrix.layout import Matrix, is_on_device
from berkson.engine.threads import parallel_map, thread_budget
from berkson.errors import InputError
from berkson.estimators.devices import beside, labels, on_host
from berkson.estimators.inputs import (
    check_finite,
    check_offset,
    check_sample_weight,
    check_some_weight,
    check_X,
)
from berkson.estimators.outcomes import find_classes
from berkson.estimators.pairing import check_paired, is_partitioned

# Predictions are made a run of rows at a time, in cache and on all the threads.
_RUN_SCORES = 1 << 15
_RUN_ENTRIES = 1 << 20


class LinearClassifier(linear_model.LogisticRegression):
    """A logistic model with given coefficients.

    Converters and explainers test for scikit-learn's class to learn what the coefficients mean,
    so this derives from it, and replaces all that it does with the data.
    """

    classes_: Array
    coef_: Any  # (1 or classes, columns); sparse after sparsify()
    intercept_: Array
    solver = "auto"  # tools read it: any but "liblinear" means a softmax over the classes
    _needs_offset = False

    def __init__(self) -> None:
        """It has no settings."""

    def fit(self, *args: Any, **kwargs: Any) -> Self:
        raise InputError(
            "This classifier holds one fit of a path, and cannot be fitted again. Use "
            "LogisticRegression, or keep it as it is with sklearn.frozen.FrozenEstimator."
        )

    @property
    def set_callbacks(self) -> Any:
        """Absent, so that scikit-learn's meta-estimators know that no callback would be called."""
        raise AttributeError(f"Berkson's {type(self).__name__} does not support callbacks.")

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The log-odds of `classes_[1]`, or with more classes a score for each."""
        return self._answer("decision_function", X, offset, _log_odds)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """The most probable class of each row."""
        return self._answer("predict", X, offset, _likeliest)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Probabilities, with a column for each of `classes_`."""
        return self._answer("predict_proba", X, offset, self._family().probabilities)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Log-probabilities, exact even where a probability is too small to represent."""
        return self._answer("predict_log_proba", X, offset, self._family().log_probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows whose class is predicted correctly."""
        if is_partitioned(X):
            from berkson.estimators.partitioned import summed

            vectors = {"y": y, "sample_weight": sample_weight, "offset": offset}
            right, total = summed(self._frozen(offset), X, vectors)
        else:
            right, total = self._right_and_total(X, y, sample_weight, offset)
        check_some_weight(np.asarray(total))
        return float(right / total)

    def to_sklearn(self) -> linear_model.LogisticRegression:
        """scikit-learn's own LogisticRegression with this fit, for use where Berkson is absent.

        It has the default settings, so it is for predicting and not for fitting again.
        """
        check_is_fitted(self, "coef_")
        if self._needs_offset:
            raise InputError(
                "This model was fitted with an offset, which scikit-learn's cannot take. Use "
                "berkson.fit(..., offset=) and the model's export(), or fit without the offset."
            )
        plain = linear_model.LogisticRegression()
        plain.coef_ = np.array(self._dense_coef(), order="C")
        plain.intercept_, plain.classes_ = np.array(self.intercept_), np.array(self.classes_)
        plain.n_features_in_ = plain.coef_.shape[1]
        if hasattr(self, "feature_names_in_"):
            plain.feature_names_in_ = self.feature_names_in_.copy()
        return plain

    def _right_and_total(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> Array:
        """The weight of the rows that are predicted correctly, and of all."""
        check_paired(X, {"y": y, "sample_weight": sample_weight})
        predicted = on_host(self.predict(X, offset=offset))
        found, codes = find_classes(y, len(predicted))
        if isinstance(found[0], str) != isinstance(self.classes_[0], str):
            raise InputError(
                f"y holds labels such as {found.tolist()[0]!r}, but the classes are like "
                f"{self.classes_.tolist()[0]!r}. Give y as it was given to fit."
            )
        right = predicted == found[codes]
        weights = check_sample_weight(sample_weight, len(right))
        if weights is None:
            return np.array([np.count_nonzero(right), len(right)])
        return np.array([weights[right].sum(), weights.sum()])

    def _family(self) -> Family:
        if not hasattr(self, "classes_"):
            check_is_fitted(self)
        return family_for(len(self.classes_))

    def _dense_coef(self) -> Array:
        coef: Array = self.coef_.toarray("F") if sparse.issparse(self.coef_) else self.coef_
        return np.asarray(coef)

    def _store(self, coef: Array) -> None:
        """Keep the engine's (K, 1 + columns) coefficients under scikit-learn's names."""
        # Column-major, or SciPy would copy every slope to score even one sparse row.
        self.intercept_, self.coef_ = coef[:, 0].copy(), coef[:, 1:].copy("F")

    def _answer(self, method: str, X: Any, offset: Any, convert: Callable[[Array], Array]) -> Any:
        """What `method` returns, where X lives. For a Dask collection it is worked out later."""
        if is_partitioned(X):
            from berkson.estimators.partitioned import lazily

            return lazily(self._frozen(offset), method, X, offset)
        found = self._predicted(X, offset, convert)
        return beside(X, labels(self.classes_, found) if method == "predict" else found)

    def _frozen(self, offset: Any) -> "LinearClassifier":
        """A copy of the fit for Dask's tasks, which a later fit does not change."""
        self._check_ready(offset)
        frozen = LinearClassifier()
        for name in ("classes_", "coef_", "intercept_", "feature_names_in_"):
            if hasattr(self, name):
                setattr(frozen, name, copy(getattr(self, name)))
        frozen.n_features_in_ = self.coef_.shape[1]
        return frozen

    def _check_ready(self, offset: Any) -> None:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        if offset is None and self._needs_offset:
            raise InputError(
                "This model was fitted with an offset, so it needs one to predict. Pass offset= "
                "with these rows' values, or offset=0 to predict without it."
            )

    def _predicted(self, X: Any, offset: Any, convert: Callable[[Array], Array]) -> Array:
        """`convert` of the (K, rows) scores, transposed so that the rows come first."""
        self._check_ready(offset)
        if offset is not None:
            check_paired(X, {"offset": offset})
        slopes = self._dense_coef()
        if not hasattr(self, "n_features_in_"):  # coefficients that were set by hand
            self.n_features_in_ = slopes.shape[1]
        X = check_X(X, self, reset=False, anywhere=True, compact=True)
        intercept = np.asarray(self.intercept_).reshape(-1, 1)
        offset = check_offset(offset, X.shape[0], len(slopes))
        if is_on_device(X):
            scores = X.scores(slopes) + X.send(intercept, X.xp.float64)
            if not X.xp.all(X.xp.isfinite(scores)):
                check_finite(X, self)
            there: Array = convert(scores if offset is None else scores + X.send(offset))
            return there if there.ndim == 1 else there.mT
        dense = isinstance(X, np.ndarray)
        # Cutting a sparse matrix copies it, which only several classes repay.
        cut = dense or (getattr(X, "format", None) == "csr" and len(slopes) > 4)
        product, slopes = None if cut else X @ slopes.T, np.asfortranarray(slopes)

        def of_rows(rows: slice) -> Array:
            with np.errstate(invalid="ignore", over="ignore"):
                if product is None:
                    scores = linear_scores(X if rows is ALL_ROWS else X[rows], slopes)
                else:
                    scores = product[rows].T
                scores = np.add(scores, intercept, dtype=np.float64, order="C")
                if not np.isfinite(scores.sum()):
                    check_finite(X, self)
            return convert(scores if offset is None else scores + offset[rows]).T

        longest = min(_RUN_SCORES // len(slopes), _RUN_ENTRIES // X.shape[1] if dense else 1 << 30)
        if X.shape[0] <= longest:
            return np.ascontiguousarray(of_rows(ALL_ROWS))
        sample = of_rows(slice(1))
        result = np.empty((X.shape[0], *sample.shape[1:]), sample.dtype)

        def fill(rows: slice) -> None:
            part = of_rows(rows)
            if part.shape[1:] == (2,):  # NumPy is slow to transpose two rows
                result[rows, 0], result[rows, 1] = part.T
            else:
                result[rows] = part

        with thread_budget(getattr(self, "n_jobs", None)):
            parallel_map(fill, runs(len(result), longest))
        return result

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True  # whatever `solver` says
        tags.array_api_support = False  # such arrays are fitted, but `coef_` stays NumPy's
        return tags


def _log_odds(scores: Array) -> Array:
    return scores[0, :] if scores.shape[0] == 1 else scores


def _likeliest(scores: Array) -> Array:
    xp, is_binary = namespace(scores), scores.shape[0] == 1
    codes: Array = (
        xp.asarray(scores[0, :] > 0, dtype=xp.int64) if is_binary else xp.argmax(scores, axis=0)
    )
    return codes


def linear_scores(X: Matrix, slopes: Array) -> Array:
    """slopes @ X' in float64, without a float64 copy of all of X."""
    scores: Array
    if not isinstance(X, np.ndarray):
        scores = (X @ slopes.T).T
    elif X.dtype == np.float64:
        scores = np.dot(slopes, X.T) if X.flags.c_contiguous else slopes @ X.T
    else:
        parts = runs(len(X), 1 + (1 << 16) // X.shape[1])
        scores = np.concatenate([linear_scores(X[p].astype(float), slopes) for p in parts], axis=1)
    return scores
