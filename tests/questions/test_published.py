"""Models from published coefficients, recalibrated and shrunk."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from r_cases import read_data
from scipy.special import expit, logit

import berkson
from berkson import InputError

BIRTHS = read_data("birthwt")
PAPER = {"Intercept": 1.0, "lwt": -0.02, "smoke": 1.5}


@pytest.fixture
def paper():
    return berkson.from_coefficients("low ~ lwt + smoke", PAPER)


def reloaded(model, folder):
    model.save(folder / "model.json")
    return berkson.load(folder / "model.json")


def test_it_scores_saves_and_is_evaluated(paper, tmp_path):
    risks = expit(1 - 0.02 * BIRTHS.lwt + 1.5 * BIRTHS.smoke)
    for model in (paper, reloaded(paper, tmp_path)):
        assert_allclose(model.predict(BIRTHS), risks)
        result = berkson.evaluate(model, BIRTHS)
        assert_allclose(result.estimates["brier"].value, ((risks - BIRTHS.low) ** 2).mean())
        assert not result.is_training_data
        text = str(model.summary(BIRTHS))
        assert "given, not fitted" in text and "CI" not in text and "likelihood" not in text
        assert json.dumps(model.as_dict(), allow_nan=False)
    assert_allclose(paper.contrast("lwt", per=10).odds_ratio, np.exp(-0.2))
    assert_allclose(paper.contrast("smoke").odds_ratio, np.exp(1.5))


@pytest.mark.parametrize(
    "terms",
    [
        "C(race, ref='white') * smoke + rcs(lwt, knots=[100, 120, 160])",
        "I(race == 'black') + log(lwt) + C(age > 25) + C(ui, ref=0)",
        "0 + race + race:age",
        "C(race, levels=['other', 'white', 'black']) + I(age**2)",
    ],
)
@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_a_fit_can_be_rebuilt_from_its_coefficients(terms, link, tmp_path):
    fitted = berkson.fit(f"low ~ {terms}", BIRTHS, link=link)
    rebuilt = berkson.from_coefficients(fitted.formula, fitted.coef[::-1], link=link)
    assert_allclose(reloaded(rebuilt, tmp_path).predict(BIRTHS), fitted.predict(BIRTHS))


@pytest.mark.parametrize("labels", [(0.0, 1.0), (False, True), ("No", "Yes")])
def test_the_usual_events_need_no_naming(paper, labels):
    data = BIRTHS.assign(low=np.take(labels, BIRTHS.low))
    assert_allclose(paper.recalibrate(data).coef, paper.recalibrate(BIRTHS).coef)


def test_questions_about_a_model_with_a_logarithm():
    paper = berkson.from_coefficients(
        "low ~ log(lwt) + smoke", {"Intercept": 4, "log(lwt)": -1, "smoke": 1}
    )
    assert_allclose(paper.contrast("smoke").estimate, 1)
    assert paper.contrast("lwt", [0, 200], 100).odds_ratio.round(9).fillna(-1).tolist() == [-1, 0.5]
    table = paper.adjusted_risks({"lwt": [0, 100]}, "smoke")
    assert_allclose(table.risk, expit(np.array([4, 5]) - np.log(100)))
    assert list(table.n) == [1, 1]


def test_an_unnamed_reference_is_one_label_and_is_reported():
    data = BIRTHS.assign(low=BIRTHS.low.map({0: "normal", 1: "small"}))
    fitted = berkson.fit("low ~ race + age", data, positive="small")
    rebuilt = berkson.from_coefficients(fitted.formula, fitted.coef, "small")
    with pytest.warns(UserWarning, match="took 'black' as the reference"):
        assert_allclose(rebuilt.predict(data), fitted.predict(data))
    aucs = [berkson.evaluate(model, data).estimates["auc"] for model in (fitted, rebuilt)]
    assert_allclose(*aucs)
    data.loc[5, "race"] = "whte"
    with pytest.raises(InputError, match="both 'black' and 'whte'"):
        rebuilt.predict(data)


@pytest.mark.parametrize(
    ("formula", "coefficients", "message"),
    [
        ("low ~ lwt + smoke + age", PAPER, "No coefficient is given for 'age'"),
        ("low ~ lwt", PAPER, "no coefficient 'smoke'"),
        ("low ~ lwt + smoke", PAPER | {"lwt": np.nan}, "finite number"),
        ("low ~ rcs(lwt, 4)", PAPER, "knots="),
        ("low ~ C(race)", PAPER, "name like"),
        ("low ~ lwt + (1 | site)", PAPER, "no groups"),
        ("low ~ lwt", [1, 2], "map names"),
    ],
)
def test_bad_coefficients(formula, coefficients, message):
    with pytest.raises(InputError, match=message):
        berkson.from_coefficients(formula, coefficients)


@pytest.mark.parametrize("slope", [True, False])
def test_recalibration_is_a_fit_to_the_old_score(paper, slope, tmp_path):
    data = BIRTHS.assign(score=logit(paper.predict(BIRTHS)))
    direct = (
        berkson.fit("low ~ score", data) if slope else berkson.fit("low ~ 1", data, offset="score")
    )
    updated = reloaded(paper.recalibrate(BIRTHS, slope), tmp_path)
    assert_allclose(updated.predict(BIRTHS), direct.predict(data), rtol=1e-7)
    assert berkson.evaluate(updated, BIRTHS).is_training_data
    assert "Recalibrated on 189 rows" in str(updated.summary())
    assert paper.coef.to_dict() == PAPER


@pytest.mark.parametrize(
    "options",
    [
        {"counts": "age"},
        {"weights": "bwt", "cluster": "age"},
        {"survey": berkson.Survey(weights="bwt")},
        {"offset": "lwt_offset"},
        {"method": "firth"},
        {"penalty": berkson.Penalty(strength=0.01)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_shrinking_scales_the_slopes_and_keeps_the_mean_risk(options, tmp_path):
    model = berkson.fit("low ~ rcs(lwt, 3) + race * smoke", BIRTHS, **options)
    shrunk = reloaded(model.shrink(0.8, BIRTHS), tmp_path)
    assert_allclose(shrunk.coef[1:], 0.8 * model.coef[1:])
    weights = BIRTHS.get(model.settings.counts or model.settings.weights)
    assert abs(np.average(shrunk.predict(BIRTHS) - BIRTHS.low, weights=weights)) < 1e-9
    assert shrunk.se.isna().all() and "multiplied by 0.8" in str(shrunk.summary())


def test_a_fit_is_already_calibrated_on_its_own_rows(tmp_path):
    housing, order = read_data("housing"), ["Low", "Medium", "High"]
    ordinal = berkson.fit("Sat ~ Infl + Cont", housing, counts="Freq", ordered=order)
    again = reloaded(ordinal.shrink(0.5, housing).recalibrate(housing), tmp_path)
    assert_allclose(again.coef, ordinal.coef, rtol=1e-6)
    assert "thresholds were fitted again" in str(again.summary())


def test_rows_in_an_empty_cell_are_left_out_of_a_recalibration(tmp_path):
    data = BIRTHS[~((BIRTHS.race == "black") & (BIRTHS.smoke == 1))]
    model = berkson.fit("low ~ race * smoke + lwt", data)
    again = reloaded(model.recalibrate(BIRTHS), tmp_path)
    assert again.rows.n_used == len(data)
    assert_allclose(again.predict(BIRTHS), model.predict(BIRTHS), rtol=1e-6)


def test_refusals(paper, tmp_path):
    shrunk = berkson.fit("low ~ lwt", BIRTHS).shrink(0.9, BIRTHS)
    for ask, message in [
        (lambda: paper.shrink(90, BIRTHS), "at most 1"),
        (lambda: paper.recalibrate(BIRTHS[BIRTHS.low == 0]), "No usable row has the class 1"),
        (lambda: paper.recalibrate(BIRTHS.assign(lwt=1, smoke=0)), "never vary"),
        (lambda: berkson.fit("race ~ lwt", BIRTHS).recalibrate(BIRTHS), "multinomial"),
        (lambda: shrunk.predict(BIRTHS, 0.95), "no standard errors"),
        (lambda: berkson.validate(shrunk, BIRTHS), "given, recalibrated or shrunk"),
        (lambda: berkson.report(shrunk, BIRTHS, tmp_path / "r.html"), "given, recalibrated"),
        (lambda: berkson.plot.partial_effect(paper, "lwt"), "no typical values"),
        (shrunk.variable_tests, "given, recalibrated or shrunk"),
        (lambda: shrunk.diagnostics(BIRTHS), "given, recalibrated or shrunk"),
    ]:
        with pytest.raises(InputError, match=message):
            ask()
