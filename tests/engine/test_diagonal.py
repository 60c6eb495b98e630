"""The diagonal preconditioner's compiled sweep, against its formula."""

import numpy as np
import pytest
from optimality import simulate

from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.objective import Objective
from berkson.engine.solvers.preconditioners import Diagonal


@pytest.mark.parametrize("classes", [2, 3, 16, 21])
def test_the_sweep_in_float32_agrees_with_arrays_in_float64(classes):
    data = make_dataset(*simulate(400, 2500, classes, density=0.01), family_for(classes))
    objective = Objective(data, np.append(0.0, np.ones(2500)))
    coef, residual = np.random.default_rng(0).normal(size=(2, *objective.shape))
    diagonal = Diagonal(objective)
    diagonal.refresh(np.asfortranarray(coef))
    assert diagonal.diagonal.dtype == np.float32
    swept = diagonal.apply(np.asfortranarray(residual, np.float32))
    np.testing.assert_allclose(swept, diagonal.apply(np.asfortranarray(residual)), atol=1e-4)
    assert classes == 2 or np.abs(swept.sum(axis=0)).max() < 1e-4
