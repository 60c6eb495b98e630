import json

import numpy as np
import pandas as pd
import pytest

from berkson import fit


@pytest.fixture
def model(berkson):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": range(400), "=x": random.integers(0, 50, 400)})
    data["g"] = random.choice(["=1+1", "plain"], 400, p=[0.3, 0.7])
    data["y"] = 1 * (random.logistic(size=400) < data["=x"] / 25 + (data.g != "plain") - 2)
    data.to_csv("data.csv", index=False)
    data.drop(columns="y").to_csv("new.csv", index=False)
    model = fit("y ~ `=x` + g", data)
    model.save("model.json")
    return model


def test_reasons_match_python_and_stay_text(berkson, model):
    berkson("predict", "model.json", "new.csv", "--keep", "id,g", "--explain", 2, "-o", "out.csv")
    found, expected = pd.read_csv("out.csv"), model.explain("new.csv", top=2)
    assert list(found) == ["id", "g", "probability", "predicted_class", "reason", *expected]
    np.testing.assert_allclose(found.share_1, expected.share_1)
    assert set(found.reason_1.dropna()) == {"'=x", "g"}
    assert set(found.value_1[found.reason_1 == "g"]) == {"'=1+1"}
    assert "whole" in berkson("predict", "model.json", "new.csv", "--explain", 0, status=1).stderr


def test_the_table_and_each_rows_points(berkson, model):
    assert "at most" in berkson("scorecard", "model.json", "--whole", "-o", "card.csv").stderr
    card = pd.read_csv("card.csv")
    np.testing.assert_allclose(card.points, model.scorecard(whole=True).points)
    assert "'=1+1" in set(card.level)
    berkson("scorecard", "model.json", "--data", "new.csv", "--keep", "id", "-o", "rows.csv")
    np.testing.assert_allclose(pd.read_csv("rows.csv").score, model.scorecard(data="new.csv").score)
    berkson("scorecard", "model.json", "--data", "new.csv", "-o", "new.csv", status=1)


def test_stability_before_outcomes_and_in_the_report(berkson, model, tmp_path):
    output = berkson("evaluate", "model.json", "new.csv", "--no-outcome", "--json").stdout
    rows = json.loads(output)["evaluation"]["tables"]["population_stability"]
    assert [row["psi"] for row in rows] == [0, 0, 0]
    berkson("evaluate", "model.json", "data.csv", "--reference", "new.csv", "--report", "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Population stability" in page and "Gini" in page
