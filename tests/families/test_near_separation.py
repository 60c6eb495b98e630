"""Limits that the data leave open, and maxima that rounding hides."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import berkson

pytestmark = pytest.mark.filterwarnings("ignore::berkson.SeparationWarning")


def flagged(n_classes):
    """The flag `up` goes only with the last class, and `down` only with the first."""
    random, row = np.random.default_rng(0), np.arange(120)
    data = pd.DataFrame({"time": 1.7e9 + 1e5 * random.normal(size=120), "y": row % n_classes})
    data["up"] = 1 * ((data.y == n_classes - 1) & (row < 12))
    data["down"] = 1 * ((data.y == 0) & (row < 20))
    return data


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(2, {}), (2, {"link": "probit"}), (3, {}), (4, {"ordered": True, "link": "cloglog"})],
)
def test_opposite_infinities_leave_a_row_without_a_risk(n_classes, options, tmp_path):
    data = flagged(n_classes)
    fitted = berkson.fit("y ~ time + up + down", data, method="ml", **options)
    fitted.save(tmp_path / "model.json")
    new = pd.DataFrame({"time": 1.7e9, "up": [0, 1, 0, 1], "down": [0, 0, 1, 1]})
    for model in fitted, berkson.load(tmp_path / "model.json"):
        assert model.predict(data).notna().to_numpy().all()
        found = model.predict(new, reasons=True)
        last = found.iloc[:, -2]
        assert 0 < last[0] < 1 and last[1] == 1 and last[2] == 0 and np.isnan(last[3])
        assert "both ways" in found.reason[3]


@pytest.mark.parametrize("seed", range(8))
def test_a_row_has_no_risk_only_if_linear_programmes_move_it_both_ways(seed):
    random = np.random.default_rng(seed)
    X = 1.0 * (random.random((60, 6)) < 0.06) + np.eye(60, 6) * 0.5
    y = random.integers(2, size=60)
    names, new = list("abcdef"), random.integers(2, size=(12, 6))
    model = berkson.fit("y ~ .", pd.DataFrame(X, columns=names).assign(y=y), method="ml")
    walls = (1 - 2 * y)[:, None] * np.column_stack([np.ones(60), X])

    def can_raise(row):
        return linprog(-row, walls, np.zeros(60), bounds=(-1, 1)).fun < -1e-7

    open_ = [can_raise(row) and can_raise(-row) for row in np.column_stack([np.ones(12), new])]
    assert model.predict(pd.DataFrame(new, columns=names)).isna().tolist() == open_


def on_a_plateau(cuts):
    """Both rows with the flag are certain, one each way, for any moderate coefficient of it."""
    random = np.random.default_rng(1)
    data = pd.DataFrame({"x": np.r_[-3.0, 3.0, random.normal(size=200)]})
    data["y"] = np.digitize(8 * data.x + random.normal(size=202), cuts)
    return data.assign(rare=1 * (np.arange(202) < 2))


@pytest.mark.parametrize("cuts", [[0], [-1, 2]])
def test_a_plateau_costs_only_the_coefficient_that_lies_along_it(cuts):
    data, options = on_a_plateau(cuts), {"link": "probit", "ordered": len(cuts) > 1}
    model = berkson.fit("y ~ x + rare", data, **options)
    rest = berkson.fit("y ~ x", data[2:], **options)
    assert model.method == "ml" and model.se["rare"] > 1e5
    assert model.coef["x"] == pytest.approx(rest.coef["x"], rel=1e-6)
    assert model.se["x"] == pytest.approx(rest.se["x"], rel=1e-5)
    lower, upper = model.conf_int(data=data).loc["rare"]
    assert lower < -10 and upper > 10 and model.term_tests(data).p["rare"] > 0.99


def test_a_far_value_does_not_hide_the_maximum():
    random = np.random.default_rng(1)
    data = pd.DataFrame({"x": 1e-4 * random.normal(size=100)})
    data["y"] = np.digitize(2e4 * data.x + random.logistic(size=100), [-1, 1])
    data["z"] = random.normal(size=100)
    others = berkson.fit("y ~ x + z", data.drop(data.y.idxmax()))
    data.loc[data.y.idxmax(), "x"] = 99999999  # which makes that row certain
    np.testing.assert_allclose(berkson.fit("y ~ x + z", data).coef, others.coef, rtol=1e-6)


def test_a_probit_summary_leaves_blank_what_it_says_it_does():
    data = flagged(2).assign(x=np.arange(120) % 7, twice=lambda rows: 2 * rows.x)
    text = str(berkson.fit("y ~ x + twice", data, link="probit").summary())
    assert "There are blanks for 'x'" in text
    assert " to " not in next(line for line in text.splitlines() if line.startswith("x "))


def test_a_plateau_earns_a_warning():
    with pytest.warns(berkson.SeparationWarning, match="within rounding"):
        berkson.fit("y ~ x + rare", on_a_plateau([0]), link="probit")


def test_an_ordinal_model_aliases_no_level_for_want_of_an_intercept():
    data = flagged(4).assign(site=np.arange(120) % 3)
    bare, usual = (berkson.fit(f"y ~ {one} + C(site)", data, ordered=True) for one in "01")
    assert not bare.aliased and bare.coef.equals(usual.coef)
