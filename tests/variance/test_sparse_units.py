"""Sandwiches with a large factor, whose rows stay sparse, against those from dense rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import berkson
from berkson.inference.variance.scores import RowScores
from berkson.inference.variance.sparse_units import SparseUnits
from tests.variance.test_bias_reduced import Definition

FORMULA = "y ~ x + z + kind + other + region"


def visits(n_rows):
    random = np.random.default_rng(0)
    region, x = random.integers(70, size=n_rows), random.normal(size=n_rows)
    return pd.DataFrame(
        {
            "y": random.logistic(size=n_rows) < x,
            "x": x,
            "z": 2000 + 1e3 * random.standard_t(2, n_rows).round(1),
            "kind": random.choice(["a", "b", "c"], n_rows),
            "other": random.choice(["a", "b"], n_rows),
            "region": [f"r{k}" for k in region],
            "g": (n_rows / 5 * random.random(n_rows) ** 4).astype(int),  # from 1 row to hundreds
            "within": 2 * region + (region > 3) * random.integers(2, size=n_rows),
            "w": random.lognormal(size=n_rows),
            "n": random.integers(4, size=n_rows),
        }
    )


@pytest.mark.parametrize("n_rows", [3000, 12_000])
@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "g"},
        {"cluster": "within"},  # four regions have one cluster each
        {"cluster": "g", "weights": "w", "link": "probit"},
        {"cluster": "g", "counts": "n"},
        {"weights": "w"},
        {"cluster": "g", "cov": "cluster"},
        {"survey": berkson.Survey("w", strata="kind", psu="g", domain="x > -1.5")},
    ],
    ids=str,
)
def test_sparse_rows_give_what_dense_ones_do(n_rows, options, monkeypatch):
    table, seen, sparse = visits(n_rows), [], RowScores.sparse.func
    monkeypatch.setattr(RowScores, "sparse", property(lambda s: seen.append(sparse(s)) or seen[-1]))
    found = berkson.fit(FORMULA, table, **options)
    assert seen[0] is not None
    monkeypatch.setattr(RowScores, "sparse", None)
    expected = berkson.fit(FORMULA, table, **options)
    assert_allclose(found.se, expected.se, rtol=1e-7)
    assert_allclose(found.wald().df, expected.wald().df, rtol=1e-7)
    risks = (model.predict(table[:20], interval=True)["upper"] for model in (found, expected))
    assert_allclose(*risks, rtol=1e-7)


def test_they_follow_the_definition(monkeypatch):
    table, calls, rest = visits(2000), [], SparseUnits.rest
    monkeypatch.setattr(SparseUnits, "rest", lambda self: calls.append(1) or rest(self))
    model = berkson.fit("y ~ x + region", table, cluster="g")
    columns = pd.get_dummies(table[["x", "region"]], prefix="x", drop_first=True, dtype=float)
    columns = columns[["x", *(f"x_{name[9:-1]}" for name in model.coef.index[2:])]]
    truth = Definition(model, columns.assign(y=table.y, g=table.g))
    assert calls
    assert_allclose(model.se, truth.se, rtol=1e-8)
    exact = truth.df(np.eye(len(model.coef))[:4])
    ratios = np.asarray(model.wald().df)[:4] / exact
    assert ((ratios > 0.6) & (ratios < 1.02)).all()
