"""Which labels name one group."""

import numpy as np
import pandas as pd
import pytest

import berkson


@pytest.fixture
def pupils():
    random = np.random.default_rng(0)
    number = np.repeat(np.arange(40), 20)
    y = random.normal(size=40)[number] + random.logistic(size=800) > 0
    room = [f"{k // 20}.{k % 20 + 1}" for k in number]
    return pd.DataFrame({"y": y, "x": random.normal(size=800), "number": number, "room": room})


def test_a_last_zero_tells_groups_apart(pupils, tmp_path):
    pupils.to_csv(path := tmp_path / "pupils.csv", index=False)
    expected = berkson.fit("y ~ x + (1 | number)", pupils)
    for data in (pupils, path):
        model = berkson.fit("y ~ x + (1 | room)", data)
        assert model.loglik == pytest.approx(expected.loglik)
        assert any("3.1 and 3.10" in notice for notice in model.notices)
        for room in ("1.1", "1.10"):
            rows = pupils[pupils.room == room]
            assert model.predict(rows).tolist() == pytest.approx(expected.predict(rows), abs=1e-6)


def test_a_padded_number_finds_its_group(pupils):
    numbers = pupils.assign(room=pupils.number + 0.5)
    padded = numbers.assign(room=numbers.room.map("{:.2f}".format))
    for fitted in (numbers, padded):
        model = berkson.fit("y ~ x + (1 | room)", fitted)
        assert model.predict(padded).equals(model.predict(numbers)) and not model.notices


def test_two_names_for_the_same_groups_earn_a_notice(pupils):
    model = berkson.fit("y ~ x + (1 | room) + (1 | number)", pupils)
    assert any("form the same groups" in notice for notice in model.notices)
