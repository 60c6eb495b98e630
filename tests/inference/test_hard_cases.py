"""Small inputs with closed-form answers, on which other tools are known to go wrong."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from r_cases import read_case
from scipy.special import expit

import berkson

SIZES = [30, 10, 10, 30]
CELLS = pd.DataFrame({"x": [0.0, 0, 1, 1], "y": [0, 1, 0, 1], "n": SIZES})
TABLE = CELLS.loc[CELLS.index.repeat(SIZES)].reset_index(drop=True)
ONE_SIDED = pd.DataFrame({"x": [0] * 20 + [1] * 5, "y": [0] * 10 + [1] * 15})
LN3, LN9 = math.log(3), math.log(9)


def near(value):
    return pytest.approx(value, abs=1e-6)


def firth_distance(model, X, y):
    """The length of Firth's modified score, in standard errors."""
    risk = expit(X @ model.coef.to_numpy())
    leverage = np.sum(np.linalg.qr(X * np.sqrt(risk * (1 - risk))[:, None])[0] ** 2, axis=1)
    return np.linalg.norm((y - risk + leverage * (0.5 - risk)) @ X @ model.covariance_root)


def gaussian():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 3))
    y = random.random(500) < expit(X @ [1, -1, 0.5] - 0.5)
    return pd.DataFrame(X, columns=list("abc")).assign(y=y)


@pytest.mark.parametrize(("data", "options"), [(TABLE, {}), (CELLS, {"counts": "n"})])
def test_two_by_two(data, options):
    model = berkson.fit("y ~ x", data, **options)
    assert model.coef.tolist() == near([-LN3, LN9])
    assert model.se.tolist() == near([0.365148, 0.516398])
    assert (model.loglik, model.nobs, model.method) == (near(-44.986812), 80, "ml")


@pytest.mark.parametrize("shift", [2020, 1.7e9])
def test_years_and_timestamps(shift):
    model = berkson.fit("y ~ x", TABLE.assign(x=TABLE.x + shift))
    assert (model.coef["x"], model.se["x"]) == near((LN9, 0.516398))


def test_units_do_not_matter():
    data, factors = gaussian(), np.array([1e-4, 1, 1e4])
    data[list("abc")] *= factors
    slopes = berkson.fit("y ~ .", data).coef.iloc[1:] * factors
    assert slopes.tolist() == near([0.989408, -0.942147, 0.417758])


def test_rare_events():
    model = berkson.fit("y ~ x", CELLS.assign(n=[1e6, 10, 1e6, 40]), counts="n")
    assert model.coef.tolist() == near([-11.512925, math.log(4)])


@pytest.mark.parametrize(
    ("role", "error"), [("counts", 0.051640), ("weights", 0.516398 * (40 / 39) ** 0.5)]
)
def test_counts_are_not_sampling_weights(role, error):
    assert berkson.fit("y ~ x", TABLE.assign(n=100), **{role: "n"}).se["x"] == near(error)


@pytest.mark.parametrize(("data", "options"), [(TABLE, {}), (CELLS, {"counts": "n"})])
@pytest.mark.parametrize(
    ("cov", "error"), [("HC0", 0.516398), ("HC1", 0.522976), ("HC2", 0.522976), ("HC3", 0.529639)]
)
def test_robust_errors(data, options, cov, error):
    assert berkson.fit("y ~ x", data, cov=cov, **options).se["x"] == near(error)


def test_offset():
    model = berkson.fit("y ~ x", TABLE, offset="x")
    assert (model.coef["x"], model.null_loglik) == near((1.197225, -47.926159))


@pytest.mark.parametrize("labels", [(False, True), (1, 2), ("no", "yes")])
def test_the_event_opens_the_summary(labels):
    model = berkson.fit("y ~ x", TABLE.assign(y=[labels[y] for y in TABLE.y]))
    assert (model.coef["x"], model.positive) == (near(LN9), labels[1])
    assert str(model.summary()).startswith(f"The model is for the probability that y = {labels[1]}")


def test_a_repeated_column_is_named():
    model = berkson.fit("y ~ x + z", TABLE.assign(z=1 - TABLE.x))
    assert (model.coef["x"], model.se["x"]) == near((LN9, 0.516398))
    assert math.isnan(model.coef["z"])
    assert model.aliased == {"z": ("Intercept", "x")}
    assert "'z' is aliased" in str(model.summary())


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_constant_columns_change_nothing(method):
    data = gaussian().assign(three=3, zero=0, twice=lambda d: 2 * d.a)
    model = berkson.fit("y ~ three + a + zero + b + twice + c", data, method=method)
    plain = berkson.fit("y ~ a + b + c", data, method=method)
    assert model.aliased == {"three": ("Intercept",), "zero": (), "twice": ("a",)}
    pd.testing.assert_frame_equal(model.coefficients().dropna(), plain.coefficients())
    assert model.aic == pytest.approx(plain.aic)


def test_limits_of_one_sided_data():
    with pytest.warns(berkson.SeparationWarning, match="'x'"):
        model = berkson.fit("y ~ x", ONE_SIDED, method="ml")
    assert model.coef.tolist() == [near(0), math.inf]
    assert model.term_tests(ONE_SIDED).loc["x", "statistic"] == near(5.924696)
    assert model.predict(pd.DataFrame({"x": [0, 1]})).tolist() == [near(0.5), 1.0]


def test_one_sided_data_switch_to_firth():
    with pytest.warns(berkson.SeparationWarning, match="'x'"):
        model = berkson.fit("y ~ x", ONE_SIDED)
    assert (model.method, model.coef.tolist()) == ("firth", near([0, math.log(11)]))
    assert model.predict(ONE_SIDED).sum() == near(15)
    assert "separated by 'x'" in model.summary().notices[0]
    assert "FLIC" in str(model.summary())


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_three_classes_in_order(method):
    data = pd.DataFrame({"x": range(30), "y": np.repeat(list("abc"), 10)})
    with pytest.warns(berkson.SeparationWarning, match="completely separated by 'x'"):
        model = berkson.fit("y ~ x", data, method=method)
    assert not model.coef.isna().any()
    assert model.predict(data).idxmax(axis=1).tolist() == data.y.tolist()


def test_firth_converges_on_breast_cancer():
    case = read_case("wdbc_separation")
    with pytest.warns(berkson.SeparationWarning, match="completely separated.*ridge"):
        model = berkson.fit(case["formula"], case["frame"])
    X = np.column_stack([np.ones(569), case["frame"][model.names[1:]]])
    assert firth_distance(model, X, case["frame"].diagnosis == "malignant") < 1e-7
    # A climb from zero ends at -67.162064, as firthmodels 0.8 does. A profile passes this peak.
    assert model.statistics.penalised_loglik == near(-67.080938)
    assert np.isfinite(model.coefficients()).all(axis=None)
    table = model.coefficients()
    assert (table.p < 1).all() and ((table.p < 0.05) == (table.lower * table.upper > 0)).all()
    robust = berkson.fit(case["formula"], case["frame"], method="firth", cov="HC0")
    assert robust.coef.to_numpy() == near(model.coef.to_numpy())


def test_no_profile_is_given_from_a_lower_peak(monkeypatch):
    case = read_case("wdbc_separation")
    monkeypatch.setattr("berkson.model.fitting.highest_peak", lambda maximum: (maximum, None))
    model = berkson.fit(case["formula"], case["frame"], method="firth")
    assert model.coefficients(case["frame"])[["p", "lower", "upper"]].isna().all(axis=None)
    assert model.term_tests(case["frame"]).p.isna().all()
    assert "higher peak" in str(model.summary(case["frame"]))


def test_a_pickled_model_holds_no_rows():
    sizes = [len(pickle.dumps(berkson.fit("y ~ x", pd.concat([TABLE] * n)))) for n in (1, 1000)]
    assert sizes[1] < sizes[0] + 50


def test_firth_converges_when_few_of_many_rows_inform_it():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 10))).add_prefix("x")
    data["y"] = data.x0 + data.x1 - data.x2 > 0.3
    with pytest.warns(berkson.SeparationWarning, match="by 'x0', 'x1', 'x2':"):
        model = berkson.fit("y ~ .", data)
    X = np.column_stack([np.ones(len(data)), data.drop(columns="y")])
    assert firth_distance(model, X, data.y) < 1e-6


@pytest.mark.parametrize("shift", [0, 1.7e9, 1.7e12])
def test_the_limit_on_a_timestamp_leaves_the_other_rows_exact(shift, tmp_path):
    data = pd.DataFrame({"t": np.repeat([0, 1, 2], 4) + shift, "y": [0] * 7 + [1] * 5})
    with pytest.warns(berkson.SeparationWarning):
        berkson.fit("y ~ t", data, method="ml").save(tmp_path / "model.json")
    risks = berkson.load(tmp_path / "model.json").predict(data)
    assert risks.tolist() == near([0] * 4 + [0.25] * 4 + [1] * 4)
