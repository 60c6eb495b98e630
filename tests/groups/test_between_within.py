"""A mixed model's intervals for columns that vary only between groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import berkson
from berkson.inference.grouped import between_within


@pytest.fixture
def visits():
    random = np.random.default_rng(1)
    g = random.permutation(np.repeat(np.arange(12), 30))
    trait, effect = random.normal(size=(2, 12))[:, g]
    x = random.normal(size=len(g))
    score = x + trait + effect + random.logistic(size=len(g))
    columns = {"y": score > 0, "grade": np.digitize(score, [-1, 1]), "x": x, "trait": trait}
    return pd.DataFrame(columns | {"g": g, "region": g // 2})


def test_balanced_groups_of_many_trials_give_least_squares_on_their_log_odds():
    trait, noise = np.random.default_rng(0).normal(size=(2, 8))
    events = np.round(1e6 / (1 + np.exp(-0.3 * trait - 0.5 * noise)))
    table = pd.DataFrame({"y": events, "n": 10**6, "trait": trait, "g": range(8)})
    model = berkson.fit("y ~ trait + (1 | g)", table, trials="n")
    exact = stats.linregress(trait, np.log(events / (1e6 - events)))
    limits = stats.t.interval(0.95, 6, exact.slope, exact.stderr)
    assert_allclose(model.conf_int().loc["trait"], limits, atol=1e-3)
    assert model.as_dict()["p"]["trait"] == pytest.approx(exact.pvalue, rel=1e-2)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x + trait + (1 | g)", [10, np.inf, 10]),
        ("y ~ 0 + x + trait + (1 | g)", [np.inf, 11]),
        ("y ~ trait + I(2 * trait) + (1 | g)", [10, 10, np.inf]),
        ("y ~ x * trait + (1 + x | g)", [10, 10, 10, 10]),
        ("y ~ x + trait + (1 | region/g)", [5, np.inf, 10]),
        ("grade ~ x + trait + (1 | g)", [np.inf, 10, 10, 10]),
    ],
)
def test_each_column_has_the_degrees_of_freedom_of_its_level(
    visits, formula, expected, monkeypatch
):
    monkeypatch.setattr(between_within, "_CELLS", 100)
    model = berkson.fit(formula, visits, ordered=formula.startswith("grade"))
    assert model.wald().df[model.reported[0]].tolist() == expected


def test_every_answer_uses_the_same_t(visits, tmp_path):
    berkson.fit("y ~ x + trait + (1 | g)", visits).save(tmp_path / "model.json")
    model, reach = berkson.load(tmp_path / "model.json"), stats.t.ppf(0.975, 10) * 1.2**0.5
    limits, p = model.conf_int(), model.as_dict()["p"]["trait"]
    assert_allclose((limits.upper - model.coef) / model.se, [reach, stats.norm.ppf(0.975), reach])
    assert_allclose(model.conf_int(visits).loc["trait"], limits.loc["trait"])
    assert model.conf_int(visits, method="profile").upper["trait"] < limits.upper["trait"]
    assert model.hypothesis("trait = 0").p == pytest.approx(p)
    assert model.term_tests().p["trait"] == pytest.approx(p)
    risk = model.predict({"x": [0], "trait": [0]}, interval=0.95, groups="typical")
    assert_allclose(risk[["lower", "upper"]].iloc[0], stats.logistic.cdf(limits.loc["Intercept"]))
    assert "between-within" in str(model.summary())


def test_columns_that_use_up_the_groups_have_no_interval(visits):
    model = berkson.fit("y ~ x + C(region) + (1 | region)", visits)
    assert model.conf_int().lower.dropna().index.tolist() == ["x"]
    assert "t on 0 df" in " ".join(str(model.summary()).split())
