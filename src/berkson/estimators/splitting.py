"""scikit-learn's splitters and scorers, as the engine's folds and judges."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, check_cv

from berkson.engine.arrays import Array
from berkson.engine.folds import Fold
from berkson.engine.matrix.layout import Matrix
from berkson.engine.tuning import Judge
from berkson.errors import InputError
from berkson.estimators.base import LinearClassifier


def split_rows(cv: Any, X: Any, labels: Array, params: Mapping[str, Any]) -> list[Fold]:
    rows = np.arange(len(labels))
    groups = params.get("groups")
    if cv is None:  # five folds, if there is enough to go round
        largest_class = np.unique(labels, return_counts=True)[1].max()
        cv = max(2, min(5, largest_class, 5 if groups is None else len(np.unique(groups))))
    try:
        if groups is not None and isinstance(cv, Integral):
            cv = StratifiedGroupKFold(cv)
        with warnings.catch_warnings():
            # A class too rare to learn gets a notice of our own, which names it.
            warnings.filterwarnings("ignore", "The least populated class")
            splits = list(check_cv(cv, labels, classifier=True).split(X, labels, **params))
        folds = [Fold(rows[test], rows[train]) for train, test in splits]
    except (ValueError, IndexError) as error:
        raise InputError(f"cv could not split the {len(rows)} rows: {error}") from None
    if not folds:
        raise InputError("cv gave no folds. If it is a generator that was used up, pass a list.")
    return folds


def scorer_judge(
    scorer: Any, X: Matrix, labels: Array, classes: Array, params: Mapping[str, Any]
) -> Judge:
    """Judges by minus the score. Those of `params` that have a value a row follow the rows."""
    scorer = _knowing_classes(scorer, classes)

    def judge(fold: Fold) -> Callable[[Array], Array]:
        test = X[fold.test], labels[fold.test]
        own = {
            name: np.asarray(value)[fold.test] if np.shape(value)[:1] == labels.shape else value
            for name, value in params.items()
        }
        fit = LinearClassifier()
        fit.classes_ = classes

        def loss(coef: Array) -> float:
            fit._store(coef)
            return -float(scorer(fit, *test, **own))

        return lambda coefs: np.array([loss(coef) for coef in coefs])

    return judge


def _knowing_classes(scorer: Any, classes: Array) -> Any:
    """Tell the metric every class, since a fold may lack one, and which of two is the event."""
    if not hasattr(scorer, "_score_func"):
        return scorer
    accepted = inspect.signature(scorer._score_func).parameters
    known: dict[str, Any] = {"labels": classes} if "labels" in accepted else {}
    if "pos_label" in accepted and len(classes) == 2:
        known["pos_label"] = classes[1]
    scorer = copy(scorer)
    scorer._kwargs = known | scorer._kwargs
    return scorer
