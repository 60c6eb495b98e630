import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from berkson.engine import loss
from berkson.engine.compiled_loss import CompiledBinaryLoss

SCORES = np.array([-1e308, -700, -40, -1, -1e-300, -0.0, 0.0, 1e-9, 2, 40, 700, 1e308])


def test_probabilities_keep_both_tails():
    both = np.array([-SCORES, SCORES])
    assert_allclose(loss.probabilities(SCORES[None]), special.expit(both), rtol=1e-15)
    assert_allclose(loss.log_probabilities(SCORES[None]), special.log_expit(both), rtol=1e-15)


@pytest.mark.parametrize("binary", [loss.Loss(2), CompiledBinaryLoss()], ids=["array", "compiled"])
@pytest.mark.parametrize("y", [0, 1])
def test_the_binary_loss_keeps_both_tails(binary, y):
    for score in SCORES:
        against = score if y == 0 else -score
        value, residuals = binary.value_and_residuals(np.array([[score]]), np.array([y]), None)
        assert_allclose(value, -special.log_expit(-against), rtol=1e-13)
        assert_allclose(residuals[0, 0], special.expit(against) * (1 - 2 * y), rtol=1e-13)


def test_the_softmax_agrees_with_the_sigmoid_when_a_third_class_is_impossible():
    scores = np.array([0 * SCORES, SCORES, -1e5 + 0 * SCORES])[:, 1:-1]
    losses, residuals = loss.Loss(3).terms(scores, np.ones(scores.shape[1], int))
    assert_allclose(losses, -special.log_expit(scores[1]), rtol=1e-14)
    assert_allclose(residuals[1], -special.expit(-scores[1]), rtol=1e-14)
    assert_allclose(loss.log_probabilities(scores)[1], -losses, rtol=1e-14)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_derivatives_match_differences(n_classes):
    rng, model = np.random.default_rng(0), loss.Loss(n_classes)
    scores, change = rng.normal(size=(2, model.n_scores, 50))
    y, weights = rng.integers(n_classes, size=50), rng.random(50)
    up, down = (model.value_and_residuals(scores + h * change, y, weights) for h in (1e-5, -1e-5))
    residuals = model.value_and_residuals(scores, y, weights)[1]
    assert_allclose((up[0] - down[0]) / 2e-5, np.sum(residuals * change), rtol=1e-8)
    response = model.curvature(scores, weights).times(change, slice(None))
    assert_allclose((up[1] - down[1]) / 2e-5, response, atol=1e-9)
