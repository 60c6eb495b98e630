"""Bounds on a banded number that has gaps."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import berkson

FORMULA = "bad ~ cut(income,[10,20])"
GAP = "cut(income, [10, 20])[T.(missing)]"
RATES = {5: 0.4, 15: 0.2, 25: 0.1, np.nan: 0.7}
LOANS = pd.DataFrame(
    [(income, int(k < 100 * rate)) for income, rate in RATES.items() for k in range(100)],
    columns=["income", "bad"],
)


def bounded(upper, formula=FORMULA):
    penalty = berkson.Penalty(strength=0, upper=upper)
    return berkson.fit(formula, LOANS, missing="indicator", penalty=penalty)


@pytest.mark.parametrize("name", ["cut(income,[10,20])", "cut(income, [10, 20])"])
def test_a_term_is_named_as_in_the_formula_and_its_gaps_stay_free(name):
    model = bounded({name: 0})
    assert model.coef[GAP] == pytest.approx(logit(0.7) - logit(0.4))
    np.testing.assert_allclose(model.predict({"income": list(RATES)}), list(RATES.values()))


def test_the_bands_are_bound_however_the_term_is_spaced():
    model = bounded({"cut( income,[10,20] )": -3})
    assert model.coef.drop(["Intercept", GAP]).tolist() == [-3, -3]


def test_gaps_are_bound_by_their_own_name():
    model = bounded({GAP: 0})
    assert model.coef[GAP] == 0
    assert model.predict({"income": [np.nan]}).item() == pytest.approx(0.55)


def test_a_name_that_fits_two_columns_is_refused():
    data = LOANS.dropna().assign(**{"a bc": lambda d: d.income, "ab c": lambda d: d.index % 7})
    with pytest.raises(berkson.InputError, match="names 'abc', which is no column"):
        berkson.fit("bad ~ `a bc` + `ab c`", data, penalty=berkson.Penalty(0, 0, upper={"abc": 0}))
