"""Conditional, fixed-effect and mixed models through `berkson.fit`, against independent truth."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_cases import read_data
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import chi2, norm

import berkson
from berkson import InputError, SeparationWarning


def panel(n_groups=40, size=12, sd=1.0, seed=0, intercept=0.0):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), size)
    x, z = random.normal(size=(2, len(g)))
    score = intercept + x + sd * random.normal(size=n_groups)[g]
    y = (score + random.logistic(size=len(g)) > 0).astype(int)
    t, trait = np.tile(np.arange(size), n_groups) % 4, random.normal(size=n_groups)[g]
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "t": t, "trait": trait})


def pairs():
    """Discordant 18 to 8, with 10 pairs that agree."""
    exposed = [1, 0] * 18 + [0, 1] * 8 + [1, 1] * 10
    return pd.DataFrame({"y": [1, 0] * 36, "x": exposed, "pair": np.repeat(np.arange(36), 2)})


def varying(data):
    return data[data.groupby("g").y.transform("nunique") == 2]


def says(model, text):
    return any(text in notice for notice in model.notices)


def test_discordant_pairs_give_the_closed_form():
    model = berkson.fit("y ~ x + strata(pair)", pairs())
    assert model.coef.to_dict() == pytest.approx({"x": math.log(18 / 8)})
    assert model.se["x"] == pytest.approx(math.sqrt(1 / 18 + 1 / 8))
    for limit in model.conf_int(pairs()).loc["x"]:
        loglik = 18 * math.log(expit(limit)) + 8 * math.log(expit(-limit)) - 10 * math.log(2)
        assert 2 * (model.loglik - loglik) == pytest.approx(chi2.ppf(0.95, 1), abs=1e-4)
    statistic = 2 * (18 * math.log(18 / 13) + 8 * math.log(8 / 13))
    assert model.term_tests(pairs()).loc["x", "statistic"] == pytest.approx(statistic)


def test_counts_are_copies_of_a_set():
    table = pairs()[lambda d: d.pair.isin([0, 18, 26])].assign(n=np.repeat([18, 8, 10], 2))
    short = berkson.fit("y ~ x + strata(pair)", table, counts="n")
    long = berkson.fit("y ~ x + strata(pair)", pairs())
    assert_allclose(short.coefficients(), long.coefficients())
    assert short.nobs == long.nobs


def test_sets_without_a_case_or_control_are_counted_and_change_nothing():
    extra = {
        "y": [1, 0, 0, 0, 0, 1],
        "x": [1, None, 0, 1, 1, 0],
        "pair": [50, 50, 51, 51, 51, None],
    }
    model = berkson.fit("y ~ x + strata(pair)", pd.concat([pairs(), pd.DataFrame(extra)]))
    assert model.coef["x"] == pytest.approx(math.log(18 / 8))
    assert model.nobs == model.rows.n_used == 72
    assert model.rows.left_out == {
        "missing x": 1,
        "missing pair": 1,
        "sets of pair with no events": 3,
        "sets of pair with only events": 1,
    }
    assert says(model, "1 set of 'pair' with no events (3 rows)")
    with pytest.raises(InputError, match="No group has both"):
        berkson.fit("y ~ x + strata(pair)", pairs().assign(pair=np.arange(72)))


@pytest.mark.parametrize("groups", ["+ strata(g)", "| g", "| g + t"])
@pytest.mark.parametrize("scale", [1e-8, 1e9])
def test_a_trait_of_the_group_is_not_estimable_but_its_interaction_is(groups, scale):
    data = panel().assign(trait=lambda d: scale * d.trait)
    model = berkson.fit(f"y ~ x * trait {groups}", data)
    without = berkson.fit(f"y ~ x + x:trait {groups}", data)
    assert list(model.aliased) == ["trait"] and says(model, "not estimable")
    assert_allclose(model.coefficients().drop("trait"), without.coefficients(), rtol=1e-6)
    assert_allclose(model.predict(data), without.predict(data), rtol=1e-6)
    assert model.iqr_odds_ratios().loc["trait"].isna()["odds_ratio"]
    changed = data.assign(trait=data.trait + scale * data.z)
    assert model.predict(changed).isna().all()


def test_a_large_set_with_many_cases_is_exact():
    from scipy.stats.contingency import odds_ratio

    counts = [300, 200, 700, 800]
    data = {"y": np.repeat([1, 0, 1, 0], counts), "x": np.repeat([1, 1, 0, 0], counts)}
    model = berkson.fit("y ~ x + strata(s)", pd.DataFrame(data).assign(s="all"))
    exact = odds_ratio([[300, 200], [700, 800]], kind="conditional").statistic
    assert model.coef["x"] == pytest.approx(math.log(exact), abs=1e-6)


def test_a_matched_fit_gives_shares_and_scores_but_no_risks():
    data = pairs()
    model = berkson.fit("y ~ x + strata(pair)", data)
    new = pd.DataFrame({"x": [1, 0, 0, None, 1, 1], "pair": ["a", "b", "a", "b", None, "c"]})
    found = model.predict(new, reasons=True)
    assert_allclose(found.probability, [18 / 26, 1, 8 / 26, np.nan, np.nan, 1])
    assert "among the rows" in found.reason[1] and found.reason[4] == "pair: missing"
    assert_allclose(model.predict({"x": [0, 2]}, statistic="score"), [0, 2 * math.log(18 / 8)])
    for ask in (
        lambda: model.predict(data, interval=0.95),
        lambda: model.marginal_effects(data),
        lambda: model.diagnostics(data),
        lambda: model.group_effects("pair"),
    ):
        with pytest.raises(InputError, match="conditional model"):
            ask()
    with pytest.raises(InputError, match="'w' vary within the set '0'"):
        berkson.fit("y ~ x + strata(pair)", data.assign(w=1 + data.y), weights="w")


def test_removal_repeats_until_every_group_varies():
    extra = pd.DataFrame({"y": [1, 1, 0, 0], "x": 0.5, "g": [90, 90, 1, 2], "t": [0, 9, 9, 9]})
    data = varying(panel())
    model = berkson.fit("y ~ x | g + t", pd.concat([data, extra]))
    assert model.rows.left_out == {
        "groups of g with only events": 2,
        "groups of t with no events": 2,
    }
    assert_allclose(model.coef, berkson.fit("y ~ x | g + t", data).coef)


@pytest.mark.parametrize("formula", ["y ~ x | pair", "y ~ x + C(pair)"])
def test_pairs_with_an_effect_each_are_doubled_and_pointed_to_strata(formula):
    model = berkson.fit(formula, pairs())
    assert model.coef["x"] == pytest.approx(2 * math.log(18 / 8))
    assert says(model, "typically 2 observations") and says(model, "strata(pair)")


@pytest.mark.parametrize(
    "options",
    [{}, {"link": "probit"}, {"link": "cloglog", "offset": "z"}, {"cov": "HC1"}, {"trials": "n"}],
)
def test_absorbed_factors_match_dummies(options):
    data = varying(panel(size=24)).assign(n=lambda d: 1 + d.t)
    absorbed = berkson.fit("y ~ x + z | g + t", data, **options)
    dummies = berkson.fit("y ~ x + z + C(g) + C(t)", data, **options)
    assert_allclose(absorbed.coefficients(data), dummies.coefficients(data).loc[["x", "z"]], 1e-4)
    assert_allclose(absorbed.term_tests(data), dummies.term_tests(data).loc[["x", "z"]], 1e-5)
    assert_allclose(absorbed.predict(data), dummies.predict(data), rtol=1e-6)
    assert (absorbed.aic, absorbed.deviance) == pytest.approx((dummies.aic, dummies.deviance))


def test_an_absorbed_group_with_no_effect_gets_no_risk():
    data = panel()
    data.loc[data.g == 3, "y"] = 0
    model = berkson.fit("y ~ x | g", data)
    found = model.predict({"x": [0.0] * 4, "g": [1, 3, 999, None]}, reasons=True)
    assert found.probability.notna().tolist() == [True, False, False, False]
    for reason, word in zip(found.reason[1:], ["no events", "unseen", "missing"], strict=True):
        assert word in reason
    assert found.probability[0] == pytest.approx(expit(model.group_effects().effect[1]))
    with pytest.raises(InputError, match="no standard errors"):
        model.predict(data, interval=0.95)


def test_levels_that_no_rows_connect_have_no_joint_risk():
    data = varying(panel(size=24)).assign(t=lambda d: d.t + 10 * (d.g >= 20))
    risks = berkson.fit("y ~ x | g + t", data).predict({"x": [0, 0], "g": [1, 1], "t": [0, 10]})
    assert risks.notna().tolist() == [True, False]


@pytest.mark.parametrize("groups", ["+ strata(g)", "| g", "+ (1 | g)"])
def test_separation_is_named(groups):
    data = panel().assign(flag=lambda d: d.y * (d.z > 1))
    with pytest.warns(SeparationWarning, match="'flag'"):
        model = berkson.fit(f"y ~ x + flag {groups}", data)
    lower, upper = model.conf_int(data).loc["flag"]
    assert model.coef["flag"] == upper == math.inf and 0 < lower < 10
    rest = berkson.fit(f"y ~ x {groups}", data[data.flag == 0])
    assert model.coef["x"] == pytest.approx(rest.coef["x"], rel=1e-4)


def test_complete_separation_of_a_mixed_model_names_the_column():
    with pytest.raises(InputError, match="separated by 'copy'"):
        berkson.fit("y ~ x + copy + (1 | g)", panel().assign(copy=lambda d: d.y))


@pytest.mark.parametrize("quadrature", ["auto", 1, 9])
def test_a_variance_of_zero_is_a_result_and_matches_the_ordinary_fit(quadrature):
    one = pd.DataFrame({"y": [1, 3, 2, 5], "n": [6, 7, 4, 6], "x": [0, 1, 2, 3]})
    data = pd.concat([one.assign(g=g) for g in range(12)])
    mixed = berkson.fit("y ~ x + (1 | g)", data, trials="n", quadrature=quadrature)
    plain = berkson.fit("y ~ x", data, trials="n")
    sd, lower, upper = mixed.variances.loc[("g", "Intercept"), ["sd", "lower", "upper"]]
    assert sd == lower == 0 < upper and says(mixed, "'g' is estimated as 0")
    assert mixed.loglik == pytest.approx(plain.loglik, abs=1e-8)
    assert_allclose([mixed.coef, mixed.se], [plain.coef, plain.se], rtol=1e-4)
    assert mixed.compare(plain).p.iloc[1] == 1


def test_reused_labels_nest_and_are_joined_as_tuples():
    data = panel(60, 12).assign(school=lambda d: d.g // 4, room=lambda d: d.g % 4)
    nested = berkson.fit("y ~ x + (1 | school/room)", data)
    unique = berkson.fit("y ~ x + (1 | school) + (1 | g)", data)
    assert nested.loglik == pytest.approx(unique.loglik)
    assert_allclose(nested.predict(data), unique.predict(data), rtol=1e-5)
    assert nested.variances.n_groups.tolist() == [15, 60]
    assert "g is nested in school" in str(unique.summary())
    crossed = berkson.fit("y ~ x + (1 | school) + (1 | room)", data)
    assert "room is crossed with school" in str(crossed.summary())
    assert {(1, 1), (11, 1)} <= set(nested.group_effects("school:room").index)
    two = data.assign(a=np.where(data.g % 2, 1, 11), b=np.where(data.g % 2, 11, 1))
    assert berkson.fit("y ~ x | a:b", two).as_dict()["groups"]["factors"][0]["n_groups"] == 2


def test_tiny_groups_are_integrated_exactly_and_laplace_is_warned_of():
    data = panel(60, 3, sd=2.5)
    model = berkson.fit("y ~ x + (1 | g)", data)
    (a, b), sd = model.coef, model.variances.sd.item()
    effects = np.linspace(-10, 10, 2001)
    risks = expit(
        (2 * data.y.values - 1)[:, None] * (a + b * data.x.values[:, None] + sd * effects)
    )
    exact = np.log(risks.reshape(60, 3, -1).prod(axis=1) @ norm.pdf(effects) * 0.01).sum()
    assert model.loglik == pytest.approx(exact, abs=1e-4)
    assert "quadrature" in str(model.summary()) and not model.notices
    assert says(berkson.fit("y ~ x + (1 | g)", data, quadrature=1), "Laplace's approximation")


def test_a_mixed_model_agrees_with_glmer():
    """lme4: glmer(y ~ trt + week + (1 | ID), MASS::bacteria, binomial, nAGQ = 25)."""
    model = berkson.fit("y ~ C(trt, ref='placebo') + week + (1 | ID)", read_data("bacteria"))
    assert_allclose(model.coef, [3.16561, -1.32456, -0.80488, -0.14553], atol=2e-4)
    assert_allclose(model.se, [0.6287, 0.65734, 0.66745, 0.05136], rtol=2e-3)
    row = model.variances.iloc[0]
    assert row.sd == pytest.approx(1.20229, abs=2e-4)
    assert row.icc == pytest.approx(row.sd**2 / (row.sd**2 + math.pi**2 / 3))
    assert row.median_odds_ratio == pytest.approx(math.exp(2**0.5 * row.sd * norm.ppf(0.75)))


def test_comparisons_allow_for_the_boundary_and_use_one_approximation():
    data = panel(sd=0.6)
    data["y"] = np.where((data.g % 4 == 0) & (data.z > 0), 1, data.y)
    plain, intercept = berkson.fit("y ~ z", data), berkson.fit("y ~ z + (1 | g)", data)
    test = intercept.compare(plain).iloc[1]
    assert test.statistic == pytest.approx(2 * (intercept.loglik - plain.loglik))
    assert test.p == pytest.approx(chi2.sf(test.statistic, 1) / 2)
    assert test.p == pytest.approx(intercept.as_dict()["groups"]["test"]["p"])
    slope = berkson.fit("y ~ z + (z | g)", data)
    laplace = berkson.fit("y ~ z + (1 | g)", data, quadrature=1)
    test = slope.compare(intercept).iloc[1]
    assert test.statistic == pytest.approx(2 * (slope.loglik - laplace.loglik), abs=1e-5)
    assert test.p == pytest.approx(chi2.sf(test.statistic, [1, 2]).mean())
    larger = berkson.fit("y ~ z + x + (1 | g)", data)
    assert larger.compare(intercept).p.iloc[1] == pytest.approx(
        larger.term_tests(data).p["x"], 1e-3
    )
    for other in ("y ~ z + x + (1 | t)", "y ~ z + x + strata(g)", "y ~ z | g"):
        with pytest.raises(InputError, match=r"not nested|not comparable"):
            intercept.compare(berkson.fit(other, data))


def test_a_columns_unit_changes_no_z_value():
    data = panel()
    fits = [berkson.fit("y ~ x + (x | g)", data.assign(x=k * data.x)) for k in (1, 1000)]
    assert_allclose(*(model.coefficients().z for model in fits), rtol=1e-3)


def test_own_typical_and_average_risks(tmp_path):
    data = panel(sd=2, intercept=-3).assign(g=lambda d: "clinic " + d.g.astype(str))
    model = berkson.fit("y ~ x + (1 | g)", data)
    score, sd = model.coef.sum(), model.variances.sd.item()
    average = quad(lambda u: expit(score + sd * u) * norm.pdf(u), -12, 12)[0]
    own = expit(score + model.group_effects("g").effect["clinic 7"])
    found = model.predict({"x": [1, 1, 1], "g": ["clinic 7", "new", None]}, reasons=True)
    assert_allclose(found.probability, [own, average, average])
    assert ["averaged" in reason for reason in found.reason] == [False, True, True]
    assert model.predict({"x": [1]}, groups="typical").item() == pytest.approx(expit(score))
    risk, lower, upper = model.predict({"x": [1]}, 0.95, groups="average").iloc[0]
    assert lower < risk == pytest.approx(average) and risk < upper
    with pytest.raises(InputError, match=r"no column 'g'.*groups='average'"):
        model.predict({"x": [1]})
    model.save(path := tmp_path / "model.json", group_effects=False)
    assert "clinic" not in path.read_text()
    assert berkson.load(path).predict({"x": [1]}).item() == pytest.approx(average)


def test_a_new_groups_risk_allows_for_its_slope_and_a_known_crossed_group():
    data = panel(30, 40)
    data["y"] = np.where(
        (data.g % 3 == 0) & (data.z > 0.3) | (data.t == 0) & (data.x > -1), 1, data.y
    )
    model = berkson.fit("y ~ x + (1 + z | g) + (1 | t)", data)
    (first, second), rho = model.variances.sd["g"], model.variances.corr_Intercept["g", "z"]
    sd = math.sqrt(first**2 + 4 * rho * first * second + 4 * second**2)
    score = model.coef["Intercept"] + model.group_effects("t").effect[0]
    average = quad(lambda u: expit(score + sd * u) * norm.pdf(u), -12, 12)[0]
    assert model.predict({"x": [0], "z": [2], "g": [-1], "t": [0]}).item() == pytest.approx(average)


def test_an_ordinal_mixed_model_of_two_classes_is_the_binary_one():
    data = panel()
    binary, ordinal = (berkson.fit("y ~ x + (1 | g)", data, ordered=o) for o in (False, True))
    for groups in (None, "average"):
        expected = binary.predict(data, groups=groups)
        assert_allclose(ordinal.predict(data, groups=groups)[1], expected, rtol=1e-4)
        assert_allclose(ordinal.predict(data, groups=groups, above=0), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | g) | t", {}, "both absorbed factors and random effects"),
        ("y ~ x + strata(g) + (1 | t)", {}, "both strata"),
        ("y ~ x * strata(g)", {}, "apart from other terms"),
        ("y ~ x + (1 | g", {}, "unmatched"),
        ("y ~ x | log(g)", {}, "named by columns"),
        ("y ~ x + (1 | g) + (x | g)", {}, "Two random terms"),
        ("y ~ x | y", {}, "is the outcome"),
        ("y ~ x | g", {"penalty": "ridge"}, "penalty cannot"),
        ("y ~ x + (1 | g)", {"method": "firth"}, "firth"),
        ("t ~ x + (1 | g)", {}, "multinomial"),
        ("t ~ x | g", {"ordered": True}, "ordinal"),
        ("y ~ x + strata(g)", {"link": "probit"}, "needs the logit"),
        ("y ~ x + strata(g)", {"trials": "t"}, "trials"),
        ("y ~ x | g", {"cov": "HC3"}, "HC1"),
        ("y ~ x + (1 | g)", {"cluster": "t"}, "cluster cannot be combined"),
        ("y ~ x + (1 | g)", {"cov": "HC0"}, "HC0. cannot be combined"),
        ("y ~ x + (1 | g)", {"weights": "t"}, "Sampling weights"),
        ("y ~ x | g", {"quadrature": 5}, "for a mixed model"),
        ("y ~ x + (x | g)", {"quadrature": 5}, "single random effect"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(formula, options, message):
    with pytest.raises(InputError, match=message):
        berkson.fit(formula, panel(), **options)


def test_a_factor_with_thousands_of_levels_is_pointed_to_absorption():
    with pytest.raises(InputError, match=r"4,500 levels.*y ~ x \| g"):
        berkson.fit("y ~ x + C(g)", panel(4500, 4))
    data = panel(1500, 4).assign(h=np.arange(6000) % 1499)
    with pytest.raises(InputError, match=r"y ~ x \| g \+ h,"):
        berkson.fit("y ~ x + C(g) + C(h)", data)
    with pytest.raises(InputError, match=r"y ~ x \| (g:t|t:g),"):
        berkson.fit("y ~ x + C(g):C(t)", data)


@pytest.mark.parametrize("groups", ["+ strata(g)", "| g", "+ (1 | g)"])
def test_the_dot_leaves_groups_out_and_no_labels_or_order_change_the_fit(groups, tmp_path):
    data = panel()[["y", "x", "g"]]
    model = berkson.fit(f"y ~ . {groups}", data)
    assert model.coef.index.drop("Intercept", errors="ignore").tolist() == ["x"]
    for labels in (
        data.g / 4,
        data.g + 2**60,
        data.g.map("{:05}".format),
        data.g.astype("category"),
    ):
        other = data.assign(g=labels).sample(frac=1, random_state=0)
        other.to_csv(path := tmp_path / "data.csv", index=False)
        refitted = berkson.fit(f"y ~ x {groups}", path)
        assert_allclose(refitted.coefficients(), model.coefficients(), rtol=1e-4)
        assert_allclose(refitted.predict(pd.read_csv(path)), model.predict(data)[other.index], 1e-4)
    with pytest.raises(InputError, match="not the data"):
        model.conf_int(data.assign(g=np.roll(data.g, 5)))
    with pytest.raises(InputError, match="groups cannot stream"):
        berkson.fit(f"y ~ x {groups}", path, memory=1000)


def test_a_groups_risk_does_not_depend_on_the_rows_beside_it():
    data = panel().assign(g=lambda d: d.g.map(lambda g: ["Bath", "bath"][g] if g < 2 else f"g{g}"))
    model = berkson.fit("y ~ x + (1 | g)", data)
    risks = model.predict({"x": [0] * 31, "g": ["Bath"] * 30 + ["bath"]})
    assert risks[30] == model.predict({"x": [0], "g": ["bath"]}).item() != risks[0]


def test_more_groups_than_a_factor_may_have_levels():
    data = panel(110_000, 2).assign(g=lambda d: "id" + d.g.astype(str))
    model = berkson.fit("y ~ x | g", data)
    assert model.coef["x"] == pytest.approx(2 * berkson.fit("y ~ x + strata(g)", data).coef["x"])
    assert model.predict(data).notna().sum() == model.nobs


@pytest.mark.parametrize("terms", ["x + flag", "0 + x + flag"])
def test_marginal_effects_are_on_the_average_risk(terms):
    data = panel(sd=1.5).assign(flag=lambda d: (d.z > 0) * 1)
    model = berkson.fit(f"y ~ {terms} + (1 | g)", data)
    found = model.marginal_effects(data)
    up, down = (model.predict(data.assign(x=data.x + h), groups="average") for h in (1e-5, -1e-5))
    assert found.effect["x"] == pytest.approx((up - down).mean() / 2e-5)

    def change(parameters):
        *intercept, slope, flag, variance = parameters
        effects = np.linspace(-9, 9, 361)
        scores = sum(intercept) + slope * data.x.values[:, None] + variance**0.5 * effects
        return np.mean((expit(scores + flag) - expit(scores)) @ norm.pdf(effects)) * 0.05

    top = np.r_[model.coef, model.variances.variance]
    gradient = [(change(top + h) - change(top - h)) / 2e-5 for h in 1e-5 * np.eye(len(top))]
    slopes, term = model.covariance_root[model.reported[0]], model.groups.factors[0].random
    error = np.linalg.norm(gradient @ np.vstack([slopes, term.variance_root[0]]))
    assert found.loc["flag", ["effect", "se"]].tolist() == pytest.approx([change(top), error])
