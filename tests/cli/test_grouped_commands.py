"""Grouped models from the command line."""

import json

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from r_cases import REFERENCE, read_data

import berkson as library

BACTERIA = REFERENCE / "data" / "bacteria.csv"


def test_sets_may_span_files(berkson):
    berkson("fit", BACTERIA, "-f", "y ~ week + strata(ID)", "-o", "model.json")
    data = read_data("bacteria").sample(frac=1, random_state=0)
    data[:100].to_csv("part1.csv", index=False)
    data[100:].to_csv("part2.csv", index=False)
    result = berkson("predict", "model.json", "part*.csv", "--keep", "ID", "-o", "shares.csv")
    shares = pd.read_csv("shares.csv")
    assert "share of its set" in result.stderr and "predicted_class" not in shares
    odds = np.exp(library.load("model.json").coef["week"] * data.week)
    assert_allclose(shares.probability, odds / odds.groupby(data.ID).transform("sum"))
    assert shares.ID.tolist() == data.ID.tolist()


def test_a_mixed_model_is_fitted_saved_without_names_and_scored(berkson):
    options = "--quadrature", 7, "--no-group-effects", "--json", "-o", "model.json"
    result = berkson("fit", BACTERIA, "-f", "y ~ week + (1 | ID)", *options)
    assert json.loads(result.stdout)["groups"]["points"] == 7
    assert "Random effects" in berkson("show", "model.json").stdout
    model = library.fit("y ~ week + (1 | ID)", BACTERIA, quadrature=7)
    new = pd.DataFrame({"week": [0, 4]})
    new.to_csv("new.csv", index=False)
    for option, groups in (((), "average"), (("--groups", "typical"), "typical")):
        berkson("predict", "model.json", "new.csv", "-o", "risks.csv", *option)
        assert_allclose(pd.read_csv("risks.csv").probability, model.predict(new, groups=groups))
