"""R's results on awkward columns, survey designs and multinomial Firth fits: see from_r/make.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import berkson

FOLDER = Path(__file__).parent / "from_r"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
RAW = "y ~ year + I(year**2) + income + I(income**2) + stamp + site"
MATCHED = "case ~ age + parity + induced * spontaneous"
CASES = {
    "raw": ("survey", RAW, {}),
    "weighted": ("survey", "y ~ income + site", {"weights": "weight", "cov": "HC0"}),
    "weighted_hc3": ("survey", "y ~ income + site", {"weights": "weight", "cov": "HC3"}),
    "weighted_cluster": (
        "survey",
        "y ~ income + site",
        {"weights": "weight", "cluster": "family", "cov": "cluster"},
    ),
    "hc2": ("infert", MATCHED, {"cov": "HC2"}),
    "cluster": ("infert", MATCHED, {"cluster": "stratum", "cov": "cluster"}),
    "no_intercept": ("infert", "case ~ 0 + age + spontaneous", {}),
    "rare": ("survey", "rare ~ income + site", {}),
    "iris": ("iris", "target ~ .", {}),
    "alligators": ("alligators", "foodchoice ~ size * lake", {"counts": "freq"}),
}

pytestmark = pytest.mark.filterwarnings("ignore::berkson.SeparationWarning")


def read(name):
    return load_iris(as_frame=True).frame if name == "iris" else pd.read_csv(FOLDER / f"{name}.csv")


@pytest.mark.parametrize("name", CASES)
def test_estimates_and_errors(name):
    table, formula, options = CASES[name]
    model = berkson.fit(formula, read(table), **options)
    assert model.method == ("firth" if name in ("rare", "iris", "alligators") else "ml")
    np.testing.assert_allclose(
        model.coef, EXPECTED[name]["coef"], rtol=1e-6, atol=1e-8 * model.se.min()
    )
    np.testing.assert_allclose(model.se, EXPECTED[name]["se"], rtol=1e-6)


def test_term_tests_on_raw_columns():
    survey = read("survey")
    tests = berkson.fit(RAW, survey).term_tests(survey)
    np.testing.assert_allclose(tests["statistic"], EXPECTED["raw"]["lr"], rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"cov": "HC3"}, {"cluster": "family"}, {"method": "firth"}]
)
def test_a_cubic_in_the_year_loses_no_digits(options):
    survey, formula = read("survey"), "y ~ stamp + year + I(year**2) + I(year**3)"
    centred = survey.assign(year=survey.year - 2010, stamp=survey.stamp - 1.7e9)
    raw, tame = (berkson.fit(formula, table, **options) for table in (survey, centred))
    unchanged = ["stamp", "I(year ** 3)"]
    np.testing.assert_allclose(
        raw.coefficients(survey).loc[unchanged],
        tame.coefficients(centred).loc[unchanged],
        rtol=1e-6,
    )
    np.testing.assert_allclose(
        raw.predict(survey, interval=0.95), tame.predict(centred, interval=0.95), rtol=1e-6
    )
