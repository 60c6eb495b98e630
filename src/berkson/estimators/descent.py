"""GradientDescentClassifier: the textbook's updates, or ones that tune themselves."""

import math
import sys
import warnings
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from berkson.engine.arrays import Array
from berkson.engine.dataset import Dataset, make_dataset
from berkson.engine.families import family_for
from berkson.engine.matrix.layout import SMALL_SPARSE
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solvers.descent.full_batch import SMALL
from berkson.engine.solvers.descent.history import History
from berkson.engine.solvers.descent.problem import DescentProblem, Moments
from berkson.engine.solvers.descent.run import Descent, DescentPlan, descend
from berkson.engine.threads import thread_budget
from berkson.engine.tiers import begin_fit
from berkson.errors import InputError, SeparationWarning
from berkson.estimators import diagnosis, inputs, outcomes, pairing, settings
from berkson.estimators.base import LinearClassifier
from berkson.estimators.distance import (
    Distance,
    has_no_optimum,
    is_far_from_optimum,
    measure_distance,
)
from berkson.progress import working

_AUTO = settings.one_of("auto")
_FINITE_RATE = settings.number(0, sys.float_info.max, above=True)[0], "a finite number above 0"
_RULES = {
    "batch_size": settings.either(settings.whole_number(1), settings.one_of(None)),
    "learning_rate": settings.either(_FINITE_RATE, _AUTO),
    "max_iter": settings.either(settings.whole_number(1), _AUTO),
    "tol": settings.either(settings.number(0), _AUTO),
    "C": settings.number(0, above=True),
    "l1_ratio": settings.number(0, 1),
    "fit_intercept": settings.FLAG,
    "standardize": settings.FLAG,
    "shuffle": settings.FLAG,
}


class GradientDescentClassifier(LinearClassifier):
    """Logistic regression by gradient descent on the cost

        mean(loss_i) + (l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|_2^2) / (C * n)

    which has the optimum of `LogisticRegression` with the same `C` and `l1_ratio`. With sample
    weights the mean is weighted and n is their sum.

    Parameters
    ----------
    batch_size : int or None
        The rows in a step: None for all, 1 for per-sample descent.
    learning_rate : float or "auto"
        A number gives the textbook's steps. "auto" finds and adjusts the rate, and adds momentum
        to batch descent and variance reduction to the others, so that all reach the optimum.
    max_iter : int or "auto"
        The most epochs. "auto" is 20,000 for batch descent, 1,000 for the others, and 100 on
        separated data.
    tol : float or "auto"
        With a numeric rate, stop when an epoch changes the cost by at most this (1e-8). With
        "auto", when the standardised gradient is at most this share of the cost (1e-9 for batch
        descent, else 1e-5). 0 runs every epoch.
    C : float
        The inverse of the penalty's strength; `np.inf` for none.
    l1_ratio : float
        0 for ridge, 1 for the lasso, in between for the elastic net.
    fit_intercept : bool
    standardize : bool
        Step as if the columns were centred and scaled. The cost and the units of `coef_` stay.
    shuffle : bool
        Visit the rows in a new random order in each epoch.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_, coef_, intercept_, n_features_in_, feature_names_in_
        As in scikit-learn.
    n_iter_ : int
        The epochs that were run.
    cost_ : float
    history_ : History
        `epoch`, `cost`, `coef` and `intercept`, from the start on; thinned out in a long run.
    outcome_ : "converged", "separated", "diverged", "stalled" or "iteration limit"
    """

    def __init__(
        self,
        batch_size: int | None = None,
        learning_rate: float | str = "auto",
        max_iter: int | str = "auto",
        tol: float | str = "auto",
        C: float = np.inf,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        standardize: bool = True,
        shuffle: bool = True,
        random_state: Any = None,
    ) -> None:
        settings.keep_arguments(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Descend from `coef_init` and `intercept_init`, in the columns' own units, or from 0."""
        settings.check_settings(self, _RULES)
        self.__dict__.pop("coef_", None)  # a fit that fails must not leave the last one's behind
        begin_fit()
        with thread_budget(), working("Fitting"):
            data, self.classes_ = self._dataset(X, y, sample_weight, None, reset=True)
            inputs.check_two_classes_weighted(data.class_weights, self.classes_)
            if coef_init is not None:
                columns = pairing.column_labels(X, data.n_columns - 1)
                coef_init = pairing.by_label(coef_init, columns, 0.0, "coef_init")
            start, moments = self._start(data, coef_init, intercept_init), self._moments_of(data)
            if self.batch_size and self.shuffle and not self._rate() and _is_small_tally(data):
                data = _written_out(data)
                moments = Moments.of(data)
            self._begin(moments)
            plan = self._plan(data)
            descent = self._descend(data, start, plan)
            if self.outcome_ == "converged":
                self._verify(data, descent)
        if message := self._complaint(descent, plan):
            category = SeparationWarning if self.outcome_ == "separated" else ConvergenceWarning
            warnings.warn(message, category, stacklevel=2)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more epoch, on these rows. The first call must list all the `classes`.

        The penalty is that of a fit to these rows alone: for chunks of m out of n rows, use
        C * n / m. The scaling follows all the rows seen so far.
        """
        settings.check_settings(self, _RULES)
        is_first = not hasattr(self, "_seen") or not hasattr(self, "coef_")
        listed = None if classes is None else np.unique(classes)
        if is_first and (listed is None or len(listed) < 2):
            raise InputError("classes must be passed on the first call to partial_fit: 2 or more.")
        if not is_first and listed is not None and not np.array_equal(listed, self.classes_):
            raise InputError(
                f"`classes={listed}` is not the same as on the first call, {self.classes_}."
            )
        with thread_budget():
            known = listed if is_first else self.classes_
            data, self.classes_ = self._dataset(X, y, sample_weight, known, reset=is_first)
            if is_first:
                start = self._start(data, None, None)
                self._begin(self._moments_of(data))
            else:
                start = self._stored()
                self._seen += self._moments_of(data)
            plan = DescentPlan(
                self.batch_size, self._rate(), epochs=1, tol=0.0, random=self._random
            )
            self._descend(data, start, plan)
        return self

    def distance_from_optimum(self, X: Any, y: Any, sample_weight: Any = None) -> Distance:
        """Solve the same problem exactly, and compare. Give the rows that were fitted."""
        check_is_fitted(self)
        with thread_budget():
            data, _ = self._dataset(X, y, sample_weight, self.classes_, reset=False)
            inputs.check_finite(data.X, self)
            return measure_distance(data, self._penalty(), self._stored())

    def _dataset(
        self, X: Any, y: Any, weights: Any, classes: Array | None, reset: bool
    ) -> tuple[Dataset, Array]:
        given, X = X, inputs.check_X(X, self, reset=reset)
        pairing.check_paired(given, {"y": y, "sample_weight": weights})
        if sparse.issparse(X) and self.standardize and math.prod(X.shape) <= SMALL_SPARSE:
            X = X.toarray()  # so that every column can be centred
        classes, codes = outcomes.check_y(y, X.shape[0], classes)
        outcomes.check_room(len(codes), len(classes))
        weights = inputs.check_weights(weights, codes, classes)
        with np.errstate(all="ignore"):
            data = make_dataset(
                X, codes, family_for(len(classes)), weights, None, self.fit_intercept
            )
        return data, classes

    def _moments_of(self, data: Dataset) -> Moments:
        with np.errstate(all="ignore"):
            moments = Moments.of(data)
            if not np.isfinite(moments.mean @ moments.mean + moments.variance.sum()):
                inputs.check_finite(data.X, self)
                raise InputError("X holds values too large to square. Rescale the columns.")
        return moments

    def _start(self, data: Dataset, coef_init: Any, intercept_init: Any) -> Array:
        start = np.zeros((data.n_scores, data.n_columns))
        if coef_init is not None:
            start[:, 1:] = _initial("coef_init", coef_init, start[:, 1:].shape)
        if intercept_init is not None:
            start[:, 0] = _initial("intercept_init", intercept_init, start[:, 0].shape)
        if start[:, 0].any() and not self.fit_intercept:
            raise InputError("intercept_init needs fit_intercept=True.")
        return start

    def _begin(self, moments: Moments) -> None:
        self._seen, self.history_, self.n_iter_ = moments, History(), 0
        self._random = None
        if self.shuffle:
            seed = check_random_state(self.random_state).randint(2**31)
            self._random = np.random.default_rng(seed)

    def _plan(self, data: Dataset) -> DescentPlan:
        is_whole = (self.batch_size or data.n_rows) >= data.n_rows
        default_tol = 1e-8 if self._rate() else 1e-9 if is_whole else 1e-5
        default_epochs = 20_000 if is_whole else 1000
        return DescentPlan(
            batch_size=self.batch_size,
            rate=self._rate(),
            epochs=default_epochs if self.max_iter == "auto" else int(self.max_iter),
            tol=default_tol if self.tol == "auto" else float(self.tol),
            random=self._random,
            is_separated=(lambda: has_no_optimum(data)) if np.inf == self.C else None,
            stop_if_separated=self.max_iter == "auto",
        )

    def _rate(self) -> float | None:
        return None if self.learning_rate == "auto" else float(self.learning_rate)

    def _penalty(self) -> SlopePenalty:
        return SlopePenalty(self.l1_ratio, 1 - self.l1_ratio) * (1 / float(self.C))

    def _stored(self) -> Array:
        return np.column_stack([self.intercept_, self._dense_coef()])

    def _descend(self, data: Dataset, start: Array, plan: DescentPlan) -> Descent:
        problem = DescentProblem(data, self._penalty(), self._seen, self.standardize, start)
        descent = descend(problem, start, plan, self.history_)
        self._store(descent.coef)
        self.n_iter_ += descent.epochs
        self.cost_, self.outcome_ = descent.cost, descent.outcome
        return descent

    def _verify(self, data: Dataset, descent: Descent) -> None:
        # Between nearly equal columns the gradient is tiny far from the optimum.
        is_self_tuned = self.learning_rate == self.tol == "auto"
        if is_self_tuned and is_far_from_optimum(data, self._penalty(), descent.coef, descent.cost):
            self.outcome_ = "stalled"
        elif np.inf > self.C:
            loss = descent.cost * data.total_weight - self._penalty().value(self.coef_)
            diagnosis.warn_if_overfitted(data, descent.coef, loss, self.C, stacklevel=3)

    def _complaint(self, descent: Descent, plan: DescentPlan) -> str | None:
        no_optimum = (
            "The data are separated: some rows can be predicted perfectly, so no finite optimum "
            "exists and the weights grow without end. They are those after "
            f"{descent.epochs:,} epochs; for an optimum, add a penalty (a finite C)."
        )
        scaling = "" if self.standardize else ", standardize the columns"
        slower = f"Lower the learning rate{scaling} or leave the rate at 'auto'."
        if descent.outcome == "diverged":
            return (
                f"Gradient descent diverged: the cost rose, and ended at {descent.cost:.4g}, which "
                f"is worse than guessing. {slower} {no_optimum if descent.separated else ''}"
            ).strip()
        if descent.outcome == "separated":
            return no_optimum
        if self.outcome_ == "stalled":
            return (
                "Gradient descent stalled: the gradient is tiny, but the cost is not at its "
                "minimum, as happens when two columns are nearly equal. Use LogisticRegression, "
                "or replace one such column by its difference from the other."
            )
        if descent.outcome == "converged" or not plan.tol:
            return None
        faster = f"Allow more epochs (max_iter){scaling} or use LogisticRegression."
        remedy = f"The cost rises and falls. {slower}" if descent.cost_rose else faster
        return f"Gradient descent did not converge in {descent.epochs:,} epochs. {remedy}"


def _is_small_tally(data: Dataset) -> bool:
    is_whole = data.weights is None or not (data.weights % 1).any()
    return is_whole and not sparse.issparse(data.X) and data.total_weight * data.n_columns <= SMALL


def _written_out(data: Dataset) -> Dataset:
    """Each row as often as its whole-number weight says, in sorted order.

    A seeded shuffle then gives one fit however the rows are ordered or tallied. That matters where
    the data are separated, as small data often are, since the route then decides the result.
    """
    rows = np.lexsort((data.y, *data.X.T))
    if data.weights is not None:
        rows = np.repeat(rows, data.weights[rows].astype(int))
    return make_dataset(data.X[rows], data.y[rows], data.family, intercept=data.intercept)


def _initial(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from None
    if values.squeeze().shape != tuple(size for size in shape if size != 1):
        raise InputError(f"{name} has shape {values.shape}; these data need {shape}.")
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")
    return values.reshape(shape)
