"""fit(..., penalty=...): folds, the stated strength, and its pictures."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from r_cases import read_data

import berkson
from berkson import InputError, Penalty, progress
from berkson.engine.dataset import make_dataset
from berkson.engine.folds import deal_folds
from berkson.plot import coefficient_path, cross_validation, style

BIRTHS = read_data("birthwt")
FORMULA = "low ~ age + lwt + race + smoke + ptl + ht + ui + ftv"


def assert_same_model(first, second):
    np.testing.assert_allclose(first.penalty.tuning.mean, second.penalty.tuning.mean, rtol=1e-7)
    np.testing.assert_allclose(first.coef, second.coef, atol=1e-7)


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_the_strength_is_chosen_stated_and_saved(name, tmp_path):
    model = berkson.fit(FORMULA, BIRTHS, penalty=name)
    record = model.penalty
    assert model.method == name
    assert record.strength == record.tuning.strengths[np.argmin(record.tuning.mean)]
    assert f"strength {record.strength:.4g}" in " ".join(str(model.summary()).split())
    fixed = berkson.fit(FORMULA, BIRTHS, penalty=Penalty(name == "lasso", record.strength))
    np.testing.assert_allclose(model.coef, fixed.coef, atol=1e-9)
    model.save(tmp_path / "model.json")
    assert berkson.load(tmp_path / "model.json").penalty == record


@pytest.mark.parametrize("name", ["ridge", "lasso"])
def test_row_order_and_units_change_nothing(name):
    model = berkson.fit(FORMULA, BIRTHS, penalty=name)
    assert_same_model(model, berkson.fit(FORMULA, BIRTHS.sort_values("lwt"), penalty=name))
    grams = berkson.fit(FORMULA, BIRTHS.assign(lwt=BIRTHS["lwt"] * 453.6 + 1e9), penalty=name)
    assert grams.coef["lwt"] * 453.6 == pytest.approx(model.coef["lwt"], rel=1e-6)


def test_the_seed_fixes_the_folds():
    first, second = (berkson.fit(FORMULA, BIRTHS, penalty=Penalty(seed=s)) for s in (1, 2))
    assert first.penalty.tuning.mean != second.penalty.tuning.mean
    assert first.penalty == berkson.fit(FORMULA, BIRTHS, penalty=Penalty(seed=1)).penalty


def test_counts_are_repeated_rows():
    table, formula = read_data("housing"), "Sat ~ Infl + Type + Cont"
    repeated = table.loc[table.index.repeat(table["Freq"])]
    penalty = Penalty(0.5, folds=4)
    assert_same_model(
        berkson.fit(formula, table, penalty=penalty, counts="Freq"),
        berkson.fit(formula, repeated, penalty=penalty),
    )


def test_trials_are_repeated_rows():
    table = read_data("esoph")
    repeated = pd.concat(
        table.loc[table.index.repeat(table[column])].assign(ncases=outcome)
        for outcome, column in enumerate(["ncontrols", "ncases"])
    )
    formula = "ncases ~ agegp + alcgp + tobgp"
    assert_same_model(
        berkson.fit(formula, table, penalty="ridge", trials="ntotal"),
        berkson.fit(formula, repeated, penalty="ridge"),
    )


@pytest.mark.parametrize("scale", [1, 10**9])
def test_folds_share_out_each_class_evenly(scale):
    random = np.random.default_rng(0)
    y, counts = np.arange(50) < 5, scale * random.integers(1, 9, 50).astype(float)
    data = make_dataset(random.normal(size=(50, 2)), y.astype(int), weights=counts)
    held_out = np.array(
        [counts - fold.training_weights(data) for fold in deal_folds(data, 7, 0, counted=True)]
    )
    np.testing.assert_allclose(held_out.sum(axis=0), counts)
    for rows in (y, ~y):
        assert np.ptp(held_out[:, rows].sum(axis=1)) <= 1 + 1e-3 * scale


def test_a_cluster_stays_in_one_fold():
    random = np.random.default_rng(0)
    person = np.tile(np.arange(40), 5)
    table = pd.DataFrame(random.normal(size=(40, 30))[person]).add_prefix("x")
    formula = "y ~ " + " + ".join(table)
    table = table.assign(y=random.integers(0, 2, 40)[person], person=person)
    leaky, honest = (
        berkson.fit(formula, table, penalty=Penalty(0, grid=[10, 0.1, 0.001]), cluster=cluster)
        for cluster in (None, "person")
    )
    assert min(leaky.penalty.tuning.mean) < 0.2 < 0.6 < min(honest.penalty.tuning.mean)
    assert any("edge of its grid" in notice for notice in leaky.notices)


def test_a_class_of_one_row_is_named():
    table = pd.DataFrame({"x": np.sin(np.arange(61)), "y": np.repeat(["a", "b", "c"], [30, 30, 1])})
    model = berkson.fit("y ~ x", table, penalty="ridge")
    assert any("Class 'c' has too few rows" in notice for notice in model.notices)
    assert np.isfinite(model.penalty.tuning.mean).all()
    with pytest.raises(InputError, match="too few rows"):
        berkson.fit("y ~ x", table.iloc[[0, 30]], positive="b", penalty="ridge")


def test_factors_and_bounds_by_name():
    penalty = Penalty(strength=1, factors={"race": 0, "smoke": 0}, upper={"smoke": 0.25})
    coef = berkson.fit(FORMULA, BIRTHS, penalty=penalty).coef
    assert set(coef.index[coef != 0]) == {"Intercept", "race[T.other]", "race[T.white]", "smoke"}
    assert coef["smoke"] == 0.25
    with pytest.raises(InputError, match=r"names 'smokes'.*such as 'smoke'"):
        berkson.fit(FORMULA, BIRTHS, penalty=Penalty(lower={"smokes": 0}))


@pytest.mark.parametrize(
    "arguments",
    [
        {"l1_ratio": 2},
        {"strength": -1},
        {"strength": np.nan},
        {"folds": 1},
        {"seed": -1},
        {"rule": "best"},
        {"factors": {"age": -1}},
        {"factors": [1, 2]},
        {"lower": {"age": np.inf}},
        {"grid": [0.1], "strength": 0.1},
    ],
)
def test_bad_penalties(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        Penalty(**arguments)


def test_a_long_search_shows_progress(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    berkson.fit(FORMULA, BIRTHS, penalty="ridge")
    assert "Cross-validating" in terminal.getvalue()


def test_the_pictures_show_the_fits():
    X = BIRTHS[["age", "lwt", "smoke"]].rename(columns={"smoke": "$_smoke^$"})
    path = berkson.logistic_path(X, BIRTHS["low"], n_lambdas=10)
    ax = coefficient_path(path, ax=style.offscreen_axes())
    style.save(ax, io.BytesIO())
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    np.testing.assert_allclose(lines["lwt"], path.coef[:, 1] * X["lwt"].std(ddof=0))

    model = berkson.fit(FORMULA, BIRTHS, penalty=Penalty(rule="1se"))
    ax = cross_validation(model, style.offscreen_axes())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.penalty.tuning.mean)
    (chosen,) = (line for line in ax.lines if "chosen" in line.get_label())
    assert chosen.get_xdata()[0] == model.penalty.strength

    fit = berkson.LogisticRegressionCV(Cs=[1e-4, 1, 1e4], scoring="roc_auc").fit(X, BIRTHS["low"])
    ax = cross_validation(fit, style.offscreen_axes())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.scores_.mean(axis=0)[0])
    with pytest.raises(InputError, match="not cross-validated"):
        cross_validation(berkson.fit(FORMULA, BIRTHS))
