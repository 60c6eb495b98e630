"""A design whose factors stay as category codes instead of indicator columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from berkson.engine.arrays import Array


@dataclass(frozen=True)
class CodedTerm:
    """Adjacent columns of which each row fills at most one: a factor, or factor x number."""

    first_column: int
    n_columns: int
    codes: Array  # (rows,) integers: which of the term's columns the row fills, or -1 for none
    values: Array | None = None  # (rows,) what it is filled with; None means 1

    def entries(self) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the cells that are filled."""
        rows = np.flatnonzero(self.codes >= 0)
        values = np.ones(len(rows)) if self.values is None else self.values[rows]
        return rows, self.codes[rows].astype(np.intp) + self.first_column, values


@dataclass(frozen=True)
class CodedMatrix:
    """Numeric columns and coded terms, side by side. It holds no intercept column."""

    numeric: Array  # (rows, q) float64, in either order
    numeric_columns: Array  # (q,) their positions among all the columns, ascending
    terms: tuple[CodedTerm, ...] = ()  # in column order

    @property
    def shape(self) -> tuple[int, int]:
        rows, n_numeric = self.numeric.shape
        return rows, n_numeric + sum(term.n_columns for term in self.terms)

    def __getitem__(self, rows: Array | slice) -> "CodedMatrix":
        terms = tuple(
            CodedTerm(
                term.first_column,
                term.n_columns,
                term.codes[rows],
                None if term.values is None else term.values[rows],
            )
            for term in self.terms
        )
        return CodedMatrix(self.numeric[rows], self.numeric_columns, terms)

    def toarray(self) -> Array:
        dense = np.zeros(self.shape)
        dense[:, self.numeric_columns] = self.numeric
        for rows, columns, values in map(CodedTerm.entries, self.terms):
            dense[rows, columns] = values
        return dense

    def tocoo(self) -> Any:
        from scipy import sparse  # scoring a saved model must not load it

        numeric = sparse.coo_array(self.numeric)
        parts = [(numeric.row, self.numeric_columns[numeric.col], numeric.data)]
        parts += map(CodedTerm.entries, self.terms)
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return sparse.coo_array((values, (rows, columns)), self.shape)
