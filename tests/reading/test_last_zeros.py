"""Codes such as 3.1 and 3.10, which are equal only as numbers."""

import numpy as np
import pandas as pd
import pytest

import berkson
from berkson.tables.reading import summary


@pytest.fixture(scope="module")
def pupils():
    random = np.random.default_rng(0)
    number = np.repeat(np.arange(40), 30)
    y = random.normal(size=40)[number] / 2 + random.logistic(size=1200) > 0
    room = [f"{k // 20}.{k % 20 + 1}" for k in number]
    x, w = random.normal(size=1200), random.uniform(1, 3, 1200)
    return pd.DataFrame({"y": y, "x": x, "w": w, "number": number, "room": room})


@pytest.fixture(params=["frame", "file"])
def data(request, pupils, tmp_path):
    pupils.to_csv(path := tmp_path / "pupils.csv", index=False)
    return pupils if request.param == "frame" else path


def errors(model):
    return np.sqrt(np.diag(model.cov)).tolist()


def names_both(model):
    return any("'room'" in each and "'0.1' and '0.10'" in each for each in model.notices)


def test_clusters_stay_apart(pupils, data):
    model = berkson.fit("y ~ x", data, cluster="room")
    assert errors(model) == pytest.approx(errors(berkson.fit("y ~ x", pupils, cluster="number")))
    assert names_both(model)


def test_clusters_too_many_to_list_stay_apart(pupils, data, monkeypatch):
    expected = errors(berkson.fit("y ~ x", pupils, cluster="number"))
    monkeypatch.setattr(summary, "MOST_TEXTS", 10)
    assert errors(berkson.fit("y ~ x", data, cluster="room")) == pytest.approx(expected)


@pytest.mark.parametrize("role", ["strata", "psu"])
def test_a_surveys_units_stay_apart(pupils, data, role):
    model = berkson.fit("y ~ x", data, survey=berkson.Survey("w", **{role: "room"}))
    expected = berkson.fit("y ~ x", pupils, survey=berkson.Survey("w", **{role: "number"}))
    assert errors(model) == pytest.approx(errors(expected))
    assert sum("'room'" in each and "last 0" in each for each in model.notices) == 1


def test_levels_stay_apart_in_a_saved_model(pupils, data, tmp_path):
    model = berkson.fit("y ~ C(room)", data)
    assert names_both(model)
    model.save(path := tmp_path / "model.json")
    shares = pupils.groupby("room").y.transform("mean").tolist()
    assert berkson.load(path).predict(data).tolist() == pytest.approx(shares)


def test_a_category_keeps_its_levels(pupils):
    model = berkson.fit("y ~ room", pupils.astype({"room": "category"}))
    assert len(model.coef) == 40


def test_another_number_of_zeros_is_an_unseen_level(pupils):
    model = berkson.fit("y ~ C(room)", pupils[pupils.room != "0.2"])
    found = model.predict({"room": ["0.2", "0.30", "0.100", "0.20"]})
    assert found.isna().tolist() == [True, True, True, False]


@pytest.mark.parametrize("room", ["0.1", "0.10"])
def test_a_formula_names_either(pupils, room):
    stored = pupils.astype({"room": "category"})
    share = pupils.y[pupils.room == room].mean()
    log_odds = pytest.approx(np.log(share / (1 - share)))
    assert berkson.fit(f"y ~ C(room, ref='{room}')", pupils).coef.iloc[0] == log_odds
    assert berkson.fit(f"y ~ I(room != '{room}')", stored).coef.iloc[0] == log_odds
    levels = [room, *({"0.1", "0.10"} - {room})]
    both = pupils[pupils.room.isin(levels)]
    assert berkson.fit(f"y ~ C(room, levels={levels})", both).coef.iloc[0] == log_odds


@pytest.mark.parametrize("room", ["0.1", "0.10"])
@pytest.mark.parametrize("outcome", ["room", "C(room)"])
def test_either_can_be_the_event(pupils, room, outcome, tmp_path):
    rows = pupils[pupils.room.isin(["0.1", "0.10"])].iloc[10:]
    rows.to_csv(path := tmp_path / "rooms.csv", index=False)
    for each in (rows, rows.astype({"room": "category"}), path):
        model = berkson.fit(f"{outcome} ~ 1", each, positive=room)
        assert model.predict(rows).iloc[0] == pytest.approx((rows.room == room).mean())


@pytest.mark.parametrize(
    ("texts", "n_levels"),
    [
        (["1", "1.0", "2", "2.00"], 2),
        (["2.50", "0.10"], 2),
        (["3.10", "3.100"], 2),
        (["1", "01", "1000", "1e3"], 4),
    ],
)
def test_other_spellings(texts, n_levels, tmp_path):
    frame = pd.DataFrame({"y": [0, 1] * len(texts), "code": np.repeat(texts, 2)})
    frame.to_csv(path := tmp_path / "codes.csv", index=False)
    for each in (frame, path):
        assert len(berkson.fit("y ~ C(code)", each).coef) == n_levels


def test_one_spelling_is_still_a_number():
    frame = pd.DataFrame({"y": [0, 1, 0, 1, 1], "dose": ["0.10"] * 2 + ["2.50"] * 3})
    model = berkson.fit("y ~ C(dose, ref='2.50')", frame)
    assert model.predict({"dose": [0.1, 2.5]}).tolist() == pytest.approx([1 / 2, 2 / 3])


def test_a_streamed_file_agrees(pupils, tmp_path):
    many = pd.concat([pupils] * 15).sort_values("room")  # so that some pieces have only one twin
    many.to_csv(path := tmp_path / "pupils.csv", index=False)
    for formula, cluster in (("y ~ x", "room"), ("y ~ C(room)", None)):
        model = berkson.fit(formula, path, cluster=cluster, memory="100kB")
        assert errors(model) == pytest.approx(errors(berkson.fit(formula, many, cluster=cluster)))
        assert names_both(model)
