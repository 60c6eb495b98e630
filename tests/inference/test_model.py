"""What a model says, and what it refuses to say."""

import json

import numpy as np
import pandas as pd
import pytest
from r_cases import read_data

import berkson
from berkson import InputError

BIRTHS = read_data("birthwt").assign(family=lambda d: d.index % 40, w=lambda d: 1 + d.index % 3)
RIDGE = berkson.Penalty(l1_ratio=0.0, strength=0.1)

pytestmark = pytest.mark.filterwarnings("ignore::berkson.SeparationWarning")


def fit(right="age + lwt + race", **options):
    return berkson.fit(f"low ~ {right}", BIRTHS, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "newton"}, "auto, ml, firth"),
        ({"cov": "HC4"}, "HC3"),
        ({"cov": "cluster"}, "needs cluster="),
        ({"cov": "HC1", "cluster": "family"}, "ignore the clusters"),
        ({"cov": "model", "weights": "w"}, "counts="),
        ({"weights": BIRTHS.w}, "name of a column"),
        ({"penalty": "ridge", "cov": "HC0"}, "no standard errors"),
        ({"penalty": "ridge", "method": "firth"}, "unpenalised"),
    ],
)
def test_arguments_that_cannot_go_together(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)


def test_more_parameters_than_rows():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 8)), columns=list("abcdefgh"))
    with pytest.raises(InputError, match=r"9 parameters.*only 6.*penalty="):
        berkson.fit("y ~ .", data.assign(y=[0, 1] * 3))


def test_a_mistyped_outcome_is_named():
    answers = BIRTHS.low.map({0: "no", 1: "yes"}).where(BIRTHS.index != 5, "yse")
    model = berkson.fit("low ~ age", BIRTHS.assign(low=answers))
    assert any("'yse' in only a row or two" in notice for notice in model.notices)
    assert not berkson.fit("race ~ age", BIRTHS).notices


def test_one_cluster():
    with pytest.raises(InputError, match="at least two"):
        berkson.fit("low ~ age", BIRTHS.assign(family=1), cluster="family")


def test_hc3_is_undefined_for_a_lone_level():
    with pytest.raises(InputError, match="leverage 1"):
        fit("C(ftv)", cov="HC3")


@pytest.mark.parametrize("options", [{"weights": "w"}, {"cluster": "family"}])
def test_a_survey_design_allows_only_wald(options):
    model = fit(**options)
    with pytest.raises(InputError, match="would ignore"):
        model.conf_int(BIRTHS, method="profile")
    with pytest.raises(InputError, match="would ignore"):
        model.term_tests(BIRTHS, test="lr")
    text = str(model.summary(BIRTHS))
    assert "Wald test" in text
    assert "ikelihood-ratio" not in text


def test_a_sandwich_does_not_call_a_separated_level_precise():
    model, robust = fit("age + C(ftv)"), fit("age + C(ftv)", cov="HC0")
    assert robust.se["C(ftv)[T.6]"] > 0.95 * model.se["C(ftv)[T.6]"]


def test_a_penalised_model_has_no_errors():
    model = fit(penalty=RIDGE)
    assert model.method == "ridge"
    assert model.se.isna().all()
    assert list(model.summary().tables["coefficients"].to_frame()) == ["estimate", "odds_ratio"]
    with pytest.raises(InputError, match="wrong after a ridge fit"):
        model.term_tests()


@pytest.mark.parametrize(
    "question", ["coefficients", "term_tests", "marginal_effects", "diagnostics"]
)
def test_other_rows_are_refused(question):
    with pytest.raises(InputError, match="not the data"):
        getattr(fit(), question)(BIRTHS.assign(age=BIRTHS.age[::-1].to_numpy()))


def test_diagnostics_keep_the_index_of_the_rows_used():
    pima = read_data("pima").set_index(np.arange(768) * 10)
    model = berkson.fit("diabetes ~ glucose + insulin", pima)
    assert list(model.diagnostics(pima).index) == list(
        pima.dropna(subset=["glucose", "insulin"]).index
    )
    assert "The fit used 393 of 768 rows" in str(model.summary())


@pytest.mark.parametrize("options", [{}, {"method": "firth"}, {"cluster": "family"}])
def test_comparing_nested_models_is_testing_the_term(options):
    small, large = fit("age + lwt", **options), fit(**options)
    found = small.compare(large, BIRTHS).iloc[1][["df", "statistic", "p"]].tolist()
    assert found == pytest.approx(large.term_tests(BIRTHS).loc["race"].tolist())


def test_a_line_is_nested_in_a_spline():
    line, spline = fit("lwt"), fit("rcs(lwt, 4)")
    found = spline.compare(line, BIRTHS).iloc[1]
    assert (found["df"], found["statistic"]) == (2, pytest.approx(line.deviance - spline.deviance))


@pytest.mark.parametrize(
    ("right", "message"),
    [("smoke", "not nested"), ("log(lwt)", "not nested"), ("age + smoke + race", "equally many")],
)
def test_models_that_are_not_nested(right, message):
    with pytest.raises(InputError, match=message):
        fit().compare(fit(right), BIRTHS)


def test_models_of_different_events():
    with pytest.raises(InputError, match=r"outcome or event.*low = 0.*low = 1"):
        fit().compare(fit("age", positive=0))
    with pytest.raises(InputError, match="another fitted model"):
        fit().compare(BIRTHS)


def test_models_of_different_rows():
    pima = read_data("pima")
    small, large = (berkson.fit(f"diabetes ~ {right}", pima) for right in ("age", "age + insulin"))
    with pytest.raises(InputError, match="same rows"):
        small.compare(large)


def test_a_leak_is_named_among_innocent_columns():
    model = berkson.fit("low ~ age + leak + lwt", BIRTHS.assign(leak=BIRTHS.low * 5 + BIRTHS.w))
    assert "completely separated by 'leak': with the other terms" in model.notices[0]


@pytest.mark.parametrize(
    "formula",
    [
        "low ~ 1",
        "low ~ 0 + race",
        "low ~ age * race + C(ftv)",
        "race ~ 1",
        "race ~ 0 + age + C(ptl)",
    ],
)
@pytest.mark.parametrize(
    "options", [{}, {"method": "ml"}, {"method": "firth"}, {"weights": "w"}, {"penalty": RIDGE}]
)
def test_every_kind_of_model_reports_the_same_after_loading(formula, options, tmp_path):
    model = berkson.fit(formula + " + ui" * ("penalty" in options), BIRTHS, **options)
    model.save(tmp_path / "model.json")
    loaded = berkson.load(tmp_path / "model.json")
    text = str(model.summary(BIRTHS))
    assert str(loaded.summary(BIRTHS)) == text
    assert max(map(len, text.splitlines())) <= 80
    assert "nan" not in text
    assert json.dumps(loaded.as_dict(), allow_nan=False) == json.dumps(model.as_dict())
    assert list(model.as_dict()["coef"]) == list(model.coef.index)
