"""scikit-learn's splitters and scorers, as the engine's folds and judges."""

import re
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from berkson.engine.arrays import Array
from berkson.engine.folds import Fold
from berkson.engine.matrix.layout import Matrix
from berkson.engine.tuning import Judge
from berkson.errors import InputError
from berkson.estimators.base import LinearClassifier


def split_rows(cv: Any, X: Any, labels: Array, params: Mapping[str, Any]) -> list[Fold]:
    rows = np.arange(len(labels))
    groups = params.get("groups")
    if isinstance(groups, np.ma.MaskedArray) and groups.mask.any():
        row = np.argmax(np.ma.getmaskarray(groups))
        raise InputError(f"groups is masked in row {row} (counting from 0). Give it a group.")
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
    unset = _unset_arguments(scorer)
    if len(classes) == 2 and "pos_label" in unset and "labels=" not in repr(scorer):
        # The event is `classes[1]`, and metrics take it to be 1.
        labels, classes = np.searchsorted(classes, labels), np.arange(2)
    every_class = {"labels": classes} if "labels" in unset else {}  # since a fold may lack one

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
            # Scorers pass arguments on to their metric only under routing.
            with config_context(enable_metadata_routing=True if every_class else None):
                return -float(scorer(fit, *test, **every_class | own))

        return lambda coefs: np.array([loss(coef) for coef in coefs])

    return judge


def _unset_arguments(scorer: Any) -> set[str]:
    """The arguments of a scorer's metric that were not given to `make_scorer`."""
    accepted = getattr(get_routing_for_object(scorer), "score", None)
    return set(getattr(accepted, "requests", ())) - set(re.findall(r"(\w+)=", repr(scorer)))


def of_log_odds(classes: Array) -> LinearClassifier:
    """The classifier whose X is another's `decision_function`, in columns."""
    n_scores = 1 if len(classes) == 2 else len(classes)
    fit = LinearClassifier()
    fit.classes_, fit.coef_, fit.intercept_ = classes, np.eye(n_scores), np.zeros(n_scores)
    return fit
