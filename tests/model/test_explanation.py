"""Shares of the log odds against Shapley's definition, and scorecards against a reader's sums."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from model_files import KINDS, data_of, fitted
from scipy.special import logit, ndtri

import berkson
from berkson import InputError, Penalty

RIDGE = Penalty(0, 0.01)


@pytest.fixture(scope="module")
def loans():
    random, n = np.random.default_rng(0), 900
    data = pd.DataFrame(
        {
            "age": random.integers(18, 80, n),
            "income": random.lognormal(3, 0.5, n),
            "home": random.choice(["own", "rent", "other"], n, p=[0.3, 0.5, 0.2]),
            "job": random.choice(["fixed", "free"], n),
            "shop": [f"s{k}" for k in random.zipf(1.5, n) % 60],
            "known": random.normal(size=n) / 4,
        },
        index=random.permutation(n) + 100,
    )
    risk = 1 - data.age / 30 + (data.home == "rent") * data.income / 30
    return data.assign(y=(random.logistic(size=n) < risk).astype(int))


def with_gaps(data):
    random = np.random.default_rng(1)
    gappy = ["age", "income", "home"]
    return data.assign(**{c: data[c].mask(random.random(len(data)) < 0.1) for c in gappy})


def test_shares_are_the_mean_effects_over_all_orders(loans):
    model = berkson.fit("y ~ rcs(age, 3) * home * log(income) + I(income / age) + job", loans)
    names, rows = ["age", "home", "income", "job"], loans[:20]
    typical = {c: loans[c].mode()[0] if c in ("home", "job") else loans[c].median() for c in names}
    expected = pd.DataFrame(0.0, rows.index, names)
    for order in permutations(names):
        steps = [rows.assign(**{c: typical[c] for c in order[k:]}) for k in range(5)]
        scores = [logit(model.predict(step)) for step in steps]
        for k, name in enumerate(order):
            expected[name] += (scores[k + 1] - scores[k]) / 24
    pd.testing.assert_frame_equal(model.explain(rows), expected.assign(baseline=scores[0]))


def test_shares_ignore_coding_and_other_rows(loans):
    first = berkson.fit("y ~ age * home + income", loans).explain(loans)
    other = berkson.fit("y ~ scale(income) + C(home, ref='own') * I(age - 40)", loans)
    np.testing.assert_allclose(other.explain(loans)[first.columns], first, atol=1e-7)
    assert other.explain(loans[5:6]).equals(other.explain(loans)[5:6])
    assert other.explain(loans[:0]).shape == (0, 4)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_adds_up_or_is_refused(kind):
    model, data = fitted(kind), data_of(kind)
    if "multinomial" in kind or "infinite" in kind or kind == "sparse":
        with pytest.raises(InputError, match=r"multinomial|separated|LIBSVM"):
            model.explain(data)
        return
    total = model.explain(data).sum(axis=1, skipna=False)
    inverse = {"logit": logit, "probit": ndtri, "cloglog": lambda p: np.log(-np.log1p(-p))}
    inverse = inverse[model.settings.link]
    if model.is_within_groups:
        expected = model.predict(data, statistic="score")
    elif model.outcome.ordered:
        at_most = 1 - model.predict(data, above=model.classes[0])
        expected = model.scoring_coef[0, model.n_columns] - inverse(at_most)
    else:
        expected = inverse(model.predict(data))
    np.testing.assert_allclose(total, expected, atol=1e-7)
    assert len(model.explain(data, top=2)) == len(data)


def test_gaps_and_unseen_levels(loans):
    data = with_gaps(loans)
    dropping = berkson.fit("y ~ age + home", data)
    assert (dropping.predict(data).isna() == dropping.explain(data).isna().T).all(axis=None)
    formula = "y ~ age * home + cut(income, 3) + shop:job + shop"
    model = berkson.fit(formula, data, missing="indicator", penalty=RIDGE)
    new = data.assign(shop=["new", *data.shop[1:]])
    shares = model.explain(new)
    assert set(shares) == {"age", "home", "income", "shop", "job", "baseline"}
    np.testing.assert_allclose(shares.sum(axis=1), logit(model.predict(new)), atol=1e-12)


def test_a_new_group_holds_the_effect_of_averaging():
    model, data = fitted("mixed_slopes"), data_of("mixed_slopes")
    data = data.assign(ID=["new", None, *data.ID[2:]])
    for groups in (None, "average", "typical"):
        shares = model.explain(data, groups=groups)
        risks = model.predict(data, groups=groups)
        np.testing.assert_allclose(shares.sum(axis=1), logit(risks), atol=1e-9)
    assert list(shares) == ["week", "ID", "trt:hilo", "baseline"]
    np.testing.assert_allclose(shares.ID, 0, atol=1e-12)


def test_names_that_clash(loans):
    data = loans.rename(columns={"age": "baseline", "income": "score"})
    model = berkson.fit("y ~ baseline + score + known", data, offset="known")
    shares = model.explain(data)
    assert list(shares) == ["baseline (variable)", "score", "known", "known (offset)", "baseline"]
    np.testing.assert_allclose(shares.sum(axis=1), logit(model.predict(data)), atol=1e-12)
    assert "score (variable)" in model.scorecard(data=data)


def test_a_mixture_with_no_value_is_shared_equally():
    model = berkson.from_coefficients("y ~ log(a - b + 1)", {"log(a - b + 1)": 1, "Intercept": 0})
    shares = model.explain({"a": [9], "b": [5]})
    np.testing.assert_allclose(shares, [[np.log(5) / 2, np.log(5) / 2, 0]])


def test_top_reasons_are_the_largest_shares_above_0(loans):
    data = with_gaps(loans)
    model = berkson.fit("y ~ age + income + home", data, missing="indicator")
    top, shares = model.explain(data, top=2), model.explain(data).drop(columns="baseline")
    for label, row in shares[:150].iterrows():
        ranked = row[row > 0].sort_values(ascending=False)[:2]
        assert top.loc[label].count() == 3 * len(ranked)
        for rank, (name, share) in enumerate(ranked.items(), 1):
            reason, value, found = top.loc[label].iloc[3 * rank - 3 : 3 * rank]
            cell = "(missing)" if pd.isna(data[name][label]) else data[name][label]
            assert (reason, type(cell)(value), found) == (name, cell, share)
    for wrong in (0, 1.5, True):
        with pytest.raises(InputError, match="whole number"):
            model.explain(data, top=wrong)


def by_hand(card, row, whole):
    """A score, from nothing but the table."""

    def fits(level, cell, listed):
        if pd.isna(cell):
            return level == "(missing)"
        if level.startswith("["):
            low, high = map(float, level[1:-1].split(","))
            return low <= cell < high
        return level == cell or (
            cell not in listed and level in ("(rare levels)", "(an unseen level)")
        )

    total = 0
    for variable, entries in card.groupby("variable"):
        cells = [row[name] for name in variable.split(":") if name != "base"]
        found = {}
        for level, points in zip(entries.level, entries.points, strict=True):
            parts = level.replace(", per unit", ":per unit").split(":")
            if parts[-1] == "per unit":
                points, parts = points * cells[-1], parts[:-1]
            listed = [set(card.level[card.variable == name]) for name in variable.split(":")]
            if all(map(fits, parts, cells, listed)) and not np.isnan(points):
                found[level] = round(points) if whole else points
        (points,) = found.values() or entries.points[entries.level == "(any other combination)"]
        total += points
    return total


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("cut(age, [30, 50]) * job + income * home", {"missing": "indicator", "offset": "known"}),
        ("cut(age, [30, 50]) + income + home * job", {"missing": "impute"}),
        ("C(shop, min_count=20) + age", {"missing": "impute"}),
        ("shop * home", {"missing": "indicator", "penalty": RIDGE}),
    ],
)
def test_a_scorecards_sums_are_the_models_scores(loans, formula, options, whole):
    data = with_gaps(loans)
    model = berkson.fit(f"y ~ {formula}", data, **options)
    rows = data[:40].assign(shop=["new", *data.shop[40:79]])
    risks, card = model.predict(rows), model.scorecard(500, 20, 40, whole=whole)
    exact = 500 + 40 * np.log2((1 - risks) / risks / 20)
    sums = [by_hand(card, row, whole) for _, row in rows.iterrows()]
    np.testing.assert_allclose(sums, exact, rtol=1e-12, atol=card.attrs["rounding_error"])
    assert card.attrs["rounding_error"] <= 0.5 * whole * card.variable.nunique()
    np.testing.assert_allclose(model.scorecard(500, 20, 40, whole=whole, data=rows).score, sums)


def test_a_pair_with_no_score_has_no_points(loans):
    for home, job in [("rent", "free"), ("other", "fixed")]:
        data = loans[(loans.home != home) | (loans.job != job)]
        card = berkson.fit("y ~ age + home * job", data).scorecard()
        assert list(card.level[card.points.isna()]) == [f"{home}:{job}"]


@pytest.mark.parametrize(
    ("kind", "message"),
    [("features", r"rcs\(age, 3\).*cut\(age"), ("probit", "probit"), ("mixed", "grouped")],
)
def test_what_no_table_holds_is_refused(kind, message):
    with pytest.raises(InputError, match=message):
        fitted(kind).scorecard()
    with pytest.raises(InputError, match="odds is 0"):
        fitted("plain").scorecard(odds=0)
