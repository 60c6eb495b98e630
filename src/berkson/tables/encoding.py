"""From a table, or a piece of one, to the numbers of its usable rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from berkson.engine.arrays import Array
from berkson.engine.storage.sums import ByKey
from berkson.errors import InputError
from berkson.tables import limits
from berkson.tables.formula.expression import columns_in
from berkson.tables.formula.syntax import Written
from berkson.tables.learning.design import fill_gaps
from berkson.tables.reading.columns import Factor, Table
from berkson.tables.recipe.design import Design, Values
from berkson.tables.recipe.outcome import Outcome, outcome_column
from berkson.tables.recipe.recipe import Roles
from berkson.tables.recipe.variables import values_of
from berkson.tables.rows import Selection


class Chosen(Selection):
    """The rows that are complete and weigh something, with the outcome as the table has it."""

    def __init__(
        self,
        table: Table,
        roles: Roles,
        predictors: list[str],
        outcome: Written | Outcome,
        is_whole: bool = True,
    ) -> None:
        super().__init__(table, is_whole)
        self.roles, self.label = roles, outcome.label
        self.sources = {name: table[name] for name in columns_in(outcome.expression)}
        self.outcome = outcome_column(self.label, outcome.expression, self.sources)
        # A gap in counts or weights is an error, which `weigh` raises.
        others = [name for name in (roles.trials, roles.offset, roles.cluster) if name is not None]
        needed = {name: table[name] for name in [*self.sources, *predictors, *others]}
        self.drop_incomplete(needed, roles.missing, set(predictors).difference(others))
        if all(self.outcome is not column for column in self.sources.values()):
            need = "the outcome must be a finite number"
            self.refuse(self.label, values_of(self.outcome), self.outcome.missing, need)
        self._by_role = self.weigh(roles)

    def role(self, role: str) -> Array | None:
        """The counts, weights, trials or offsets of the rows in use."""
        return self._by_role[role][self.rows()] if role in self._by_role else None

    def shares(self) -> Array:
        """Successes over trials, for all the table's rows."""
        column, trials = self.outcome, self._by_role["trials"]
        values = (
            self.numbers(self.label, "successes") if isinstance(column, Factor) else column.values
        )
        bad = (values < 0) | (values > trials) | (values % 1 != 0)
        need = "successes must be a whole number from 0 to the trials"
        self.refuse(self.label, values, bad, need)
        return np.asarray(values / np.where(trials > 0, trials, 1))

    def cluster_names(self) -> Array | None:
        name = self.roles.cluster
        return None if name is None else values_of(self.table[name])[self.rows()]

    def place(self, position: int) -> str:
        """Where the user would find one of the rows in use."""
        return self.table.place(int(np.flatnonzero(self.keep)[position]))


@dataclass(frozen=True)
class Encoded:
    chosen: Chosen
    X: Any
    y: Array
    observed: Values  # the variables before imputation


def encode(
    design: Design, outcome: Outcome, roles: Roles, table: Table, is_training: bool, is_whole: bool
) -> Encoded:
    """A row with no finite value of some feature is a fault in training, and otherwise left out."""
    chosen = Chosen(table, roles, list(design.variables), outcome, is_whole)
    if roles.trials is None:
        y = outcome.codes(chosen.outcome)
        chosen.drop(f"unseen class of {outcome.label}", (y < 0) & ~chosen.outcome.missing)
    else:
        y = chosen.shares()
    rows = chosen.rows()
    observed = {name: values_of(table[name])[rows] for name in design.variables}
    if is_training:
        return Encoded(chosen, training_matrix(design, observed, chosen), y[rows], observed)
    X, unusable = _matrix(design, observed, chosen)
    if unusable:
        positions = np.flatnonzero(chosen.keep)
        for label, bad in unusable.items():
            chosen.drop(f"no value of {label}", np.isin(np.arange(len(y)), positions[bad]))
        usable = chosen.keep[positions]
        X, observed = X[usable], {name: values[usable] for name, values in observed.items()}
    return Encoded(chosen, X, y[chosen.rows()], observed)


def training_matrix(design: Design, observed: Values, chosen: Chosen) -> Any:
    if not design.intercept and not design.n_columns:
        raise InputError("The formula has neither a predictor nor an intercept.")
    X, unusable = _matrix(design, observed, chosen)
    for label, bad in unusable.items():
        where = chosen.place(int(bad.argmax())) + chosen.in_all(bad)
        raise InputError(
            f"{label} has no finite value in {where}. Correct the data or change the formula: "
            "log1p(x), for instance, allows zeros."
        )
    return X


def _matrix(design: Design, observed: Values, chosen: Chosen) -> tuple[Any, dict[str, Array]]:
    if design.sparse_columns:
        X, rows = design.sparse_matrix(chosen.table.sparse), chosen.rows()
        return X if isinstance(rows, slice) else X[rows], {}
    n_rows = int(np.count_nonzero(chosen.keep))
    derived = n_rows * (design.n_numeric_columns - len(design.predictors))
    limits.refuse_past(limits.DERIVED_CELLS, derived, "numbers in the design", "Use fewer terms.")
    return design.matrix(fill_gaps(design, observed), n_rows)


class Totals:
    """What each row needs to know of all the others: the mean weight, and its cluster's sums."""

    def __init__(self, encoded: Encoded) -> None:
        chosen, y = encoded.chosen, encoded.y
        counts, weights, names = (
            chosen.role("counts"),
            chosen.role("weights"),
            chosen.cluster_names(),
        )
        self._size = float(len(y) if counts is None else counts.sum())
        self.mean_weight = 1.0
        if weights is not None and len(y):
            largest = weights.max()  # divided out, so that their sum cannot overflow
            self.mean_weight = float(np.average(weights / largest, weights=counts) * largest)
        by_row = None if names is None else np.column_stack([np.ones(len(y)), y + 1.0])
        self.clusters = None if names is None or by_row is None else ByKey(names, by_row)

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
