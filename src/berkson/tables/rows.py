"""Choosing the rows of a fit, with an account of the rest, and checking their weights."""

from collections.abc import Collection, Mapping

import numpy as np

from berkson.engine.arrays import Array
from berkson.errors import InputError
from berkson.tables.reading.columns import Column, Factor, Table
from berkson.tables.recipe.recipe import Roles, RowAccount


def no_rows(left_out: Mapping[str, int]) -> InputError:
    worst = sorted(left_out.items(), key=lambda reason: -reason[1])[:5]
    causes = ", ".join(f"{reason} ({count:,} rows)" for reason, count in worst)
    return InputError(
        f"No row can be used: {causes}. Leave out the column at fault, or impute it."
        if worst
        else "The data have no rows."
    )


class Selection:
    """The rows still in use, and how many have been left out for each reason.

    Unless `is_whole`, the table is one piece of the data, and it is no fault if no row is left.
    """

    def __init__(self, table: Table, is_whole: bool = True) -> None:
        self.table, self.is_whole = table, is_whole
        self.keep = np.ones(table.n_rows, dtype=bool)
        self.left_out: dict[str, int] = {}
        self.gaps: dict[str, Array] = {}

    def drop(self, reason: str, rows: Array) -> None:
        if count := int(np.count_nonzero(rows)):
            self.left_out[reason] = count
            self.keep &= ~rows

    def drop_incomplete(
        self, columns: Mapping[str, Column], missing: str, imputable: Collection[str]
    ) -> None:
        for name, column in columns.items():
            gaps = column.missing
            if not gaps.any():
                continue
            if column.problems:
                problems = np.zeros_like(gaps)
                problems[list(column.problems)] = True
                what = "unseen level" if isinstance(column, Factor) else "unusable value"
                self.drop(f"{what} in {name}", problems)
                gaps = gaps & ~problems
            if missing == "error" and gaps.any():
                raise InputError(
                    f"Column {name!r}, {self.table.place(int(gaps.argmax()))}: the value is "
                    f"missing{self.in_all(gaps)}. Fill the gaps, or set missing to "
                    "'drop' or 'impute'."
                )
            if missing == "impute" and name in imputable:
                self.gaps[name] = gaps
            else:
                self.drop(f"missing {name}", gaps)

    def in_all(self, rows: Array) -> str:
        return f" ({rows.sum():,} in all)" if self.is_whole else ""

    def refuse(self, name: str, values: Array, bad: Array, need: str) -> None:
        """Raise for the first row in use that is `bad`."""
        if (bad := bad & self.keep).any():
            first = int(bad.argmax())
            found = (
                "the value is missing" if np.isnan(values[first]) else f"found {values[first]:g}"
            )
            raise InputError(f"Column {name!r}, {self.table.place(first)}: {found}, but {need}.")

    def numbers(self, name: str, role: str) -> Array:
        column = self.table[name]
        if isinstance(column, Factor):
            first = int((~column.missing).argmax())
            found = column.levels[column.codes[first]] if column.levels else ""
            raise InputError(
                f"Column {name!r}, {self.table.place(first)}: found the category {found!r}, "
                f"but {role} must be numbers."
            )
        return column.values

    def weigh(self, roles: Roles) -> dict[str, Array]:
        """The numbers of each role for all rows. Rows that weigh nothing are left out."""
        names = {role: name for role, name in roles.columns.items() if role != "cluster"}
        numbers = {role: self.numbers(name, role) for role, name in names.items()}
        names.pop("offset", None)
        for role, name in names.items():
            values = numbers[role]
            self.refuse(name, values, ~(values >= 0), f"{role} must be numbers, zero or more")
            if role == "trials":
                self.refuse(name, values, values % 1 != 0, "trials must be whole numbers")
            if self.is_whole and not values[self.keep].any():
                self.refuse(name, values, values == 0, f"{role} cannot be zero in every row")
            self.drop(f"zero {name}", values == 0)
        return numbers

    def rows(self) -> Array | slice:
        """An index of the rows in use, which copies nothing when that is all of them."""
        if self.is_whole and not self.keep.any():
            raise no_rows(self.left_out)
        return np.flatnonzero(self.keep) if self.left_out else slice(None)

    def account(self) -> RowAccount:
        filled = {name: int(np.count_nonzero(gaps & self.keep)) for name, gaps in self.gaps.items()}
        imputed = {name: count for name, count in filled.items() if count}
        n_used = int(np.count_nonzero(self.keep))
        return RowAccount(self.table.n_rows, n_used, self.left_out, imputed)
