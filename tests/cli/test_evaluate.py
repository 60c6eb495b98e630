import json
from pathlib import Path

import pandas as pd
import pytest
from r_cases import read_case


@pytest.fixture
def pima(berkson):
    case = read_case("pima_metrics")
    held = case["frame"]["fold"].isin(case["options"]["test_folds"])
    case["frame"][~held].to_csv("train.csv", index=False)
    case["frame"][held].to_csv("new.csv", index=False)
    berkson("fit", "train.csv", "--formula", case["formula"], "-o", "model.json")
    return case["expected"]


def test_evaluate_prints_json_and_writes_a_report(berkson, pima):
    options = "--json", "--costs", "1,4", "--by", "age", "--report", "new.html"
    content = json.loads(berkson("evaluate", "model.json", "new.csv", *options).stdout)
    assert content["evaluation"]["metrics"]["auc"] == pytest.approx(pima["auc"], rel=1e-8)
    assert content["evaluation"]["tables"]["thresholds"][0]["threshold"] == 0.2
    assert content["coef"] == pytest.approx(pima["coef"])
    assert "Performance on new data" in Path("new.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "option", [("--threshold", "high"), ("--costs", "1"), ("--report", "model.json")]
)
def test_evaluate_refuses_bad_options(berkson, pima, option):
    assert berkson("evaluate", "model.json", "new.csv", *option, status=1).stderr.startswith(
        "Error"
    )


def test_fit_with_a_report_includes_the_validation(berkson, pima):
    options = "--target", "diabetes", "--features", "glucose", "--resamples", 50, "--json"
    content = json.loads(berkson("fit", "train.csv", *options, "--report", "fit.html").stdout)
    assert (content["validation"]["method"], content["validation"]["resamples"]) == (
        "bootstrap",
        50,
    )
    assert f"{content['validation']['metrics']['auc']:.3f}" in Path("fit.html").read_text("utf-8")


def test_the_demo_writes_five_files_and_a_validated_auc(berkson):
    printed = berkson("demo", "-o", "tour").stdout
    auc = next(line for line in printed.splitlines() if line.startswith("AUC")).split()
    assert 0.985 < float(auc[3]) < float(auc[1])
    suffixes = sorted(path.suffix for path in Path("tour").iterdir())
    assert suffixes == [".csv", ".csv", ".html", ".json", ".png"]
    berkson("predict", "tour/wdbc-model.json", "tour/wdbc.csv", "-o", "again.csv")
    written, again = pd.read_csv("tour/wdbc-predictions.csv"), pd.read_csv("again.csv")
    pd.testing.assert_series_equal(written["probability"], again["probability"])


def test_the_demo_leaves_a_users_file_alone(berkson):
    Path("wdbc.csv").write_text("mine")
    berkson("demo", "-o", ".", status=1)
    assert Path("wdbc.csv").read_text() == "mine"


def test_a_model_is_compared_against_another(berkson, pima):
    berkson("fit", "train.csv", "--formula", "diabetes ~ age", "-o", "old.json")
    words = "evaluate", "model.json", "new.csv", "--against", "old.json", "--json"
    content = json.loads(berkson(*words).stdout)["evaluation"]
    old, new = (content["metrics"][name]["auc"] for name in ("old.json", "model.json"))
    assert new == pytest.approx(pima["auc"], rel=1e-8)
    assert content["tables"]["comparison"][0]["difference"] == pytest.approx(new - old)


def test_fit_reports_on_an_exposure(berkson, pima):
    options = "--formula", "diabetes ~ age + mass", "--report", "mass.html", "--exposure", "mass"
    berkson("fit", "train.csv", *options)
    assert "The association of mass with diabetes" in Path("mass.html").read_text(encoding="utf-8")
