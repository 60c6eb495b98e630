"""Which columns a request takes, and what it says of those that it cannot use as they are."""

import numpy as np
import pandas as pd
import pytest

import berkson
from berkson.errors import InputError


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    columns = {"age": random.integers(10, 80, 200), "sex": random.choice(["f", "m"], 200)}
    return pd.DataFrame(columns | {"w": random.uniform(1, 2, 200), "y": random.random(200) < 0.4})


def test_only_a_predictor_is_to_be_imputed(table):
    with pytest.raises(InputError, match=r"missing site .* Correct the column"):
        berkson.fit("y ~ age", table.assign(site=np.nan), cluster="site")
    with pytest.raises(InputError, match="or impute it"):
        berkson.fit("y ~ age + site", table.assign(site=np.nan))


def test_a_dot_leaves_out_what_the_domain_holds_constant(table):
    survey = berkson.Survey("w", domain="age >= 20 and sex == 'f'")
    assert berkson.fit("y ~ .", table, survey=survey).names == ["Intercept", "age"]


def test_ranked_classes_that_are_equal_as_numbers_are_named(table):
    table = table.assign(y=["3.1", "3.10", "3.2", "3.3"] * 50)
    assert "3.1 and 3.10 are one" in " ".join(berkson.fit("y ~ age", table, ordered=True).notices)
    listed = berkson.fit("y ~ age", table, ordered=["3.1", "3.2", "3.3", "3.10"])
    assert len(listed.classes) == 4
