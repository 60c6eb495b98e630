"""Standardised risks, against marginaleffects (see make.R) and means of predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_cases import read_data

import berkson
from berkson import InputError

R = json.loads((Path(__file__).parent / "from_r.json").read_text())["risks"]
BIRTHS = read_data("birthwt")
CROSSED = "low ~ smoke * race + age + lwt"


@pytest.fixture(scope="module")
def model():
    return berkson.fit(CROSSED, BIRTHS)


def assert_as_in_r(table, name, rtol=1e-6):
    others = table.iloc[1::2]
    found = {
        "risk": (table.risk, table.risk_se),
        "difference": (others.difference, others.difference_se),
        "log_ratio": (np.log(others.ratio), others.ratio_se),
    }
    for kind, (estimate, se) in found.items():
        assert_allclose(estimate, R[name][kind]["estimate"], rtol=rtol)
        assert_allclose(se, R[name][kind]["se"], rtol=10 * rtol)


def test_overall_and_by_subgroup(model):
    table = model.adjusted_risks(BIRTHS, "smoke")
    assert_as_in_r(table, "overall")
    assert list(table.index) == [0, 1] and list(table.n) == [189, 189]
    assert (table.difference[0], table.ratio[0]) == (0, 1)
    assert "189 of the 189 rows" in table.attrs["note"] and "fixed" in table.attrs["note"]
    assert_as_in_r(model.adjusted_risks(BIRTHS, "smoke", by="race"), "by_race")


def test_another_population_needs_neither_outcome_nor_exposure(model):
    older = BIRTHS.loc[BIRTHS.age > 25, ["age", "lwt", "race"]]
    assert_as_in_r(model.adjusted_risks(older, "smoke"), "older")
    banded = model.adjusted_risks(BIRTHS.assign(old=BIRTHS.age > 25), "smoke", by="old")
    assert_as_in_r(banded.iloc[2:], "older")


def test_links_and_rebuilt_terms():
    probit = berkson.fit(CROSSED, BIRTHS, link="probit")
    assert_as_in_r(probit.adjusted_risks(BIRTHS, "smoke"), "probit")
    squared = berkson.fit("low ~ smoke * lwt + I(lwt**2)", BIRTHS)
    assert_as_in_r(squared.adjusted_risks(BIRTHS, "lwt", 150, 110), "squared")


@pytest.mark.parametrize("kind", ["ordinal", "multinomial"])
def test_more_classes(kind):
    housing, order = read_data("housing"), ["Low", "Medium", "High"]
    options = {"ordered": order} if kind == "ordinal" else {}
    model = berkson.fit("Sat ~ Infl + Type + Cont", housing, counts="Freq", **options)
    assert_as_in_r(model.adjusted_risks(housing, "Cont").loc[order], kind, rtol=1e-4)


def test_limits_stay_in_range_and_ratios_are_tested_on_the_log_scale(model):
    table = model.adjusted_risks(BIRTHS, "lwt", 400, 100)
    row = table.iloc[1]
    assert row.risk < 1.96 * row.risk_se and 0 < row.risk_lower < row.risk < row.risk_upper < 1
    assert_allclose(row.ratio_upper, row.ratio * np.exp(1.959963985 * row.ratio_se))
    assert_allclose(row.difference, table.risk.diff().iloc[1])


def test_trials_equal_their_expanded_rows():
    grouped = read_data("esoph")
    rows = grouped.loc[grouped.index.repeat(grouped.ntotal)]
    rows = rows.assign(case=(rows.groupby(level=0).cumcount() < rows.ncases).astype(int))
    short = berkson.fit("ncases ~ agegp + alcgp", grouped, trials="ntotal")
    long = berkson.fit("case ~ agegp + alcgp", rows)
    pd.testing.assert_frame_equal(
        short.adjusted_risks(grouped, "alcgp", by="tobgp"),
        long.adjusted_risks(rows, "alcgp", by="tobgp"),
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "bwt"},
        {"survey": berkson.Survey(weights="bwt")},
        {"cluster": "age"},
        {"offset": "lwt_offset"},
        {"method": "firth"},
        {"penalty": berkson.Penalty(strength=0.01)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_it_is_the_weighted_mean_of_predictions(options):
    model = berkson.fit(CROSSED, BIRTHS, **options)
    weights = BIRTHS.bwt if model.settings.weights else None
    means = [np.average(model.predict(BIRTHS.assign(smoke=v)), weights=weights) for v in (0, 1)]
    table, effect = model.adjusted_risks(BIRTHS, "smoke"), model.marginal_effects(BIRTHS).iloc[0]
    assert_allclose(table.risk, means)
    assert_allclose(table[["difference_lower", "difference_p"]].iloc[1], [effect.lower, effect.p])
    assert "reason" not in table


def test_a_mixed_model_averages_over_groups():
    data = read_data("bacteria")
    model = berkson.fit("y ~ trt + week + (1 | ID)", data, positive="y")
    table = model.adjusted_risks(data.drop(columns="ID"), "trt")
    means = [model.predict(data.assign(trt=v), groups="average").mean() for v in table.index]
    assert_allclose(table.risk, means, rtol=1e-6)
    assert_allclose(table.difference_se[1:], model.marginal_effects(data).se[:2])
    with pytest.raises(InputError, match="conditional model"):
        berkson.fit("y ~ week + strata(ID)", data, positive="y").adjusted_risks(data, "week")


def test_gaps_in_the_training_table():
    gappy = BIRTHS.assign(smoke=BIRTHS.smoke.mask(BIRTHS.index % 7 == 0))
    model = berkson.fit(CROSSED, gappy)
    same = model.adjusted_risks(gappy.dropna(), "smoke")
    pd.testing.assert_frame_equal(model.adjusted_risks(gappy, "smoke"), same)
    pooled = berkson.fit(CROSSED, gappy, missing="multiple", imputations=5)
    row = pooled.adjusted_risks(gappy, "smoke").iloc[1]
    effect = pooled.marginal_effects(gappy).iloc[0]
    assert_allclose([row.difference, row.difference_p, row.n], [effect.effect, effect.p, 189])


def test_the_effect_among_the_exposed(model):
    table = model.adjusted_risks(BIRTHS, "smoke", by="smoke")
    assert_allclose(table.risk[1, 1], BIRTHS.low[BIRTHS.smoke == 1].mean())


def test_an_empty_cell_has_no_risk():
    data = BIRTHS[~((BIRTHS.race == "black") & (BIRTHS.smoke == 1))]
    model = berkson.fit(CROSSED, data)
    overall = model.adjusted_risks(data, "smoke")
    assert list(overall.risk.isna()) == list(overall.ratio.isna()) == [False, True]
    assert "empty cell" in overall.reason[1]
    assert list(model.adjusted_risks(data, "smoke", by="race").ratio.isna()) == [0, 1, 0, 0, 0, 0]
