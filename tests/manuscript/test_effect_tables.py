"""Tables of effects, against two-by-two tables and fits made by hand."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from r_cases import read_data
from scipy import stats

import berkson
from berkson import InputError
from berkson.manuscript.sheet import INDENT

pytestmark = pytest.mark.filterwarnings("ignore::berkson.SeparationWarning")


@pytest.fixture
def births():
    data = read_data("birthwt")
    return data.assign(g=data.index % 15, w=1.0 + data.index % 3, visits=data.ftv.clip(0, 2))


def lines(sheet):
    """Each row's cells, by its heading and level."""
    found, heading = {}, ""
    for first, *cells in sheet.rows:
        heading = heading if first.startswith(INDENT) else first
        found[(heading, first.strip()) if first.startswith(INDENT) else heading] = cells
    return found


def shown(values):
    return "{:.2f} ({:.2f} to {:.2f})".format(*values).replace("-", "\N{MINUS SIGN}")


def woolf(data):
    counts = pd.crosstab(data.smoke, data.low).to_numpy()
    log, se = np.log(counts[0, 0] * counts[1, 1] / counts[0, 1] / counts[1, 0]), (1 / counts).sum()
    return shown(np.exp(log + np.array([0, -1, 1]) * stats.norm.isf(0.025) * np.sqrt(se)))


def test_crude_effects_rest_on_the_rows_of_the_adjusted_model(births):
    births.loc[:39, "lwt"] = np.nan
    model, used = berkson.fit("low ~ smoke + lwt", births), births.dropna()
    rows = lines(berkson.table(model, births, crude=True, per={"lwt": 10}, intervals="wald"))
    assert rows["smoke", "1"][1] == woolf(used) != woolf(births)
    smokers = used[used.smoke == 1]
    assert rows["smoke", "1"][0].startswith(f"{smokers.low.sum()}/{len(smokers)} ")
    assert rows["smoke", "0"][1] == rows["smoke", "0"][3] == "Reference"
    assert rows["Rows"][1::2] == ["149"] * 2 and rows["Events"][1::2] == [f"{used.low.sum()}"] * 2
    assert rows["lwt, per 10"][3] == shown(model.odds_ratios().loc["lwt"] ** 10)


def test_models_on_other_rows_say_so_and_get_their_own_crude_fits(births):
    births.loc[:39, "lwt"] = np.nan
    models = [berkson.fit(f"low ~ smoke{more}", births) for more in ("", "+ age", "+ lwt")]
    sheet = berkson.table(models, births, crude=True, intervals="wald")
    assert lines(sheet)["Rows"][::2] == ["189"] * 3 + ["149"] * 2
    assert lines(sheet)["smoke", "1"][0:7:6] == [woolf(births), woolf(births.dropna())]
    assert any("differ in their rows" in note for note in sheet.notes)


def test_an_interacting_term_is_given_in_each_named_stratum(births):
    model = berkson.fit("low ~ race * smoke", births)
    rows = lines(berkson.table(model, births))
    for race, part in births.groupby("race"):
        assert rows[f"smoke, where race = {race}", "1"][1] == woolf(part)
    assert "smoke (where race = black)" in [
        row[0].label for row in model.summary().tables["coefficients"].rows
    ]


def test_the_exposure_can_be_shown_alone(births):
    model = berkson.fit("low ~ age + race + smoke", births)
    whole, alone = (berkson.table(model, births, True, only=only) for only in (None, ["smoke"]))
    assert alone.rows == whole.rows[-5:]


def test_a_curve_is_shown_by_values_and_its_columns_have_no_ratios(births):
    model = berkson.fit("low ~ rcs(age, 3) + lwt + I(lwt**2)", births)
    expected = model.contrast("age", 26, 23).iloc[0][["odds_ratio", "lower", "upper"]]
    rows = lines(berkson.table(model))
    assert rows["age", "26"][0] == shown(expected) and rows["age", "23"][0] == "Reference"
    assert [row[4].label for row in model.summary().tables["coefficients"].rows[1:]] == [""] * 4


def test_a_tiny_unit_is_replaced_by_a_readable_one(births):
    model = berkson.fit("low ~ tiny", births.assign(tiny=births.age / 1e4))
    expected = berkson.fit("low ~ age", births).odds_ratios().loc["age"]
    assert lines(berkson.table(model))["tiny, per 0.0001"][0] == shown(expected)
    assert f"{expected['upper']:.4g}) per 0.0001" in str(model.summary())


def test_a_profile_interval_comes_with_the_likelihood_ratio_p():
    data = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [12, 1, 7, 5]})
    data = data.loc[data.index.repeat(data.n)]
    model = berkson.fit("y ~ x", data)
    p = stats.chi2_contingency([[12, 1], [7, 5]], False, "log-likelihood").pvalue
    assert p < 0.05 < model.coefficients().p["x"]
    row = model.summary(data).tables["coefficients"].to_frame().loc["x"]
    assert row.p == pytest.approx(p) and row.odds_ratio_lower > 1
    sheet = berkson.table(model, data)
    assert lines(sheet)["x", "1"][2] == f"{p:.3f}" and "profile likelihood" in sheet.notes[-1]
    assert "Wald" in berkson.table(model).notes[-1]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("low ~ smoke + age", {"link": "cloglog"}),
        ("visits ~ smoke + age", {"ordered": True}),
        ("race ~ smoke + age", {}),
        ("low ~ smoke + age + strata(g)", {}),
        ("low ~ smoke + I(bwt < 1500)", {"method": "ml"}),
        ("low ~ 0 + smoke", {}),
    ],
)
def test_each_p_is_the_level_at_which_its_interval_reaches_no_effect(births, formula, options):
    model = berkson.fit(formula, births, **options)
    p = model.summary(births).tables["coefficients"].to_frame().p
    name = [name for name in p.index if name.endswith("smoke")][-1]
    assert model.conf_int(births, 1 - p[name]).loc[name].abs().min() < 1e-4


@pytest.mark.parametrize(
    ("outcome", "groups", "options", "heading"),
    [
        ("low", "", {"link": "probit"}, "Change"),
        ("low", "", {"link": "cloglog"}, "Hazard ratio"),
        ("visits", "", {"ordered": True, "link": "cloglog"}, "Hazard ratio"),
        ("low", "", {"cluster": "g", "weights": "w"}, "Odds ratio"),
        ("low", "", {"survey": berkson.Survey("w", psu="g")}, "Odds ratio"),
        ("low", "+ strata(g)", {}, "Odds ratio"),
        ("low", "| g", {}, "Odds ratio"),
        ("low", "+ (1 | g)", {}, "Odds ratio"),
        ("race", "", {}, "other vs black: Odds ratio"),
    ],
)
def test_every_kind_of_model_keeps_its_design_in_the_crude_fit(
    births, outcome, groups, options, heading
):
    fits = [
        berkson.fit(f"{outcome} ~ {terms} {groups}", births, **options)
        for terms in ("smoke", "smoke + age")
    ]
    sheet = berkson.table(fits[1], births, crude=True, intervals="wald")
    frame = sheet.to_frame().loc[INDENT + "1"]
    for name, fit in zip(("Crude", "Adjusted"), fits, strict=True):
        row = fit.contrast("smoke").iloc[0]
        value = row[fit.scale.key if fit.scale.ratio else "estimate"]
        assert frame[f"{name}: {heading} (95% CI)"] == shown([value, row.lower, row.upper])


def test_crude_fits_are_pooled_over_the_same_imputations(births):
    births.loc[::10, "lwt"] = np.nan
    model = berkson.fit("low ~ lwt", births, missing="multiple", imputations=3)
    cells = berkson.table(model, births, crude=True, digits=5).rows[0]
    assert cells[1:3] == cells[3:5]


def test_a_penalised_model_has_ratios_against_a_baseline_and_no_intervals(births):
    model = berkson.fit("race ~ smoke", births, penalty="ridge")
    expected = [f"{ratio:.2f}" for ratio in model.contrast("smoke").odds_ratio]
    assert lines(berkson.table(model))["smoke", "1"] == expected


def test_a_published_model_stands_beside_a_fitted_one(births):
    published = berkson.from_coefficients("low ~ age", {"Intercept": 0.0, "age": np.log(0.9)})
    rows = lines(berkson.table([published, berkson.fit("low ~ age", births)], births, True))
    assert rows["age, per 1"][0] == "0.90" and rows["Rows"] == ["", "189", "", "189", ""]


def test_separation_never_gives_a_huge_ratio_or_a_p_of_zero(births):
    births["rare"] = ((births.low == 1) & (births.index % 4 == 0)).astype(int)
    limit, firth = (berkson.fit("low ~ rare + age", births, method=m) for m in ("ml", "auto"))
    assert lines(berkson.table(limit))["rare", "1"] == ["Not estimable", ""]
    _, ratio, p = lines(berkson.table(limit, births))["rare", "1"]
    assert ratio.startswith("\N{INFINITY} (") and p == "<0.001"
    sheet = berkson.table(firth)
    assert lines(sheet)["rare", "1"][0].endswith(">1000)\N{DOUBLE DAGGER}")
    assert "separated" in sheet.notes[-1]


@pytest.mark.parametrize("extension", ["dta", "sav"])
def test_labels_come_from_the_file_unless_others_are_given(births, tmp_path, extension):
    path = tmp_path / f"births.{extension}"
    getattr(pyreadstat, f"write_{extension}")(
        births[["low", "smoke", "age"]],
        str(path),
        column_labels={"smoke": "Smoked", "age": "Years"},
        variable_value_labels={"smoke": {0: "No", 1: "Yes"}},
    )
    words = {"age": "Age", "smoke=No": "Never"}
    rows = lines(berkson.table(berkson.fit("low ~ smoke + age", path), path, labels=words))
    assert {("Smoked", "Never"), ("Smoked", "Yes"), "Age, per 1"} <= rows.keys()
    assert ("Smoked, n (%)", "Yes") in lines(berkson.describe(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crude": True}, "Pass the data"),
        ({"digits": -1}, "digits"),
        ({"per": {"agee": 10}}, "'age'"),
        ({"per": {"age": 0}}, "above 0"),
        ({"only": ["agee"]}, "Did you mean 'age'"),
        ({"labels": ["Age"]}, "labels must map"),
        ({"data": read_data("birthwt")[1:]}, "not the data"),
    ],
)
def test_bad_arguments_are_named(births, options, message):
    with pytest.raises(InputError, match=message):
        berkson.table(berkson.fit("low ~ age", births), **options)
