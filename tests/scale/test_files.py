"""A streamed fit is the in-memory fit."""

import numpy as np
import pandas as pd
import pytest

import berkson
from berkson import InputError, Penalty, SeparationWarning
from berkson.assess import streamed
from berkson.inference import separation
from berkson.inference.variance import protocol
from berkson.tables.reading import summary

LITTLE = "20kB"
PLAIN = "ill ~ age + log(dose) + site"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("ill ~ . - grade - wins", {}),
        ("ill ~ rcs(age, 4) + poly(log(dose), 2) + scale(stamp) + site * smoker", {}),
        ("ill ~ rcs(age, 4) + rcs(visits, 4) + site", {"missing": "impute", "counts": "copies"}),
        ("I(dose > 2) ~ C(visits > 1) + C(ward) + age:site - 1", {"cov": "HC1"}),
        ("smoker ~ age + C(site, Treatment('south')) + I(site == 'east'):dose", {"cov": "HC3"}),
        (PLAIN, {"weights": "weight", "cluster": "ward", "offset": "exposure"}),
        (PLAIN, {"method": "firth", "cov": "HC2", "counts": "copies"}),
        ("wins ~ age + site", {"trials": "tries", "cluster": "site"}),
        ("grade ~ age + site + stamp", {"baseline": "b", "cluster": "ward"}),
        ("grade ~ age + I(2 * age)", {"positive": "c"}),
        (PLAIN, {"penalty": Penalty(l1_ratio=0, strength=0.01), "weights": "weight"}),
        ("ill ~ age + dose + C(ward)", {"penalty": Penalty(strength=0.01)}),
        ("grade ~ age + dose + site", {"penalty": Penalty(l1_ratio=0.5, strength=0.003)}),
        ("ill ~ age + visits", {"penalty": Penalty(folds=3, grid=(0.1, 0.01, 0.001))}),
    ],
)
def test_same_model_as_in_memory(folder, assert_same, formula, options):
    found = berkson.fit(formula, folder, memory=LITTLE, **options)
    expected = berkson.fit(formula, folder, **options)
    assert_same(found, expected)
    assert found.notices == expected.notices
    if expected.penalty and expected.penalty.tuning:
        assert found.penalty.tuning.mean == pytest.approx(expected.penalty.tuning.mean)


def test_text_is_judged_from_all_the_rows(tmp_path, assert_same):
    random, n = np.random.default_rng(1), 4000
    frame = pd.DataFrame(
        {
            "id": np.arange(n),
            "note": [f"free text {i}" for i in range(n)],
            "grade": random.choice(["1", "2", "3"], n),
            "zip": random.choice(["007", "7", "012"], n),
            "race": random.choice(["black", "white"], n),
            "price": [f"{x:.3f}".replace(".", ",") for x in random.uniform(1, 9, n)],
            "score": random.integers(0, 50, n).astype(str),
            "y": random.integers(0, 2, n),
        }
    )
    frame.loc[3500:, "grade"] = "high"  # numbers in every piece but the last
    frame.loc[:5, "race"] = "Black"  # a slip overall, though common in the first rows
    frame.loc[3990, "price"] = "2,5"  # the only cell that settles the decimal mark
    frame.loc[::97, "score"] = "NA"
    frame.to_csv(tmp_path / "d.csv", sep=";", index=False)
    formula = "y ~ . - zip + C(zip)"
    found = berkson.fit(formula, tmp_path / "d.csv", memory=LITTLE)
    expected = berkson.fit(formula, tmp_path / "d.csv")
    assert_same(found, expected)
    assert found.notices == expected.notices
    assert found.design.variables["grade"].levels == ("1", "2", "3", "high")
    assert set(found.design.variables) == {"grade", "zip", "race", "price", "score"}


def test_codes_keep_every_level_when_only_one_piece_shows_them_to_be_codes(tmp_path, assert_same):
    random, n = np.random.default_rng(2), 3000
    codes = random.choice(["10001", "94110"], n)
    codes[500:520], codes[-20:] = "60601", "02134"
    pd.DataFrame({"zip": codes, "y": random.integers(0, 2, n)}).to_csv(tmp_path / "d.csv")
    found = berkson.fit("y ~ zip", tmp_path / "d.csv", memory=LITTLE)
    assert_same(found, berkson.fit("y ~ zip", tmp_path / "d.csv"))
    assert found.design.variables["zip"].levels == ("02134", "10001", "60601", "94110")


@pytest.mark.parametrize("spell", [str, lambda ward: 2**60 + ward])
def test_many_clusters(table, tmp_path, assert_same, monkeypatch, spell):
    """More than can be listed, or summed in one pass, and with names that no float can hold."""
    monkeypatch.setattr(summary, "MOST_TEXTS", 30)
    monkeypatch.setattr(protocol, "_FEWEST_SUMS", 100)
    table.assign(ward=table.ward.map(spell)).to_parquet(tmp_path / "d.parquet")
    found = berkson.fit(PLAIN, tmp_path / "d.parquet", cluster="ward", memory=LITTLE)
    assert_same(found, berkson.fit(PLAIN, table, cluster="ward"))


@pytest.mark.parametrize("method", ["auto", "ml"])
def test_separation_is_caught(table, tmp_path, assert_same, method):
    frame = table.assign(leak=(table.ill == "yes") & (table.ward == 3))
    frame.to_parquet(tmp_path / "d.parquet")
    with pytest.warns(SeparationWarning, match="leak"):
        found = berkson.fit(
            "ill ~ age + leak", tmp_path / "d.parquet", method=method, memory=LITTLE
        )
        expected = berkson.fit("ill ~ age + leak", frame, method=method)
    assert_same(found, expected)
    assert found.separation.n_rows == expected.separation.n_rows


def test_separation_of_too_many_rows_is_still_named(table, tmp_path, monkeypatch):
    monkeypatch.setattr(separation, "_FEWEST_COMPONENTS", 100)
    table.assign(leak=table.ill == "yes").to_parquet(tmp_path / "d.parquet")
    with pytest.raises(InputError, match="The data are separated"):
        berkson.fit("ill ~ age + leak", tmp_path / "d.parquet", memory=LITTLE)


@pytest.mark.parametrize(
    ("column", "value", "formula", "options"),
    [
        ("dose", "12 kg", "ill ~ dose", {}),
        ("dose", "inf", "ill ~ dose", {}),
        ("dose", "0", "ill ~ log(dose)", {}),
        ("copies", "-1", "ill ~ dose", {"counts": "copies"}),
        ("dose", "", "ill ~ dose", {"missing": "error"}),
        ("wins", "99", "wins ~ dose", {"trials": "tries"}),
    ],
)
def test_a_bad_cell_is_named(table, tmp_path, column, value, formula, options):
    frame = table.astype({column: str})
    frame.loc[5000, column] = value
    frame.to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(InputError, match=rf"{column}.* row 5002\b"):
        berkson.fit(formula, tmp_path / "d.csv", memory=LITTLE, **options)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("dose ~ age", "measurements"),
        ("I(dose > 0) ~ age", "one class: it is 'True' in all 5,8"),
        ("ill ~ agee", "Did you mean 'age'"),
        ("ill ~ rcs(smoker, 3)", "needs 3 distinct values"),
    ],
)
def test_errors_about_the_whole_table(folder, formula, message):
    with pytest.raises(InputError, match=message):
        berkson.fit(formula, folder, memory=LITTLE)


@pytest.mark.parametrize(
    ("formula", "options", "by"),
    [
        (PLAIN, {}, ["site", "visits", "weight"]),
        (PLAIN, {"weights": "weight", "cluster": "ward"}, None),
        ("grade ~ age + site", {"counts": "copies"}, None),
        ("wins ~ age", {"trials": "tries"}, "smoker"),
    ],
)
def test_evaluate_streams(folder, table, formula, options, by):
    model = berkson.fit(formula, table[:5000], **options)  # which has not met the site "abroad"
    found = berkson.evaluate(model, folder, by=by, memory=LITTLE)
    assert str(found) == str(berkson.evaluate(model, folder, by=by))


def test_evaluate_pools_scores_that_it_has_no_room_for(folder, monkeypatch):
    monkeypatch.setattr(streamed, "_FEWEST_SCORES", 1000)
    model = berkson.fit(PLAIN, folder)
    found, expected = (berkson.evaluate(model, folder, memory=size) for size in (LITTLE, None))
    assert found.is_training_data and "pooled" in str(found)
    np.testing.assert_allclose(found.table, expected.table, atol=1e-5)
    with pytest.raises(InputError, match="with subgroups cannot stream"):
        berkson.evaluate(model, folder, by="site", memory=LITTLE)


def test_a_vast_code_is_named_in_a_streamed_multinomial_fit(table, tmp_path):
    table.assign(dose=table.dose.mask(table.index == 3000, 1e20)).to_csv(tmp_path / "d.csv")
    with pytest.raises(berkson.InputError, match=r"'dose' holds 1e\+20 in some row"):
        berkson.fit("grade ~ site + dose", tmp_path / "d.csv", penalty="ridge", memory=LITTLE)
