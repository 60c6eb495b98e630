"""Firth fits to many rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import berkson
from berkson.engine.dataset import make_dataset
from berkson.engine.families import family_for
from berkson.inference.maximum import find_maximum


@pytest.mark.parametrize("weighted", [False, True])
def test_the_modified_score_is_zero_with_rare_levels(weighted):
    random, n_rows = np.random.default_rng(0), 25_000
    level = np.r_[np.repeat([1, 2, 3, 4], [1, 3, 8, 30]), np.zeros(n_rows - 42, int)]
    X = np.column_stack([random.normal(5, 1, n_rows), np.eye(5)[level, 1:]])
    y = (random.logistic(size=n_rows) < 3 * (X[:, 0] - 5)).astype(float)
    weights = random.integers(1, 4, n_rows).astype(float) if weighted else np.ones(n_rows)
    offset = random.normal(size=n_rows) * weighted
    data = make_dataset(X, y, family_for(2), *((weights, offset) if weighted else ()))
    maximum = find_maximum(data, "auto")

    design = np.column_stack([np.ones(n_rows), X])
    chance = expit(design @ maximum.estimates[0] + offset)
    variance = weights * chance * (1 - chance)
    covariance = np.linalg.inv(design.T * variance @ design)
    leverage = variance * np.sum(design @ covariance * design, axis=1)
    score = design.T @ (weights * (y - chance) + leverage * (0.5 - chance))
    assert maximum.method == "firth"
    assert score @ covariance @ score < 1e-15
    assert maximum.iterations <= 45


def test_profiles_of_many_rows_are_those_of_their_counts():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=70), "f": random.choice(list("abc"), 70)})
    table = table.assign(y=random.logistic(size=70) < table["x"], n=300)
    rows = table.loc[table.index.repeat(table["n"])]
    expected = berkson.fit("y ~ x + f", table, counts="n", method="firth").conf_int()
    found = berkson.fit("y ~ x + f", rows, method="firth").conf_int(rows)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
