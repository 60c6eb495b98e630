"""What scoring fills in, and how it says so."""

import numpy as np
import pandas as pd
import pytest

import berkson


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(400, 2)), columns=["x", "z"])
    for name, levels in (("shop", "abcd"), ("day", "mtw"), ("three", "pqr")):
        table[name] = random.choice(list(levels), 400)
    return table.assign(y=table.x + (table.shop == "a") + random.logistic(size=400) > 0)


def test_imputed_values_are_named_and_counted(table, tmp_path):
    berkson.fit("y ~ x + shop", table, missing="impute").save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")
    rows = [{"x": 1.0, "shop": "a"}, {"shop": "a"}, {"x": 1.0, "shop": None}]
    found = model.predict([*rows, {}], reasons=True)
    assert found.probability.isna().tolist() == [False, False, False, True]
    assert [reason.split(",")[0] for reason in found.reason] == [
        "",
        "x: missing",
        "shop: missing",
        "every predictor is missing",
    ]
    gaps = table.assign(
        x=table.x.where(table.index >= 30), shop=table.shop.where(table.index >= 10)
    )
    notices = " ".join(berkson.evaluate(model, gaps).notices)
    assert "'x' was missing and imputed in 20 of the 390" in notices
    assert "every predictor is missing (10)" in notices and "'shop'" not in notices


@pytest.mark.parametrize("outcome", ["y", "three"])
@pytest.mark.parametrize("terms", ["x + shop + day", "rcs(x, 3) * shop * day", "shop:day + x:shop"])
def test_under_a_penalty_an_unseen_level_is_an_average_one(table, outcome, terms, tmp_path):
    penalty = berkson.Penalty(0, 0.01)
    berkson.fit(f"{outcome} ~ {terms}", table, penalty=penalty).save(tmp_path / "model.json")
    model = berkson.load(tmp_path / "model.json")

    def log_odds(**values):
        risks = model.predict(table.assign(**values)).to_numpy()
        return np.log(risks / (1 - risks) if risks.ndim == 1 else risks / risks[:, :1])

    expected = np.mean([log_odds(shop=shop) for shop in "abcd"], axis=0)
    np.testing.assert_allclose(log_odds(shop="new"), expected, atol=1e-12)
    expected = np.mean([log_odds(shop="new", day=day) for day in "mtw"], axis=0)
    np.testing.assert_allclose(log_odds(shop="new", day="new"), expected, atol=1e-12)


def test_unseen_levels_are_noted_and_evaluated(table):
    model = berkson.fit("y ~ x + shop", table, penalty=berkson.Penalty(0, 0.01))
    new = table.assign(shop=table.shop.where(table.index >= 50, "new"))
    found = model.predict(new, reasons=True)
    assert (found.reason.str.contains("shop: unseen level") == (new.shop == "new")).all()
    assert found.probability[50:].equals(model.predict(table)[50:])
    checked = berkson.evaluate(model, new, by="shop")
    assert checked.table.estimate["brier"] == pytest.approx(
        ((found.probability - new.y) ** 2).mean()
    )
    assert any("'shop' had an unseen level" in n and "50 of" in n for n in checked.notices)
    assert berkson.evaluate(model, table).is_training_data
    assert berkson.fit("y ~ x + shop", table).predict(new).isna().sum() == 50
