import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from r_cases import read_case, read_data
from scipy.special import expit, logit

import berkson
from berkson.assess.refitting import Refitter
from berkson.assess.resampling import draw_bootstrap
from berkson.tables.sample import training_sample

pytestmark = pytest.mark.filterwarnings(
    "ignore::berkson.SeparationWarning", "error::RuntimeWarning"
)

TWO_BY_TWO = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [30, 10, 10, 30]})


def noise(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return frame.assign(y=random.integers(2, size=rows))


def refitter(model, frame):
    return Refitter(model, training_sample(model.recipe, frame))


def test_the_bootstrap_matches_rms():
    case = read_case("pima_validate")
    model = berkson.fit(case["formula"], case["frame"])
    result = berkson.validate(model, case["frame"], resamples=2000)
    table, expected = result.table, case["expected"]
    assert (result.method, result.resamples, result.failed) == ("bootstrap", 2000, 0)
    assert table.loc["auc", "apparent"] == pytest.approx(expected["c_apparent"], rel=1e-8)
    names = {"auc": "c", "calibration_slope": "slope", "calibration_intercept": "intercept"}
    for metric, name in names.items():
        margin = case["tolerance"]["overrides"][f"{name}_corrected"]["atol"]
        corrected = expected[f"{name}_corrected"]
        assert table.loc[metric, "corrected"] == pytest.approx(corrected, abs=margin)
    np.testing.assert_allclose(table["apparent"] - table["optimism"], table["corrected"])


@pytest.mark.parametrize(
    ("data", "formula", "options"),
    [
        ("birthwt", "low ~ age + race + smoke", {}),
        ("birthwt", "low ~ age + I(2 * age) + smoke - 1", {"offset": "lwt_offset"}),
        ("birthwt", "low ~ smoke + ht", {"method": "firth", "weights": "age"}),
        ("birthwt", "race ~ age + lwt", {}),
        ("birthwt", "low ~ age + lwt + smoke", {"penalty": berkson.Penalty(0.5, strength=0.02)}),
        ("pima", "diabetes ~ rcs(glucose, 4) + insulin", {"missing": "impute"}),
    ],
)
def test_a_refit_is_what_fit_gives_on_the_resampled_table(data, formula, options):
    frame = read_data(data)
    procedure = refitter(berkson.fit(formula, frame, **options), frame)
    counts = draw_bootstrap(procedure.cases, 2, np.random.default_rng(0))
    for scores, copies in zip(procedure.refit(counts).scores.swapaxes(0, 1), counts, strict=True):
        resample = frame.iloc[np.repeat(np.arange(len(frame)), copies.astype(int))]
        # Validation scores every row that the fit used, even one that is imputed throughout.
        refit = replace(berkson.fit(formula, resample, **options), refuses_blank_rows=False)
        expected = np.asarray(refit.predict(frame))
        risks = expit(scores[0]) if len(scores) == 1 else (np.exp(scores) / np.exp(scores).sum(0)).T
        np.testing.assert_allclose(risks, expected, atol=1e-6)


@pytest.mark.parametrize("absent", ["black", "white"])
def test_a_refit_takes_the_average_for_a_level_that_its_resample_lacks(absent):
    frame = read_data("birthwt")
    is_kept = frame["race"] != absent
    procedure = refitter(berkson.fit("low ~ race + lwt", frame), frame)
    risks = expit(procedure.refit(is_kept.to_numpy(float)[None]).scores[0, 0])
    alone = berkson.fit("low ~ race + lwt", frame[is_kept])
    present = frame["race"][is_kept].unique()
    filled = (frame.assign(race=frame["race"].where(is_kept, level)) for level in present)
    expected = expit(np.mean([logit(alone.predict(each)) for each in filled], axis=0))
    np.testing.assert_allclose(risks, expected, atol=1e-7)


def test_a_separated_resample_switches_to_firth():
    procedure = refitter(berkson.fit("y ~ x", TWO_BY_TWO, counts="n"), TWO_BY_TWO)
    refits = procedure.refit(np.array([[10.0, 10, 0, 5], [30, 10, 10, 30], [5, 0, 5, 0]]))
    slopes = refits.scores[0, :, 2] - refits.scores[0, :, 0]
    np.testing.assert_allclose(slopes, np.log([11, 9]), rtol=1e-6)
    assert (refits.rescued, refits.succeeded.tolist(), len(refits.failures)) == (1, [0, 1], 1)


@pytest.mark.parametrize(
    ("rows", "columns", "penalty", "method"),
    [
        (300, 3, None, "bootstrap"),
        (200, 30, None, "cross-validation"),
        (100, 200, berkson.Penalty(0, strength=1.0), "cross-validation"),
    ],
)
def test_pure_noise_is_corrected_to_chance(rows, columns, penalty, method):
    aucs = []
    for seed in range(6):
        frame = noise(rows, columns, seed)
        result = berkson.validate(berkson.fit("y ~ .", frame, penalty=penalty), frame, 20)
        aucs.append(result.table.loc["auc", "corrected"])
    assert result.method == method and method in str(result)
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)


def test_a_tuned_lasso_is_cross_validated_and_its_selection_tracked():
    frame = noise(120, 8)
    frame["y"] = frame["x0"] + 0.7 * noise(120, 1, seed=1)["x0"] > 0
    model = berkson.fit("y ~ .", frame, penalty=berkson.Penalty(folds=3))
    result = berkson.validate(model, frame, resamples=6, folds=3)
    assert result.method == "cross-validation" and "tuned" in result.explanation
    assert result.selection["x0"] == 1 > min(result.selection.values())
    assert result.tables["selection"].records()[0] == {
        "column": "x0",
        "selected": True,
        "frequency": 1,
    }


def test_copies_within_clusters_do_not_pass_for_signal():
    people = noise(80, 25).assign(person=range(80))
    frame = pd.concat([people] * 6, ignore_index=True)
    ridge = berkson.Penalty(0, strength=0.01)
    honest = berkson.fit("y ~ .", frame, cluster="person", penalty=ridge)
    leaky = berkson.fit("y ~ . - person", frame, penalty=ridge)
    assert berkson.validate(honest, frame, 20).estimates["auc"].value < 0.62
    assert berkson.validate(leaky, frame, 20).estimates["auc"].value > 0.75


@pytest.mark.parametrize("method", ["bootstrap", "cross-validation"])
def test_counts_and_trials_are_resampled_as_individuals(method):
    rows = TWO_BY_TWO.loc[TWO_BY_TWO.index.repeat(TWO_BY_TWO["n"])]
    grouped = pd.DataFrame({"x": [0, 1], "y": [10, 30], "n": [40, 40]})
    forms = [(rows, {}), (TWO_BY_TWO, {"counts": "n"}), (grouped, {"trials": "n"})]
    expanded, *compact = (
        berkson.validate(berkson.fit("y ~ x", frame, **role), frame, 2000, method=method).table
        for frame, role in forms
    )
    for table in compact:
        np.testing.assert_allclose(table["apparent"], expanded["apparent"], atol=1e-9)
        for metric in ("auc", "brier", "log_loss"):
            np.testing.assert_allclose(table.loc[metric], expanded.loc[metric], atol=0.015)


def test_the_seed_alone_fixes_the_result():
    frame = noise(300, 3)
    model = berkson.fit("y ~ .", frame)
    first = berkson.validate(model, frame, seed=1).to_dict()
    assert berkson.validate(model, frame, seed=1, n_jobs=1).to_dict() == first
    assert berkson.validate(model, frame, seed=2).to_dict()["metrics"] != first["metrics"]
    json.dumps(first, allow_nan=False)


def test_failed_resamples_are_counted():
    frame = noise(30, 1).assign(y=np.arange(30) < 2)
    result = berkson.validate(berkson.fit("y ~ x0", frame), frame, 100, method="bootstrap")
    assert 4 <= result.failed <= 25  # (28/30)^30, or 13%, hold no event
    assert any(f"{result.failed} of 100" in notice for notice in result.notices)
    assert any("Use cross-validation" in notice for notice in result.notices)


def test_instability_matches_the_standard_errors():
    result = berkson.validate(berkson.fit("y ~ x", TWO_BY_TWO, counts="n"), TWO_BY_TWO)
    mean_deviation = np.sqrt(2 / np.pi * 0.25 * 0.75 / 40)
    change = result.tables["stability"].to_frame().loc["mean", "value"]
    assert change == pytest.approx(mean_deviation, rel=0.12)  # 3 Monte Carlo errors


def test_large_data_are_cross_validated():
    frame = noise(21_000, 2)
    result = berkson.validate(berkson.fit("y ~ .", frame), frame)
    assert result.method == "cross-validation" and "large" in result.explanation


@pytest.mark.parametrize(
    "options",
    [
        {"resamples": 0},
        {"resamples": 2.5},
        {"seed": -1},
        {"method": "split"},
        {"folds": 1},
        {"by": "z"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(berkson.InputError):
        berkson.validate(berkson.fit("y ~ x", TWO_BY_TWO, counts="n"), TWO_BY_TWO, **options)


def test_other_data_are_refused():
    with pytest.raises(berkson.InputError, match="evaluate"):
        berkson.validate(berkson.fit("y ~ .", noise(50, 1)), noise(50, 1, seed=1))
