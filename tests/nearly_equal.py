"""Designs with nearly equal columns, each with its well-conditioned form."""

from dataclasses import dataclass

import numpy as np
from interior_point import least_objective
from optimality import objective
from scipy import sparse

from berkson.engine.matrix.coded import CodedMatrix, CodedTerm


@dataclass
class Problem:
    X: object
    parted: object  # X with each difference in place of the later column
    y: np.ndarray
    B: sparse.csr_array  # the same, with the first column of each set centred and scaled
    to_slopes: sparse.csr_array
    sets: list  # of (columns, offset, spread)

    def objective(self, coef, l1=0.0, l2=0.0, weights=None):
        """At `coef` for X, computed from the well-conditioned form, where nothing cancels."""
        theta = np.array(coef, np.longdouble)
        for columns, offset, spread in self.sets:
            together = theta[:, 1 + columns].sum(axis=1)
            theta[:, 0] += offset * together
            theta[:, 1 + columns[0]] = spread * together
        theta -= theta.mean(axis=0) * (len(theta) > 1)
        penalty = np.sum(l1 * np.abs(coef[:, 1:]) + l2 / 2 * coef[:, 1:] ** 2)
        return objective(theta.astype(float), self.B, self.y, weights=weights) + penalty

    def least(self, l1=0.0, l2=0.0, bound=np.inf, weights=None):
        return least_objective(self.B, self.to_slopes, self.y, l1, l2, bound, weights)


def nearly_equal(
    kind, rows, columns, classes=2, sizes=(2,), offset=1.7e9, spread=1e7, unit=1.0, seed=0
):
    """Beside `columns` others, sets of columns of these `sizes` that differ by a few `unit`s."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(columns, size=rows)
    if kind == "dense":
        others = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    elif kind == "words":
        others = sparse.random_array((rows, columns), density=8 / columns, format="csr", rng=rng)
    else:
        others = sparse.csr_array((np.ones(rows), (np.arange(rows), codes)), (rows, columns))
    scores = others @ rng.normal(size=(columns, classes)) / (columns**0.5 if kind == "dense" else 2)
    shared = scores[:, 0] / scores[:, 0].std()  # ties the sets to the other columns
    raw, parted, plain, sets = [], [], [], []
    to_slopes = sparse.eye_array(columns + sum(sizes), format="lil")
    for size in sizes:
        own = columns + len(raw) + np.arange(size)
        start = offset + np.round(spread / unit * (rng.normal(size=rows) + shared)) * unit
        ends = [start + unit * np.round(6 + 2 * rng.normal(size=rows) + shared) for _ in own[1:]]
        raw += [start, *ends]
        parted += [start, *(end - start for end in ends)]
        plain += [(start - offset) / spread, *parted[len(plain) + 1 :]]
        for column in plain[-size:]:
            effect = rng.normal(size=classes) * rng.choice([0, 0.6, 0.6])
            scores += np.outer((column - column.mean()) / column.std(), effect)
        to_slopes[own[0], own] = [1 / spread] + [-1.0] * (size - 1)
        sets.append((own, offset, spread))
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)

    def beside(numbers, kind):
        numbers = np.column_stack(numbers)
        if kind == "coded":
            places = columns + np.arange(len(raw))
            return CodedMatrix(numbers, places, (CodedTerm(0, columns, codes),))
        both = sparse.hstack([sparse.csr_array(others), numbers], format="csr")
        return both.toarray() if kind == "dense" else both

    B = beside(plain, "sparse")
    return Problem(beside(raw, kind), beside(parted, kind), y, B, to_slopes.tocsr(), sets)
