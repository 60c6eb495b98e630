"""Results that R has no case for, against their definitions written out on dense arrays."""

import numpy as np
import pandas as pd
import pytest
from r_cases import read_data
from scipy.linalg import fractional_matrix_power
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import chi2

import berkson

BIRTHS = read_data("birthwt").assign(
    group=lambda d: d.index % 25, n=lambda d: d.index % 3, lwt=lambda d: d.lwt / 100
)
FORMULA = "race ~ lwt + smoke"
X = np.column_stack([np.ones(len(BIRTHS)), BIRTHS.lwt, BIRTHS.smoke])
SEEN = pd.get_dummies(BIRTHS.race).to_numpy(float)

pytestmark = pytest.mark.filterwarnings("ignore::berkson.SeparationWarning")


def chances(coef, X=X):
    return softmax(np.column_stack([np.zeros(len(X)), X @ coef.reshape(-1, X.shape[1]).T]), axis=1)


def row_pieces(coef, X=X):
    """Each row's design for the free classes, and its outcome's covariance."""
    free = chances(coef, X)[:, 1:]
    eye = np.eye(free.shape[1])
    return np.array([np.kron(eye, x) for x in X]), free[:, :, None] * (eye - free[:, None])


def information(coef, X=X):
    designs, variances = row_pieces(coef, X)
    return np.einsum("ika,ikl,ilb->ab", designs, variances, designs, optimize=True)


def loglik(coef, firth, X=X, seen=SEEN):
    penalty = np.linalg.slogdet(information(coef, X))[1] / 2 if firth else 0.0
    return np.log(np.sum(seen * chances(coef, X), axis=1)).sum() + penalty


def fall(model, held, values):
    """How far the multinomial model's log-likelihood falls with some coefficients held."""
    coef, firth = model.coef.to_numpy(), model.method == "firth"
    free = ~np.isin(np.arange(len(coef)), held)

    def cost(others):
        trial = coef.copy()
        trial[free], trial[held] = others, values
        return -loglik(trial, firth)

    return loglik(coef, firth) + minimize(cost, coef[free]).fun


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", "cluster"])
def test_multinomial_sandwiches(cov):
    model = berkson.fit(FORMULA, BIRTHS, cov=cov, cluster="group" if cov == "cluster" else None)
    coef = model.coef.to_numpy()
    bread = np.linalg.inv(information(coef))
    power = {"HC2": -0.5, "HC3": -1}.get(cov, 0)
    scores = pd.DataFrame(
        D.T @ fractional_matrix_power(np.eye(2) - V @ D @ bread @ D.T, power).real @ residual
        for D, V, residual in zip(*row_pieces(coef), (SEEN - chances(coef))[:, 1:], strict=True)
    )
    if cov == "cluster":
        scores = scores.groupby(BIRTHS.group).sum()
    meat = (scores.T @ scores).to_numpy() * {"HC1": 189 / 183, "cluster": 25 / 24}.get(cov, 1)
    np.testing.assert_allclose(model.cov, bread @ meat @ bread, rtol=1e-7)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_multinomial_profiles_and_tests(method):
    model = berkson.fit(FORMULA, BIRTHS, method=method)
    for index in (0, 5):
        for limit in model.conf_int(BIRTHS, level=0.9).iloc[index]:
            assert 2 * fall(model, [index], limit) == pytest.approx(chi2.ppf(0.9, 1), rel=1e-6)
    test = model.term_tests(BIRTHS).loc["smoke"]
    assert test.tolist()[:2] == pytest.approx([2, 2 * fall(model, [2, 5], 0.0)], rel=1e-6)


def test_wald_tests():
    model = berkson.fit(FORMULA, BIRTHS, cov="HC1")
    names = ["other:smoke", "white:smoke"]
    statistic = model.coef[names] @ np.linalg.solve(model.cov.loc[names, names], model.coef[names])
    found = model.term_tests(BIRTHS).loc["smoke"].tolist()
    assert found == pytest.approx([2, statistic, chi2.sf(statistic, 2)])


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_the_baseline_changes_no_probability(method):
    first, last = (berkson.fit(FORMULA, BIRTHS, method=method, baseline=b) for b in (None, "white"))
    assert last.coef["black:smoke"] == pytest.approx(-first.coef["white:smoke"])
    assert last.se["black:smoke"] == pytest.approx(first.se["white:smoke"])
    pd.testing.assert_frame_equal(first.predict(BIRTHS), last.predict(BIRTHS), rtol=1e-7)
    np.testing.assert_allclose(last.predict(BIRTHS).sum(), SEEN.sum(axis=0))


def test_multinomial_marginal_effects():
    model = berkson.fit(FORMULA, BIRTHS)

    def effects(coef):
        step = np.array([0, 1e-4, 0])
        slope = (chances(coef, X + step) - chances(coef, X - step)) / 2e-4
        change = chances(coef, X * [1, 1, 0] + [0, 0, 1]) - chances(coef, X * [1, 1, 0])
        return np.column_stack([slope.mean(axis=0), change.mean(axis=0)]).ravel()

    coef = model.coef.to_numpy()
    jacobian = np.array([effects(coef + h) - effects(coef - h) for h in 1e-4 * np.eye(6)]) / 2e-4
    found = model.marginal_effects(BIRTHS)
    assert list(found.index[:2]) == ["black:lwt", "black:smoke"]
    np.testing.assert_allclose(found["effect"], effects(coef), rtol=1e-6)
    variances = np.diag(jacobian.T @ model.cov.to_numpy() @ jacobian)
    np.testing.assert_allclose(found["se"], np.sqrt(variances), rtol=1e-6)


def test_the_limit_of_an_infinite_coefficient():
    data = pd.DataFrame({"x": [0] * 20 + [1] * 5, "y": [0] * 10 + [1] * 15})
    model = berkson.fit("y ~ x", data, method="ml")
    lower, upper = model.conf_int(data).loc["x"]
    held = berkson.fit("y ~ 1", data.assign(known=lower * data.x), offset="known")
    assert 2 * (model.loglik - held.loglik) == pytest.approx(chi2.ppf(0.95, 1))
    assert upper == np.inf


def test_interquartile_odds_ratio_of_a_curve():
    model = berkson.fit("low ~ age + I(age**2) + lwt + smoke", BIRTHS)
    found = model.iqr_odds_ratios()
    assert list(found.index) == ["age", "lwt"]
    contrast = np.array([0, 26 - 19, 26**2 - 19**2, 0, 0])
    margin = 1.959963985 * np.sqrt(contrast @ model.cov @ contrast)
    logs = contrast @ model.coef + np.array([0, -margin, margin])
    assert found.loc["age"].tolist() == pytest.approx([19, 26, *np.exp(logs)])


@pytest.mark.parametrize(
    "options", [{}, {"method": "firth"}, {"cov": "HC1"}, {"cov": "HC3"}, {"cluster": "group"}]
)
@pytest.mark.parametrize("formula", ["low ~ rcs(lwt, 3) + race", FORMULA])
def test_counts_are_repeated_rows(formula, options):
    repeated = BIRTHS.loc[BIRTHS.index.repeat(BIRTHS.n)]
    counted = berkson.fit(formula, BIRTHS, counts="n", **options)
    plain = berkson.fit(formula, repeated, **options)
    assert (counted.nobs, counted.bic) == pytest.approx((plain.nobs, plain.bic))
    for question in ("coefficients", "term_tests", "marginal_effects", "diagnostics"):
        ours, theirs = getattr(counted, question)(BIRTHS), getattr(plain, question)(repeated)
        pd.testing.assert_frame_equal(ours, theirs[~theirs.index.duplicated()], rtol=1e-6)


@pytest.mark.parametrize("options", [{"cov": "HC2"}, {"cluster": "group"}, {"method": "firth"}])
@pytest.mark.parametrize("formula", ["low ~ lwt + race + C(ftv)", "race ~ I(ptl > 2)"])
def test_many_rows_in_compact_blocks_give_the_same(formula, options):
    """Past 20,000 rows, the design is never whitened row by row."""
    tall = pd.concat([BIRTHS] * 110)
    short = BIRTHS.assign(n=110)
    counted = berkson.fit(formula, short, counts="n", **options)
    plain = berkson.fit(formula, tall, **options)
    assert counted.method == plain.method == "firth"
    pd.testing.assert_frame_equal(counted.coefficients(short), plain.coefficients(tall), rtol=1e-6)
    np.testing.assert_allclose(counted.scoring_coef, plain.scoring_coef, atol=1e-7)


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_trials_are_their_outcomes_listed(method):
    groups = pd.DataFrame({"dose": [0, 1, 2, 2], "arm": [0, 0, 0, 1], "k": [1, 3, 4, 5], "n": 5})
    listed = groups.loc[groups.index.repeat(5)]
    listed = listed.assign(k=np.tile(range(5), 4) < listed.k)
    grouped = berkson.fit("k ~ dose + arm", groups, trials="n", method=method)
    plain = berkson.fit("k ~ dose + arm", listed, method=method)
    assert grouped.separation.n_rows == 1
    pd.testing.assert_frame_equal(grouped.coefficients(groups), plain.coefficients(listed))
    assert grouped.pseudo_r2 == pytest.approx(plain.pseudo_r2)


def test_dropping_the_intercept_of_firths_estimate():
    large, small = (
        berkson.fit(formula, BIRTHS, method="firth") for formula in ("low ~ lwt", "low ~ lwt - 1")
    )
    found = large.compare(small, BIRTHS)["p"].iloc[1]
    assert found == pytest.approx(large.coefficients().at["Intercept", "p"], rel=1e-6)
