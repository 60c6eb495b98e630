import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from berkson import GradientDescentClassifier, fit
from berkson.data import BREAST_CANCER


def result_of(berkson, *arguments):
    return json.loads(berkson("descend", *arguments, "--json", "--no-pictures").stdout)


def test_the_shipped_data_get_every_picture(berkson):
    result = berkson("descend")
    assert result.stdout.startswith("The model is for the probability that diagnosis is malignant.")
    assert "Test       114" in result.stdout
    saved = {path.stem for path in Path("berkson-descent").glob("*.png")}
    assert saved == {"boundary", "convexity", "cost", "log-loss", "paths", "sigmoid"}


def test_the_textbook_options_reach_the_estimator(berkson):
    options = "--batch-size 1 --learning-rate 0.001 --epochs 3 --tol 0 --C 2 --l1-ratio 0.5"
    switches = "--no-standardize --no-shuffle --no-intercept --start uniform"
    split = "--test-size 0.4 --seed 7"
    result = result_of(berkson, *f"{options} {switches} {split}".split())

    table = pd.read_csv(BREAST_CANCER)
    columns, event = table[list(result["coef"])], table.diagnosis == "malignant"
    X, X_test, y, y_test = train_test_split(columns, event, test_size=0.4, random_state=7)
    model = GradientDescentClassifier(1, 0.001, 3, 0, 2, 0.5, False, False, False)
    model.fit(X, y, np.random.default_rng(7).random(2))
    assert list(result["coef"].values()) == pytest.approx(model.coef_[0], rel=1e-12)
    assert result["test_accuracy"] == model.score(X_test, y_test)


def test_a_file_with_a_factor_gaps_and_weights_gets_the_exact_fit(berkson):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "year": random.normal(2020, 3, 400),
            "site": random.choice(list("abcdefghijklmnop"), 400),
            "w": random.random(400),
            "died": random.choice(["no", "yes"], 400),
        }
    )
    table.loc[3, "year"] = np.nan
    table.to_csv("data.csv", index=False)
    result = result_of(berkson, "data.csv", "-t", "died", "--weights", "w", "--test-size", 0)
    assert (result["train_rows"], result["positive"]) == (399, "yes")
    expected = fit("died ~ year + site", table, weights="w").coef.to_dict()
    assert result["coef"] == pytest.approx(expected, rel=1e-5)


def test_three_classes(berkson):
    table = load_iris(as_frame=True).frame.iloc[:, [2, 3, 4]]
    table.set_axis(["length", "width $", "kind"], axis=1).to_csv("iris.csv", index=False)
    result = berkson("descend", "iris.csv", "-t", "kind", "--C", 1, "-o", "out", "--json")
    assert json.loads(result.stdout)["coef_error"] < 1e-5
    assert Path("out/boundary.png").exists()


def test_separated_rows_have_no_optimum(berkson):
    result = berkson("descend", "--target", "diagnosis", "--batch-size", 1, "--no-pictures")
    assert "No finite optimum exists" in " ".join(result.stdout.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--learning-rate fast", "a number or auto"),
        ("--learning-rate 1e6 --C 1", "diverged"),
        ("--test-size 1", "--test-size"),
        ("--l1-ratio 1", "needs a penalty"),
        ("--batch-size 0", "batch"),
        ("--features radius", "radius"),
    ],
)
def test_bad_input_gets_one_message_and_no_pictures(berkson, arguments, message):
    result = berkson("descend", *arguments.split(), status=1)
    assert message in result.stderr.splitlines()[-1]
    assert not Path("berkson-descent").exists()
