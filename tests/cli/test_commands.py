"""fit, predict and show, as a user runs them."""

import csv
import gzip
import inspect
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from r_cases import REFERENCE, read_case, read_data

import berkson as library
from berkson.cli.fit import fit

BIRTHS = REFERENCE / "data" / "birthwt.csv"


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def case(berkson):
    """R's predictions for four births, with the model in model.json and the births in new.csv."""
    case = read_case("birthwt_predict")
    berkson("fit", BIRTHS, "--formula", case["formula"], "-o", "model.json")
    pd.DataFrame(case["options"]["newdata"]).to_csv("new.csv", index=False)
    return case["expected"]["predict"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("birthwt_mle", "--target low --exclude bwt,lwt_offset"),
        ("birthwt_hc3", "--target LOW --exclude bwt --exclude lwt_offset --cov HC3"),
        ("birthwt_offset", "-t low --features age,race,smoke,ht --offset lwt_offset"),
        ("bacteria_cluster", "-t y --features trt,week --positive y --cluster ID --cov cluster"),
        ("esoph_grouped", "-t ncases --features agegp,alcgp,tobgp --trials ntotal"),
        ("housing_multinomial", "-t Sat --counts Freq --baseline Low"),
    ],
)
def test_fit_agrees_with_r(berkson, name, options):
    case = read_case(name)
    result = json.loads(berkson("fit", REFERENCE / case["data"], *options.split(), "--json").stdout)
    for key in ("coef", "se", "loglik"):
        assert result[key] == pytest.approx(case["expected"][key], rel=1e-6)
    assert {"nobs", "method", "positive"} <= result.keys()


def test_ridge_agrees_with_glmnet(berkson):
    read_data("wdbc").drop(columns="fold").to_excel("wdbc.xlsx", index=False)
    expected = read_case("wdbc_ridge")["expected"]["path"][1]
    options = ["--penalty", "ridge", "--strength", expected["lambda"], "--json"]
    result = json.loads(berkson("fit", "wdbc.xlsx", "--target", "diagnosis", *options).stdout)
    assert result["coef"] == pytest.approx(expected["coef"], rel=1e-6)
    assert result["positive"] == "malignant"


def test_profile_intervals_agree_with_r(berkson):
    case = read_case("birthwt_mle")
    result = json.loads(berkson("fit", BIRTHS, "-f", case["formula"], "--profile", "--json").stdout)
    assert [result["lower"]["age"], result["upper"]["age"]] == pytest.approx(
        case["expected"]["ci_profile"]["age"], rel=1e-6
    )


def test_every_argument_of_fit_is_an_option():
    arguments = {
        *inspect.signature(library.fit).parameters,
        *inspect.signature(library.Survey).parameters,
    }
    assert arguments - {"survey"} <= set(inspect.signature(fit).parameters)


def test_show_repeats_the_summary_within_80_columns(berkson):
    fitted = berkson(
        "fit", "-", "-t", "low", "--exclude", "bwt", "-o", "m.json", input=BIRTHS.read_bytes()
    )
    assert berkson("show", "m.json").stdout == fitted.stdout
    assert "race: white vs black" in fitted.stdout
    assert max(map(len, fitted.stdout.splitlines())) <= 80


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--target"),
        ("--target lwo", "Did you mean 'low'"),
        ("--target low --formula low~age", "does not go with"),
        ("--target low --strength 1", "needs --penalty"),
        ("--target low --features low", "cannot be a feature"),
        ("--target low --cov cluster", "--cov cluster needs --cluster,"),
        ("--target low --sheet 2", "workbooks"),
        ("--target low --encoding klingon", "Unknown encoding"),
        ("--target low -o a --report a", "Two outputs"),
    ],
)
def test_mistakes_get_one_message(berkson, options, message):
    result = berkson("fit", BIRTHS, *options.split(), status=1)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert not result.stdout


def test_predictions_and_intervals_agree_with_r(berkson, case):
    result = berkson("predict", "model.json", "new.csv", "--interval", "--threshold", "0.3")
    table = pd.read_csv(io.StringIO(result.stdout))
    for ours, theirs in [("probability", "prob"), ("lower", "prob_lower"), ("upper", "prob_upper")]:
        assert table[ours].tolist() == pytest.approx(case[theirs], rel=1e-6)
    assert table["predicted_class"].tolist() == [0, 1, 1, 0]


def test_every_output_format_holds_the_same_probabilities(berkson, case):
    printed = berkson("predict", "model.json", "new.csv").stdout
    expected = [float(row["probability"]) for row in rows(printed)]
    for name in ("p.csv.gz", "p.tsv", "p.parquet"):
        assert not berkson("predict", "model.json", "new.csv", "-o", name).stdout
    assert gzip.decompress(Path("p.csv.gz").read_bytes()).decode() == printed
    assert Path("p.tsv").read_text() == printed.replace(",", "\t")
    assert pd.read_parquet("p.parquet")["probability"].tolist() == expected
    content = json.loads(berkson("predict", "model.json", "new.csv", "--json").stdout)
    assert [row["probability"] for row in content["predictions"]] == expected


def test_a_row_without_a_score_keeps_its_place_and_says_why(berkson, case):
    text = "id,age,lwt,race,smoke,ht\n007,,120,white,0,0\n008,25,12 kg,white,0,0\n"
    text += "009,25,120,green,0,0\n010,25,120,white,0,0\n"
    result = berkson("predict", "model.json", "-", "--keep", "id", input=text)
    *unscored, scored = rows(result.stdout)
    assert [row["id"] for row in unscored] == ["007", "008", "009"]
    for row, cause in zip(unscored, ["age", "12 kg", "green"], strict=True):
        assert cause in row["reason"]
        assert row["probability"] == row["predicted_class"] == ""
    assert float(scored["probability"]) == pytest.approx(case["prob"][0])
    assert "3 of 4 rows" in result.stderr


def test_kept_text_cannot_act(berkson, case):
    notes = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-2+3": "'-2+3",
        "\x1b[2Jgone": r"\x1b[2Jgone",
        "-2.50": "-2.50",
        'a, "b"\nc': 'a, "b"\nc',
    }
    pd.read_csv("new.csv").iloc[[0] * 6].assign(**{"=note": list(notes)}).to_csv("odd.csv")
    result = berkson("predict", "model.json", "odd.csv", "--keep", "=note")
    assert [row["'=note"] for row in rows(result.stdout)] == list(notes.values())
    berkson("predict", "model.json", "odd.csv", "--keep", "=note", "-o", "odd.parquet")
    assert pd.read_parquet("odd.parquet")["=note"].tolist() == list(notes)


def test_a_file_without_rows_gives_only_the_header(berkson, case):
    result = berkson("predict", "model.json", "-", input="age,lwt,race,smoke,ht\n")
    assert result.stdout == "probability,predicted_class,reason\n"


def test_multinomial_predictions(berkson):
    berkson("fit", BIRTHS, "--formula", "race ~ smoke", "-o", "model.json")
    table = pd.read_csv(io.StringIO(berkson("predict", "model.json", BIRTHS).stdout))
    births = read_data("birthwt")
    shares = pd.crosstab(births["smoke"], births["race"], normalize="index").loc[births["smoke"]]
    assert table[[f"probability_{race}" for race in shares]].to_numpy() == pytest.approx(
        shares.to_numpy()
    )
    assert table["predicted_class"].tolist() == shares.idxmax(axis=1).tolist()
    berkson("predict", "model.json", BIRTHS, "--threshold", "0.2", status=1)


def test_a_level_needs_an_interval(berkson, case):
    refused = berkson("predict", "model.json", "new.csv", "--level", "0.9", status=1)
    assert "--interval" in refused.stderr


def test_inputs_are_never_overwritten(berkson, case):
    before = Path("new.csv").read_bytes(), Path("model.json").read_bytes()
    for command in (
        "predict model.json new.csv -o ./new.csv",
        "predict model.json *.csv -o new.csv",
        "predict model.json new.csv --json -o model.json",
        "fit new.csv -t smoke -o new.csv",
    ):
        assert "is an input" in berkson(*command.split(), status=1).stderr
    assert (Path("new.csv").read_bytes(), Path("model.json").read_bytes()) == before


@pytest.mark.parametrize("option", ["-o", "--report"])
def test_a_model_or_report_never_replaces_a_data_file(berkson, option):
    Path("other.xlsx").write_text("precious")
    refused = berkson("fit", BIRTHS, "-t", "low", option, "other.xlsx", status=1)
    assert "as .xlsx" in refused.stderr
    assert Path("other.xlsx").read_text() == "precious"


def test_a_sparse_file_numbered_from_zero_scores_rows_without_that_index(berkson):
    lines = ["-1 0:1"] * 3 + ["1 0:1"] + ["-1 1:1"] + ["1 1:1"] * 3 + ["-1 1:0", "1 1:0"]
    Path("t.svm").write_text("\n".join(lines))
    result = json.loads(berkson("fit", "t.svm", "-o", "model.json", "--json").stdout)
    assert list(result["coef"]) == ["Intercept", "x0", "x1"]
    Path("new.svm").write_text("0 1:1\n")
    (row,) = rows(berkson("predict", "model.json", "new.svm").stdout)
    assert float(row["probability"]) == pytest.approx(0.75)


def test_a_sparse_file(berkson):
    # The 2x2 table with odds of 1/3 and 3, in the 50,000th of the columns.
    Path("t.svm").write_text("-1\n" * 30 + "1\n" * 10 + "-1 50000:1\n" * 10 + "1 50000:1\n" * 30)
    berkson("fit", "t.svm", "--penalty", "ridge", "--strength", "1e-9", "-o", "model.json")
    Path("new.svm").write_text("0 2:1\n0 50000:1 60000:1\n")
    scored = rows(berkson("predict", "model.json", "new.svm").stdout)
    assert [float(row["probability"]) for row in scored] == pytest.approx([0.25, 0.75], rel=1e-5)


def test_predict_names_what_it_filled_in(berkson):
    berkson("fit", BIRTHS, "-f", "low ~ age + lwt", "--missing", "impute", "-o", "m.json")
    Path("new.csv").write_text("age,lwt\n20,120\n,130\nold,140\n")
    result = berkson("predict", "m.json", "new.csv", "--json")
    whole, filled, unscored = json.loads(result.stdout)["predictions"]
    assert whole["reason"] is None and unscored["probability"] is None
    assert filled["probability"] > 0 and "age" in filled["reason"]
    assert "Filled in a value for 1 of 3 rows" in result.stderr
