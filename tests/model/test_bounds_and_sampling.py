"""Bounds with no penalty, and down-sampled non-events."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from typer.testing import CliRunner

import berkson
from berkson.cli.app import app
from berkson.errors import InputError

RATE = 0.1


def simulated(seed, n=400, intercept=0.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3)) + random.normal(size=(n, 1))
    table = pd.DataFrame(X * [1, 1000, 0.01], columns=list("abc"))
    table["g"] = random.choice(list("pqr"), n)
    score = intercept + X @ [1, -0.5, 0.3] - 0.5 * (table.g == "q")
    return table.assign(y=(score + random.logistic(size=n) > 0).astype(int))


def bounds(lower=None, upper=None):
    return berkson.Penalty(strength=0, lower=lower, upper=upper)


@pytest.mark.parametrize("seed", range(6))
def test_a_bounded_fit_is_the_constrained_optimum(seed, tmp_path):
    table = simulated(seed)
    penalty = bounds({"b": 0, "g": 0, "c": 0}, {"a": 0.5 + seed / 5})
    berkson.fit("y ~ a + b + c + g", table, penalty=penalty).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    units = np.array([1, 1, 1000, 0.01, 1, 1])
    X = np.c_[np.ones(len(table)), table[list("abc")], table.g == "q", table.g == "r"] / units

    def loss(coef):
        scores = X @ coef
        return np.logaddexp(0, scores).sum() - scores @ table.y, (expit(scores) - table.y) @ X

    limits = [(None, None), (None, penalty.upper["a"]), *[(0, None)] * 4]
    options = {"ftol": 1e-15, "gtol": 1e-9}
    truth = minimize(loss, np.zeros(6), jac=True, bounds=limits, options=options)
    coef = model.coef.to_numpy() * units
    assert_allclose(coef, truth.x, atol=1e-5)
    pull = loss(coef)[1] * [1, -1, 1, 1, 1, 1]
    held = np.r_[False, coef[1] == penalty.upper["a"], coef[2:] == 0]
    assert held.any() and (pull[held] > 0).all() and np.abs(pull[~held]).max() < 1e-6
    assert model.se.isna().all() and model.penalty.tuning is None
    assert "Held at a bound" in str(model.summary())


def test_separation_is_named_unless_a_bound_stops_it():
    table = simulated(0)
    table["flag"] = table.y * (table.a > 1.5)
    with pytest.raises(InputError, match=r"separated within the bounds\. 'flag' can grow"):
        berkson.fit("y ~ a + b + flag", table, penalty=bounds({"flag": 0, "b": 0}))
    assert berkson.fit("y ~ a + flag", table, penalty=bounds(None, {"flag": 3})).coef["flag"] == 3
    with pytest.raises(InputError, match="separated"):
        berkson.fit("I(a > 0) ~ b + x", table.assign(x=table.a), penalty=bounds({"x": 0}))


def test_bounds_alone_score_only_what_the_rows_determine(tmp_path):
    table = simulated(0).assign(copy=lambda t: 2 * t.a)
    berkson.fit("y ~ a + copy + b + g", table, penalty=bounds({"b": 0})).save(tmp_path / "m.json")
    model = berkson.load(tmp_path / "m.json")
    rows = {"a": [1, 1, 1], "copy": [2, 3, 2], "b": [0, 0, 0], "g": ["p", "p", "new"]}
    assert model.predict(rows).isna().tolist() == [False, True, True]
    assert "'copy' is aliased" in str(model.summary())


def test_validation_keeps_the_bounds_and_the_separated_resamples():
    table = simulated(1, 150)
    table["rare"] = 0
    table.loc[[*table.index[table.y == 1][:3], table.y.idxmin()], "rare"] = 1
    model = berkson.fit("y ~ b + rare", table, penalty=bounds({"b": 0, "rare": 0}))
    text = str(berkson.validate(model, table, method="bootstrap", resamples=30, repeats=1))
    assert "were separated" in text and "could not be fitted" not in text


@pytest.fixture(scope="module")
def population():
    return simulated(0, 40_000, -4.0)


def thinned(table, seed=0):
    return table[(table.y == 1) | (np.random.default_rng(seed).random(len(table)) < RATE)]


@pytest.fixture(scope="module")
def corrected(population, tmp_path_factory):
    path = tmp_path_factory.mktemp("sampled") / "model.json"
    berkson.fit("y ~ a + b + g", thinned(population), negative_rate=RATE).save(path)
    return berkson.load(path)


@pytest.mark.parametrize(
    "options", [{}, {"method": "firth"}, {"penalty": berkson.Penalty(1, 0.01)}, {"memory": "200KB"}]
)
def test_only_the_intercept_moves(population, options, tmp_path):
    thinned(population).to_csv(path := tmp_path / "rows.csv", index=False)
    plain = berkson.fit("y ~ a + b", path, **options)
    model = berkson.fit("y ~ a + b", path, negative_rate=RATE, **options)
    assert_allclose(model.coef, plain.coef + np.array([np.log(RATE), 0, 0]), rtol=1e-6)
    assert_allclose([*model.se, model.loglik], [*plain.se, plain.loglik], rtol=1e-6)
    assert_allclose(model.predict(population).mean(), population.y.mean(), rtol=0.06)


def test_averages_over_the_training_rows_are_the_populations(population, corrected):
    rows = thinned(population)
    weights, p = np.where(rows.y, 1, 1 / RATE), corrected.predict(rows)
    slope = np.average(p * (1 - p), weights=weights) * corrected.coef["a"]
    assert_allclose(corrected.marginal_effects(rows).effect["a"], slope)
    risk = np.average(corrected.predict(rows.assign(g="p")), weights=weights)
    assert_allclose(corrected.adjusted_risks(rows, "g").risk["p"], risk)
    assert_allclose(corrected.shrink(1.0, rows).coef, corrected.coef, rtol=1e-6)
    plain = berkson.fit(corrected.formula, rows)
    assert_allclose(corrected.term_tests(rows).statistic, plain.term_tests(rows).statistic)


def test_assessments_are_the_populations(population, corrected):
    rows, other = thinned(population), thinned(population, 1)
    truth = berkson.evaluate(corrected, population).estimates["brier"].value
    for found in (
        berkson.evaluate(corrected, rows),
        berkson.evaluate(corrected, other, negative_rate=RATE),
        berkson.validate(corrected, rows, resamples=20, repeats=1),
    ):
        assert_allclose(found.estimates["brier"].value, truth, rtol=0.04)
        _, lower, upper = found.estimates["calibration_in_the_large"]
        assert -0.2 < lower < 0 < upper < 0.2  # uncorrected, it would be log(10)
    for use in (lambda: berkson.evaluate(corrected, other), lambda: corrected.recalibrate(other)):
        with pytest.raises(InputError, match="look down-sampled"):
            use()
    updated = corrected.recalibrate(other, negative_rate=RATE)
    assert_allclose(updated.predict(population).mean(), population.y.mean(), rtol=0.06)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        *(("y ~ a", {"negative_rate": rate}) for rate in (0, 10, "0.1", np.nan, True)),
        ("y ~ a", {"negative_rate": 0.1, "link": "probit"}),
        ("y ~ a", {"negative_rate": 0.1, "weights": "c"}),
        ("y ~ a + strata(g)", {"negative_rate": 0.1}),
        ("g ~ a", {"negative_rate": 0.1}),
        ("g ~ a", {"penalty": bounds({"a": 0})}),
    ],
)
def test_what_has_no_meaning_is_refused(formula, options):
    with pytest.raises(InputError, match=r"negative_rate|Bounds"):
        berkson.fit(formula, simulated(0), **options)


def test_the_command_line(tmp_path):
    table = simulated(0)
    table.loc[:40, "a"] = np.nan
    table.to_csv(rows := tmp_path / "rows.csv", index=False)
    options = "--target y --missing indicator --negative-rate 0.5 --lower b=0 --upper g[T.r]=-1"
    command = ["fit", str(rows), "-o", str(path := tmp_path / "model.json"), *options.split()]
    assert CliRunner().invoke(app, command).exit_code == 0
    penalty = bounds({"b": 0}, {"g[T.r]": -1})
    truth = berkson.fit("y ~ .", table, missing="indicator", negative_rate=0.5, penalty=penalty)
    assert_allclose(berkson.load(path).coef, truth.coef, rtol=1e-7)
    assert (
        CliRunner().invoke(app, [*command, "--penalty", "ridge", "--strength", "1"]).exit_code == 0
    )
    assert berkson.load(path).method == "ridge" and berkson.load(path).coef["g[T.r]"] == -1
    assert "NAME=VALUE" in CliRunner().invoke(app, [*command, "--lower", "b"]).stderr
