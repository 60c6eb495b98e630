"""cut() and missing="indicator", against the same fits with columns built by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from r_cases import read_data

import berkson
from berkson.errors import InputError
from berkson.tables.formula.bands import band_call, edges_of
from berkson.tables.sample import training_sample

N = 900
R_COEF = [
    -3.59484542,
    0.0376937738,
    0.00453549351,
    0.923504188,
    1.49970972,
    1.04655276,
    0.100309404,
]
R_SE = [
    0.392720736,
    0.00697188867,
    0.00108630992,
    0.317245658,
    0.331218461,
    0.357205987,
    0.221379146,
]


@pytest.fixture(scope="module")
def full():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.lognormal(3, 0.6, N), "z": random.normal(size=N)})
    table["age"], table["g"] = random.integers(10, 90, N), random.choice(list("abc"), N)
    score = np.log(table.x) - 3 + table.z / 2 + (table.g == "b") + (table.age >= 65)
    return table.assign(y=(score + random.logistic(size=N) > 0.5).astype(int))


@pytest.fixture(scope="module")
def gappy(full):
    random = np.random.default_rng(1)
    lost = random.random(N) < 0.1 + 0.2 * full.y
    return full.assign(x=full.x.mask(lost), g=full.g.mask(random.random(N) < 0.1))


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.json")
    return berkson.load(tmp_path / "model.json")


def edges(design):
    return edges_of(band_call(design.features[0].expression))


def test_bands_are_closed_on_the_left_and_open_at_the_ends(full, tmp_path):
    model = reloaded(berkson.fit("y ~ cut(age, [18, 65]) * z", full), tmp_path)
    hand = full.assign(band=np.digitize(full.age, [18, 65]))
    truth = berkson.fit("y ~ C(band) * z", hand)
    assert model.names[1:3] == [f"cut(age, [18, 65])[T.{b}]" for b in ("[18, 65)", "[65, inf)")]
    assert_allclose([model.coef, model.se], [truth.coef, truth.se], rtol=1e-9)
    found = model.predict({"age": [-1e9, 17.99, 18, 65, 1e9, None], "z": [1] * 6})
    assert_allclose(found, [*truth.predict({"band": [0, 0, 1, 2, 2], "z": [1] * 5}), np.nan])
    assert_allclose(model.marginal_effects(full).effect, truth.marginal_effects(hand).effect)
    assert_allclose(model.marginal_effects(full).se, truth.marginal_effects(hand).se)


@pytest.mark.parametrize("reference", ["40", "'[18, 65)'"])
def test_the_reference_is_a_band_or_a_number_in_it(full, reference):
    model = berkson.fit(f"y ~ C(cut(age, [18, 65]), ref={reference})", full)
    odds = full.groupby(np.digitize(full.age, [18, 65])).y.mean().map(lambda p: p / (1 - p))
    assert_allclose(np.exp(model.coef), [odds[1], odds[0] / odds[1], odds[2] / odds[1]])


@pytest.mark.parametrize("seed", range(12))
def test_quantile_bands_agree_with_exact_ranks_and_are_never_empty(seed):
    random = np.random.default_rng(seed)
    k = int(random.integers(2, 11))
    n = k * int(random.integers(5, 30)) + 1  # so that every edge falls on a value
    x = np.sort(random.normal(size=n).round(seed % 4 * 2))
    model = berkson.fit(f"y ~ cut(x, {k})", {"x": x, "y": np.arange(n) % 2}, method="ml")
    expected = np.unique(x[(n - 1) // k :: (n - 1) // k][: k - 1])
    expected = expected[expected > x[0]]
    assert (np.digitize(x, edges(model.design)) == np.digitize(x, expected)).all()
    assert not model.aliased


def test_a_column_that_is_nearly_all_one_value_gets_two_bands(full):
    model = berkson.fit("y ~ cut(debt, 4)", full.assign(debt=np.maximum(full.age - 82, 0)))
    assert model.design.features[0].levels == ("[-inf, 1)", "[1, inf)")
    with pytest.raises(InputError, match="2 distinct values"):
        berkson.fit("y ~ cut(debt, 4)", full.assign(debt=3))


@pytest.mark.parametrize("penalty", [None, berkson.Penalty(0, 0.01)])
def test_an_empty_band_is_named_and_gives_no_score(full, penalty, tmp_path):
    model = berkson.fit("y ~ cut(age, [5, 40, 40.2, 40.8])", full, penalty=penalty)
    assert len(model.coef) == 3 and "'[-inf, 5)', '[40.2, 40.8)'" in " ".join(model.notices)
    found = reloaded(model, tmp_path).predict({"age": [1, 20, 40.5, 50]})
    assert found.isna().tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    "formula",
    [
        *(f"y ~ cut(x{rest})" for rest in ("", ", 1", ", 2.5", ", []", ", [2, 1]", ", ['a']")),
        *("y ~ log(cut(x, 3))", "y ~ cut(g, 3)", "cut(x, 3) ~ z", "y ~ C(cut(x, 3), ref='a')"),
        "y ~ x + missing(x)",
    ],
)
def test_slips_are_refused(full, formula):
    with pytest.raises(InputError):
        berkson.fit(formula, full)


def test_a_published_model_may_have_bands():
    name = "cut(age, [18, 65])"
    given = {"Intercept": 0, f"{name}[T.[18, 65)]": 1, f"{name}[T.[65, inf)]": -1}
    found = berkson.from_coefficients(f"y ~ {name}", given).predict({"age": [3, 18, 70]})
    assert_allclose(np.log(found / (1 - found)), [0, 1, -1], atol=1e-12)


@pytest.mark.parametrize("term", ["x", "log(x)", "scale(x)", "poly(x, 2)", "rcs(x, 4)"])
def test_the_fit_does_not_depend_on_the_fill(gappy, term, tmp_path):
    model = reloaded(berkson.fit(f"y ~ {term} + g", gappy, missing="indicator"), tmp_path)
    hand = gappy.assign(x=gappy.x.fillna(7.0), lost=gappy.x.isna(), g=gappy.g.fillna("z"))
    knots = gappy.x.quantile([0.05, 0.35, 0.65, 0.95]).tolist()
    truth = berkson.fit(f"y ~ {term.replace('4', str(knots))} + g + lost", hand)
    assert model.nobs == N and model.names[-2:] == ["g[T.(missing)]", "missing(x)"]
    assert_allclose(model.predict(gappy, 0.95), truth.predict(hand, 0.95), rtol=1e-7)


def test_indicators_agree_with_glm():
    # R: glm(diabetes == "pos" ~ age + ifelse(is.na(insulin), 125, insulin) + is.na(insulin) +
    #        addNA(cut(triceps, c(-Inf, 20, 35, Inf), right = FALSE)), binomial)
    formula = "diabetes ~ age + insulin + cut(triceps, [20, 35])"
    model = berkson.fit(formula, read_data("pima"), missing="indicator")
    assert_allclose(model.coef, R_COEF, rtol=1e-6)
    assert_allclose(model.se, R_SE, rtol=1e-6)


def test_quantiles_ignore_gaps_which_get_a_band(gappy):
    model = berkson.fit("y ~ cut(log(x), 4)", gappy, missing="indicator")
    assert_allclose(edges(model.design), np.nanquantile(np.log(gappy.x), [0.25, 0.5, 0.75]))
    quarters = (gappy.x.rank() - 1) * 4 // (gappy.x.count() - 1)
    rates = gappy.groupby(np.minimum(quarters, 3), dropna=False).y.transform("mean")
    assert_allclose(model.predict(gappy), rates)
    assert len(model.coef) == 5
    assert not berkson.fit("y ~ x + cut(x, 4)", gappy, missing="indicator").aliased


def test_questions_are_about_recorded_values(gappy):
    model = berkson.fit("y ~ x * z + g", gappy, missing="indicator")
    coef, known = model.coef, gappy[gappy.x.notna()]
    found = model.contrast("x", [30], 20, at={"z": 1})
    assert_allclose(found.estimate, 10 * (coef["x"] + coef["x:z"]))
    risks = [model.predict(gappy.assign(x=value)).mean() for value in (20, 30)]
    assert_allclose(model.adjusted_risks(gappy, "x", [30], 20).risk, risks)
    effects, p = model.marginal_effects(gappy).effect, model.predict(known)
    assert_allclose(effects["x"], (p * (1 - p) * (coef["x"] + coef["x:z"] * known.z)).mean())
    assert_allclose(effects["missing(x)"], (model.predict(known.assign(x=np.nan)) - p).mean())
    moved = [model.predict(gappy.assign(z=gappy.z + h)).mean() for h in (-1e-5, 1e-5)]
    assert_allclose(effects["z"], np.diff(moved)[0] / 2e-5, rtol=1e-6)
    assert ("x", "nonlinear") not in model.variable_tests().index


def test_columns_missing_together_keep_the_scores_that_are_determined(gappy, tmp_path):
    table = gappy.assign(z=gappy.z.mask(gappy.x.isna()))
    model = reloaded(berkson.fit("y ~ x + z + age", table, missing="indicator"), tmp_path)
    assert list(model.aliased) == ["missing(z)"] and model.predict(table).notna().all()
    assert model.predict({"x": [None], "z": [0.0], "age": [40]}).isna().all()
    assert model.marginal_effects(table).effect[["x", "z", "age"]].notna().all()


def test_a_new_kind_of_gap_is_filled_and_named(gappy):
    model = berkson.fit("y ~ x + cut(age, 3)", gappy, missing="indicator")
    rows = {"x": [20, 20, None, None], "age": [None, gappy.age.median(), 40, None]}
    found = model.predict(rows, reasons=True)
    assert found.probability[0] == found.probability[1] and np.isnan(found.probability[3])
    assert found.reason[0].startswith("age: missing, filled with")
    assert found.reason[2] == "x: missing, scored as such"


def test_a_level_that_is_called_missing_is_not_a_gap(gappy):
    table = gappy.assign(g=gappy.g.replace("a", "(missing)"))
    model = berkson.fit("y ~ g", table, missing="indicator")
    assert_allclose(model.predict(table), table.groupby("g", dropna=False).y.transform("mean"))


def test_a_resample_learns_its_own_edges_and_fill(gappy):
    model = berkson.fit("y ~ cut(x, 4) + rcs(x, 3) + g", gappy, missing="indicator")
    counts = np.random.default_rng(2).poisson(1, N)
    relearnt = training_sample(model.recipe, gappy).relearnt(counts).design
    copies = berkson.fit(model.formula, gappy.loc[gappy.index.repeat(counts)], missing="indicator")
    assert edges(relearnt) == edges(copies.design) != edges(model.design)
    assert relearnt.features[1] == copies.design.features[1]
    assert relearnt.variables["x"].typical == copies.design.variables["x"].typical


def test_a_streamed_file_gives_the_same_model(gappy, tmp_path):
    table = pd.concat([gappy] * 12).assign(z=lambda t: np.sin(np.arange(len(t))))
    table.sort_values("x").to_csv(tmp_path / "rows.csv", index=False)
    formula = "y ~ cut(z, 5) + cut(age, 7) + x * g"
    streamed = berkson.fit(formula, tmp_path / "rows.csv", missing="indicator", memory="200KB")
    whole = berkson.fit(formula, tmp_path / "rows.csv", missing="indicator")
    assert streamed.design == whole.design
    assert_allclose(streamed.coef, whole.coef, rtol=1e-7)


def test_a_table_lists_bands_and_adjusts_a_crude_effect_for_its_gaps(gappy, tmp_path):
    model = berkson.fit("y ~ x + cut(age, [40]) + g", gappy, missing="indicator")
    berkson.table(model, gappy, crude=True, digits=3).save(tmp_path / "table.md")
    text = (tmp_path / "table.md").read_text()
    crude = np.exp(berkson.fit("y ~ x", gappy).coef["x"])
    assert f"{crude:.3f} (" in text
    for rows in (gappy.age >= 40, gappy.g.isna(), gappy.x.isna()):
        assert f"{gappy.y[rows].sum()}/{rows.sum()}" in text


def test_a_factor_that_is_only_compared_gets_an_indicator(gappy):
    model = berkson.fit("y ~ I(g == 'b')", gappy, missing="indicator")
    rates = gappy.groupby(gappy.g.replace("c", "a"), dropna=False).y.transform("mean")
    assert_allclose(model.predict(gappy), rates)
