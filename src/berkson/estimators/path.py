"""logistic_path: the optimum at each of a sequence of penalties."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from berkson.engine.arrays import Array
from berkson.engine.grid import strength_range
from berkson.engine.recipe import check_grid
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import MAX_ITER, TOLERANCE
from berkson.engine.solvers.path import solve_path
from berkson.errors import InputError, SeparationWarning
from berkson.estimators import diagnosis, settings
from berkson.estimators.base import LinearClassifier
from berkson.estimators.logistic import SHARED_RULES, LogisticRegression
from berkson.progress import track

_RULES = {name: SHARED_RULES[name] for name in ("tol", "fit_intercept", "max_iter", "n_jobs")} | {
    "l1_ratio": settings.number(0, 1),
    "standardize": settings.FLAG,
    "n_lambdas": settings.whole_number(1),
    "lambda_min_ratio": settings.either(settings.number(0, 1, above=True), settings.one_of(None)),
}


@dataclass(frozen=True, eq=False)
class LogisticPath:
    """One fit for each of `lambdas`, in the columns' own units.

    With two classes the coefficients are those of `classes[1]`; with more, each class has its own.
    """

    lambdas: Array = field(repr=False)
    intercept: Array = field(repr=False)  # (lambdas,) or (lambdas, classes)
    sparse_coef: Any = field(repr=False)  # CSR, (lambdas, columns) or (lambdas, classes x columns)
    loss: Array = field(repr=False)  # the mean log loss on the training rows
    gap: Array = field(repr=False)  # the measured relative distance from each optimum
    outcomes: tuple[str, ...] = field(repr=False)
    scale: Array | None = field(repr=False)  # the columns' standard deviations, if standardised
    feature_names: Array | None = field(repr=False)
    classes: Array
    l1_ratio: float
    has_offset: bool = field(default=False, repr=False)

    @cached_property
    def coef(self) -> Array:
        """(lambdas, columns) or (lambdas, classes, columns), built when first asked for."""
        dense: Array = self.sparse_coef.toarray().reshape(*self.intercept.shape, -1)
        return dense

    @property
    def n_nonzero(self) -> Array:
        counts: Array = np.diff(self.sparse_coef.indptr)
        return counts

    def classifier(self, index: int) -> LinearClassifier:
        """The fit at `lambdas[index]`, with `predict`, `predict_proba` and `decision_function`."""
        fit = LinearClassifier()
        fit.classes_, fit.intercept_ = self.classes, np.atleast_1d(self.intercept[index])
        fit.coef_ = self.sparse_coef[[index]].toarray().reshape(len(fit.intercept_), -1)
        fit.n_features_in_, fit._needs_offset = fit.coef_.shape[1], self.has_offset
        if self.feature_names is not None:
            fit.feature_names_in_ = self.feature_names
        return fit


def logistic_path(
    X: Any,
    y: Any,
    lambdas: Any = None,
    l1_ratio: float = 1.0,
    standardize: bool = True,
    *,
    n_lambdas: int = 100,
    lambda_min_ratio: float | None = None,
    penalty_factor: Any = None,
    lower: Any = None,
    upper: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    tol: float = TOLERANCE,
    max_iter: int = MAX_ITER,
    n_jobs: int | None = None,
) -> LogisticPath:
    """For each lambda, the optimum of glmnet's objective:

        mean loss + lambda * sum_j f_j * (l1_ratio * |s_j b_j| + (1 - l1_ratio) / 2 * (s_j b_j)^2)

    Parameters
    ----------
    X : array, sparse matrix or data frame
    y : class labels
    lambdas : sequence of float or None
        Every one is fitted, and returned in the order given. None derives them from the data.
    l1_ratio : float
        1 for the lasso, 0 for ridge, in between for the elastic net.
    standardize : bool
        Whether s_j is column j's weighted standard deviation, or 1. X is not changed or copied.
    n_lambdas, lambda_min_ratio : int, float or None
        The size of a derived grid, and its last value over its first.
    penalty_factor : array of shape (n_features,), dict or Series by column label, or None
        f_j, rescaled to average 1 as in glmnet; 0 leaves a column unpenalised.
    lower, upper : float, or as `penalty_factor`
        Bounds on the coefficients, in the columns' own units.
    sample_weight, offset : array of shape (n_samples,) or None
    fit_intercept, tol, max_iter, n_jobs
        As in `LogisticRegression`.
    """
    settings.check_arguments("logistic_path", locals().get, _RULES)
    columnwise = {"penalty_factor": penalty_factor, "lower": lower, "upper": upper}
    checker = LogisticRegression(fit_intercept=fit_intercept, n_jobs=n_jobs, **columnwise)
    with checker._training_data(X, y, sample_weight, offset, {}) as data:
        recipe = checker._recipe(X, data, l1_ratio, standardize=standardize, mean_loss=True)
        spread = recipe.spread(data)
        unit = recipe.unit(data, spread)
        if lambdas is None:
            top, bottom = strength_range(data, unit)
            lambdas = top * np.geomspace(1, lambda_min_ratio or bottom / top, n_lambdas)
        lambdas = check_grid(lambdas, "lambdas")
        if np.isinf(lambdas).any():
            raise InputError("lambdas must be finite. A large one already gives the null model.")

        order = np.argsort(-lambdas, kind="stable")
        fits: list[Any] = [None] * len(order)
        aliased = np.zeros(data.n_columns, bool)
        solutions = track(solve_path(data, unit, lambdas[order], tol, max_iter), "Path", len(order))
        for index, found in zip(order.tolist(), solutions, strict=True):
            aliased |= found.aliased
            slopes = found.coef[:, 1:].ravel()
            kept, intercept = slopes.astype(bool).nonzero()[0], found.coef[:, 0].tolist()
            fits[index] = intercept, kept, slopes[kept], found.loss, found.gap, found.status

    intercepts, columns, values, losses, gaps, statuses = zip(*fits, strict=True)
    outcomes = tuple(map(str, statuses))
    _warn_unless_converged(lambdas, outcomes)
    diagnosis.warn_if_aliased(aliased[1:], X, stacklevel=2)
    stored = np.concatenate(values), np.concatenate(columns), np.cumsum([0, *map(len, columns)])
    return LogisticPath(
        lambdas=lambdas,
        intercept=np.array(intercepts) if data.n_scores > 1 else np.ravel(intercepts),
        sparse_coef=sparse.csr_array(stored, shape=(len(lambdas), len(slopes))),
        loss=np.array(losses) / data.total_weight,
        gap=np.array(gaps),
        outcomes=outcomes,
        scale=np.asarray(spread) if standardize else None,
        feature_names=getattr(checker, "feature_names_in_", None),
        classes=checker.classes_,
        l1_ratio=l1_ratio,
        has_offset=offset is not None,
    )


def _warn_unless_converged(lambdas: Array, outcomes: tuple[str, ...]) -> None:
    for outcome in sorted(set(outcomes) - {Status.CONVERGED}):
        concerned = lambdas[np.array(outcomes) == outcome]
        where = f"At {len(concerned)} of the lambdas, the largest being {concerned.max():.4g},"
        if outcome == Status.SEPARATED:
            message = (
                f"{where} the unpenalised columns separate the classes, so their coefficients "
                "have no finite optimum. Penalise them."
            )
            warnings.warn(message, SeparationWarning, stacklevel=3)
        else:
            remedy = "Raise max_iter" if outcome == Status.ITERATION_LIMIT else "Leave them out"
            message = f"{where} the fit failed to converge ({outcome}). {remedy}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
