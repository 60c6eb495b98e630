"""Surveys against R's survey package (make.R), and the ways in which designs go wrong."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import berkson
from berkson import InputError, Survey
from berkson.cli.app import app

HERE = Path(__file__).parent
TABLE = pd.read_csv(HERE / "survey.csv")
EXPECTED = json.loads((HERE / "expected.json").read_text())
DESIGN = {"weights": "w", "strata": "stratum", "psu": "psu"}


def fit(formula="y ~ x + kind", table=TABLE, options=(), **design):
    return berkson.fit(formula, table, survey=Survey(**DESIGN | design), **dict(options))


def jackknifed(**design):
    """Each replicate drops a unit, and weights up the rest of its stratum."""
    columns, scales = {}, []
    for stratum, psu in TABLE.groupby(["stratum", "psu"]).groups:
        inside = TABLE.stratum == stratum
        n = TABLE.psu[inside].nunique()
        columns[f"r{len(scales)}"] = TABLE.w * np.where(inside, (TABLE.psu != psu) * n / (n - 1), 1)
        scales.append((n - 1) / n)
    survey = Survey("w", replicates=list(columns), scale=scales, **design)
    return TABLE.assign(**columns), survey


def replicated(formula="y ~ x + kind", **design):
    table, survey = jackknifed(**design)
    return berkson.fit(formula, table, survey=survey)


CASES = {
    "whole": fit,
    "probit": lambda: fit(options={"link": "probit"}),
    "rows": lambda: fit(psu=None),
    "fpc": lambda: fit(fpc="size"),
    "domain": lambda: fit(domain="age >= 20"),  # which empties a unit and a stratum
    "gaps": lambda: fit("y ~ gappy + kind"),  # which empty a unit
    "certainty": lambda: fit(strata="lone", lonely="certainty"),
    "adjust": lambda: fit(strata="lone", lonely="adjust"),
    "replicates": replicated,
    "mse": lambda: replicated(mse=True),
}


@pytest.mark.parametrize("case", CASES)
def test_a_design_agrees_with_svyglm_also_once_saved(case, tmp_path):
    fitted, expected = CASES[case](), EXPECTED[case]
    fitted.save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    assert model.settings == fitted.settings and str(model.summary()) == str(fitted.summary())
    assert model.error_df == expected["df"]
    assert_allclose(model.coef, expected["coef"], rtol=1e-6)
    assert_allclose(model.se, expected["se"], rtol=1e-6)
    assert_allclose(model.conf_int()["upper"], expected["upper"], rtol=1e-5)
    assert model.term_tests()["p"].iloc[-1] == pytest.approx(expected["p"], rel=1e-5)


def test_an_ordinal_model_agrees_with_svyolr():
    model, expected = fit("grade ~ x + kind", options={"ordered": True}), EXPECTED["ordinal"]
    assert model.error_df == expected["df"]
    assert_allclose(model.coef, expected["coef"], atol=1e-5)
    assert_allclose(model.se, expected["se"], rtol=1e-4)


@pytest.mark.parametrize("formula", ["kind ~ x", "y ~ x + I(2 * x)"])
def test_the_jackknife_is_near_the_linearisation(formula):
    assert_allclose(replicated(formula).se, fit(formula).se, rtol=0.05)


def test_multiple_imputation_keeps_the_design():
    model = fit("y ~ gappy + kind", options={"missing": "multiple"})
    assert_allclose(model.se, EXPECTED["whole"]["se"], rtol=0.15)
    assert (model.wald().df < EXPECTED["whole"]["df"]).all()


def test_a_lonely_unit_stops_with_the_remedies_and_the_choice_is_recorded():
    with pytest.raises(InputError, match=r"Stratum '11' has one.*merge.*certainty.*centring"):
        fit(strata="lone")
    assert "alone in a stratum (1) add no variance" in str(CASES["certainty"]().summary())
    assert fit(
        table=TABLE.assign(age=TABLE.age * (TABLE.lone < 11)), strata="lone", domain="age > 0"
    )


def test_a_domain_may_be_a_column_and_what_lies_outside_it_is_never_read():
    adult = TABLE.age >= 20
    table = TABLE.assign(adult=adult, w=TABLE.w.where(adult), x=TABLE.x.where(adult))
    table = table[["y", "x", "kind", "w", "stratum", "psu", "adult"]]
    model = fit("y ~ .", table, {"missing": "error"}, domain="adult")
    assert_allclose(model.se, EXPECTED["domain"]["se"], rtol=1e-6)
    assert model.rows.left_out == {"outside the domain": (~adult).sum()}
    assert model.marginal_effects(table)["se"].notna().all()


def test_units_are_nested_and_the_weights_scale_is_immaterial():
    model = fit(table=TABLE.assign(w=TABLE.w * 1e6))
    assert_allclose(model.se, fit().se, rtol=1e-9)
    assert "30 primary units in 10 strata" in model.summary().blocks[2] and np.isnan(model.aic)
    with pytest.raises(InputError, match="ignore the survey's design"):
        model.term_tests(TABLE, test="lr")


def test_clustering_on_renumbered_units_is_noticed():
    def notices(cluster):
        return " ".join(berkson.fit("y ~ x", TABLE, cluster=cluster).notices)

    assert "there are 30 and not 5" in notices("psu")
    assert "recur" not in notices(["stratum", "psu"]) + notices("stratum")
    assert "there are 30 and not 5" in " ".join(fit("y ~ x", strata=None).notices)
    assert not fit("y ~ x").notices


def test_no_degrees_of_freedom_give_no_interval(tmp_path):
    fit(domain="stratum <= 2").save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    assert model.error_df == 0 and "no degrees of freedom" in str(model.summary())
    assert model.se.notna().all() and model.conf_int().isna().all(axis=None)
    assert model.term_tests()["p"].isna().all() and model.coefficients()["p"].isna().all()


def test_gaps_are_weighed_against_the_domain_alone():
    rows = np.arange(len(TABLE))
    table = TABLE.assign(few=rows % 6 == 0, x=TABLE.x.mask(rows % 18 == 0))
    assert "Dropping so many" in str(fit(table=table, domain="few").summary())
    assert "Dropping so many" not in str(fit(table=table).summary())


def test_rows_outside_the_domain_are_no_loss(tmp_path):
    berkson.report(fit(domain="age >= 50"), TABLE, tmp_path / "report.html", resamples=20)
    assert "If they differ from the rest" not in (tmp_path / "report.html").read_text()


def test_assessment_keeps_to_the_domain_weights_and_units(tmp_path):
    model, adults = fit(domain="age >= 20"), TABLE[TABLE.age >= 20]
    plain = berkson.fit(model.formula, adults, weights="w", cluster=["stratum", "psu"])
    assert_allclose(berkson.evaluate(model, TABLE).table, berkson.evaluate(plain, adults).table)
    berkson.report(model, TABLE, tmp_path / "report.html", resamples=20)
    assert "survey=berkson.Survey(" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"fpc": "age"}, "differs from the first in its stratum"),
        ({"fpc": "stratum"}, "less than the number of units"),
        ({"domain": "age"}, "values other than true and false"),
        ({"domain": "age > 200"}, "No row is in the domain"),
        ({"strata": "gappy"}, "every row needs its place"),
        ({"replicates": ["w", "age"], "scale": 1}, "stand in for strata"),
        ({"replicates": ["w", "age"], "strata": None, "psu": None}, "need a scale"),
        ({"options": {"cluster": "psu"}}, "cluster does not go with it. .* design's psu"),
        ({"domain": "age = 20"}, "Cannot read the domain 'age = 20'"),
    ],
)
def test_a_faulty_design_is_refused(design, message):
    with pytest.raises(InputError, match=message):
        fit(**design)


def test_the_command_line_takes_a_design(tmp_path):
    table, survey = jackknifed()
    table.to_csv(path := tmp_path / "survey.csv", index=False)

    def errors(*options):
        arguments = ["fit", str(path), "-f", "y ~ x + kind", "--weights", "w", "--json", *options]
        return list(json.loads(CliRunner().invoke(app, arguments).stdout)["se"].values())

    found = errors("--strata", "stratum", "--psu", "psu", "--domain", "age >= 20")
    assert_allclose(found, EXPECTED["domain"]["se"], rtol=1e-6)
    alike = Survey("w", replicates=survey.replicates, scale=0.5)
    expected = berkson.fit("y ~ x + kind", table, survey=alike).se
    assert_allclose(errors("--replicates", "r*", "--scale", "0.5"), expected)
    expected = berkson.fit("y ~ x + kind", table, weights="w", cluster=["stratum", "psu"]).se
    assert_allclose(errors("--cluster", "stratum,psu"), expected)
