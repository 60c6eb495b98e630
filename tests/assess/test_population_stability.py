"""Gini, KS and the population stability index, against their definitions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from model_files import KINDS, OLD, data_of, fitted
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

import berkson
from berkson import InputError


def people(seed, n=2000, shift=0.0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(shift, 1, n), "g": random.choice(list("abc"), n)})
    data["flag"], data["n"] = 1 * (random.random(n) > 0.03 + shift), random.integers(1, 4, n)
    return data.assign(y=1 * (random.logistic(size=n) < data.x + (data.g == "a")))


def indexes(model, data, **options):
    result = berkson.population_stability(model, data, **options)
    return result.tables["population_stability"].to_frame()


def psi(before, now):
    shares = pd.concat([pd.Series(x).value_counts(normalize=True) for x in (before, now)], axis=1)
    expected, actual = shares.fillna(0).clip(lower=1e-4).to_numpy().T
    return (actual - expected) @ np.log(actual / expected)


def in_deciles(before, now):
    edges = np.quantile(before.dropna(), np.arange(1, 10) / 10, method="averaged_inverted_cdf")
    return (np.where(x.isna(), -1, edges.searchsorted(x)) for x in (before, now))


def test_indexes_match_the_definition_with_gaps_and_unseen_levels(tmp_path):
    old, new = people(0), people(1, shift=0.6)
    old.loc[:199, "x"], new.loc[:499, "x"], new.loc[400:699, "g"] = np.nan, np.nan, "d"
    berkson.fit("y ~ x + g + flag", old).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    expected = [psi(*in_deciles(model.predict(old), model.predict(new)))]
    expected += [psi(*in_deciles(old.x, new.x)), psi(old.g, new.g), psi(old.flag, new.flag)]
    np.testing.assert_allclose(indexes(model, new.drop(columns="y")).psi, expected, rtol=1e-9)
    result = berkson.evaluate(model, new)
    found = result.to_dict()["tables"]["population_stability"]
    np.testing.assert_allclose([row["psi"] for row in found], expected, rtol=1e-9)
    assert found[2]["bin"] == "(unseen levels)" and "shifted far" in result.notices[-1]


def test_gini_and_ks():
    new = people(1).round(1)
    model = berkson.fit("y ~ x + g", people(0), counts="n")
    table, copies = berkson.evaluate(model, new).table, new.loc[new.index.repeat(new.n)]
    risks = model.predict(copies)
    assert table.estimate["gini"] == pytest.approx(2 * roc_auc_score(copies.y, risks) - 1)
    assert table.lower["gini"] == pytest.approx(2 * table.lower["auc"] - 1)
    assert table.estimate["ks"] == pytest.approx(
        ks_2samp(*(r for _, r in risks.groupby(copies.y)))[0]
    )


@pytest.mark.parametrize("role", ["counts", "weights"])
def test_weights_count_as_copies(role):
    old, new = people(0), people(1, shift=0.3)
    old["n"] += 3 * (old.x > 0)
    before, now = (data.loc[data.index.repeat(data.n)] for data in (old, new))
    weighted = indexes(berkson.fit("y ~ x + g", old, **{role: "n"}), new)
    np.testing.assert_allclose(weighted.psi, indexes(berkson.fit("y ~ x + g", before), now).psi)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "sparse"])
def test_the_training_table_has_not_moved(kind):
    np.testing.assert_allclose(indexes(fitted(kind), data_of(kind)).psi, 0, atol=1e-12)


def test_a_model_with_no_population_takes_a_reference():
    model, data = berkson.load(OLD / "plain.json"), data_of("plain")
    assert "Pass those rows as reference" in str(berkson.evaluate(model, data))
    with pytest.raises(InputError, match="reference"):
        indexes(model, data)
    expected = indexes(fitted("plain"), data[:90]).psi
    np.testing.assert_allclose(indexes(model, data[:90], reference=data).psi, expected)
    np.testing.assert_allclose(indexes(model.recalibrate(data), data[:90]).psi, expected)


def test_few_rows_show_no_shift():
    model = berkson.fit("y ~ x + g", people(0))
    verdicts = pd.concat([indexes(model, people(seed, 25))["shift"] for seed in range(1, 30)])
    assert set(verdicts) == {"small", "unclear"}


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ g + flag"])
def test_a_large_table_is_sampled_alike_in_any_order(formula):
    data = people(0, 120_000)
    first, second = (berkson.fit(formula, d) for d in (data, data.sort_values(["g", "x"])))
    assert first.population.get().predictors == second.population.get().predictors
    assert indexes(first, data).psi.max() < 0.001
    assert len(pickle.dumps(berkson.fit(formula, data))) < 20_000


def test_later_changes_to_the_table_do_not_reach_the_model():
    data = people(0)
    model = berkson.fit("y ~ x", data)
    data.loc[:, "x"] += 1
    assert indexes(model, people(0)).psi.max() < 1e-12


def test_streamed_files_agree(tmp_path):
    old, new = people(0, 120_000).sort_values("x"), people(1, 120_000, shift=0.3)
    old.to_parquet(tmp_path / "old.parquet", row_group_size=10_000)
    new.to_parquet(tmp_path / "new.parquet", row_group_size=10_000)
    model = berkson.fit("y ~ x + g", tmp_path / "old.parquet", counts="n", memory="4MB")
    assert indexes(model, old).psi.max() < 0.001
    streamed = berkson.evaluate(model, tmp_path / "new.parquet", memory="4MB")
    found = streamed.tables["population_stability"].to_frame().psi
    np.testing.assert_allclose(found, indexes(model, new).psi, rtol=1e-9)


def test_new_identifiers_from_a_stable_population_are_no_shift():
    random = np.random.default_rng(0)
    past, new = (
        {"user": random.integers(6000, size=6000), "y": random.integers(2, size=6000)} for _ in "ab"
    )
    model = berkson.fit("y ~ C(user)", past, penalty=berkson.Penalty(0, 0.01))
    table = berkson.population_stability(model, new).tables["population_stability"].to_frame()
    assert table.loc["user", "shift"] == "small"
