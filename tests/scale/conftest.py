import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    """6,000 rows in an order that leaves early pieces with one class and without some levels."""
    random, n = np.random.default_rng(0), 6000
    frame = pd.DataFrame(
        {
            "age": random.normal(50, 12, n),
            "dose": random.lognormal(0, 1.5, n),
            "stamp": 1.7e9 + random.integers(0, 10**6, n),
            "visits": random.poisson(1.0, n),
            "smoker": random.random(n) < 0.3,
            "site": random.choice(["north", "south", "east"], n),
            "ward": random.integers(0, 80, n),
            "copies": random.integers(0, 4, n),
            "weight": random.uniform(0.2, 3, n),
            "exposure": random.normal(0, 0.3, n),
            "tries": random.integers(1, 6, n),
        }
    )
    frame.loc[n - 300 :, "site"] = "abroad"
    score = 0.04 * (frame.age - 50) + 0.3 * np.log(frame.dose) + 0.5 * (frame.site == "south")
    frame["ill"] = np.where(score + random.logistic(size=n) > 0.5, "yes", "no")
    frame["grade"] = pd.cut(score + random.logistic(size=n), [-99, -1, 1, 99], labels=list("abc"))
    frame["grade"] = frame["grade"].astype(str)
    frame["wins"] = random.binomial(frame.tries, 1 / (1 + np.exp(-score)))
    frame.loc[:1199, "ill"] = "no"
    frame.loc[random.random(n) < 0.03, "age"] = np.nan
    frame.loc[random.random(n) < 0.02, "site"] = None
    return frame


@pytest.fixture(scope="session", params=["csv", "parquet"])
def folder(request, table, tmp_path_factory):
    """The table in four files, one of which has no rows."""
    path = tmp_path_factory.mktemp(request.param)
    for number, rows in enumerate([slice(1200), slice(0), slice(1200, 4500), slice(4500, None)]):
        getattr(table[rows], f"to_{request.param}")(path / f"{number}.{request.param}", index=False)
    return path


@pytest.fixture(scope="session")
def assert_same():
    def check(found, expected):
        assert (found.names, found.method, found.rows) == (
            expected.names,
            expected.method,
            expected.rows,
        )
        assert found.outcome == expected.outcome
        assert found.design.predictors == expected.design.predictors
        assert found.recipe.fingerprint.matches(expected.recipe.fingerprint)
        assert (found.nobs, found.statistics.n_clusters) == (
            expected.nobs,
            expected.statistics.n_clusters,
        )
        np.testing.assert_allclose(found.coef, expected.coef, rtol=1e-6, atol=1e-7)
        np.testing.assert_allclose(found.se, expected.se, rtol=1e-6)
        for name in ("loglik", "null_loglik", "deviance"):
            assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-8)

    return check
