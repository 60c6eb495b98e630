"""Statistics that the data do not determine are blank, and all others are untouched."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import berkson
from berkson.assess.effects import partial_risks
from berkson.model.effects import effects_of

CELLS = [("control", "none", 20), ("A", "low", 40), ("A", "high", 70), ("B", "low", 30)]
CELLS += [("B", "high", 50)]
GRID = pd.DataFrame(
    [(arm, dose) for arm in ("control", "A", "B") for dose in ("none", "low", "high")],
    columns=["arm", "dose"],
)


def trial():
    rows = [(arm, dose, int(i < events)) for arm, dose, events in CELLS for i in range(100)]
    return pd.DataFrame(rows, columns=["arm", "dose", "y"])


def noise(seed=0, n=600):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n, 3)), columns=["x", "z", "w"])
    return table.assign(
        y=(table.x + random.logistic(size=n) > 0).astype(int),
        three=random.choice(list("pqr"), n),
        job=random.choice(list("abcdef"), n),
        site=random.choice(list("klmn"), n),
    )


def fit(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=berkson.SeparationWarning):
        return berkson.fit(*arguments, **options)


@pytest.mark.parametrize("method", ["ml", "firth"])
@pytest.mark.parametrize(
    "terms", ["arm * dose", "C(arm, ref='control') * C(dose, ref='low')", "arm:dose - 1"]
)
def test_only_the_filled_cells_have_a_risk(terms, method, tmp_path):
    fit(f"y ~ {terms}", trial(), method=method).save(tmp_path / "model.json")
    found = berkson.load(tmp_path / "model.json").predict(GRID, interval=0.95, reasons=True)
    seen = {(arm, dose): events / 100 for arm, dose, events in CELLS}
    expected = np.array([seen.get(tuple(cell), np.nan) for cell in GRID.to_numpy()])
    np.testing.assert_allclose(found.probability, expected, atol=1e-9 if method == "ml" else 0.005)
    assert (found.lower.isna() == np.isnan(expected)).all()
    assert (found.reason.str.contains("not estimable") == np.isnan(expected)).all()


@pytest.mark.parametrize("method", ["ml", "firth"])
def test_empty_cells_with_several_classes_and_with_separation(method):
    table = trial().assign(y=lambda t: np.where(np.arange(500) % 3, t.y, 2))
    table.loc[table.arm == "control", "y"] = 0
    model = fit("y ~ arm * dose", table, method=method)
    assert model.separation is not None
    found = model.predict(GRID)
    assert found.notna().all(axis=1).sum() == 5 and found.isna().all(axis=1).sum() == 4


def test_an_empty_cell_spoils_only_what_touches_it():
    table = noise().query("not (three == 'r' and site == 'n')")
    first = fit("y ~ x + three * site", table)
    second = fit("y ~ x + C(three, ref='q') * site", table)
    effects = first.marginal_effects(table)
    assert effects.effect.isna().to_dict() == {
        name: name in ("three[T.r]", "site[T.n]") for name in effects.index
    }
    assert ((effects.reason != "") == effects.se.isna()).all()
    kept = ["x", "site[T.l]", "site[T.m]"]
    numbers = ["effect", "se"]
    np.testing.assert_allclose(
        effects.loc[kept, numbers], second.marginal_effects(table).loc[kept, numbers], rtol=1e-7
    )
    assert first.term_tests().df["three:site"] == 5


@pytest.mark.parametrize("outcome", ["y", "three"])
@pytest.mark.parametrize(
    ("origin", "unit"), [(0, 1), (0, 1e-12), (0, 1e12), (2000, 1), (1.7e9, 3e4), (1.7e18, 1e15)]
)
def test_rows_that_obey_the_relation_keep_their_risk(origin, unit, outcome):
    def columns(table):
        x = origin + unit * table.x
        return table.assign(x=x, rest=unit - x / 3 + 2 * unit * table.z, same=7.1 * unit, zero=0.0)

    table, new = columns(noise()), columns(noise(1).assign(x=lambda t: 30 * t.x))
    model = fit(f"{outcome} ~ x + z + rest + same + zero + w", table)
    plain = fit(f"{outcome} ~ x + z + w", table)
    assert model.aliased == {"rest": ("Intercept", "x", "z"), "same": ("Intercept",), "zero": ()}
    np.testing.assert_allclose(model.predict(new, 0.95), plain.predict(new, 0.95), atol=1e-7)
    for name in ("x", "rest", "same", "zero"):
        moved = table.assign(**{name: table[name] + 1e-4 * unit})
        assert model.predict(moved).isna().all(axis=None)
    for found in (model.marginal_effects(table).effect, model.odds_ratios().odds_ratio):
        assert [name[-1] for name in found.dropna().index] == ["w"] * len(found.filter(like="w"))
    assert model.iqr_odds_ratios().odds_ratio.notna().sum() == 1 + (outcome == "three")
    assert {e.move.variable for e in effects_of(model) if np.isfinite(e.change.value)} == {"w"}


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_a_variable_that_moves_both_aliased_columns_keeps_its_effects(origin):
    table = noise().assign(x=lambda t: origin + 1e4 * t.x)
    model, plain = fit("y ~ x + I(1 - x / 7) + z", table), fit("y ~ x + z", table)
    for question in (
        lambda m: m.marginal_effects(table)[["effect", "se"]],
        lambda m: m.iqr_odds_ratios(),
        lambda m: partial_risks(m, "x")[1:],
    ):
        np.testing.assert_allclose(question(model), question(plain), rtol=1e-7)


def test_a_short_duration_beside_its_timestamps():
    table = noise().assign(start=lambda t: (1.7e9 + 1e6 * t.z).round(), took=np.arange(600) % 60)
    table["end"] = table.start + table.took
    model = fit("y ~ start + took + end", table)
    assert model.predict(table).notna().all()
    assert model.predict(table.assign(took=table.took + 1)).isna().all()


@pytest.mark.parametrize("options", [{}, {"cov": "HC0"}, {"method": "firth"}])
def test_a_term_that_another_can_replace_has_no_test(options):
    table = noise().assign(region=lambda t: t.job < "d")
    model = fit("y ~ region + job + x", table, **options)
    for tests in (model.term_tests(), model.term_tests(table)):
        assert tests.df.tolist() == [0, 4, 1] and tests.p.isna().tolist() == [True, False, False]


def test_wald_tests_what_is_left_of_a_partly_replaceable_term():
    table = noise().assign(early=lambda t: t.job < "c")
    first, second = (fit(f"y ~ {terms}", table) for terms in ("job + early", "early + job"))
    tests = (model.term_tests()[["df", "statistic", "p"]].loc["job"] for model in (first, second))
    np.testing.assert_allclose(*tests)


@pytest.mark.parametrize("method", ["ml", "firth"])
@pytest.mark.parametrize("seed", range(5))
def test_four_clusters_support_three_degrees_of_freedom(seed, method, tmp_path):
    table = noise(seed)
    options = {"cluster": "site", "method": method}
    fit("y ~ job + three", table, **options).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    assert model.term_tests().p.isna().to_dict() == {"job": True, "three": False}
    assert model.compare(fit("y ~ three", table, **options)).p.isna().all()
    text = " ".join(str(model.summary(table)).split())
    assert "too few clusters" in text and "terms together gives" not in text
    assert fit("three ~ x + z", table, **options).term_tests().df.tolist() == [2, 2]
    with pytest.raises(berkson.InputError, match="singular"):
        model.vif()


def test_a_sandwich_with_nothing_in_it_gives_no_error(tmp_path):
    table = noise()
    fit("y ~ site", table, cluster="site").save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    assert model.coefficients().drop(columns="estimate").isna().all(axis=None)
    assert model.predict(table, 0.95).isna().sum().tolist() == [0, 600, 600]
    assert model.marginal_effects(table).p.isna().all() and model.term_tests().p.isna().all()


def test_a_singular_block_in_a_covariance_of_high_rank():
    table = noise().assign(clinic=np.arange(600) % 30)
    table["kind"] = table.clinic.map({0: "one", 1: "two"}).fillna("rest")
    model = fit("y ~ C(kind, ref='rest')", table, cluster="clinic", cov="cluster")
    assert model.se.notna().all() and model.term_tests().p.isna().all()


def test_degrees_of_freedom_reach_every_interval_and_test():
    table = noise()
    normal = fit("y ~ x + job", table, cov="HC0")
    model = replace(normal, covariance=replace(normal.covariance, df=7.0))
    for found, value in (
        (model.coefficients(), "estimate"),
        (model.marginal_effects(table), "effect"),
    ):
        np.testing.assert_allclose(found.p, 2 * stats.t.sf(found.z.abs(), 7))
        np.testing.assert_allclose(found.upper - found[value], stats.t.ppf(0.975, 7) * found.se)
    tests = model.term_tests()
    np.testing.assert_allclose(tests.p, stats.f.sf(tests.statistic / tests.df, tests.df, 7))
    assert (model.predict(table, 0.95).upper > normal.predict(table, 0.95).upper).all()


def test_evaluate_leaves_out_empty_cells_and_validate_keeps_rare_ones():
    table = trial()
    model = fit("y ~ arm * dose", table)
    wider = pd.concat([table, table.head(40).assign(dose="high")])
    found = berkson.evaluate(model, wider, by="dose")
    np.testing.assert_allclose(found.table, berkson.evaluate(model, table).table)
    assert any("40 of 540" in notice and "not estimable" in notice for notice in found.notices)
    rare = pd.concat([table, wider.iloc[[500, 539]]])
    checked = berkson.validate(fit("y ~ arm * dose", rare), rare, resamples=30)
    assert checked.failed == 0 and np.isfinite(checked.table.corrected["auc"])


def test_redundant_columns_spoil_only_their_own_partial_effects():
    table = noise().assign(total=lambda t: t.z + t.w)
    model, plain = fit("y ~ x + z + w + total", table), fit("y ~ x + z + w", table)
    np.testing.assert_allclose(partial_risks(model, "x")[1:], partial_risks(plain, "x")[1:])
    assert np.isnan(partial_risks(model, "z")[1:]).all()
