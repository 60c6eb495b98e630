"""LogisticRegressionCV: the penalty chosen by cross-validation, with scikit-learn's interface."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from berkson.engine.arrays import Array
from berkson.engine.curve import Rule
from berkson.engine.dataset import Dataset
from berkson.engine.folds import check_room_for_folds, rare_notice, train_on_every_class
from berkson.engine.recipe import check_grid
from berkson.engine.solvers.choice import MAX_ITER, TOLERANCE, solve
from berkson.engine.tuning import Judge, LogLoss, PenaltySearch, Trials
from berkson.errors import InputError
from berkson.estimators import inputs, outcomes, pairing, settings
from berkson.estimators.logistic import SHARED_RULES, LogisticRegression
from berkson.estimators.splitting import of_log_odds, scorer_judge, split_rows

_RULES = SHARED_RULES | {
    "scoring": (
        lambda value: value is None or callable(value) or value in get_scorer_names(),
        "None, a function, or one of sklearn.metrics.get_scorer_names()",
    ),
    "refit": settings.FLAG,
    "rule": settings.one_of("min", "1se"),
    "standardize": settings.FLAG,
    "use_legacy_attributes": (lambda value: not value, "False: only the new shapes exist"),
}


class LogisticRegressionCV(LogisticRegression, linear_model.LogisticRegressionCV):
    """`LogisticRegression` with C and the L1 ratio chosen by cross-validation.

    It takes the arguments of scikit-learn's class of this name.

    Parameters
    ----------
    Cs : sequence of float, int or None
        The values of C to try. None derives them from the data. A number means that many
        from 1e-4 to 1e4, as in scikit-learn.
    l1_ratios : sequence of float or None
        The L1 ratios to try. None means ridge.
    cv : int, splitter, iterable of (train, test) or None
        None means 5 stratified folds, which keep `groups` together if `fit` gets them.
    scoring : str, callable or None
        None chooses by log loss, and leaves `score` as the accuracy.
    rule : "min" or "1se"
        Take the best C, or the smallest whose score is within a standard error of the best.
    refit : bool
        Fit all the rows at the chosen C, or average each fold's best coefficients.
    standardize : bool
        Penalise each coefficient as if its column had variance 1 in the training rows.
    use_legacy_attributes : False
    penalty, fit_intercept, tol, max_iter, class_weight, n_jobs, verbose, solver, dual,
    intercept_scaling, random_state, penalty_factor, lower, upper
        As in `LogisticRegression`.

    Attributes
    ----------
    C_, l1_ratio_ : float
    Cs_, l1_ratios_ : array
    scores_, n_iter_ : array of shape (n_folds, n_l1_ratios, n_cs)
    coefs_paths_ : array of shape (n_folds, n_l1_ratios, n_cs, n_classes or 1, n_features + 1)
        The intercept comes last, if there is one. Built when first used.
    tuning_ : Tuning
        The mean and standard error of minus the score against 1 / C, at `l1_ratio_`.
    classes_, coef_, intercept_, n_features_in_, feature_names_in_
    outcome_, method_, n_passes_, gap_
        As in `LogisticRegression`, for the refit.
    """

    def __init__(
        self,
        *,
        Cs: Any = None,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str | None = "deprecated",
        scoring: Any = None,
        solver: str = "lbfgs",
        tol: float = TOLERANCE,
        max_iter: int = MAX_ITER,
        class_weight: dict[Any, float] | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
        rule: Rule = "min",
        standardize: bool = False,
        penalty_factor: Any = None,
        lower: Any = None,
        upper: Any = None,
        device: str | None = None,
    ) -> None:
        settings.keep_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` may hold `groups`, or whatever metadata routing sends to `cv` and `scoring`."""
        settings.check_settings(self, _RULES)
        Cs, self.l1_ratios_ = self._given_Cs(), self._l1_ratios()
        _refuse_unrouted("fit", set(params) - {"groups"})
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        with self._training_data(X, y, sample_weight, None, params) as data:
            plan, rare = self._plan(data, X, params)
            if Cs is None:
                trials = plan.search()
                Cs = 1 / trials.strengths
            else:
                trials = plan.run(1 / np.sort(Cs))
            self.Cs_ = Cs
            ratio, self.tuning_ = plan.best_curve(trials)
            if self.refit:
                self.C_ = float(np.sort(Cs)[self.tuning_.chosen])
                self.l1_ratio_ = float(self.l1_ratios_[ratio])
                penalty = plan.recipes[ratio].unit(data) * (1 / self.C_)
                # The folds' mean is a good start, but not for zeros, which it blurs.
                near = _stacked(trials.coef[:, ratio, self.tuning_.chosen]).mean(axis=0)
                start = near if penalty.is_smooth else None
                solution = solve(data, penalty, start, None, self.tol, self.max_iter)
                self._record(X, data, solution)
            else:
                self._average_the_folds(trials)
        self._keep(trials)
        if notice := trials.convergence_notice():
            warnings.warn(notice, ConvergenceWarning, stacklevel=2)
        for notice in filter(None, (rare_notice(rare), self.tuning_.edge_notice("Cs"))):
            warnings.warn(notice, stacklevel=2)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score that `scoring` names, or the accuracy if it is None."""
        _refuse_unrouted("score", set(params))
        if sample_weight is not None:
            params["sample_weight"] = sample_weight
        if _routing():
            params = process_routing(self, "score", **params).scorer.score
        if self.scoring in (None, "accuracy"):
            return super().score(X, y, **params)
        scorer = get_scorer(self.scoring)
        if pairing.is_partitioned(X):
            from berkson.estimators.partitioned import scores_and_vectors

            # The scorer is given the log-odds as its X, so that the rows stay where they are.
            X, params = scores_and_vectors(self._frozen(None), X, {"y": y} | params)
            return float(scorer(of_log_odds(self.classes_), X, params.pop("y"), **params))
        pairing.check_paired(X, {"y": y} | params)
        found, codes = outcomes.find_classes(y, np.shape(X)[0])
        inputs.check_sample_weight(params.get("sample_weight"), len(codes))
        return float(scorer(self, X, found[codes], **params))

    def get_metadata_routing(self) -> Any:
        scoring = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
            .add(scorer=self._routed_scorer(), method_mapping=scoring)
        )

    def _routed_scorer(self) -> Any:
        scorer = get_scorer(self.scoring or "neg_log_loss")
        # With no scorer of the user's own there is nowhere to ask for weights, so they are used.
        default = self.scoring is None and _routing()
        return scorer.set_score_request(sample_weight=True) if default else scorer

    def _given_Cs(self) -> Array | None:
        if self.Cs is None:
            return None
        if isinstance(self.Cs, Integral) and int(self.Cs) > 0:
            return np.logspace(-4, 4, int(self.Cs))
        if not (Cs := check_grid(self.Cs, "Cs")).all():
            raise InputError(f"Cs must all be above 0. Got {self.Cs!r}.")
        return Cs

    def _l1_ratios(self) -> Array:
        if self.penalty is None:
            raise InputError("With penalty=None there is nothing to tune. Use LogisticRegression.")
        if self.penalty == "elasticnet" and self.l1_ratios is None:
            raise InputError("l1_ratios must be specified when penalty is elasticnet.")
        ratios = check_grid([0] if self.l1_ratios is None else self.l1_ratios, "l1_ratios")
        if ratios.max() > 1:
            raise InputError(f"l1_ratios must lie from 0 to 1. Got {self.l1_ratios!r}.")
        if self.penalty not in ("l1", "l2"):
            return ratios
        named = np.array([float(self.penalty == "l1")])
        if self.l1_ratios is not None and np.any(ratios != named):
            message = f"penalty={self.penalty!r} overrides l1_ratios. Give only l1_ratios."
            warnings.warn(message, stacklevel=3)
        return named

    def _plan(
        self, data: Dataset, X: Any, params: dict[str, Any]
    ) -> tuple[PenaltySearch, Sequence[Any]]:
        """The cross-validation to run, and the classes too rare to be held out."""
        if _routing():
            routed = process_routing(self, "fit", **params)
            params, to_scorer = routed.splitter.split, routed.scorer.score
        else:
            to_scorer = {name: params.pop(name) for name in params.keys() - {"groups"}}
        recipes = [self._recipe(X, data, r, standardize=self.standardize) for r in self.l1_ratios_]
        if not data.in_memory:
            if self.scoring not in (None, "neg_log_loss"):
                raise InputError("On Dask collections only log loss can score. Leave scoring out.")
            check_room_for_folds(data)
            X = np.empty((data.n_rows, 0))  # splitters only count its rows
        labels = self.classes_[data.y.astype(np.intp)]
        folds, rare = train_on_every_class(data, split_rows(self.cv, X, labels, params))
        if self.scoring in (None, "neg_log_loss"):
            # As in scikit-learn, class weights shape the fit but not the score.
            weights = inputs.check_weights(to_scorer.get("sample_weight"), data.y, self.classes_)
            judge: Judge = LogLoss(data, weights)
        else:
            judge = scorer_judge(get_scorer(self.scoring), data.X, labels, self.classes_, to_scorer)
        sizes, limits = np.ones(len(folds)), (self.tol, self.max_iter)
        plan = PenaltySearch(data, recipes, folds, sizes, judge, self.rule, _compact, *limits)
        return plan, self.classes_[rare].tolist()

    def _keep(self, trials: Trials) -> None:
        """Store the trials in the order of `Cs_`."""
        rank = np.argsort(np.argsort(self.Cs_))
        self.scores_, self.n_iter_ = -trials.losses[..., rank], trials.iterations[..., rank]
        self._paths = trials.coef[..., rank], self.fit_intercept
        self.__dict__.pop("coefs_paths_", None)

    @cached_property
    def coefs_paths_(self) -> Array:
        check_is_fitted(self)
        paths, with_intercept = self._paths
        dense = _stacked(paths)
        for coef in dense.reshape(-1, dense.shape[-1]):
            coef[:] = np.roll(coef, -1)
        return dense if with_intercept else dense[..., :-1]

    def _average_the_folds(self, trials: Trials) -> None:
        folds = np.flatnonzero(np.isfinite(trials.losses).all(axis=(1, 2)))
        by_strength = trials.losses[folds].swapaxes(1, 2)
        best = by_strength.reshape(len(folds), -1).argmin(axis=1)
        steps, ratios = np.unravel_index(best, by_strength.shape[1:])
        self.C_ = float(np.sort(self.Cs_)[steps].mean())
        self.l1_ratio_ = float(self.l1_ratios_[ratios].mean())
        self._store(_stacked(trials.coef[folds, ratios, steps]).mean(axis=0))


def _compact(coef: Array) -> Any:
    mostly_zero = coef.size > 5000 and np.count_nonzero(coef) < coef.size / 4
    return sparse.csr_array(coef) if mostly_zero else coef


def _stacked(fits: Array) -> Array:
    """One dense array from an array of `_compact` coefficients."""
    dense = np.empty(fits.shape + fits.flat[0].shape)
    for at, coef in np.ndenumerate(fits):
        dense[at] = coef.toarray() if sparse.issparse(coef) else coef
    return dense


def _routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _refuse_unrouted(method: str, names: set[str]) -> None:
    if names and not _routing():
        raise InputError(
            f"{method} got {', '.join(sorted(names))}. Passing extra keyword arguments other than "
            "fit's groups is only supported if enable_metadata_routing=True (sklearn.set_config)."
        )
