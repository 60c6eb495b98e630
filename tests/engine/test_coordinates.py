"""Coordinate descent on columns like word counts, judged by the exact active-set solver."""

import numpy as np
import pytest
from optimality import objective
from scipy.sparse import csr_array

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.objective import Objective
from berkson.engine.penalty import PenaltyArrays, SlopePenalty
from berkson.engine.solution import Status
from berkson.engine.solvers import coordinates, starts
from berkson.engine.solvers.choice import solve
from berkson.engine.solvers.driver import minimise
from berkson.engine.solvers.stopping import Goal


def word_counts(classes, rows=700, columns=200):
    """Common and rare words, copies and near copies of some, and a factor with all its levels."""
    random = np.random.default_rng(0)
    present = random.random((rows, columns)) < np.minimum(0.6, 1 / np.arange(1, columns + 1))
    X = present * random.geometric(0.5, present.shape).astype(float)
    X[:, 100:110], X[:, 110:120] = X[:, :10], X[:, 10:20] * (random.random((rows, 10)) < 0.97)
    X[:, 120:130] = np.eye(10)[random.integers(0, 10, rows)]
    scores = X @ random.normal(size=(columns, classes)) + random.gumbel(size=(rows, classes))
    return X, scores.argmax(axis=1), random.integers(0, 3, rows).astype(float)


@pytest.mark.parametrize("classes, intercept", [(2, True), (2, False), (3, False)])
@pytest.mark.parametrize(
    "penalty",
    [
        SlopePenalty(0.5),
        SlopePenalty(0.02),
        SlopePenalty(0.3, 0.3),
        SlopePenalty(0.3, 0, -0.2, 0.5),
    ],
)
def test_it_reaches_the_optimum_within_the_bounds(classes, intercept, penalty):
    X, y, weights = word_counts(classes)
    data = make_dataset(csr_array(X), y, family_for(classes), weights, intercept=intercept)
    assert coordinates.suits(data, np.ones((1, data.n_columns)))
    terms = PenaltyArrays.of(penalty, data.n_scores, data.n_columns)
    if not intercept:
        terms.lower[:, 0] = terms.upper[:, 0] = 0.0
    smooth = Objective(data, terms.l2)
    smooth.penalise(terms)
    start = smooth.first_point(starts.null_model(data))
    finish = minimise(smooth, coordinates.CoordinateNewton(smooth), start, Goal(1e-9, 100))

    best = solve(
        make_dataset(X, y, family_for(classes), weights, intercept=intercept), penalty, tol=1e-13
    )
    assert best.method == "proximal Newton" and finish.status is Status.CONVERGED
    coef = finish.point.coef
    reached = objective(data.to_original(coef), X, y, penalty.l1, penalty.l2, weights)
    assert reached == pytest.approx(best.objective, rel=1e-9)
    assert np.all((terms.lower <= coef) & (coef <= terms.upper))
