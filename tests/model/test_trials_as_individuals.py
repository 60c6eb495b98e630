"""Successes out of trials teach the same design as a row for each trial."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import berkson


@pytest.mark.parametrize("terms", ["x * arm", "rcs(x, 3) + arm", "poly(x, 2) * arm"])
@pytest.mark.parametrize("counts", [None, "copies"])
def test_default_contrasts_are_those_of_the_expanded_rows(terms, counts):
    random = np.random.default_rng(3)
    x = np.arange(24.0)
    arm = np.where(x % 3, "many rows", "many trials")
    n = (2 + x**2 // 20).astype(int) * np.where(x % 3, 1, 5)
    grouped = pd.DataFrame({"x": x, "arm": arm, "n": n, "copies": 1 + (x < 9) * bool(counts)})
    grouped["y"] = random.binomial(n, 0.2 + x / 50)
    grouped.loc[4, "x"] = np.nan
    rows = grouped.loc[grouped.index.repeat(n * grouped.copies)]
    rows = rows.assign(y=(rows.groupby(level=0).cumcount() < rows.y * rows.copies).astype(int))

    found = berkson.fit(f"y ~ {terms}", grouped, trials="n", counts=counts, missing="impute")
    expected = berkson.fit(f"y ~ {terms}", rows, missing="impute")
    assert found.design.variables["arm"].typical == "many trials"
    quartiles = found.design.variables["x"].quantiles[1:4]
    assert_allclose(quartiles, rows.x.quantile([0.25, 0.5, 0.75]))
    for name in ("x", "arm"):
        columns = ["estimate", "se"]
        assert_allclose(found.contrast(name)[columns], expected.contrast(name)[columns], rtol=1e-6)
