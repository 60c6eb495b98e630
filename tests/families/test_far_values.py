"""A far value in a row that it makes certain changes nothing, whatever the column's unit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import berkson


@pytest.mark.parametrize("code", [9999, 99999])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_code_among_small_values_is_not_taken_for_separation(link, ordered, code):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": 1e-5 * random.normal(8, 1, 150)})
    latent = 2e5 * data.x - 16 + random.logistic(size=150)
    data["y"] = np.digitize(latent, [-1, 1] if ordered else [0])
    row = data.y.idxmax()
    data.loc[row, "x"] = code
    model, clean = (
        berkson.fit("y ~ x", rows, link=link, ordered=ordered) for rows in (data, data.drop(row))
    )
    assert model.separation is None
    assert_allclose(model.coef, clean.coef, rtol=1e-5)
