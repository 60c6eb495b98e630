"""From a table, or a piece of one, to the numbers of its usable rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.sums import ByKey
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.recipe.design import Design, Values
from berkson.tables.recipe.recipe import Recipe
from berkson.tables.rows import ChosenRows


@dataclass(frozen=True)
class Encoded:
    chosen: ChosenRows
    X: Any
    y: Array
    observed: Values  # the variables before imputation


def encode(chosen: ChosenRows, recipe: Recipe, is_training: bool) -> Encoded:
    outcome = recipe.outcome
    code = outcome.codes if is_training else outcome.ranks
    classes = None if chosen.roles.trials is not None else code(chosen.outcome)
    if classes is not None and not is_training:
        chosen.drop(f"unseen class of {outcome.label}", (classes == -1) & ~chosen.outcome.missing)
    X, observed = usable_matrix(chosen, recipe.design, is_training)
    y = chosen.shares() if classes is None else classes[chosen.rows]
    return Encoded(chosen, X, y, observed)


def usable_matrix(chosen: ChosenRows, design: Design, is_training: bool) -> tuple[Any, Values]:
    """A row with no finite value of some feature is a fault in training, and otherwise left out."""
    observed = chosen.observed(design.predictors)
    X, unusable = _matrix(design, observed, chosen)
    if unusable:
        before = np.flatnonzero(chosen.keep)
        for label, bad in {label: chosen.among_all(bad) for label, bad in unusable.items()}.items():
            if is_training:
                raise InputError(
                    f"{label} has no finite value in {chosen.first_of(bad)}. Correct the data or "
                    "change the formula: log1p(x), for instance, allows zeros."
                )
            chosen.drop(f"no value of {label}", bad)
        X, observed = X[chosen.keep[before]], chosen.observed(design.predictors)
    return X, observed


def _matrix(design: Design, observed: Values, chosen: ChosenRows) -> tuple[Any, dict[str, Array]]:
    if design.sparse_columns:
        X = design.sparse_matrix(chosen.table.sparse)
        return X if isinstance(chosen.rows, slice) else X[chosen.rows], {}
    n_rows = int(np.count_nonzero(chosen.keep))
    derived = n_rows * (design.n_numeric_columns - len(design.predictors))
    limits.refuse_past(limits.DERIVED_CELLS, derived, "numbers in the design", "Use fewer terms.")
    return design.matrix(design.filled(observed), n_rows)


class Totals:
    """What each row needs to know of all the others: the mean weight, and its cluster's sums."""

    def __init__(self, encoded: Encoded) -> None:
        chosen, y = encoded.chosen, encoded.y
        counts, weights, names = map(chosen.role, ("counts", "weights", "cluster"))
        self._size = float(len(y) if counts is None else counts.sum())
        self.mean_weight = 1.0
        if weights is not None and len(y):
            largest = weights.max()  # divided out, so that their sum cannot overflow
            self.mean_weight = float(np.average(weights / largest, weights=counts) * largest)
        self.clusters = None if names is None else ByKey(names, np.c_[np.ones(len(y)), y + 1.0])

    def __iadd__(self, other: "Totals") -> Self:
        size = self._size + other._size
        if other._size:
            mine, theirs = self._size / size, other._size / size
            self.mean_weight = mine * self.mean_weight + theirs * other.mean_weight
        if self.clusters is not None and other.clusters is not None:
            self.clusters += other.clusters
        self._size = size
        return self

    def in_clusters(self, names: Array) -> tuple[Array, Array]:
        """Each row's cluster code, and a number for the fingerprint that no renaming changes."""
        assert self.clusters is not None
        known, sums = self.clusters.result()
        codes = known.searchsorted(names)
        return codes, sums[codes, 1] / np.sqrt(sums[codes, 0])
