"""Links and ordered classes on hard inputs, against optimality conditions and linear programmes."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import berkson
from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.engine.penalty import SlopePenalty
from berkson.engine.solvers.choice import solve

DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
links = pytest.mark.parametrize("link", DISTRIBUTIONS)


def simulate(link, n_rows, n_classes, seed=0, slopes=(1.0, -0.5)):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, len(slopes)))
    latent = X @ slopes + DISTRIBUTIONS[link].rvs(size=n_rows, random_state=random)
    y = stats.rankdata(latent).astype(int) * n_classes // (n_rows + 1)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def ordinal_loglik(link, X, y, coef):
    slopes, limits = coef[: X.shape[1]], np.r_[-np.inf, coef[X.shape[1] :], np.inf]
    cdf, scores = DISTRIBUTIONS[link].cdf, X @ slopes
    return np.log(cdf(limits[y + 1] - scores) - cdf(limits[y] - scores)).sum()


def is_separated(X, y):
    """Whether a direction widens some margin and narrows none, by SciPy's simplex method."""
    steps = np.eye(y.max() + 1)[y]
    upper, lower = np.c_[-X, steps[:, :-1]][y < y.max()], np.c_[X, -steps[:, 1:]][y > 0]
    margins = np.r_[upper, lower]
    return (
        -optimize.linprog(-margins.sum(0), -margins, 0 * margins[:, 0], bounds=(-1, 1)).fun > 1e-7
    )


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("side", [0, 1])
def test_a_row_far_on_the_wrong_side(link, side):
    data = simulate(link, 30_000, 2, slopes=[-2.0]).assign(w=1.0)
    data.loc[0, ["x0", "y"]] = (20 if side else -20), side
    model, distribution = berkson.fit("y ~ x0", data, link=link), DISTRIBUTIONS[link]

    def loss(coef):
        scores = coef[0] + coef[1] * data.x0.to_numpy()
        return -np.where(data.y, distribution.logcdf(scores), distribution.logsf(scores)).sum()

    best = optimize.minimize(loss, [0, -0.1], method="Nelder-Mead", tol=1e-9)
    assert model.method == "ml" and model.loglik == pytest.approx(-best.fun, rel=1e-11)
    assert_allclose(model.coef, best.x, atol=1e-6)


@links
@pytest.mark.parametrize("n_classes", [2, 3, 6])
def test_separation_is_found_exactly_where_a_linear_programme_finds_it(link, n_classes):
    verdicts = set()
    for seed in range(25):
        data = simulate(link, 24, n_classes, seed, slopes=(1.5 * (seed % 5), -1.0))
        data["rare"] = np.arange(24) < 1 + seed % 3
        fit = partial(berkson.fit, "y ~ x0 + x1 + rare", data, link=link, ordered=n_classes > 2)
        with warnings.catch_warnings(action="ignore", category=berkson.SeparationWarning):
            model = fit()
        truth = is_separated(data[["x0", "x1", "rare"]].to_numpy(float), data.y.to_numpy())
        assert (model.separation is not None) == truth, seed
        verdicts.add(truth)
    assert verdicts == {False, True}


@pytest.mark.parametrize("seed", [13, 49])
def test_jeffreys_estimate_is_reached_from_a_limit_with_no_information(seed):
    data = simulate("probit", 100, 2, seed, slopes=(6.0 * (seed % 5), -1.0))
    data["rare"] = np.arange(100) < 1 + seed % 3
    with pytest.warns(berkson.SeparationWarning):
        model = berkson.fit("y ~ x0 + x1 + rare", data, link="probit")
    X = np.c_[np.ones(100), data[["x0", "x1", "rare"]].to_numpy(float)]

    def penalised(coef):
        event, other = stats.norm.logcdf(X @ coef), stats.norm.logsf(X @ coef)
        weights = np.exp(2 * stats.norm.logpdf(X @ coef) - event - other)
        return np.where(data.y, event, other).sum() + np.linalg.slogdet(X.T * weights @ X)[1] / 2

    assert_allclose(optimize.approx_fprime(model.coef.to_numpy(), penalised), 0, atol=1e-5)


@links
@pytest.mark.parametrize("n_classes", [4, 300])
def test_a_level_at_the_ceiling_is_infinite_and_leaves_the_rest_exact(link, n_classes):
    data = simulate(link, 900, n_classes).assign(top=False)
    rest = berkson.fit("y ~ x0 + x1", data, link=link, ordered=True)
    data = pd.concat([data, data[:5].assign(y=n_classes - 1, top=True)])
    with pytest.warns(berkson.SeparationWarning, match="'top'"):
        model = berkson.fit("y ~ x0 + x1 + top", data, link=link, ordered=True)
    assert model.coef["top"] == np.inf
    assert_allclose(model.coef.drop("top"), rest.coef, rtol=1e-6, atol=1e-8)
    assert_allclose(model.se.drop("top"), rest.se, rtol=1e-5)
    lower, upper = model.conf_int(data).loc["top"]
    assert 0 < lower < 20 and upper == np.inf


@pytest.mark.parametrize("n_classes", [5, 150])
def test_profile_limits_of_slopes_are_where_the_likelihood_has_fallen(n_classes):
    data = simulate("logit", 300, n_classes)
    model = berkson.fit("y ~ x0 + x1", data, ordered=True)
    for limit in model.conf_int(data).loc["x0"]:
        held = berkson.fit("y ~ x1", data.assign(o=limit * data.x0), ordered=True, offset="o")
        assert 2 * (model.loglik - held.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
    dropped = berkson.fit("y ~ x0", data, ordered=True)
    statistic = model.term_tests(data).statistic["x1"]
    assert statistic == pytest.approx(2 * (model.loglik - dropped.loglik))


@pytest.mark.parametrize("options", [{"cov": "HC0"}, {"cov": "cluster", "cluster": "site"}])
def test_the_slopes_sandwich_does_not_need_every_threshold(options, monkeypatch):
    data = simulate("probit", 400, 40).assign(site=np.arange(400) % 50)
    whole = berkson.fit("y ~ x0 + x1", data, ordered=True, **options)
    monkeypatch.setattr("berkson.inference.ordinal_basis.MOST_JOINT_THRESHOLDS", 10)
    reduced = berkson.fit("y ~ x0 + x1", data, ordered=True, **options)
    assert_allclose(reduced.se[:2], whole.se[:2], rtol=1e-8)
    assert reduced.se[2:].isna().all()


@links
def test_every_row_its_own_class_takes_few_passes_and_little_memory(link):
    data = simulate(link, 20_000, 20_001, slopes=(3.0, -0.5))
    X, y = data[["x0", "x1"]].to_numpy(), data.y.to_numpy() - 1
    tracemalloc.start()
    solution = solve(make_dataset(X, y, family_for(20_000, link, ordered=True)), SlopePenalty())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.passes <= 12 and peak < 1000 * len(y)
    assert_allclose(solution.coef[0, 1:3], [3.0, -0.5], atol=0.05)
    assert -solution.loss == pytest.approx(ordinal_loglik(link, X, y, solution.coef[0, 1:]))


@links
def test_units_origins_and_nearly_equal_columns_change_nothing(link):
    data = simulate(link, 2000, 4).assign(took=lambda d: (3 * d.x0).round())
    data["start"] = 1.7e9 + (2e7 * data.x1).round()
    plain = berkson.fit("y ~ I((start - 1.7e9) / 2e7) + took", data, link=link, ordered=True)
    raw = berkson.fit("y ~ start + I(start + took)", data, link=link, ordered=True)
    assert raw.loglik == pytest.approx(plain.loglik, rel=1e-9)
    assert_allclose(
        [raw.coef.iloc[1], raw.se.iloc[1]], [plain.coef["took"], plain.se["took"]], 1e-5
    )


@links
@pytest.mark.parametrize(
    "penalty", [SlopePenalty(l2=30.0), SlopePenalty(l1=25.0), SlopePenalty(l2=1.0, lower=0.0)]
)
def test_penalised_ordinal_fits_meet_the_optimality_conditions(link, penalty):
    data = simulate(link, 500, 4, slopes=(1.0, -0.5, 0.0, 0.02))
    X, y = data.drop(columns="y").to_numpy() + 3, data.y.to_numpy()
    found = solve(make_dataset(X, y, family_for(4, link, ordered=True)), penalty, tol=1e-15)
    coef = found.coef[0, 1:]
    steps = 1e-5 * np.eye(len(coef))
    rises = [
        ordinal_loglik(link, X, y, coef + h) - ordinal_loglik(link, X, y, coef - h) for h in steps
    ]
    pull, slopes = np.array(rises) / 2e-5, coef[:4]
    assert_allclose(pull[4:], 0, atol=1e-4)
    expected = penalty.l2 * slopes + penalty.l1 * np.sign(slopes)
    assert_allclose(pull[:4][slopes != 0], expected[slopes != 0], atol=1e-4)
    at_zero = pull[:4][slopes == 0]
    assert ((np.abs(at_zero) if penalty.lower is None else at_zero) <= penalty.l1).all()
    assert len(at_zero) or penalty.is_smooth
