"""Predictions against R and closed forms, and the rows that get none."""

import numpy as np
import pandas as pd
import pytest
from r_cases import read_case, read_data
from scipy.special import expit, logit, softmax

import berkson

BIRTHS = read_data("birthwt")
TABLE = pd.DataFrame({"x": np.repeat([0.0, 0, 1, 1], [30, 10, 10, 30])}).assign(
    y=np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
)
Z = 1.959963984540054


def test_intervals_agree_with_r():
    case = read_case("birthwt_predict")
    model = berkson.fit(case["formula"], case["frame"])
    found = model.predict(pd.DataFrame(case["options"]["newdata"]), interval=0.95)
    for ours, theirs in [("probability", "prob"), ("lower", "prob_lower"), ("upper", "prob_upper")]:
        np.testing.assert_allclose(found[ours], case["expected"]["predict"][theirs], rtol=1e-6)


@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_intervals_keep_their_digits_far_from_zero(shift):
    model = berkson.fit("y ~ x", TABLE.assign(x=TABLE.x + shift))
    found = model.predict({"x": 1 + shift}, interval=0.95).iloc[0]
    error = np.sqrt(1 / 30 + 1 / 10)
    np.testing.assert_allclose(found, expit(np.log(3) + Z * error * np.array([0, -1, 1])), 1e-6)


def test_multinomial_intervals_are_binomial_ones_in_a_saturated_model():
    found = berkson.fit("race ~ smoke", BIRTHS, baseline="other").predict({"smoke": 1}, 0.95)
    counts = BIRTHS.race[BIRTHS.smoke == 1].value_counts()
    for name, count in counts.items():
        centre, error = logit(count / 74), np.sqrt(1 / count + 1 / (74 - count))
        expected = expit(centre + Z * error * np.array([0, -1, 1]))
        np.testing.assert_allclose(found.loc[0, [name, f"lower:{name}", f"upper:{name}"]], expected)


def test_multinomial_columns_are_the_classes_as_given():
    model = berkson.fit("ftv ~ age", BIRTHS[BIRTHS.ftv < 3])
    found = model.predict({"age": 20})
    scores = [0, *(model.coef[f"{k}:Intercept"] + 20 * model.coef[f"{k}:age"] for k in (1, 2))]
    assert list(found) == [0, 1, 2]
    np.testing.assert_allclose(found.iloc[0], softmax(scores))


@pytest.mark.parametrize("outcome", ["low", "C(race)"])
def test_a_row_scores_the_same_alone_and_with_other_columns(outcome):
    model = berkson.fit(f"{outcome} ~ rcs(age, 3) + poly(lwt, 2) * C(smoke) + scale(ftv)", BIRTHS)
    many = pd.concat([BIRTHS] * 10, ignore_index=True)
    batch = model.predict(many)
    shuffled = many.iloc[:, ::-1].assign(extra="text")
    for row in (0, 77, 1889):
        assert model.predict(shuffled.iloc[[row]]).equals(batch.iloc[[row]])
    assert len(model.predict(many[:0], interval=0.9, reasons=True)) == 0


def test_every_unscored_row_has_a_reason():
    model = berkson.fit("low ~ race + log(age) + C(ftv > 0) + C(ptl // 2)", BIRTHS, method="firth")
    new = pd.DataFrame(
        {
            "race": ["white", "green", None, "black", "black", "black", "black"],
            "age": [20, 20, None, 0, "12 kg", np.inf, 20],
            "ftv": 1,
            "ptl": [0, 0, 0, 0, 0, 0, 9],
        },
        index=list("abcdefa"),
    )
    found = model.predict(new, interval=0.95, reasons=True)
    assert found.index.equals(new.index)
    assert found.iloc[0, :3].notna().all() and found.iloc[1:, :3].isna().all(axis=None)
    assert found.reason.drop("f").tolist() == [
        "",
        "race: unseen level 'green'",
        "race: missing; age: missing",
        "log(age): no finite value",
        "age: '12 kg' is not a number",
        "C(ptl // 2): unseen level",
    ]
    assert found.reason["f"].startswith("age: ")


def test_imputation_fills_gaps_but_not_mistakes():
    model = berkson.fit("low ~ race + age", BIRTHS, missing="impute")
    found = model.predict({"race": ["white", None, "green"], "age": [23, 23, 23]})
    assert found[0] == found[1] and np.isnan(found[2])


def test_the_offset_is_added():
    model = berkson.fit("y ~ 1", TABLE, offset="x")
    found = model.predict({"x": [0, 2, None]}, reasons=True)
    np.testing.assert_allclose(found.probability, expit([-0.5, 1.5, np.nan]))
    assert found.reason[2] == "x: missing"


def test_an_aliased_column_changes_nothing():
    data = TABLE.assign(other=1 - TABLE.x)
    found = berkson.fit("y ~ x + other", data).predict(data, interval=0.95)
    np.testing.assert_allclose(found, berkson.fit("y ~ x", data).predict(data, interval=0.95))


def test_infinite_coefficients_give_their_limit():
    data = {"x": [0] * 20 + [1] * 5, "y": [0] * 10 + [1] * 15}
    with pytest.warns(berkson.SeparationWarning):
        model = berkson.fit("y ~ x", data, method="ml")
    found = model.predict({"x": [0, 1, -1]}, interval=0.95)
    np.testing.assert_allclose(found.iloc[0], expit(Z * np.sqrt(0.2) * np.array([0, -1, 1])))
    assert found.probability[1:].tolist() == [1, 0]
    assert found.lower[1:].isna().all()
    # After Firth's method, the refitted intercept makes the predictions add up to the events.
    assert berkson.fit("y ~ x", data, method="firth").predict(data).sum() == pytest.approx(15)


def test_a_class_that_a_level_rules_out_has_probability_zero():
    data = {"g": list("uuuuuuvvvv"), "y": list("aabbccaaab")}
    with pytest.warns(berkson.SeparationWarning):
        found = berkson.fit("y ~ g", data, method="ml").predict({"g": ["u", "v"]}, interval=0.95)
    np.testing.assert_allclose(found[["a", "b", "c"]], [[1 / 3] * 3, [0.75, 0.25, 0]])
    assert found.loc[1, "upper:a"] == pytest.approx(expit(np.log(3) + Z * np.sqrt(4 / 3)))


def test_sparse_files_of_another_width(tmp_path):
    path = tmp_path / "rows.libsvm"
    path.write_text("1 1:2 3:1\n0 2:1\n1 1:1\n0 2:2 3:1\n")
    model = berkson.fit("label ~ .", path, penalty=berkson.Penalty(l1_ratio=0, strength=0.1))
    for row in ("0 1:2\n", "0 1:2 9:5\n"):
        path.write_text(row)
        assert model.predict(path)[0] == pytest.approx(expit(model.coef @ [1, 2, 0, 0]))
    with pytest.raises(berkson.InputError, match="no intervals"):
        model.predict(path, interval=0.95)


def test_mistakes():
    model = berkson.fit("y ~ x", TABLE)
    with pytest.raises(berkson.InputError, match="no column 'x'"):
        model.predict({"z": 1})
    with pytest.raises(berkson.InputError, match="between 0 and 1"):
        model.predict(TABLE, interval=95)
