"""A matched set is one observation, whichever verb meets it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import berkson
from berkson.errors import InputError

FORMULA = "y ~ x + z + strata(set)"


def matched():
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 120))
    data = pd.DataFrame({"set": np.arange(120) // 3, "x": x, "z": z})
    liability = (data.x + random.gumbel(size=120)).groupby(data.set)
    return data.assign(y=(liability.rank() == 3).astype(int), n=1 + data.set % 3)


def test_counted_sets_have_the_intervals_of_repeated_ones():
    data = matched()
    repeated = data.loc[data.index.repeat(data.n)]
    repeated = repeated.assign(set=10 * repeated.set + repeated.groupby(level=0).cumcount())
    counted = berkson.fit(FORMULA, data, counts="n")
    expected = berkson.evaluate(berkson.fit(FORMULA, repeated), repeated).table
    assert_allclose(berkson.evaluate(counted, data).table, expected, atol=1e-8)
    validation = berkson.validate(counted, data, 3, folds=4, repeats=2, stability=2)
    assert validation.predictions.cases.n_clusters == repeated.set.nunique()


@pytest.mark.parametrize("role", ["counts", "weights", "cluster"])
def test_a_role_that_varies_within_a_set_is_refused_by_name(role):
    data = matched().assign(n=lambda own: 1 + own.set % 7)
    varying = data.assign(n=data.n + (data.index == 52))
    message = "in 'n' vary within the set '17' of 'set'"
    with pytest.raises(InputError, match=message):
        berkson.fit(FORMULA, varying, **{role: "n"})
    with pytest.raises(InputError, match=message):
        berkson.evaluate(berkson.fit(FORMULA, data, **{role: "n"}), varying)


def test_explain_leaves_blank_the_rows_that_predict_does():
    data = matched()
    # Gaps that fill whole sets leave their indicator aliased, which matters only in a mixed set.
    model = berkson.fit(FORMULA, data.assign(z=data.z.where(data.set > 4)), missing="indicator")
    new = data[:9].assign(z=data.z.mask(data.index.isin([0, 3, 4, 5]))).set_axis(list("abcdefghi"))
    blank = model.predict(new).isna()
    assert blank.tolist() == [True] * 3 + [False] * 6
    assert model.explain(new).x.isna().equals(blank)
    assert model.explain(new, top=1).reason_1[blank].isna().all()
    alone = new.drop(columns="set")
    assert_allclose(model.explain(alone).sum(axis=1), model.predict(alone, statistic="score"))
