import numpy as np
import pytest
from r_cases import read_case, read_data
from sklearn.metrics import log_loss, roc_auc_score

import berkson

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def pima():
    case = read_case("pima_metrics")
    held = case["frame"]["fold"].isin(case["options"]["test_folds"])
    model = berkson.fit(case["formula"], case["frame"][~held])
    return model, case["frame"][held], case["expected"]


def test_a_perfect_ranking_of_a_few_rows_is_not_certain(pima):
    model, new, _ = pima
    risks, outcome = model.predict(new).dropna().sort_values(), model.outcome
    few = new.loc[[*risks.index[:20], *risks.index[-6:]]]
    few = few.assign(**{outcome.label: [outcome.classes[0]] * 20 + [outcome.classes[1]] * 6})
    auc = berkson.evaluate(model, few).estimates["auc"]
    assert auc == pytest.approx((1, 6 / (6 + 1.959964**2), 1))


def test_new_data_match_r(pima):
    model, new, expected = pima
    result = berkson.evaluate(model, new)
    elsewhere = ["average_precision", "gini", "ks", "observed_expected", "ici"]
    for metric, value in result.table["estimate"].drop(elsewhere).items():
        assert value == pytest.approx(expected[metric], rel=1e-8)
    np.testing.assert_allclose(
        result.table.loc["auc", ["lower", "upper"]], expected["auc_ci"], 1e-8
    )
    assert f"{len(new) - 159} of {len(new)} rows were left out" in result.notices[0]
    assert any("too low" in notice for notice in result.notices)


def test_ties_match_r_and_training_data_are_flagged():
    case = read_case("birthwt_auc_ties")
    result = berkson.evaluate(berkson.fit(case["formula"], case["frame"]), case["frame"])
    expected = [case["expected"][key] for key in ("auc", "auc_se")]
    np.testing.assert_allclose(result.table.loc["auc", ["estimate", "se"]], expected, rtol=1e-8)
    assert "fitted to" in result.notices[0]


def test_subgroups_are_the_evaluations_of_their_rows(pima):
    model, new, _ = pima
    new = new.dropna().assign(site=lambda d: np.where(d["age"] > 30, "old", "young"))
    new.loc[new.index[:3], "site"] = "tiny"
    groups = berkson.evaluate(model, new, by=["site", "mass"]).tables["subgroups"].to_frame()
    old = new[new["site"] == "old"]
    assert groups.loc["site: old", "auc"] == pytest.approx(
        roc_auc_score(old["diabetes"], model.predict(old))
    )
    assert "site: tiny" not in groups.index
    assert groups["n"].filter(like="mass").sum() == len(new)


def test_costs_set_the_threshold(pima):
    model, new, _ = pima
    table = berkson.evaluate(model, new, costs=(1, 3)).tables["thresholds"].to_frame()
    risks = model.predict(new[new["diabetes"] == "pos"]).dropna()
    assert table["sensitivity"].to_dict() == pytest.approx({0.25: (risks >= 0.25).mean()})


def test_one_class_gets_a_notice_and_the_metrics_that_exist(pima):
    model, new, _ = pima
    result = berkson.evaluate(model, new[new["diabetes"] == "neg"])
    assert np.isnan(result.estimates["auc"].value) and result.estimates["brier"].value > 0
    assert any("No row has the class" in notice for notice in result.notices)


def test_a_multinomial_model_with_counts():
    frame = read_data("housing")
    model = berkson.fit("Sat ~ Infl + Type + Cont", frame, counts="Freq")
    result = berkson.evaluate(model, frame)
    expected = log_loss(frame["Sat"], model.predict(frame), sample_weight=frame["Freq"])
    assert result.estimates["log_loss"].value == pytest.approx(expected)
    totals = result.tables["confusion"].to_frame().filter(like="predicted").sum(axis=1)
    assert totals.to_dict() == frame.groupby("Sat")["Freq"].sum().to_dict()
    with pytest.raises(berkson.InputError, match="two classes"):
        berkson.evaluate(model, frame, threshold=0.5)


@pytest.mark.parametrize("shift", [0.0, 0.15])
def test_the_calibration_indexs_interval_covers_a_known_error(shift):
    random, found = np.random.default_rng(0), []
    for _ in range(20):
        risks = random.uniform(0.1, 0.7, 1000)
        result = berkson.evaluate_risks(random.random(1000) < risks + shift, risks)
        found.append(result.estimates["ici"])
    _, lower, upper = np.transpose(found)
    assert np.mean((lower <= shift) & (shift <= upper)) >= 0.95
    assert (upper - lower).max() < 0.1 and (lower.min() > 0) == (shift > 0)
