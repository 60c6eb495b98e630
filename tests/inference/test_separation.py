"""Separation, against one large linear programme that shares no code with the product."""

import numpy as np
import pytest
from scipy.optimize import linprog

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers.choice import solve
from berkson.inference.maximum import find_maximum
from berkson.inference.separation import is_separated


def constraints(X, y, n_classes):
    """A row for each pair of a data row and a rival class, and the data row that it belongs to."""
    design, unit = np.column_stack([np.ones(len(X)), X]), np.eye(n_classes)[:, 1:]
    pairs = [(i, k) for i in range(len(y)) for k in range(n_classes) if k != y[i]]
    rows = [np.kron(unit[y[i]] - unit[k], design[i]) for i, k in pairs]
    return np.array(rows), np.array(pairs)[:, 0]


def by_linear_programme(X, y, n_classes):
    """The separated rows, and each coefficient's sign."""
    A, owners = constraints(X, y, n_classes)
    n, p = A.shape
    bounds = [(None, None)] * p + [(0, 1)] * n
    cost = np.r_[np.zeros(p), -np.ones(n)]
    margins = linprog(cost, np.hstack([-A, np.eye(n)]), np.zeros(n), bounds=bounds).x[p:]
    signs = np.zeros(p)
    for j in range(p if margins.any() else 0):
        rises, falls = (
            linprog(side * np.eye(p)[j], -A, np.zeros(n), bounds=(-1, 1)).fun < -1e-7
            for side in (-1, 1)
        )
        signs[j] = np.nan if rises and falls else int(rises) - int(falls)
    return np.unique(owners[margins > 0.5]), signs


def small_problem(seed):
    """Few rows on a coarse grid, so that separation and exact ties are both common."""
    random = np.random.default_rng(seed)
    n_classes, p = random.choice([2, 2, 3, 4]), random.integers(1, 5)
    while True:
        n = random.integers(n_classes * (p + 1), 60)
        kinds = [random.integers(-2, 3, n), random.random(n) < 0.15, random.normal(size=n).round(1)]
        X = np.column_stack([random.permutation(kinds[random.integers(3)]) for _ in range(p)]) * 1.0
        scores = X @ random.normal(size=(p, n_classes)) * random.choice([1, 3, 10])
        y = np.argmax(scores + random.gumbel(size=scores.shape), axis=1)
        if len(set(y)) == n_classes and np.linalg.matrix_rank(X - X.mean(axis=0)) == p:
            return X, y, n_classes


@pytest.mark.parametrize("seed", [*range(50), 260])  # 28 and 260 trip SciPy's nnls
def test_rows_and_signs_match_a_linear_programme(seed):
    X, y, n_classes = small_problem(seed)
    rows, signs = by_linear_programme(X, y, n_classes)
    data = make_dataset(X, y, family_for(n_classes))
    limit = find_maximum(data, "ml")
    unpenalised = solve(data, SlopePenalty())
    assert limit.loglik == pytest.approx(-unpenalised.loss, abs=1e-6)
    if unpenalised.status is Status.SEPARATED:
        assert is_separated(data, unpenalised) == bool(len(rows))
    if not len(rows):
        assert limit.separation is None
        return
    assert limit.separation.n_rows == len(rows)
    np.testing.assert_array_equal(limit.separation.signs[1 - n_classes :].ravel(), signs)
    margins = constraints(X, y, n_classes)[0] @ limit.separation.direction[1 - n_classes :].ravel()
    assert np.all((np.abs(margins) < 1e-8) | (margins > 1 - 1e-8))

    firth = find_maximum(data, "auto")
    assert firth.method == "firth"
    assert np.isfinite(firth.estimates).all()
