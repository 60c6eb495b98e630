"""The rough fit is only a start, so nothing else would notice if it stopped being a good one."""

import numpy as np
import pytest
from optimality import objective, simulate

from berkson.engine.dataset import make_dataset
from berkson.engine.penalty import Penalty, Terms
from berkson.engine.solvers import coordinates, starts
from berkson.engine.solvers.path import solve_path


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("penalty", [Penalty(0.5), Penalty(0.3, 0.3), Penalty(0.3, 0, -0.2, 0.5)])
def test_it_ends_near_the_optimum_and_within_the_bounds(classes, penalty):
    X, y = simulate(1000, 800, classes, 0, 0.01)
    weights = np.random.default_rng(0).integers(0, 3, len(y)).astype(float)
    data = make_dataset(X, y, classes, weights)
    terms = Terms.of(penalty, data.n_scores, data.n_columns)
    assert coordinates.suits(data)
    rough = coordinates.rough_fit(data, terms, starts.null_model(data), 100)
    *_, best = solve_path(data, penalty, [2.0, 1.0])  # a path makes no use of it
    reached = objective(data.to_original(rough), X, y, penalty.l1, penalty.l2, weights)
    assert reached == pytest.approx(best.objective, rel=1e-4)
    assert np.all((terms.lower <= rough) & (rough <= terms.upper))
