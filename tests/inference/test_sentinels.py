"""A row that is far out, as when 9999999999 stands for an unknown age."""

import numpy as np
import pandas as pd
import pytest
from optimality import simulate

import berkson


def patients(n_rows):
    random = np.random.default_rng(0)
    age, dose = random.normal(50, 10, n_rows).round(), random.normal(size=n_rows)
    died = random.logistic(size=n_rows) < 0.05 * (age - 50) + dose
    return pd.DataFrame({"age": age, "dose": dose, "died": died.astype(int)})


def with_sentinels(table, value, count=1):
    return pd.concat([table[:count].assign(age=value, died=int(value > 0)), table])


@pytest.mark.parametrize("n_rows", [60, 300, 30_000])
@pytest.mark.parametrize(("value", "count"), [(9999999999, 1), (-1e10, 5), (1e12, 1), (1e14, 3)])
def test_rows_that_the_trend_predicts_change_nothing(n_rows, value, count):
    table = patients(n_rows)
    expected = berkson.fit("died ~ age + dose", table)
    model = berkson.fit("died ~ age + dose", with_sentinels(table, value, count))
    assert (model.method, model.separation) == ("ml", None)
    np.testing.assert_allclose(model.coef, expected.coef, rtol=1e-6)
    np.testing.assert_allclose(model.se, expected.se, rtol=1e-6)


@pytest.mark.parametrize("value", [1e10, 1e12])
def test_a_row_against_the_trend_flattens_it(value):
    table = patients(300)
    model = berkson.fit(
        "died ~ dose + age", pd.concat([table[:1].assign(age=value, died=0), table])
    )
    assert model.separation is None
    expected = berkson.fit("died ~ dose", table)
    np.testing.assert_allclose(model.coef, [*expected.coef, 0], atol=1e-6)


@pytest.mark.filterwarnings("ignore::berkson.SeparationWarning")
@pytest.mark.parametrize("value", [1e10, 1e12])
def test_true_separation_is_found_beside_them(value):
    table = patients(300)
    table["rare"] = table.index.isin(table.index[table["died"] == 1][3:6]).astype(int)
    expected = berkson.fit("died ~ .", table, method="ml")
    model = berkson.fit("died ~ .", with_sentinels(table, value), method="ml")
    assert model.separation.n_rows == 3
    np.testing.assert_allclose(model.coef, expected.coef, rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [1e10, 1e12, 1e14])
def test_the_unpenalised_estimator_goes_past_them(value):
    table = patients(300)
    expected, fitted = (
        berkson.LogisticRegression(C=np.inf).fit(rows[["age", "dose"]], rows["died"])
        for rows in (table, with_sentinels(table, value))
    )
    np.testing.assert_allclose(fitted.coef_, expected.coef_, rtol=1e-6)


def test_rows_that_vast_offsets_make_certain_change_no_test():
    table = patients(300).assign(known=0.0)
    certain = table[:90].assign(known=lambda rows: 1e4 * rows["age"] * (2 * rows["died"] - 1))
    padded = pd.concat([table, certain])
    expected, model = (berkson.fit("died ~ age + dose", t, offset="known") for t in (table, padded))
    assert model.null_loglik == pytest.approx(expected.null_loglik)
    pd.testing.assert_frame_equal(model.term_tests(padded), expected.term_tests(table), rtol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_dropped_term_cannot_go_on_explaining_them(seed):
    table = with_sentinels(patients(300).sample(200, random_state=seed), 1e10)
    full, reduced = (
        berkson.fit(formula, table) for formula in ("died ~ age + dose", "died ~ dose")
    )
    statistic = full.term_tests(table).at["age", "statistic"]
    assert statistic == pytest.approx(2 * (full.loglik - reduced.loglik), rel=1e-8)


@pytest.mark.parametrize(("n_classes", "penalty"), [(2, None), (3, None), (3, "ridge")])
def test_a_code_too_vast_to_fit_is_named(n_classes, penalty, tmp_path):
    X, y = simulate(300, 2, n_classes)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(y=y, g=np.resize(["u", "v", "w"], 300))
    table.loc[0, "a"], table.loc[5, "b"] = np.nan, 1e20
    table.to_csv(tmp_path / "visits.csv", index=False)
    with pytest.raises(berkson.InputError, match=r"'b' holds 1e\+20 in row 7, too far"):
        berkson.fit("y ~ g + a + b", tmp_path / "visits.csv", penalty=penalty)
