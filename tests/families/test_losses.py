import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from berkson.engine.dataset import CompiledLogit
from berkson.engine.families import LINKS, LOGIT, Binary, Cumulative, Softmax

SCORES = np.array([-1e308, -700, -40, -1, -1e-300, -0.0, 0.0, 1e-9, 2, 40, 700, 1e308])


def test_probabilities_keep_both_tails():
    both = np.array([-SCORES, SCORES])
    assert_allclose(LOGIT.probabilities(SCORES[None]), special.expit(both), rtol=1e-15)
    assert_allclose(LOGIT.log_probabilities(SCORES[None]), special.log_expit(both), rtol=1e-15)


@pytest.mark.parametrize("binary", [LOGIT, CompiledLogit(), Binary(LINKS["logit"])])
@pytest.mark.parametrize("y", [0, 1])
def test_the_binary_loss_keeps_both_tails(binary, y):
    for score in SCORES:
        against = score if y == 0 else -score
        value, residuals = binary.value_and_residuals(np.array([[score]]), np.array([y]), None)
        assert_allclose(value, -special.log_expit(-against), rtol=1e-13)
        assert_allclose(residuals[0, 0], special.expit(against) * (1 - 2 * y), rtol=1e-13)


def test_the_softmax_agrees_with_the_sigmoid_when_a_third_class_is_impossible():
    scores = np.array([0 * SCORES, SCORES, -1e5 + 0 * SCORES])[:, 1:-1]
    losses, residuals = Softmax(3).terms(scores, np.ones(scores.shape[1], int))
    assert_allclose(losses, -special.log_expit(scores[1]), rtol=1e-14)
    assert_allclose(residuals[1], -special.expit(-scores[1]), rtol=1e-14)
    assert_allclose(Softmax(3).log_probabilities(scores)[1], -losses, rtol=1e-14)


def test_the_normal_tails_keep_their_digits(tier):
    margins = np.linspace(-37, 37, 7401)
    loss, hazard, _ = LINKS["probit"].for_fitting().tail(margins, 1.0)
    assert_allclose(loss, -special.log_ndtr(margins), rtol=1e-13)
    assert_allclose(hazard, np.exp(loss - margins**2 / 2) / np.sqrt(2 * np.pi), rtol=1e-12)


TAILS = {
    "logit": (lambda s: 1 / (1 + mpmath.exp(-s)), lambda s: 1 / (1 + mpmath.exp(s))),
    "probit": (mpmath.ncdf, lambda s: mpmath.ncdf(-s)),
    "cloglog": (lambda s: -mpmath.expm1(-mpmath.exp(s)), lambda s: mpmath.exp(-mpmath.exp(s))),
}


def exact(function, point, order):
    with mpmath.workdps(400):
        return float(mpmath.diff(function, point, order, h=mpmath.mpf(10) ** -40))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("y", [0, 0.25, 1])
def test_a_row_far_on_the_wrong_side_keeps_its_loss_and_derivatives(link, y, tier):
    scores = np.array([[-2000.0, -40, -12, -3, -1e-3, 0, 0.7, 3, 6, 25, 40]])
    lower, upper = TAILS[link]
    family, outcomes = Binary(LINKS[link]).for_fitting(), np.full(scores.shape[1], y)

    def loss(s):
        return -y * mpmath.log(lower(s)) - (1 - y) * mpmath.log(upper(s))

    found = *family.terms(scores, outcomes), family.curvature(scores, outcomes, None).diagonal
    for order, values in enumerate(found):
        expected = [exact(loss, score, order) for score in scores[0]]
        assert_allclose(values.ravel(), expected, rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("link", LINKS)
def test_a_narrow_or_distant_class_keeps_its_loss_and_derivatives(link, tier):
    pairs = [(0.5, -1), (1e-5, 0), (-39, -40), (6, 5.5), (-2.99999, -3), (2, -30), (20, 19)]
    lower, upper = TAILS[link]

    def loss(high, low):
        return -mpmath.log(lower(high) - lower(low) if low < 0 else upper(low) - upper(high))

    family, scores = Cumulative(3, LINKS[link]).for_fitting(), np.transpose(pairs).astype(float)
    losses, residuals = family.terms(scores, None)
    hessians = family.information(scores, None, None)
    found = {(0, 0): losses, (1, 0): residuals[0], (0, 1): residuals[1]}
    found |= {(2, 0): hessians[0, 0], (1, 1): hessians[0, 1], (0, 2): hessians[1, 1]}
    for orders, values in found.items():
        assert_allclose(values, [exact(loss, pair, orders) for pair in pairs], 1e-8, 1e-300)


@pytest.mark.parametrize("family", [LOGIT, Softmax(4), *map(Binary, LINKS.values())])
def test_derivatives_match_differences(family):
    rng, free = np.random.default_rng(0), np.arange(family.n_scores)
    scores, change, rates = rng.normal(size=(3, family.n_scores, 50))
    y, weights = rng.integers(family.n_classes, size=50), rng.random(50)
    forms = np.einsum("kji,lji->kli", *[rng.normal(size=(len(free), len(free), 50))] * 2)

    def slope(function):
        return (function(scores + 1e-6 * change) - function(scores - 1e-6 * change)) / 2e-6

    def check(function, expected):
        assert_allclose(slope(function), expected, rtol=1e-6, atol=1e-8)

    residuals = family.value_and_residuals(scores, y, weights)[1]
    check(lambda s: family.value_and_residuals(s, y, weights)[0], np.sum(residuals * change))
    response = family.curvature(scores, y, weights).times(change, slice(None))
    check(lambda s: family.value_and_residuals(s, y, weights)[1], response)
    pull = family.information_slope(scores, family.information(scores, y, free), forms, free)
    check(lambda s: np.sum(family.information(s, y, free) * forms) / 2, np.sum(pull * change))
    check(family.risks, np.sum(family.risk_jacobian(scores)[1] * change, axis=1))
    jacobian = family.risk_slopes(scores, rates)[1]
    check(lambda s: family.risk_slopes(s, rates)[0], np.sum(jacobian * change, axis=1))


@pytest.mark.parametrize("link", LINKS.values())
def test_the_stretch_outruns_the_log_odds_and_the_quantile_inverts_them(link):
    scores = np.linspace(-30, 6.5, 400)
    assert (np.diff(link.stretch(scores)) >= np.diff(link.log_odds(scores)) - 1e-12).all()
    assert_allclose(link.quantile(link.log_odds(scores)), scores, atol=1e-12)
