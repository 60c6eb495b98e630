"""Marginal effects where the design has no derivative."""

import numpy as np
import pandas as pd
import pytest

import berkson


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"age": random.integers(40, 90, 900), "z": random.normal(size=900)})
    table["dose"] = random.integers(4, size=900) * random.uniform(size=900)
    return table.assign(y=(table.age > 65) + table.z + random.logistic(size=900) > 0)


def change(model, people, **ends):
    ((name, (low, high)),) = ends.items()
    risks = [model.predict(people.assign(**{name: value})) for value in (low, high)]
    return (risks[1] - risks[0]).mean()


@pytest.mark.parametrize(
    "step",
    [
        "I(age > 65)",
        "C(age > 65)",
        "sign(age - 65.5)",
        "floor(age / 66)",
        "I(age // 66)",
        "where(age >= 66, 3, 1)",
        "I(not (age > 65))",
    ],
)
def test_a_step_has_the_effect_of_its_indicator(people, step):
    table = people.assign(old=people.age > 65)
    expected = berkson.fit("y ~ old * z", table).marginal_effects(table)
    found = berkson.fit(f"y ~ {step} * z", table).marginal_effects(table)
    assert found.kind.tolist() == ["change", "slope"]
    np.testing.assert_allclose(found[["effect", "se"]], expected[["effect", "se"]], rtol=1e-7)


def test_a_step_beside_a_slope_is_the_jump_at_that_point(people):
    model = berkson.fit("y ~ age * I(age > 65) + z", people)
    found = model.marginal_effects(people).effect
    assert found.index.tolist() == ["age", "I(age > 65)", "z"]
    assert found["I(age > 65)"] == pytest.approx(change(model, people, age=(65, 65 + 1e-9)))
    behind = change(model, people, age=(people.age - 1e-5, people.age)) / 1e-5
    assert found["age"] == pytest.approx(behind, rel=1e-4)


def test_bands_spikes_and_steps_between_two_variables(people):
    model = berkson.fit("y ~ C(age // 10) + I(dose == 0) + log1p(dose)", people)
    found = model.marginal_effects(people).effect
    lower = np.minimum(people.age, 79)
    assert found["C(age // 10)"] == pytest.approx(change(model, people, age=(lower, lower + 10)))
    assert found["I(dose == 0)"] == pytest.approx(change(model, people, dose=(1e-12, 0)))
    model = berkson.fit("y ~ I(dose > z)", people)
    assert model.marginal_effects(people).effect.tolist() == pytest.approx(
        [change(model, people, dose=(-99, 99))]
    )


@pytest.mark.parametrize(
    "hinge", ["where(age > 65.5, age - 65.5, 0)", "I(age > 65.5):I(age - 65.5)"]
)
def test_a_hinge_is_no_step(people, hinge):
    found, expected = (
        berkson.fit(f"y ~ {term}", people).marginal_effects(people)[["effect", "se"]]
        for term in (hinge, "maximum(age - 65.5, 0)")
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    "term",
    ["sqrt(dose)", "cbrt(dose)", "I(dose ** 0.9)", "sqrt(abs(dose))", "arcsin(1 - dose / 3)"],
)
def test_an_infinite_slope_has_no_mean(people, term):
    found = berkson.fit(f"y ~ {term} + z", people).marginal_effects(people)
    assert found.loc["dose", "effect":"upper"].isna().all() and "infinite" in found.reason["dose"]
    assert found.p["z"] < 0.001
    positive = people.query("dose > 0")
    assert berkson.fit(f"y ~ {term}", positive).marginal_effects(positive).se.notna().all()


def test_a_step_that_no_row_crosses_has_no_effect(people):
    found = berkson.fit("y ~ I(age > 200) + z", people).marginal_effects(people)
    assert found.effect.isna().tolist() == [True, False]
