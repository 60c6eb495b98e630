"""LogisticRegression: scikit-learn's interface to the engine."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.families import family_for
from berkson.engine.matrix.layout import is_on_device
from berkson.engine.penalty import SlopePenalty
from berkson.engine.recipe import PenaltyRecipe
from berkson.engine.solution import Solution, Status
from berkson.engine.solvers.choice import MAX_ITER, TOLERANCE, NotFinite, solve
from berkson.engine.threads import thread_budget
from berkson.engine.tiers import begin_fit
from berkson.errors import InputError, SeparationWarning
from berkson.estimators import devices, diagnosis, inputs, outcomes, pairing, settings
from berkson.estimators.base import LinearClassifier
from berkson.progress import working

SHARED_RULES = {
    "penalty": settings.one_of("l1", "l2", "elasticnet", None, "deprecated"),
    "tol": settings.number(0),
    "fit_intercept": settings.FLAG,
    "class_weight": settings.CLASS_WEIGHT,
    "solver": settings.SOLVER,
    "max_iter": settings.whole_number(0),
    "device": settings.one_of(None, "cpu", "cuda"),
    "n_jobs": settings.N_JOBS,
}
_RULES = SHARED_RULES | {
    "C": settings.number(0, above=True),
    "l1_ratio": settings.either(settings.number(0, 1), settings.one_of(None)),
    "warm_start": settings.FLAG,
}


class LogisticRegression(LinearClassifier):
    """Logistic regression, solved to the optimum of

        C * sum(w_i * loss_i) + l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|_2^2

    with the intercept unpenalised. It takes the arguments of scikit-learn's class of this name.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None
        The older way to say `l1_ratio=0`, `l1_ratio=1`, `l1_ratio` as given, and `C=np.inf`.
    C : float
        The inverse of the penalty's strength; `np.inf` for none.
    l1_ratio : float
        0 for ridge, 1 for the lasso, in between for the elastic net.
    tol : float
        The largest relative gap to the optimal objective at which to stop.
    fit_intercept : bool
    class_weight : dict, "balanced" or None
    max_iter : int
    verbose : int
        Print how the fit ended, on stderr.
    warm_start : bool
        Start from the last fit's coefficients.
    n_jobs : int or None
        The most threads to fit and predict with. None means all that BLAS is allowed.
    solver, dual, intercept_scaling, random_state
        Accepted and without effect: the method follows from the data, and there is one optimum.
    penalty_factor, lower, upper : float, array of shape (n_features,), dict, Series or None
        Each column's share of the penalty (0 for none), and bounds on its coefficients. A dict or
        a Series gives them by column label, and need not list every column.
    device : "cuda", "cpu" or None
        Where to move a dense X. By default it is fitted where it lives.

    Attributes
    ----------
    classes_, coef_, intercept_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn.
    outcome_ : "converged", "separated", "iteration limit" or "stalled"
    method_ : str
    n_passes_ : int
        Sweeps over the rows.
    gap_ : float
        The measured relative distance of the objective from its optimum.
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = TOLERANCE,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = MAX_ITER,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        penalty_factor: Any = None,
        lower: Any = None,
        upper: Any = None,
        device: str | None = None,
    ) -> None:
        settings.keep_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """`offset` is added to each row's log-odds. Predicting then needs one too."""
        settings.check_settings(self, _RULES)
        with self._training_data(X, y, sample_weight, offset, {}) as data:
            penalty, start = self._penalty(X, data), self._start(data)
            solution = solve(data, penalty, start, tol=self.tol, max_iter=self.max_iter)
            self.n_iter_ = np.array([solution.iterations], np.int32)
            self._record(X, data, solution)
            if self.outcome_ == "converged" and self.penalty is not None and np.inf > self.C:
                diagnosis.warn_if_overfitted(
                    data, solution.coef, solution.loss, self.C, stacklevel=2
                )
        return self

    def _penalty(self, X: Any, data: Dataset) -> SlopePenalty:
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise InputError("l1_ratio must be specified when penalty is elasticnet.")
        ratio = {"l1": 1.0, "l2": 0.0}.get(str(self.penalty), self.l1_ratio or 0.0)
        if self.l1_ratio and self.l1_ratio != ratio:
            warnings.warn(
                f"Inconsistent values: penalty={self.penalty} overrides l1_ratio={self.l1_ratio}. "
                "Give only l1_ratio.",
                stacklevel=3,
            )
        if self.penalty is None and self.C not in (1, np.inf):
            warnings.warn(f"penalty=None overrides C={self.C}. Give only C.", stacklevel=3)
        strength = 0.0 if self.penalty is None else 1 / self.C
        return self._recipe(X, data, ratio).unit(data) * strength

    def _recipe(self, X: Any, data: Dataset, ratio: float, **scaling: Any) -> PenaltyRecipe:
        """The penalty with this L1 ratio, and the factors and bounds in X's order."""
        given = self.penalty_factor, self.lower, self.upper
        return PenaltyRecipe(ratio, *pairing.columnwise(X, data.n_columns - 1, *given), **scaling)

    def _start(self, data: Dataset) -> Array | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        slopes = self._dense_coef()
        if slopes.shape != (data.n_scores, data.n_columns - 1):
            return None
        return np.column_stack([self.intercept_ * self.fit_intercept, slopes])

    @contextmanager
    def _training_data(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, extras: dict[str, Any]
    ) -> Iterator[Dataset]:
        """Checks the input, sets `classes_` and holds the thread budget while the body fits.

        `extras` are further values for the rows. Dask's are replaced by what they compute to.
        """
        begin_fit()
        try:
            with thread_budget(self.n_jobs), working("Fitting"):
                data, classes, name_bad_cell = self._dataset(X, y, sample_weight, offset, extras)
                inputs.check_two_classes_weighted(data.class_weights, classes)
                self.classes_, self._needs_offset = classes, offset is not None
                try:
                    yield data
                except NotFinite:
                    name_bad_cell()
                    raise
        except InputError:  # the last fit's coefficients must not outlive its names and classes
            self.__dict__.pop("coef_", None)
            raise

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, extras: dict[str, Any]
    ) -> tuple[Dataset, Array, Callable[[], object]]:
        vectors = {"y": y, "sample_weight": sample_weight, "offset": offset}
        if pairing.is_partitioned(X):
            from berkson.estimators.partitioned import stored_dataset

            return stored_dataset(self, X, vectors, extras)
        pairing.check_paired(X, vectors | extras)
        X = inputs.check_X(X, self, anywhere=True, compact=self.device is None)
        X = devices.moved(X.tocsr() if sparse.issparse(X) else X, self.device)
        classes, codes = outcomes.check_y(y, X.shape[0])
        if not is_on_device(X):
            outcomes.check_room(len(codes), len(classes))
        weights = inputs.check_weights(sample_weight, codes, classes, self.class_weight)
        offset = inputs.check_offset(offset, len(codes), 1 if len(classes) == 2 else len(classes))
        if len(classes) > 2:
            inputs.refuse_sentinels(X, weights, getattr(self, "feature_names_in_", None))
        data = make_dataset(X, codes, family_for(len(classes)), weights, offset, self.fit_intercept)
        return data, classes, lambda: inputs.check_finite(X, self)

    def _record(self, X: Any, data: Dataset, solution: Solution) -> None:
        """Keeps the solution, and warns if it is not a finite optimum."""
        status = solution.status
        if status is Status.SEPARATED and not diagnosis.is_separated(data, solution):
            status = Status.STALLED
        self._store(solution.coef)
        self.outcome_, self.method_ = status.value, solution.method
        self.n_passes_, self.gap_ = solution.passes, solution.gap
        account = (
            f"{solution.method}: {self.outcome_} after {solution.iterations} iterations and "
            f"{solution.passes} passes, at a relative gap of {solution.gap:.1e}."
        )
        if self.verbose:
            print(account, file=sys.stderr)
        diagnosis.warn_if_aliased(solution.aliased[1:], X, stacklevel=3)
        if self.solver == "liblinear" and data.n_scores > 1:
            warnings.warn(
                "This fit is multinomial, but tools such as skl2onnx take solver='liblinear' to "
                "mean one class against the rest, and would score it wrongly. Leave solver out.",
                stacklevel=3,
            )
        if status is Status.SEPARATED:
            warnings.warn(
                "The data are separated: some rows are predicted perfectly, so without a penalty "
                "some coefficients have no finite optimum and their sizes here mean nothing. "
                "Use a finite C, or berkson.fit, which names them and gives Firth's estimate.",
                SeparationWarning,
                stacklevel=3,
            )
        elif status is not Status.CONVERGED:
            limited = status is Status.ITERATION_LIMIT
            remedy = f"Raise max_iter above {self.max_iter}." if limited else "Use a smaller C."
            warnings.warn(
                f"The fit failed to converge. {account} {remedy}", ConvergenceWarning, stacklevel=3
            )
