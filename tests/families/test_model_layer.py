"""What models with other links or ordered classes say, and the questions that they answer."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_cases import read_data

import berkson
from berkson import InputError
from berkson.engine.families import links

EXPECTED = json.loads(Path(__file__).with_name("expected.json").read_text())["ordinal"]
BIRTHS = read_data("birthwt").assign(visits=lambda d: d.ftv.clip(upper=3))
HOUSING, ORDER = read_data("housing"), ["Low", "Medium", "High"]
every_link = pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])


def ordinal(formula="visits ~ age + race", data=BIRTHS, **options):
    return berkson.fit(formula, data, **{"ordered": True} | options)


def words(model, data=None):
    return " ".join(str(model.summary(data)).split())


@pytest.mark.parametrize("penalty", [None, berkson.Penalty(0, 0.01)])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_no_odds_are_printed_off_the_logit(link, ordered, penalty):
    model = berkson.fit("low ~ age + race", BIRTHS, link=link, ordered=ordered, penalty=penalty)
    text = words(model, BIRTHS)
    assert link in text
    assert "odds" not in (text + json.dumps(model.summary().to_dict())).lower()
    assert ("Hazard ratio" in text) == (link == "cloglog")
    assert penalty or f"{'observed' if ordered else 'expected'} information" in text
    assert ordered or "probability that low = 1" in text
    for question in (model.odds_ratios, model.iqr_odds_ratios) if link == "probit" else ():
        with pytest.raises(InputError, match="probit model has no odds ratios"):
            question()


def test_hazard_ratios_are_ratios_of_cumulative_hazards():
    new = pd.DataFrame({"age": [20, 21]})
    binary = berkson.fit("low ~ age", BIRTHS, link="cloglog")
    ranked = ordinal("visits ~ age", link="cloglog")
    for model, survival in [
        (binary, 1 - binary.predict(new)),
        (ranked, ranked.predict(new, above=1)),
    ]:
        ratio, lower, upper = model.odds_ratios(BIRTHS).loc["age"]
        assert ratio == pytest.approx(np.log(survival[1]) / np.log(survival[0]))
        assert lower < ratio < upper
        wide = model.iqr_odds_ratios().loc["age"]
        assert wide.hazard_ratio == pytest.approx(ratio ** (wide.q3 - wide.q1))


def test_jeffreys_penalty_is_named_off_the_logit():
    model = berkson.fit("low ~ age", BIRTHS, link="probit", method="firth")
    assert "Jeffreys" in words(model)
    assert "Firth" not in words(model)


def test_text_needs_its_order_and_the_summary_prints_it():
    with pytest.raises(InputError, match="Medium"):
        ordinal("Sat ~ Infl", HOUSING)
    model = ordinal("Sat ~ Infl", HOUSING, ordered=ORDER, counts="Freq")
    assert "Low < Medium < High" in words(model)
    assert model.as_dict()["order"] == ORDER
    assert "8 < 9 < 10 < 11" in words(ordinal(data=BIRTHS.assign(visits=BIRTHS.visits + 8)))


def test_the_direction_is_stated_and_thresholds_stand_apart():
    model = ordinal()
    assert "above 1 favours higher" in words(model)
    tables = model.summary(BIRTHS).tables
    assert list(tables["thresholds"].to_frame().index) == ["0|1", "1|2", "2|3"]
    assert list(tables["coefficients"].to_frame().index) == list(model.odds_ratios().index)
    assert_allclose(model.odds_ratios().odds_ratio, np.exp(model.coef[:-3]))
    assert_allclose(model.conf_int(BIRTHS)[-3:], model.conf_int()[-3:])
    assert_allclose(ordinal(ordered=[3, 2, 1, 0]).coef[:-3], -model.coef[:-3], rtol=1e-7)
    assert_allclose(np.sqrt(np.diag(model.cov)), model.se)


def test_two_ordered_classes_answer_as_the_binary_model():
    data = BIRTHS.assign(known=BIRTHS.lwt / 100)
    ranked, binary = (
        ordinal("low ~ age * smoke + race", data, ordered=o, offset="known") for o in (True, False)
    )
    assert_allclose(ranked.odds_ratios(data), binary.odds_ratios(data)[1:], rtol=1e-5)
    assert_allclose(ranked.iqr_odds_ratios(), binary.iqr_odds_ratios(), rtol=1e-6)
    assert_allclose(ranked.vif(), binary.vif(), rtol=1e-6)
    assert_allclose(ranked.term_tests().statistic, binary.term_tests().statistic, rtol=1e-6)
    effects = binary.marginal_effects(data).iloc[:, :6]
    assert_allclose(ranked.marginal_effects(data).iloc[len(effects) :, :6], effects, rtol=1e-6)


@pytest.mark.parametrize("terms", ["0 + age + race", "age + race + one", "1 + age + race"])
def test_thresholds_take_the_intercepts_place(terms):
    data, plain = BIRTHS.assign(one=1.0), ordinal()
    model = ordinal(f"visits ~ {terms}", data)
    assert model.aic == pytest.approx(2 * len(plain.coef) - 2 * plain.loglik)
    assert model.df_resid == len(data) - len(plain.coef)
    assert_allclose(model.predict(data), plain.predict(data), rtol=1e-6)
    assert list(model.aliased) == list(model.coef.index[model.coef.isna()])
    assert model.term_tests().p["race"] == pytest.approx(plain.term_tests().p["race"])
    assert "on 3 df" in words(model, data)
    assert model.marginal_effects(data).se["0:age"] > 0


@every_link
def test_marginal_effects_are_derivatives_of_the_predictions(link):
    model = ordinal(link=link)

    def slopes(coef):
        moved = replace(model, scoring_coef=coef)
        high, low = (moved.predict(BIRTHS.assign(age=BIRTHS.age + h)) for h in (1e-3, -1e-3))
        return (high - low).mean().to_numpy() / 2e-3

    found, coef = model.marginal_effects(BIRTHS).filter(like="age", axis=0), model.scoring_coef
    assert_allclose(found.effect, slopes(coef), rtol=1e-6)
    steps = 1e-4 * model.covariance_root.T
    changes = [(slopes(coef + step) - slopes(coef - step)) / 2e-4 for step in steps]
    assert_allclose(found.se, np.linalg.norm(changes, axis=0), rtol=1e-4)


def test_comparisons():
    small, large = ordinal("visits ~ age"), ordinal()
    assert small.compare(large).p.iloc[1] == pytest.approx(large.term_tests(BIRTHS).p["race"])
    assert small.compare(ordinal("visits ~ rcs(age, 4)"), BIRTHS).df.iloc[1] == 2
    small, large = (ordinal(f, cov="HC0") for f in ("bwt ~ age", "bwt ~ age + race"))
    assert small.compare(large).p.iloc[1] == pytest.approx(large.term_tests().p["race"])
    assert large.iqr_odds_ratios().notna().all(axis=None)
    with pytest.raises(InputError, match="not nested"):
        ordinal().compare(ordinal(ordered=False))
    with pytest.raises(InputError, match="differ in their outcome"):
        ordinal().compare(ordinal("visits ~ age", ordered=[0, 2, 1, 3]))
    with pytest.raises(InputError, match="ordinal"):
        small.diagnostics(BIRTHS)


def test_a_blank_test_has_its_reason():
    data = BIRTHS.assign(site=BIRTHS.index % 2)
    small, large = (berkson.fit(f, data, cluster="site") for f in ("low ~ age", "low ~ age + race"))
    assert "singular" in large.term_tests().reason["race"]
    assert "singular" in small.compare(large).reason.iloc[1]


@every_link
def test_proportional_odds_as_nominal_test(link):
    model = ordinal("Sat ~ Infl + Type + Cont", HOUSING, ordered=ORDER, counts="Freq", link=link)
    found = model.proportional_odds_test(HOUSING)
    assert_allclose(found.statistic, EXPECTED[link]["nominal"], rtol=1e-6)
    assert found.df.tolist() == [2, 3, 1]


def test_freeing_the_only_factor_gives_the_multinomial_model():
    data = HOUSING.assign(cell=HOUSING.Infl + HOUSING.Cont)
    free = berkson.fit("Sat ~ cell", data, counts="Freq")
    model = ordinal("Sat ~ Infl * Cont", data, ordered=ORDER, counts="Freq")
    found = model.proportional_odds_test(data).loc["Infl:Cont"]
    assert (found.df, found.statistic) == (5, pytest.approx(2 * (free.loglik - model.loglik)))


def test_odds_that_are_not_proportional_are_found():
    random = np.random.default_rng(1)
    data = pd.DataFrame({"x": random.normal(size=2000), "wide": random.integers(2, size=2000)})
    data["y"] = np.digitize(data.x + (1 + data.wide) * random.logistic(size=2000), [-1, 0, 1])
    found = ordinal("y ~ x + wide", data).proportional_odds_test(data)
    assert found.p["wide"] < 1e-6 < 0.01 < found.p["x"]
    data = data[(data.wide == 0) | (data.y != 1)]
    found = ordinal("y ~ x + wide", data).proportional_odds_test(data).loc["wide"]
    assert (found.test, found.p < 1e-6, "cross" in found.reason) == ("score", True, True)


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [("low ~ age", {}, "Two classes"), ("visits ~ age", {"weights": "lwt"}, "sampling weights")],
)
def test_no_test_of_proportional_odds_has_its_reason(formula, options, reason):
    found = ordinal(formula, **options).proportional_odds_test(BIRTHS).loc["age"]
    assert np.isnan(found.p)
    assert reason in found.reason


class LogLog(links.Link):
    """The mirror image of cloglog, which is therefore its truth."""

    name, mirror = "loglog", links.LINKS["cloglog"]

    def tail(self, scores, sides):
        return self.mirror.tail(-scores, -sides)

    def quantile(self, log_odds):
        return -self.mirror.quantile(-log_odds)

    def stretch(self, scores):
        return -self.mirror.stretch(-scores)


@pytest.mark.parametrize("penalty", [None, berkson.Penalty(0, 0.01)])
@pytest.mark.parametrize(("outcome", "ordered"), [("low", False), ("visits", True)])
def test_a_new_link_needs_only_to_be_listed(monkeypatch, tmp_path, outcome, ordered, penalty):
    monkeypatch.setitem(links.LINKS, "loglog", LogLog())
    formula, options = f"{outcome} ~ age + race", {"ordered": ordered, "penalty": penalty}
    berkson.fit(formula, BIRTHS, link="loglog", **options).save(tmp_path / "m.json")
    model = berkson.load(tmp_path / "m.json")
    flipped = BIRTHS.assign(low=1 - BIRTHS.low, visits=3 - BIRTHS.visits)
    mirror = berkson.fit(formula, flipped, link="cloglog", **options)
    assert model.coef["age"] == pytest.approx(-mirror.coef["age"])
    expected = mirror.predict(BIRTHS).iloc[:, ::-1] if ordered else 1 - mirror.predict(BIRTHS)
    assert_allclose(model.predict(BIRTHS), expected, rtol=1e-6)
    assert "loglog score" in words(model, BIRTHS)
    assert penalty or model.marginal_effects(BIRTHS).effect.notna().all()
