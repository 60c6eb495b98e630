"""Factors with many levels, crosses of the pairs that occur, and pooled rare levels."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, logit
from typer.testing import CliRunner

import berkson
from berkson.cli.app import app
from berkson.engine.matrix import crossed
from berkson.errors import InputError
from berkson.model.file import checksum
from berkson.model.format.records import ModelFile
from berkson.tables import limits
from berkson.tables.learning import crosses
from berkson.tables.reading import summary
from berkson.tables.reading.levels import POOLED
from berkson.tables.recipe.design import Design
from berkson.tables.recipe.products import Run
from berkson.tables.sample import training_sample

STRENGTH = 0.002
RIDGE = berkson.Penalty(0, strength=STRENGTH, standardize=False)


def clicks(n=1500, users=300, seed=0):
    random = np.random.default_rng(seed)
    user, ad, site, slot = ((k * random.random(n) ** 2).astype(int) for k in (users, 40, 25, 3))
    x = random.normal(size=n)
    risk = expit(np.sin(user) + np.cos(ad * site) / 2 + x / 2 - 1)
    columns = {"user": user, "ad": ad, "site": site, "slot": slot}
    names = {name: [f"{name[0]}{code}" for code in own] for name, own in columns.items()}
    return pd.DataFrame({"y": (random.random(n) < risk).astype(int), "x": x, **names})


@pytest.fixture
def wide(monkeypatch):
    """Small models take the routes of very wide ones."""
    monkeypatch.setattr(limits, "NAMED_COLUMNS", 50)
    monkeypatch.setattr(crossed, "_WIDE", 50)


def one_hot(data):
    """The columns of x + user + ad*site that are not empty, by name."""
    user, ad, site = (pd.get_dummies(data[name], dtype=float) for name in ("user", "ad", "site"))
    columns = {"x": data.x}
    for name, table in (("user", user), ("ad", ad), ("site", site)):
        columns |= {f"{name}[T.{level}]": table[level] for level in table.columns[1:]}
    for a, s in set(zip(data.ad, data.site, strict=True)):
        if a != ad.columns[0] and s != site.columns[0]:
            columns[f"ad[T.{a}]:site[T.{s}]"] = ad[a] * site[s]
    return pd.DataFrame(columns)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_wide_fit_is_optimal_for_the_one_hot_matrix(wide, l1_ratio):
    data = clicks().assign(w=lambda d: 1.0 + d.index % 3, o=lambda d: np.cos(d.index))
    penalty = berkson.Penalty(l1_ratio, strength=STRENGTH / 4, standardize=False)
    model = berkson.fit("y ~ x + user + ad*site", data, penalty=penalty, counts="w", offset="o")
    X = one_hot(data)
    assert set(model.coef.index) == {"Intercept", *X}
    slopes = model.coef[X.columns].to_numpy()
    risks = expit(model.coef["Intercept"] + X.to_numpy() @ slopes + data.o)
    assert model.predict(data).to_numpy() == pytest.approx(risks, abs=1e-12)
    pull = ((data.y - risks) * data.w).to_numpy() @ X.to_numpy() / data.w.sum() / penalty.strength
    held = l1_ratio * np.where(slopes != 0, np.sign(slopes), pull.clip(-1, 1))
    assert pull == pytest.approx(held + (1 - l1_ratio) * slopes, abs=1e-4)


def test_the_estimator_agrees_on_the_one_hot_matrix():
    data = clicks()
    model, X = berkson.fit("y ~ x + user + ad*site", data, penalty=RIDGE), one_hot(data)
    same = berkson.LogisticRegression(C=1 / (STRENGTH * len(data)), tol=1e-12)
    same.fit(sparse.csr_array(X.to_numpy()), data.y)
    assert model.coef[X.columns].to_numpy() == pytest.approx(same.coef_[0], abs=1e-5)


@pytest.mark.parametrize(
    "formula", ["y ~ ad:site", "y ~ ad*site*slot", "y ~ 0 + ad:site:poly(x, 2)", "slot ~ ad*site"]
)
def test_empty_cells_change_no_score_even_for_unseen_levels(formula, monkeypatch):
    data, new = clicks(400), clicks(300, seed=1)
    new.loc[::3, "ad"], new.loc[::5, "site"] = "new ad", "new site"
    listed = berkson.fit(formula, data, penalty=RIDGE)
    monkeypatch.setattr(crosses, "_FEW_CELLS", 10**9)
    grid = berkson.fit(formula, data, penalty=RIDGE)
    assert len(listed.coef) < len(grid.coef) / 2
    assert listed.coef.to_numpy() == pytest.approx(grid.coef[listed.coef.index], abs=1e-6)
    assert listed.predict(new).to_numpy() == pytest.approx(grid.predict(new).to_numpy(), abs=1e-6)


def test_unseen_levels_and_pairs_are_scored_with_a_note():
    data = clicks()
    model = berkson.fit("y ~ ad*site", data, penalty=RIDGE)
    ads, sites = data.ad.unique(), data.site.unique()
    every = pd.DataFrame(itertools.product(ads, sites), columns=["ad", "site"])
    scored, seen = model.predict(every, reasons=True), set(zip(data.ad, data.site, strict=True))
    is_new = [pair not in seen for pair in itertools.product(ads, sites)]
    assert scored.reason.str.contains("ad:site: unseen combination").tolist() == is_new
    row = model.predict({"ad": "new", "site": sites[3]}, reasons=True).iloc[0]
    assert row.reason == "ad: unseen level, scored as an average one"
    mean = logit(scored.probability[every.site == sites[3]]).mean()
    assert logit(row.probability) == pytest.approx(mean, abs=1e-12)
    text = " ".join(str(berkson.evaluate(model, every.assign(y=every.index % 2))).split())
    assert f"{sum(is_new)} have the note “ad:site: unseen" in text


def test_later_rows_cost_nothing_for_each_level(monkeypatch):
    model = berkson.fit("y ~ user + ad*site", clicks(), penalty=RIDGE)
    model.predict({"user": "first", "ad": "a1", "site": "s1"})
    model.predict({"user": "u1", "ad": "a1", "site": "s1"})
    monkeypatch.setattr(Design, "run", None)
    assert np.isfinite(model.predict({"user": "u2", "ad": "second", "site": "s1"})).all()


@pytest.mark.parametrize(("outcome", "ordered"), [("y", False), ("slot", False), ("k", True)])
def test_a_wide_model_is_saved_packed_and_never_names_its_columns(
    wide, outcome, ordered, tmp_path, monkeypatch
):
    data, path = clicks(500).assign(k=lambda d: d.y + (d.x > 0)), tmp_path / "model.json"
    new = clicks(200, users=600, seed=1)
    with monkeypatch.context() as patch:
        patch.setattr(Run, "names", None)
        model = berkson.fit(f"{outcome} ~ user + ad*site", data, penalty=RIDGE, ordered=ordered)
        model.save(path)
        loaded = berkson.load(path)
        assert loaded.predict(new, reasons=True).equals(model.predict(new, reasons=True))
    assert loaded.coef.equals(model.coef) and str(loaded.summary()) == str(model.summary())
    assert len(str(model.summary()).splitlines()) < 150
    assert json.loads(path.read_text())["coefficients"] == {}


@pytest.mark.parametrize("field", ["cells", "packed_coefficients"])
def test_packed_numbers_that_do_not_fit_are_refused(wide, field, tmp_path):
    berkson.fit("y ~ ad*site", clicks(), penalty=RIDGE).save(path := tmp_path / "model.json")
    content = json.loads(path.read_text())
    cross = content["recipe"]["design"]["terms"][-1]["products"][0]
    record = content if field in ModelFile.__struct_fields__ else cross
    record[field] = record[field][:32] + record[field]
    path.write_text(json.dumps(content | {"checksum": checksum(json.dumps(content))}))
    with pytest.raises(InputError, match="damaged"):
        berkson.load(path)


@pytest.mark.parametrize("formula", ["y ~ C(user, min_count=4) + ad*site", "y ~ ."])
def test_streaming_gives_the_same_model(wide, formula, tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "MOST_TEXTS", 100)  # so that a second count is needed
    data = clicks(30_000, users=6000)
    data.to_parquet(path := tmp_path / "clicks.parquet")
    whole, streamed = (berkson.fit(formula, path, penalty=RIDGE, memory=m) for m in (None, "2MB"))
    assert streamed.design.terms == whole.design.terms and "user" in streamed.design.variables
    pd.testing.assert_series_equal(streamed.coef, whole.coef, atol=1e-6)


@pytest.mark.parametrize("penalty", [None, RIDGE])
def test_rare_levels_are_pooled_and_unseen_ones_join_them(penalty, tmp_path):
    data = clicks()
    is_rare = data.groupby("user").y.transform("size") < 20
    model = berkson.fit("y ~ x + C(user, min_count=20)", data, penalty=penalty)
    by_hand = data.assign(user=data.user.mask(is_rare, "z"))
    same = berkson.fit("y ~ x + user", by_hand, penalty=penalty)
    assert model.coef.to_numpy() == pytest.approx(same.coef.to_numpy(), abs=1e-7)
    model.save(tmp_path / "model.json")
    rows = {"x": 0.0, "user": ["new", data.user[is_rare].iloc[0], "u0", None]}
    scored = berkson.load(tmp_path / "model.json").predict(rows, reasons=True)
    expected = same.predict({"x": 0.0, "user": ["z", "z", "u0", None]})
    assert scored.probability.to_numpy() == pytest.approx(expected, abs=1e-7, nan_ok=True)
    note = "user: rare or unseen level, pooled"
    assert scored.reason.tolist() == [note, note, "", "user: missing"]


@pytest.mark.parametrize("role", ["counts", "trials"])
def test_min_count_counts_individuals(role):
    data = {"y": [1, 0, 1, 0, 1, 0, 1], "g": list("aabbccc"), "n": [5, 5, 5, 4, 1, 1, 1]}
    model = berkson.fit("y ~ C(g, min_count=10)", data, **{role: "n"})
    assert model.design.variables["g"].levels == ("a", POOLED)


def test_long_numbers_stay_distinct():
    ids = 2**62 + np.repeat([0, 1, 2, 3], [8, 8, 2, 2])
    model = berkson.fit("y ~ C(id, min_count=5)", {"id": ids, "y": [0, 1, 1, 1] * 2 + [0, 1] * 6})
    assert model.design.variables["id"].levels == (str(2**62), str(2**62 + 1), POOLED)
    risks = model.predict({"id": 2**62 + np.array([0, 1, 9])})
    assert risks.to_numpy() == pytest.approx([0.75, 0.5, 0.5])


def test_a_rare_level_is_not_taken_for_a_common_one():
    data = {"g": ["7"] * 4 + ["007"] * 2 + ["x"] * 2, "y": [1, 1, 1, 0, 0, 0, 0, 1]}
    model = berkson.fit("y ~ C(g, min_count=3)", data)
    assert model.predict(data).to_numpy() == pytest.approx([0.75] * 4 + [0.25] * 4)


def test_a_resample_pools_the_levels_that_are_rare_in_it():
    data = pd.DataFrame({"g": list("aaaabbbbcd"), "y": [0, 1] * 5})
    model = berkson.fit("y ~ C(g, min_count=4)", data)
    relearnt = training_sample(model.recipe, data).relearnt(1.0 * (data.index != 5))
    assert relearnt.X.toarray().tolist() == [[0, 0]] * 4 + [[0, 1]] * 6


def test_refusals_name_the_remedy(monkeypatch):
    numbers = np.arange(6000)
    data = {"y": numbers % 2, "a": numbers // 2, "b": numbers % 2999}
    for formula, group in (("y ~ C(a)", "a"), ("y ~ C(a)*C(b)", "a:b")):
        with pytest.raises(InputError, match="penalty='ridge'") as caught:
            berkson.fit(formula, data)
        assert f"x | {group}" in str(caught.value) and f"(1 | {group})" in str(caught.value)
    with pytest.raises(InputError, match="two values of min_count"):
        berkson.fit("y ~ C(a, min_count=2) + C(a, min_count=3):b", data)
    with pytest.raises(InputError, match="min_count is for predictors"):
        berkson.fit("C(y, min_count=2) ~ a", data)
    monkeypatch.setattr(limits, "LEVELS", 1000)
    with pytest.raises(InputError, match="levels in column 'a': the limit is 1,000"):
        berkson.fit("y ~ C(a)", data, penalty="ridge")


def test_a_penalty_keeps_large_factors_but_not_identifiers(tmp_path):
    data = clicks(3000, users=2000)[["y", "x", "user"]]
    data = data.assign(ad_id=2**60 + data.index % 700 * 4096, click_id=data.index)
    data = data.assign(token=[f"t{min(row, 2900)}" for row in data.index])
    assert list(berkson.fit("y ~ .", data).design.variables) == ["x"]
    variables = berkson.fit("y ~ .", data, penalty=RIDGE).design.variables
    assert list(variables) == ["x", "user", "ad_id"] and len(variables["ad_id"].levels) == 700
    data.to_csv(path := tmp_path / "clicks.csv", index=False)
    options = ["--target", "y", "--penalty", "ridge", "--strength", "0.01"]
    CliRunner().invoke(app, ["fit", str(path), *options, "-o", str(tmp_path / "model.json")])
    assert berkson.load(tmp_path / "model.json").formula == "y ~ x + user + C(ad_id)"


def test_a_few_rows_of_a_large_category_score_as_their_texts():
    data = clicks(6000, users=3000)
    model = berkson.fit("y ~ user", data, penalty=RIDGE)
    data.loc[1, "user"] = None
    rows = data.astype({"user": "category"})[:4]
    assert model.predict(rows, reasons=True).equals(model.predict(data[:4], reasons=True))
