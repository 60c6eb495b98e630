"""Contrasts, hypotheses and tests by variable, against emmeans and rms (see make.R)."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from r_cases import read_data

import berkson
from berkson import InputError

R = json.loads((Path(__file__).parent / "from_r.json").read_text())
BIRTHS = read_data("birthwt")
CROSSED = "low ~ smoke * race + age + lwt"
CURVED = "low ~ rcs(lwt, [95, 115, 135, 190]) * smoke + age + I(age**2) + race"


@pytest.fixture(scope="module")
def model():
    return berkson.fit(CROSSED, BIRTHS)


def assert_as_in_r(table, expected):
    for column, values in expected.items():
        assert_allclose(table[column], values, rtol=2e-6)


@pytest.mark.parametrize(
    ("link", "ratio"), [("logit", "odds_ratio"), ("cloglog", "hazard_ratio"), ("probit", None)]
)
def test_within_strata(link, ratio):
    table = berkson.fit(CROSSED, BIRTHS, link=link).contrast("smoke", by="race")
    assert_as_in_r(table, R["strata"][link])
    assert list(table.index) == [("black", 1), ("other", 1), ("white", 1)]
    shown = np.exp if ratio else np.positive
    assert_allclose(table[ratio or "estimate"], shown(table.estimate))
    assert_allclose(table.upper, shown(table.estimate + 1.959963985 * table.se))


def test_robust_errors():
    model = berkson.fit(CROSSED, BIRTHS, cov="HC3")
    assert_as_in_r(model.contrast("race", against="black", by="smoke"), R["robust"])


def test_along_a_spline():
    table = berkson.fit(CURVED, BIRTHS).contrast("lwt", [100, 120, 150, 200], 120, at={"smoke": 1})
    assert list(table.index) == [100, 150, 200]
    assert_as_in_r(table, R["spline"])


def test_the_stratum_is_named_when_none_is_chosen(model):
    table = model.contrast("smoke")
    assert list(table["at"]) == ["race = white"]
    assert_allclose(table.estimate, R["strata"]["logit"]["estimate"][2])
    assert "at" not in model.contrast("age")


def test_per_unit_and_quartiles(model):
    assert_allclose(model.contrast("age", per=10).estimate, 10 * model.coef["age"])
    assert_allclose(model.contrast("age", 20, 30).se, 10 * model.se["age"])
    assert_allclose(model.contrast("lwt").odds_ratio, model.iqr_odds_ratios().odds_ratio["lwt"])


def test_an_empty_cell_is_blank_and_the_rest_ignore_the_reference():
    data = BIRTHS[~((BIRTHS.race == "black") & (BIRTHS.smoke == 1))]
    tables = [
        berkson.fit(f"low ~ smoke * C(race, Treatment('{level}')) + age", data).contrast(
            "smoke", by="race"
        )
        for level in ("black", "other", "white")
    ]
    for table in tables:
        numbers = table[["estimate", "se", "odds_ratio", "lower", "upper", "p"]]
        assert numbers.iloc[0].isna().all() and numbers.iloc[1:].notna().all(axis=None)
        assert "empty cell" in table.reason.iloc[0]
        assert_allclose(numbers, tables[0][numbers.columns], rtol=1e-7)


def test_a_profile_interval_has_the_likelihood_ratio_p(model):
    row = model.contrast("age", per=10, data=BIRTHS).iloc[0]
    assert_allclose(row.p, model.term_tests(BIRTHS).p["age"], rtol=1e-6)
    assert_allclose(np.log(row.upper), 10 * model.conf_int(BIRTHS).upper["age"])


def test_firth_takes_interval_and_p_from_the_profile():
    model = berkson.fit("HG ~ NV + PI + EH", read_data("endometrial"), method="firth")
    row, own = model.contrast("NV", 0, 1).iloc[0], model.coefficients().loc["NV"]
    assert_allclose([row.lower, row.upper, row.p], [np.exp(-own.upper), np.exp(-own.lower), own.p])
    assert list(model.contrast("NV", level=0.9).columns).count("interval") == 0


@pytest.mark.parametrize("penalty", [None, berkson.Penalty(strength=0.01)])
def test_each_class_is_set_against_the_baseline(penalty):
    model = berkson.fit("race ~ smoke + age", BIRTHS, baseline="white", penalty=penalty)
    logs = np.log(model.predict({"smoke": [0, 1], "age": [20, 20]})).diff().iloc[1]
    table = model.contrast("smoke")
    assert list(table.index) == [("black", 1), ("other", 1)]
    assert_allclose(table.estimate, logs[["black", "other"]] - logs["white"])
    assert table.se.isna().all() == (penalty is not None)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ week + strata(ID)", {}),
        ("y ~ week | ID", {}),
        ("y ~ week + (1 | ID)", {}),
        ("y ~ week", {"cluster": "ID"}),
        ("trt ~ week", {"ordered": ["placebo", "drug", "drug+"]}),
    ],
)
def test_every_kind_of_model_agrees_with_its_coefficients(formula, options):
    positive = {} if "ordered" in options else {"positive": "y"}
    model = berkson.fit(formula, read_data("bacteria"), **options, **positive)
    row, own = model.contrast("week", per=2).iloc[0], model.coefficients().loc["week"]
    assert_allclose([row.estimate, row.se, np.log(row.lower)], 2 * own[["estimate", "se", "lower"]])
    tests = [row.p, model.hypothesis("week = 0").p, model.variable_tests().p["week", "overall"]]
    assert_allclose(tests, own.p)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"variable": "agee"}, "does not use 'agee'"),
        ({"variable": "race", "against": "blue"}, "no level 'blue'"),
        ({"variable": "age", "values": "old"}, "finite numbers"),
        ({"variable": "age", "values": 30, "against": 30}, "differs from 30"),
        ({"variable": "age", "by": "age"}, "variable that changes"),
        ({"variable": "race", "per": 2}, "step in a number"),
        ({"variable": "age", "at": ["smoke"]}, "map names"),
    ],
)
def test_bad_contrasts(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.contrast(**arguments)


def test_hypothesis(model):
    found = model.hypothesis("age = 0, lwt = -0.01")
    assert_allclose([found.statistic, found.p], [R["joint"]["statistic"], R["joint"]["p"]])
    assert_allclose(found.estimates.estimate, model.coef[["age", "lwt"]] + [0, 0.01])
    again = model.hypothesis("2 * age = 0 = (lwt + 1e-2) / 3, age - lwt == 0.01")
    assert again.df == 2 and again.statistic == pytest.approx(found.statistic)
    assert "on 2 df" in str(found)


def test_names_that_hold_commas_and_signs():
    model = berkson.fit(CURVED, BIRTHS)
    names = [name for name in model.names if "lwt" in name]
    assert_allclose(model.hypothesis(", ".join(names)).statistic, R["anova"]["statistic"][0])
    assert_allclose(model.hypothesis("I(age**2)").statistic, R["anova"]["statistic"][6])


@pytest.mark.parametrize(
    "text",
    ["", "age * lwt = 0", "age = age", "age / 0", "age = 0, age = 1", "ages = 0", "age ** 2", 3],
)
def test_bad_hypotheses(model, text):
    with pytest.raises(InputError):
        model.hypothesis(text)


def test_variable_tests():
    table = berkson.fit(CURVED, BIRTHS).variable_tests()
    rows = {
        ("lwt", "overall"): 0,
        ("lwt", "nonlinear"): 2,
        ("lwt", "interaction"): 1,
        ("smoke", "overall"): 3,
        ("smoke", "interaction"): 4,
        ("age", "overall"): 5,
        ("age", "nonlinear"): 6,
        ("race", "overall"): 7,
    }
    assert set(table.index) == set(rows)
    for column in ("statistic", "df"):
        expected = np.take(R["anova"][column], list(rows.values()))
        assert_allclose(table.loc[list(rows), column], expected, rtol=1e-6)


def test_nested_slopes_are_not_passed_off_as_an_interaction():
    table = berkson.fit("low ~ race + race:age", BIRTHS).variable_tests()
    assert table.p.notna().to_dict() == {key: key == ("age", "overall") for key in table.index}


def test_a_penalised_model_has_no_tests():
    model = berkson.fit(CROSSED, BIRTHS, penalty=berkson.Penalty(strength=0.01))
    for ask in (model.variable_tests, lambda: model.hypothesis("age = 0")):
        with pytest.raises(InputError, match="after a lasso fit"):
            ask()


def test_the_curve_passes_through_its_reference():
    model = berkson.fit(CURVED, BIRTHS)
    ax = berkson.plot.contrast(model, "lwt", [100, 150], 120, by="smoke", ax=Figure().add_subplot())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["smoke = 0", "smoke = 1"]
    low, high = np.exp(R["spline"]["estimate"][:2])
    assert_allclose(ax.lines[1].get_xydata(), [[100, low], [120, 1], [150, high]], rtol=1e-6)
    assert ax.get_yscale() == "log" and len(ax.collections) == 2
