"""Rubin's rules against mice. tables.csv is the first 150 rows of pima, imputed by make.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import berkson
from berkson import InputError

HERE = Path(__file__).parent
MICE = json.loads((HERE / "expected.json").read_text())
TABLES = [table for _, table in pd.read_csv(HERE / "tables.csv").groupby(".imp")]
FORMULA = "diabetes ~ age + mass + insulin + triceps"


def pooled(formula=FORMULA, tables=TABLES, **options):
    return berkson.pool(berkson.fit(formula, table, **options) for table in tables)


def test_coefficients_agree_with_mice():
    model = pooled()
    assert isinstance(model, berkson.Model)
    table = model.coefficients()
    for name in ("estimate", "se", "p", "lower", "upper", "df", "fmi"):
        assert_allclose(table[name], MICE[name], rtol=1e-6)
    assert_allclose(model.odds_ratios()["upper"][1:], np.exp(MICE["upper"][1:]), rtol=1e-6)


@pytest.mark.parametrize(
    "design", [{"cluster": "unit"}, {"survey": berkson.Survey(None, psu="unit")}]
)
def test_few_units_are_not_counted_as_missing_information(design):
    tables = [table.assign(unit=np.arange(len(table)) % 8) for table in TABLES]
    assert_allclose(pooled(tables=tables[:1] * 3, **design).coefficients()["fmi"], 0, atol=1e-12)
    assert pooled(tables=tables, **design).coefficients()["fmi"].between(0, 1, "neither").all()


def test_joint_test_is_d1():
    test, d1 = pooled().compare(pooled("diabetes ~ age + mass")).iloc[1], MICE["d1"]
    assert_allclose([test["statistic"] / test["df"], test["p"]], [d1["f"], d1["p"]], rtol=1e-6)


def test_effects_are_computed_in_each_table():
    expected = pd.DataFrame(MICE["effects"]).set_index("term")
    found = pooled().marginal_effects(TABLES[::-1]).loc[expected.index]
    assert_allclose(found["effect"], expected["estimate"], rtol=1e-5)
    # The delta method takes the mean covariance, where R takes each table's own.
    assert_allclose(found["se"], expected["std.error"], rtol=0.02)
    with pytest.raises(InputError, match="list of their tables"):
        pooled().marginal_effects(TABLES[0])
    with pytest.raises(InputError, match="not the ones"):
        pooled().marginal_effects([TABLES[0]] * 5)


def test_equal_tables_give_the_ordinary_errors():
    one, model = berkson.fit(FORMULA, TABLES[0]), pooled(tables=[TABLES[0]] * 3)
    assert_allclose(model.coef, one.coef)
    assert_allclose(model.cov, one.cov)


def test_degrees_of_freedom_are_bounded_by_the_clusters():
    tables = [table.assign(site=np.arange(150) % 12) for table in TABLES]
    assert (pooled(tables=tables, cluster="site", cov="cluster").coefficients()["df"] < 11).all()
    complete = berkson.fit(FORMULA, tables[0], cluster="site").wald().df
    assert (pooled(tables=tables, cluster="site").coefficients()["df"] < complete).all()


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("diabetes ~ rcs(insulin, 3)", {}, {}, "knots or scaling"),
        ("diabetes ~ scale(insulin)", {}, {}, "knots or scaling"),
        ("diabetes ~ band", {"band": ["a", "c"] * 75}, {}, "columns or levels"),
        ("diabetes ~ age", {}, {"link": "probit"}, "other arguments"),
        ("diabetes ~ age", {"age": [np.nan, 30, 40] * 50}, {}, "number of rows"),
        ("diabetes ~ age", {}, {"penalty": "ridge"}, "after a ridge fit"),
        ("diabetes ~ age", {"age": lambda t: t["diabetes"]}, {"method": "ml"}, "table 2 is separ"),
    ],
)
def test_fits_that_differ_are_refused(formula, change, options, message):
    first, second = (table.assign(band=["a", "b"] * 75) for table in TABLES[:2])
    with pytest.warns() if "method" in options else np.errstate():
        fits = berkson.fit(formula, first), berkson.fit(formula, second.assign(**change), **options)
    with pytest.raises(InputError, match=message):
        berkson.pool(fits)


def test_fixed_knots_pool_and_other_arguments_do_not():
    model = pooled("diabetes ~ rcs(insulin, [50, 120, 300])")
    assert model.term_tests()["df"].tolist() == [2]
    for wrong in (model, [model], [model, TABLES[0]], [model, model]):
        with pytest.raises(InputError):
            berkson.pool(wrong)
    with pytest.raises(InputError, match="imputed elsewhere"):
        berkson.validate(model, TABLES[0])


def test_tables_and_the_effect_report_take_the_list_of_tables(tmp_path):
    model, crude = pooled(), pooled("diabetes ~ insulin").odds_ratios().loc["insulin"]
    sheet = berkson.table(model, TABLES, crude=True, only=["insulin"], per={"insulin": 1}, digits=5)
    assert sheet.rows[0][1] == "{:.5f} ({:.5f} to {:.5f})".format(*crude)
    shown = berkson.report(model, TABLES, tmp_path / "effect.html", exposure="insulin")
    risks = model.adjusted_risks(TABLES, "insulin")["risk"]
    np.testing.assert_allclose(shown.tables["risks"].to_frame()["risk"], risks)
    assert "first imputed table" in str(shown)
