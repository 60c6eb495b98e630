import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from r_cases import read_data
from scipy.special import expit
from typer.testing import CliRunner

import berkson
from berkson import InputError
from berkson.assess.refitting import Refitter
from berkson.cli.app import app
from berkson.model.imputation.multiple import completed_fits
from berkson.tables.sample import training_sample

PIMA = read_data("pima")


def fit(formula, data, imputations=5, **options):
    return berkson.fit(formula, data, missing="multiple", imputations=imputations, **options)


def simulated(seed, n=500, curve=lambda x, z: 0.8 * x * z):
    """The full table, and one whose x is missing more often among the events."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    x = 0.5 * z + rng.normal(size=n)
    latent = -0.3 + 0.7 * x + 0.5 * z + curve(x, z) + rng.logistic(size=n)
    full = pd.DataFrame({"y": 1 * (latent > 0), "x": x, "z": z, "site": np.arange(n) % 25})
    full["grade"], full["w"] = np.digitize(latent, [-1, 0, 1]), rng.uniform(1, 3, n)
    full["kind"] = np.array(["a", "b", "c"])[np.digitize(x + rng.normal(size=n), [-0.5, 0.5])]
    return full, full.assign(x=full["x"].mask(rng.random(n) < expit(-1 + full["y"] + 0.4 * z)))


@pytest.mark.parametrize(
    ("formula", "curve", "truth"),
    [
        ("y ~ x * z", lambda x, z: 0.8 * x * z, 0.8),
        ("y ~ z + x + I(x**2)", lambda x, z: x**2 / 2, 0.5),
    ],
)
def test_products_are_not_pulled_toward_zero_and_intervals_cover(formula, curve, truth):
    rows, lost = [], []
    for seed in range(60):
        full, gaps = simulated(seed, curve=curve)
        rows.append(fit(formula, gaps, seed=seed).coefficients().iloc[-1])
        lost.append(berkson.fit(formula, full).coef.iloc[-1] - rows[-1]["estimate"])
    table = pd.DataFrame(rows)
    assert abs(np.mean(lost)) < 0.05 * truth
    assert (
        (table["lower"] < truth) & (truth < table["upper"])
    ).mean() >= 53 / 60  # 1% of runs fall short of this at 95%
    assert 0.8 < table["se"].mean() / table["estimate"].std() < 1.25


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * z + kind", {"link": "probit"}),
        ("y ~ x:z + kind", {"link": "cloglog", "offset": "w"}),
        ("y ~ rcs(x, [-1, 0, 1]) * z + I(kind == 'a')", {"weights": "w"}),
        ("y ~ x * z + kind", {"cluster": "site"}),
        ("y ~ x * z + kind", {"survey": berkson.Survey("w", psu="site")}),
        ("grade ~ x * z + kind", {"ordered": True}),
        ("grade ~ x * z + kind", {}),
    ],
)
def test_every_family_recovers_the_full_fit(formula, options):
    full, gaps = simulated(1, 3000)
    gaps["kind"] = gaps["kind"].mask(np.arange(3000) % 7 == 0)
    model, whole = fit(formula, gaps, 10, **options), berkson.fit(formula, full, **options)
    assert model.nobs == 3000
    assert (abs(model.coef - whole.coef) < 2.5 * model.se).all()
    assert np.isfinite(model.marginal_effects(gaps)["se"]).all()
    assert np.isfinite(model.predict(gaps[:20], interval=0.95)).all(axis=None)


def test_imputed_values_were_observed_and_none_is_saved(tmp_path):
    data = PIMA.assign(band=pd.cut(PIMA["triceps"], [0, 20, 35, 99], labels=list("abc")), one=1.0)
    data = data.assign(high=(data["pressure"] > 75).where(data["pressure"].notna()).astype(float))
    data.loc[::9, "one"] = np.nan
    data["near"] = data["insulin"] + np.random.default_rng(0).normal(0, 0.01, len(data))
    model = fit("diabetes ~ log(insulin) + rcs(mass, 4) + band + high + one + near", data)
    assert list(model.aliased) == ["one"]
    for sample, _ in completed_fits(model, data):
        assert len(sample.y) == len(data)
        for name in ("insulin", "mass", "high", "one", "near"):
            assert np.isin(sample.values[name], data[name].dropna()).all()
        assert set(sample.values["band"]) == {0, 1, 2}
    model.save(tmp_path / "model.json")
    numbers = set()
    json.loads((tmp_path / "model.json").read_text(), parse_float=lambda x: numbers.add(float(x)))
    assert numbers & set(data["near"]) <= set(model.design.variables["near"].quantiles)
    loaded = berkson.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.coefficients(), model.coefficients())
    pd.testing.assert_frame_equal(loaded.marginal_effects(data), model.marginal_effects(data))
    assert "insulin: missing, filled with" in loaded.predict(data, reasons=True)["reason"][0]


def test_knots_come_from_the_observed_values():
    formula = "diabetes ~ rcs(insulin, 4)"
    assert fit(formula, PIMA).design.features == berkson.fit(formula, PIMA).design.features


def test_a_seed_repeats_whatever_the_order_of_the_rows():
    formula = "diabetes ~ insulin + triceps + age"
    first = fit(formula, PIMA, seed=3)
    assert_array_equal(first.coef, fit(formula, PIMA, seed=3).coef)
    assert_allclose(first.coef, fit(formula, PIMA[::-1], seed=3).coef)
    assert not np.allclose(first.coef, fit(formula, PIMA, seed=4).coef)


def test_counts_are_imputed_as_individuals_and_trials_as_rows():
    gaps = simulated(2, 200)[1].assign(n=[1, 3] * 100)
    copies = gaps.loc[gaps.index.repeat(gaps["n"])]
    assert_allclose(fit("y ~ x + z", gaps, counts="n").se, fit("y ~ x + z", copies).se)
    assert fit("grade ~ x + z", gaps.assign(n=3), trials="n").rows.n_used == 200


def test_a_survey_keeps_its_domain_and_bounds_the_degrees_of_freedom():
    gaps = simulated(8, 1000)[1].assign(stratum=lambda table: table["site"] % 5)
    survey = berkson.Survey("w", "stratum", "site", domain="z > -1")
    model = fit("y ~ x + z", gaps, survey=survey)
    assert model.nobs == (gaps["z"] > -1).sum()
    assert (model.coefficients()["df"] < 25 - 5 - 2).all()
    assert np.isfinite(model.marginal_effects(gaps)["se"]).all()


def test_no_gaps_give_the_ordinary_fit():
    model, plain = fit("diabetes ~ age", PIMA), berkson.fit("diabetes ~ age", PIMA)
    pd.testing.assert_frame_equal(model.coefficients(PIMA), plain.coefficients(PIMA))
    assert model.aic == plain.aic


def test_the_summary_and_what_a_pooled_model_lacks():
    model = fit("diabetes ~ insulin + age", PIMA, "auto")
    assert model.as_dict(PIMA)["imputations"] == 49  # the percentage of rows with a gap
    text = str(model.summary(PIMA))
    assert "FMI" in text and "Wald test of all the terms" in text
    assert "ikelihood-ratio" not in text and "eviance" not in text and "AIC" not in text
    assert np.isnan([model.loglik, model.aic, model.deviance, *model.pseudo_r2.values()]).all()
    for ask in (
        lambda: model.conf_int(PIMA, method="profile"),
        lambda: model.term_tests(PIMA, "lr"),
        lambda: model.diagnostics(PIMA),
    ):
        with pytest.raises(InputError, match="pool"):
            ask()


def test_other_treatments_of_gaps_point_here():
    def says(formula, words, data=PIMA, **options):
        return words in " ".join(str(berkson.fit(formula, data, **options).summary()).split())

    assert says("diabetes ~ insulin", "missing='multiple' keeps them")
    assert not says("diabetes ~ mass", "multiple")
    assert not says("I(insulin > 99) ~ triceps", "multiple")  # those rows have no outcome
    assert says("diabetes ~ insulin", "they are too small", missing="impute")


def test_a_separated_table_is_named():
    gaps = simulated(3, 200)[1]
    gaps["rare"] = (gaps["y"] == 1) & (np.arange(200) < 12)
    with pytest.raises(InputError, match=r"table 1 is separated by 'rare'.*method='firth'"):
        fit("y ~ x + rare", gaps)
    model = fit("y ~ x + rare", gaps, method="firth")
    assert np.isfinite(model.coefficients()).all(axis=None)
    assert "5 of 5 imputed tables are separated" in model.notices[-1]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"penalty": "ridge"}, "penalty. It pools standard errors"),
        ("y ~ x + (1 | site)", {}, "random effects"),
        ("y ~ x + strata(site)", {}, "strata"),
        ("y ~ x", {"counts": "w"}, "whole numbers"),
        ("y ~ x", {"survey": berkson.Survey("w", replicates=["site", "z"], scale=1)}, "hide the"),
        ("y ~ x", {"imputations": 1}, "from 2 to"),
        ("y ~ x", {"seed": None}, "seed is None"),
        ("y ~ z + twice", {}, "'twice' has gaps.*determine it exactly"),
        ("y ~ z + scarce", {}, "'scarce' has a value in only 2"),
        ("y ~ z + of_site", {"cluster": "site"}, "'of_site' has gaps, and one value within"),
    ],
)
def test_refusals(formula, options, message):
    gaps = simulated(4)[1]
    gaps = gaps.assign(twice=2 * gaps["z"] + 0 * gaps["x"], of_site=gaps["site"] + 0 * gaps["x"])
    with pytest.raises(InputError, match=message):
        fit(formula, gaps.assign(scarce=gaps["w"][:2]), **options)


def test_a_file_beyond_memory_is_refused(tmp_path):
    simulated(5, 40_000)[1].to_csv(tmp_path / "big.csv", index=False)
    with pytest.raises(InputError, match="Multiple imputation cannot stream"):
        fit("y ~ x + z", tmp_path / "big.csv", memory="100KB")


def test_validation_never_looks_at_held_out_outcomes():
    gaps = simulated(6, 200)[1]
    flipped = gaps.assign(y=gaps["y"].where(gaps.index < 150, 1 - gaps["y"]))
    scores = []
    for data in (gaps, flipped):
        model = fit("y ~ rcs(x, 3) + z", data)
        refitter = Refitter(model, training_sample(model.recipe, data))
        found = refitter.refit(1.0 * (refitter.cases.rows < 150)[None]).scores[0, 0]
        scores.append(found[refitter.cases.rows.argsort()])
    assert_allclose(*scores, atol=1e-6)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("y", {"weights": "w"}), ("grade", {"ordered": True}), ("grade", {"trials": "n"})],
)
def test_validation_and_evaluation(outcome, options):
    gaps = simulated(7, 300)[1].assign(n=3)
    model = fit(f"{outcome} ~ x * z", gaps, **options)
    assert berkson.validate(model, gaps, resamples=20, repeats=1, stability=20).failed == 0
    assert berkson.evaluate(model, gaps).tables


def test_the_report(tmp_path):
    model = fit("diabetes ~ log(insulin) + mass", PIMA[:300], seed=2)
    berkson.report(model, PIMA[:300], tmp_path / "report.html", resamples=20)
    page = (tmp_path / "report.html").read_text()
    assert "FMI" in page and "seed=2" in page


def test_the_command_line(tmp_path):
    PIMA.to_csv(tmp_path / "pima.csv", index=False)
    arguments = ["fit", tmp_path / "pima.csv", "--formula", "diabetes ~ insulin", "--seed", 2]
    arguments += ["--missing", "multiple", "--imputations", 5, "-o", tmp_path / "model.json"]
    assert "FMI" in CliRunner().invoke(app, list(map(str, arguments))).stdout
    expected = fit("diabetes ~ insulin", PIMA, seed=2)
    assert_allclose(berkson.load(tmp_path / "model.json").se, expected.se)
