"""Outcomes, rows, learnt state and the training-data check."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from r_cases import read_data

from berkson import InputError
from berkson.engine.storage.quantiles import quantiles
from berkson.tables.recipe.recipe import Roles
from berkson.tables.sample import make_sample, new_sample, training_sample

BIRTHS = read_data("birthwt")
PIMA = read_data("pima")
LEARNING = "diabetes ~ rcs(insulin, 4) + poly(mass, 2) * scale(triceps) + C(pregnant > 3)"


def outcome_of(labels, **options):
    return make_sample("y ~ 1", pd.DataFrame({"y": labels}), **options)


@pytest.mark.parametrize(
    ("other", "event", "reason"),
    [
        (0, 1, "conventional"),
        (False, True, "conventional"),
        ("No", "Yes", "conventional"),
        ("negative", "positive", "conventional"),
        (1, 2, "larger"),
        (-1, 1, "larger"),
        (9, 10.5, "larger"),
    ],
)
def test_the_event_need_not_be_rare(other, event, reason):
    sample = outcome_of([event, other, event])
    assert sample.y.tolist() == [1, 0, 1]
    assert (sample.outcome.values, sample.outcome.reason) == ((other, event), reason)


@pytest.mark.parametrize("option", [{"positive": 0}, {"positive": "false"}, {"baseline": 1.0}])
def test_the_event_can_be_chosen(option):
    assert outcome_of([0, 1, 1], **option).y.tolist() == [1, 0, 0]


def test_one_stray_capital_is_no_third_class():
    sample = outcome_of(["yes", "no", "Yes", "yes", "no"])
    assert sample.outcome.classes == ("no", "yes")
    assert "'Yes'" in sample.notices[0]


def test_several_classes():
    outcome = make_sample("race ~ age", BIRTHS, baseline="white").outcome
    assert (outcome.classes, outcome.baseline) == (("black", "other", "white"), 2)
    pooled = make_sample("race ~ age", BIRTHS, positive="other")
    assert pooled.y.tolist() == (BIRTHS.race == "other").tolist()
    assert "against all the others" in pooled.notices[0]


def test_an_outcome_expression_keeps_its_gaps():
    sample = make_sample("I(insulin > 100) ~ age", PIMA)
    assert sample.y.tolist() == (PIMA.insulin.dropna() > 100).tolist()
    assert sample.outcome.values == (False, True)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([1, 1, None], {}, "one class"),
        ([0.1, 0.5, 0.7], {}, "trials"),
        (range(50), {}, "50 different values"),
        (["ill", "well"], {"positive": "il"}, "Did you mean 'ill'"),
        ([0, 1], {"positive": 1, "baseline": 1}, "not both"),
        ([np.nan, np.nan], {}, r"missing y \(2 rows\)"),
    ],
)
def test_unusable_outcomes(labels, options, message):
    with pytest.raises(InputError, match=message):
        outcome_of(labels, **options)


TABLE = pd.DataFrame(
    {
        "y": [0, 1, 0, None, 1, 1, 0, 1],
        "x": [1, None, 3, 4, 5, 6, 7, 9],
        "g": ["None", "lost", "b", "b", None, "b", "None", "b"],
        "n": [1, 2, 3, 4, 5, 0, 7, 8],
        "w": [2, 2, 4, 4, 6, 6, 8, 8],
        "o": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, None, 0.8],
        "c": list("ppqqrrss"),
    }
)


def test_everything_follows_the_same_rows():
    sample = make_sample("y ~ .", TABLE, Roles(counts="n", weights="w", offset="o", cluster="c"))
    assert sample.rows.tolist() == [0, 2, 7]
    assert sample.design.column_names == ("x", "g[T.b]")
    assert sample.X.toarray().tolist() == [[1, 0], [3, 1], [9, 1]]
    assert (sample.counts.tolist(), sample.nobs) == ([1, 3, 8], 12)
    np.testing.assert_allclose(sample.weights, np.array([2, 4, 8]) / 6.5)
    assert (sample.offset.tolist(), sample.clusters.tolist()) == ([0.1, 0.3, 0.8], [0, 1, 2])
    reasons = ["missing y", "missing x", "missing g", "missing o", "zero n"]
    assert sample.account.left_out == dict.fromkeys(reasons, 1)


def test_imputation_fills_predictors_only():
    sample = make_sample("y ~ x + g", TABLE, Roles(missing="impute"))
    assert sample.values["x"].tolist() == [1, 5.5, 3, 5, 6, 7, 9]
    assert sample.X.toarray()[3].tolist() == [5, 1, 0]
    assert (sample.account.left_out, sample.account.imputed) == ({"missing y": 1}, {"x": 1, "g": 1})


def test_gaps_can_be_refused():
    with pytest.raises(InputError, match="Column 'x', row 2"):
        make_sample("y ~ x", TABLE.drop(3), Roles(missing="error"))


@pytest.mark.parametrize("role", ["counts", "weights"])
@pytest.mark.parametrize(
    ("values", "row"), [([1, -1, -2], 2), ([1, 1, np.nan], 3), ([0, 0, 0], 1), ([1, np.inf, 1], 2)]
)
def test_bad_weights_name_the_first_row(role, values, row):
    with pytest.raises(InputError, match=f"Column 'w', row {row}"):
        make_sample("y ~ 1", {"y": [0, 1, 1], "w": values}, Roles(**{role: "w"}))


def test_trials():
    sample = make_sample("y ~ 1", {"y": [1, 0, 3], "n": [4, 0, 3]}, Roles(trials="n"))
    assert (sample.y.tolist(), sample.case_weights.tolist()) == ([0.25, 1], [4, 3])
    for successes in (5, -1, 0.5):
        with pytest.raises(InputError, match="Column 'y', row 2"):
            make_sample("y ~ 1", {"y": [1, successes], "n": [4, 4]}, Roles(trials="n"))


def test_an_identifier_is_never_a_factor_by_accident():
    data = BIRTHS[["low", "age"]].assign(name=[f"P{k}" for k in range(len(BIRTHS))])
    with pytest.raises(InputError, match=r"'name'.*identifier"):
        make_sample("low ~ age + name", data)
    sample = make_sample("LOW ~ .", data)
    assert sample.design.column_names == ("age",)
    assert "'name'" in sample.notices[0]


def test_factors_stay_as_codes():
    sample = make_sample("low ~ rcs(age, 3) * race * C(ftv)", BIRTHS)
    assert sample.X.numeric.shape == (189, 2)
    assert sample.design.droppable_terms == ("rcs(age, 3):race:C(ftv)",)


def test_libsvm_stays_sparse(tmp_path):
    path = tmp_path / "wide.libsvm"
    path.write_text("1 1:2 1000000:3\n-1 2:1\n1 7:1\n")
    sample = make_sample("label ~ .", path)
    assert (sample.X.shape, sample.X.nnz, sample.y.tolist()) == ((3, 10**6), 4, [1, 0, 1])
    assert training_sample(sample.recipe, path).X.shape == (3, 10**6)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 4)), max_size=12))
def test_counted_quantiles_are_those_of_the_copies(pairs):
    x, counts = np.array([(0, 1), *pairs]).T
    shares = [0, 0.1, 0.5, 0.77, 1]
    expected = np.quantile(np.repeat(x, counts), shares)
    np.testing.assert_allclose(quantiles(x * 1.0, shares, counts * 1.0), expected, atol=1e-12)


def test_counts_and_resamples_teach_what_copies_would():
    times = np.random.default_rng(1).poisson(1, len(PIMA))
    roles = Roles(missing="impute")
    copies = make_sample(LEARNING, PIMA.loc[PIMA.index.repeat(times)], roles).X.toarray()
    resampled = make_sample(LEARNING, PIMA, roles).relearnt(times).X.toarray()
    np.testing.assert_allclose(np.repeat(resampled, times, axis=0), copies, atol=1e-9)
    counted = make_sample(LEARNING, PIMA.assign(n=times), Roles(counts="n", missing="impute"))
    np.testing.assert_allclose(counted.X.toarray(), resampled[times > 0], atol=1e-9)


def test_which_designs_have_state():
    def is_stateless(right, missing="drop"):
        return make_sample(f"diabetes ~ {right}", PIMA, Roles(missing=missing)).design.is_stateless

    assert is_stateless("log(age) * insulin + rcs(mass, knots=[20, 30, 40])")
    assert is_stateless("age", "impute")
    assert not is_stateless("insulin", "impute")
    assert not is_stateless("rcs(age, 3)")


def test_splines_are_straight_beyond_their_knots():
    design = make_sample("low ~ rcs(lwt, 5)", BIRTHS).design
    for ages in ([-500, 0, 90], [200, 1e3, 1e9]):
        slopes = np.diff(design.matrix_at({"lwt": ages}).toarray(), axis=0) / np.diff(ages)[:, None]
        np.testing.assert_allclose(slopes[0], slopes[1], rtol=1e-12)


def test_splines_are_those_of_rms():
    """The numbers are from Hmisc's rcspline.eval, which rms uses."""
    for data, knots in [(BIRTHS, [94.4, 115, 130.2, 188.2]), (BIRTHS[:60], [95, 113, 124.35, 182])]:
        spline = make_sample("smoke ~ rcs(lwt, 4)", data).design.features[0]
        np.testing.assert_allclose(spline.expression.learnt, knots)
    design = make_sample("low ~ rcs(lwt, knots=[95, 115, 135, 190])", BIRTHS).design
    expected = [[130, 4.7506925207756, 0.373961218837], [300, 202.105263157895, 76.454293628809]]
    np.testing.assert_allclose(design.matrix_at({"lwt": [130, 300]}).toarray(), expected)


def test_splines_survive_heavy_ties():
    data = {"y": [0, 1] * 100, "x": [0] * 170 + list(range(1, 31))}
    assert np.linalg.matrix_rank(make_sample("y ~ rcs(x, 4)", data).X.toarray()) == 3


def test_derivatives_match_differences():
    formula = (
        "low ~ rcs(lwt, 4):race + poly(lwt, 2):age + log(lwt) + abs(lwt - 120.5) + I(lwt > 99.5)"
        " + I(scale(lwt)**2) + maximum(lwt, 130.5) + C(smoke) + cbrt(100.5 - lwt) + I(lwt % 7.3)"
    )
    sample = make_sample(formula, BIRTHS)
    up, down = (sample.with_value("lwt", BIRTHS.lwt + h).toarray() for h in (1e-5, -1e-5))
    jumps = np.abs(up - down) > 1
    slopes = sample.derivative("lwt").toarray()
    np.testing.assert_allclose(slopes[~jumps], ((up - down) / 2e-5)[~jumps], atol=1e-7)


def test_a_counterfactual_reaches_every_term():
    sample = make_sample("low ~ race * age + I(race == 'other')", BIRTHS)
    changed = new_sample(sample.recipe, BIRTHS.assign(race="other"))
    np.testing.assert_array_equal(sample.with_value("race", "other").toarray(), changed.X.toarray())


def test_new_rows_that_cannot_be_scored_are_counted():
    recipe = make_sample("low ~ race + log(age)", BIRTHS).recipe
    data = {
        "low": [1, 1, 1, 1, 7, 1],
        "race": ["white", "green", None, "black", "black", "black"],
        "age": ["20", "20", "20", "0", "20", "old"],
    }
    sample = new_sample(recipe, data)
    assert sample.rows.tolist() == [0]
    assert sample.X.toarray().tolist() == [[0, 1, np.log(20)]]
    assert list(sample.account.left_out) == [
        "unseen level in race",
        "missing race",
        "unusable value in age",
        "unseen class of low",
        "no value of log(age)",
    ]


def test_training_data_is_recognised_in_any_order_and_nothing_else_is():
    recipe = pickle.loads(pickle.dumps(make_sample("diabetes ~ mass + age", PIMA).recipe))
    same = PIMA.sample(frac=1, random_state=0).assign(mass=lambda d: np.nextafter(d.mass, 99))
    assert training_sample(recipe, same).nobs == 757
    swapped = PIMA.copy()
    swapped.loc[[0, 2], "age"] = PIMA.age[[2, 0]].to_numpy()  # two rows of one class
    for other, message in [
        (PIMA[1:], "756 usable rows"),
        (PIMA.assign(age=PIMA.age + (PIMA.index == 5) * 0.01), "'age' differs"),
        (swapped, "values differ"),
    ]:
        with pytest.raises(InputError, match=message):
            training_sample(recipe, other)


def test_models_know_whether_they_share_rows():
    def rows_of(right, data=PIMA):
        return make_sample(f"diabetes ~ {right}", data).recipe.fingerprint

    assert rows_of("age + mass").difference(rows_of("age", PIMA.dropna(subset="mass"))) is None
    assert "usable rows" in rows_of("age + mass").difference(rows_of("age"))
