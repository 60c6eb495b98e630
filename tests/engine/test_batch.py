import numpy as np
from scipy.special import expit

from berkson.engine.solvers.batch import LineDesigns, SharedDesign, solve_batch


def test_each_fit_of_a_batch_is_at_its_own_optimum():
    random = np.random.default_rng(0)
    X = np.column_stack([np.ones(200), random.normal(size=(200, 3))])
    y = (random.random(200) < expit(X @ [-0.5, 1, -1, 0])).astype(float)
    weights, offset = random.poisson(1.0, (30, 200)).astype(float), random.normal(size=(30, 200))
    for designs, q in ((SharedDesign(X), 4), (LineDesigns(X[:, 1] + offset), 2)):
        coef = solve_batch(designs, y, weights, np.zeros(q), offset, decrement=1e-12)
        residuals = weights * (expit(designs.times(coef) + offset) - y)
        np.testing.assert_allclose(designs.transposed_times(residuals), 0, atol=1e-9)


def test_separated_and_aliased_fits_are_not_certified():
    X, y = np.array([[1.0, 0], [1, 0], [1, 1], [1, 1]]), np.array([0.0, 1, 0, 1])
    weights = np.array([[30.0, 10, 10, 30], [30, 10, 0, 30], [30, 10, 0, 0], [0, 0, 10, 30]])
    coef = solve_batch(SharedDesign(X), y, weights, np.zeros(2), decrement=1e-12)
    np.testing.assert_allclose(coef[0], [-np.log(3), np.log(9)])
    assert np.isnan(coef[1:]).all()
