import html
import re

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from r_cases import read_data

import berkson

pytestmark = pytest.mark.filterwarnings(
    "error::RuntimeWarning", "ignore::berkson.SeparationWarning"
)


def write(folder, formula, frame, exposure, **options):
    model = berkson.fit(formula, frame, **options)
    shown = berkson.report(model, frame, folder / "effect.html", exposure=exposure)
    page = (folder / "effect.html").read_text(encoding="utf-8")
    return model, shown, page, dict(re.findall("<dt>(.*?)</dt><dd><b>(.*?)</b>", page))


def test_a_saturated_model_shows_the_cells_own_ratios(tmp_path):
    births = read_data("birthwt")
    _, shown, page, leading = write(tmp_path, "low ~ smoke * race", births, "smoke")
    rates = births.groupby(["race", "smoke"])["low"].mean().unstack()
    odds = rates / (1 - rates)
    for race, ratio in (odds[1] / odds[0]).items():
        name = f"Odds ratio, adjusted, for smoke, where race = {race}: 1 vs 0"
        assert leading[name] == f"{ratio:.2f}"
    standardised = births["race"].value_counts(normalize=True) @ rates
    risks = shown.tables["risks"].records()
    np.testing.assert_allclose([row["risk"] for row in risks], standardised)
    assert risks[1]["difference"] == pytest.approx(100 * (standardised[1] - standardised[0]))
    within = shown.tables["subgroup_risks"].to_frame()["risk"]
    np.testing.assert_allclose(within, rates.to_numpy().ravel())
    assert "STROBE" in page
    assert not re.search("AUC|TRIPOD", page)


def test_the_characteristics_are_of_the_rows_used(tmp_path):
    pima = read_data("pima")
    _, shown, page, _ = write(tmp_path, "diabetes ~ rcs(mass, 4) + pressure", pima, "mass")
    used = pima.dropna(subset=["mass", "pressure"])
    sizes = pd.qcut(used["mass"], 4).value_counts(sort=False)
    assert shown.tables["characteristics"].rows[0][1:6] == list(map(str, [len(used), *sizes]))
    assert ("Left out", len(pima) - len(used)) in shown.tables["rows"].rows
    assert page.count("<svg") == 1


@pytest.mark.parametrize(
    ("name", "formula", "exposure", "options"),
    [
        ("housing", "Sat ~ Infl + Cont", "Cont", {"counts": "Freq"}),
        ("housing", "Sat ~ Cont", "Cont", {"counts": "Freq", "ordered": ["Low", "Medium", "High"]}),
        ("esoph", "ncases ~ agegp + alcgp", "alcgp", {"trials": "ntotal"}),
        ("endometrial", "HG ~ NV + PI + EH", "NV", {}),
        ("bacteria", "y ~ week + strata(ID)", "week", {}),
    ],
)
def test_every_kind_of_model_leads_with_its_contrast(tmp_path, name, formula, exposure, options):
    model, shown, _, leading = write(tmp_path, formula, read_data(name), exposure, **options)
    ratios = model.contrast(exposure, per=1 if exposure == "week" else None)["odds_ratio"]
    assert list(leading.values())[: len(ratios)] == [f"{ratio:.2f}" for ratio in ratios]
    assert ("risks" in shown.tables) == (name != "bacteria")


def test_users_text_stays_text(tmp_path):
    births, level = read_data("birthwt"), "<script>1</script> (x)"
    births["<b>s</b>"] = np.where(births["smoke"] == 1, level, "no")
    _, _, page, leading = write(tmp_path, "low ~ `<b>s</b>` + age", births, "<b>s</b>")
    assert not re.search("<script|<b>s<", page)
    assert level in html.unescape(next(iter(leading)))


def test_what_does_not_suit_an_effect_is_refused(tmp_path):
    births, path = read_data("birthwt"), tmp_path / "effect.html"
    model = berkson.fit("low ~ smoke + age", births)
    penalised = berkson.fit("low ~ smoke + age", births, penalty=berkson.Penalty(strength=0.1))
    for fitted, data, options, message in [
        (model, births, {"exposure": "race"}, "does not use"),
        (model, births, {"exposure": "smoke", "threshold": 0.2}, "threshold is for"),
        (model, births, {"exposure": "smoke", "titel": "A"}, "Did you mean 'title'"),
        (model, births[:99], {"exposure": "smoke"}, "not the data"),
        (penalised, births, {"exposure": "smoke"}, "penalty"),
    ]:
        with pytest.raises(berkson.InputError, match=message):
            berkson.report(fitted, data, path, **options)
    assert not path.exists()


def test_the_forest_plot_has_the_strata_of_the_tables():
    model = berkson.fit("low ~ smoke * race + age", read_data("birthwt"))
    ax = berkson.plot.forest(model, matplotlib.figure.Figure().add_subplot())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    ratios = model.contrast("smoke", by="race")["odds_ratio"]
    assert labels[:3] == [f"smoke: 1 vs 0 (where race = {race})" for race, _ in ratios.index]
    np.testing.assert_allclose(ax.lines[1].get_xdata()[:3], ratios)
    assert "where" not in labels[-1]


def test_counted_rows_are_described_as_the_rows_that_they_stand_for(tmp_path):
    births = read_data("birthwt")[["low", "smoke", "age", "race"]]
    counted = births.value_counts().reset_index()
    formula = "low ~ smoke + age + race"
    shown = write(tmp_path, formula, counted, "smoke", counts="count")[1].tables["characteristics"]
    expected = berkson.describe(births, "smoke", columns=["age", "race"])
    assert [row[1:] for row in shown.rows] == [row[1:] for row in expected.rows]
