"""Choosing the rows that can be used, with an account of the rest, and checking their weights."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.formula.expression import (
    Call,
    Column,
    check_levels,
    columns_in,
    evaluate,
    is_comparison,
    nodes,
)
from berkson.tables.formula.syntax import Written
from berkson.tables.reading.columns import Factor, Kind, Numbers, TypedTable
from berkson.tables.recipe.outcome import Outcome
from berkson.tables.recipe.recipe import OUTSIDE_DOMAIN, Roles, RowAccount
from berkson.tables.recipe.variables import Variable, values_of
from berkson.tables.wording import about

_MIX = np.uint64(0xBF58476D1CE4E5B9)  # SplitMix64's odd multiplier


def require_rows(account: RowAccount, predictors: Collection[str] = ()) -> None:
    if account.n_used:
        return
    if not (left_out := account.left_out):
        raise InputError("The data have no rows.")
    # Only a predictor can be imputed: not a cluster, an offset or the outcome.
    worst = max(left_out, key=left_out.__getitem__).removeprefix("missing ")
    remedy = "Correct the column at fault, or do without it."
    if worst in predictors:
        remedy = "Leave out the column at fault, or impute it."
    raise InputError(f"No row can be used: {commonest(left_out)}. {remedy}")


def commonest(left_out: dict[str, int]) -> str:
    return ", ".join(f"{why} ({n:,} rows)" for why, n in Counter(left_out).most_common(5))


class ChosenRows:
    """The rows of a table, or of a piece of one, that are complete and weigh something."""

    def __init__(
        self,
        table: TypedTable,
        roles: Roles,
        predictors: list[str],
        outcome: Written | Outcome,
        groups: Mapping[str, Factor] | None = None,
        outside: Array | None = None,
    ) -> None:
        """`groups` are the columns that name groups, as labels. `outside` marks rows to ignore."""
        self.groups, self._n_predictors = groups or {}, len(predictors)
        self.table, self.roles, self.label = table, roles, outcome.label
        self.keep = np.ones(table.n_rows, dtype=bool)
        self.left_out: dict[str, Array] = {}  # by reason, a mask of the rows
        self._imputed: dict[str, Array] = {}
        self._values: dict[str, Array] = {}
        self.outcome = computed_column(outcome, table)  # for all the rows, as the table has it
        self._outside = outside
        if outside is not None:
            self.drop(OUTSIDE_DOMAIN, outside)
        # A gap in counts or weights is an error, which `_weigh` raises.
        others = [name for name in (roles.trials, roles.offset, roles.cluster) if name is not None]
        others += roles.outer
        needed = dict.fromkeys([*columns_in(outcome.expression), *predictors, *others])
        self._drop_incomplete(list(needed), set(predictors).difference(others))
        for name, labels in self.groups.items():
            self._drop_gaps(name, labels.missing)
        if isinstance(outcome.expression, Call):
            need = "the outcome must be a finite number"
            self._refuse(self.label, values_of(self.outcome), self.outcome.missing, need)
        self._weigh()

    @cached_property
    def rows(self) -> Array | slice:
        """An index of the rows in use, which copies nothing when that is all of them."""
        return np.flatnonzero(self.keep) if self.left_out else slice(None)

    def drop(self, reason: str, rows: Array) -> None:
        if rows.any():
            self.left_out[reason] = rows
            self.keep &= ~rows
            self._values.clear()
            vars(self).pop("rows", None)

    def values(self, name: str) -> Array:
        """A column's numbers or codes, in the rows in use."""
        if name not in self._values:
            self._values[name] = values_of(self.table[name])[self.rows]
        return self._values[name]

    def observed(self, variables: Iterable[Variable]) -> dict[str, Array]:
        """Likewise, with each factor coded by its variable's levels."""
        return {
            v.name: v.codes(self.table[v.name].kind, self.values(v.name))
            if v.levels
            else self.values(v.name)
            for v in variables
        }

    def role(self, role: str) -> Array | None:
        """The counts, weights, trials, offsets or names of clusters, in the rows in use."""
        name = getattr(self.roles, role)
        if role == "cluster" and self.roles.outer:
            return joint_names([self.values(each) for each in (*self.roles.outer, name)])
        return None if name is None else self.values(name)

    def individuals(self) -> Array | None:
        """How many each row in use stands for, by its count and its trials. None means 1."""
        counts, trials = self.role("counts"), self.role("trials")
        return counts if trials is None else trials if counts is None else counts * trials

    def shares(self) -> Array:
        """Successes over trials, in the rows in use."""
        assert self.roles.trials is not None
        values = self._numbers(self.label, self.outcome, "successes")
        trials = values_of(self.table[self.roles.trials])
        bad = (values < 0) | (values > trials) | (values % 1 != 0)
        need = "successes must be a whole number from 0 to the trials"
        self._refuse(self.label, values, bad, need)
        return np.asarray(values[self.rows] / trials[self.rows])

    def first_of(self, bad: Array) -> str:
        """Where the user would find the first of these rows of the table, and their number."""
        in_all = "" if self.table.is_piece else f" ({bad.sum():,} in all)"
        return self.table.place(int(bad.argmax())) + in_all

    def among_all(self, mask: Array) -> Array:
        """A mask of the rows in use, as one of all the table's rows."""
        spread = np.zeros_like(self.keep)
        spread[self.rows] = mask
        return spread

    def account(self) -> RowAccount:
        filled = {name: np.count_nonzero(gaps & self.keep) for name, gaps in self._imputed.items()}
        imputed = {name: int(count) for name, count in filled.items() if count}
        n_used = int(np.count_nonzero(self.keep))
        left_out = {reason: int(np.count_nonzero(rows)) for reason, rows in self.left_out.items()}
        n_blank = 0
        if self.roles.missing == "indicator" and 0 < len(imputed) == self._n_predictors:
            n_blank = int(np.count_nonzero(np.all([self.keep, *self._imputed.values()], axis=0)))
        return RowAccount(self.table.n_rows, n_used, left_out, imputed, n_blank)

    def _drop_incomplete(self, names: list[str], imputable: Collection[str]) -> None:
        for name in self.table.incomplete(names):
            column = self.table[name]
            gaps = column.missing
            if column.problems:
                problems = np.zeros_like(gaps)
                problems[list(column.problems)] = True
                what = "unseen level" if isinstance(column, Factor) else "unusable value"
                self.drop(f"{what} in {name}", problems)
                gaps = gaps & ~problems
            if self.roles.missing in ("impute", "indicator", "multiple") and name in imputable:
                self._imputed[name] = gaps
            else:
                self._drop_gaps(name, gaps)

    def _drop_gaps(self, name: str, gaps: Array) -> None:
        if self._outside is not None:
            gaps = gaps & ~self._outside
        if self.roles.missing == "error" and gaps.any():
            raise InputError(
                f"Column {name!r}, {self.first_of(gaps)}: the value is missing. Fill the gaps, "
                "or set missing to 'drop', 'impute', 'indicator' or 'multiple'."
            )
        self.drop(f"missing {name}", gaps)

    def _weigh(self) -> None:
        for role, name in self.roles.columns.items():
            if role == "cluster":
                continue
            values = self._numbers(name, self.table[name], role)
            if role == "offset":
                continue
            self._refuse(name, values, ~(values >= 0), f"{role} must be numbers, zero or more")
            if role == "trials":
                self._refuse(name, values, values % 1 != 0, "trials must be whole numbers")
            if not self.table.is_piece and not values[self.keep].any():
                self._refuse(name, values, values == 0, f"{role} cannot be zero in every row")
            self.drop(f"zero {name}", values == 0)

    def _refuse(self, name: str, values: Array, bad: Array, need: str) -> None:
        """Raise for the first row in use that is `bad`."""
        if (bad := bad & self.keep).any():
            first = int(bad.argmax())
            found = (
                "the value is missing" if np.isnan(values[first]) else f"found {values[first]:g}"
            )
            raise InputError(f"Column {name!r}, {self.table.place(first)}: {found}, but {need}.")

    def _numbers(self, name: str, column: Numbers | Factor, role: str) -> Array:
        if isinstance(column, Factor):
            first = int((~column.missing).argmax())
            found = column.levels[column.codes[first]] if column.levels else ""
            raise InputError(
                f"Column {name!r}, {self.table.place(first)}: found the category {found!r}, "
                f"but {role} must be numbers."
            )
        return column.values


def computed_column(outcome: Written | Outcome, table: TypedTable) -> Numbers | Factor:
    """The left of the formula. It is missing wherever one of its columns is."""
    expression = outcome.expression
    if isinstance(expression, Column):
        return table[expression.name]
    columns = {name: table[name] for name in columns_in(expression)}
    operands = {name: c if isinstance(c, Factor) else c.values for name, c in columns.items()}
    with about(outcome.label), np.errstate(all="ignore"):
        if any(isinstance(node, Call) and node.function == "scale" for node in nodes(expression)):
            raise InputError("an outcome cannot be scaled.")
        check_levels(expression, operands)
        values = evaluate(expression, operands)
    missing = np.any([column.missing for column in columns.values()], axis=0) | ~np.isfinite(values)
    return Numbers(np.where(missing, np.nan, values), Kind(boolean=is_comparison(expression)))


def joint_names(columns: Sequence[Array]) -> Array:
    """A 62-bit hash of each row's numbers, which is the same in every piece of a stream."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        keys += np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
        for shift in (32, 29):
            keys = (keys ^ (keys >> np.uint64(shift))) * _MIX
    return (keys >> np.uint64(2)).view(np.int64)
