"""Penalties under other links and for ordered classes, judged by a likelihood written here."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import berkson
from berkson import Penalty

CDF = {"logit": stats.logistic.cdf, "probit": stats.norm.cdf, "cloglog": stats.gumbel_l.cdf}
COLUMNS = list("abcde")


def table(n, cuts):
    random = np.random.default_rng(3)
    data = pd.DataFrame(random.normal(size=(n, 5)), columns=COLUMNS)
    latent = data.a - 0.5 * data.b + random.logistic(size=n)
    return data.assign(y=latent if cuts is None else np.digitize(latent, cuts))


def mean_loss(coef, data, link, ordered):
    if not ordered:
        risks = CDF[link](coef[0] + data[COLUMNS] @ coef[1:])
        return -np.log(np.where(data.y, risks, 1 - risks)).mean()
    y, limits = np.unique(data.y, return_inverse=True)[1], np.r_[-np.inf, coef[5:], np.inf]
    linear = data[COLUMNS].to_numpy() @ coef[:5]
    return -np.log(CDF[link](limits[y + 1] - linear) - CDF[link](limits[y] - linear)).mean()


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("link", "cuts", "ordered"),
    [
        ("probit", [0], False),
        ("cloglog", [0], False),
        ("logit", [0], True),
        ("probit", [-1, 0, 1, 4.5, 5], True),
        ("cloglog", [-1, 1], True),
        ("logit", None, True),
    ],
)
def test_a_tuned_fit_meets_the_optimality_conditions(link, cuts, ordered, l1_ratio):
    data, penalty = table(200, cuts), Penalty(l1_ratio, standardize=False, folds=4)
    model = berkson.fit("y ~ .", data, link=link, ordered=ordered, penalty=penalty)
    coef, strength = model.coef.to_numpy(), model.penalty.strength
    assert 1e-4 < strength < 0.2
    assert not model.notices
    for j, step in enumerate(1e-6 * np.eye(len(coef))[:8]):
        high, low = (mean_loss(coef + each, data, link, ordered) for each in (step, -step))
        own = strength * (model.names[j] in COLUMNS)
        pull = -(high - low) / 2e-6 - own * (1 - l1_ratio) * coef[j]
        if coef[j]:
            assert pull == pytest.approx(own * l1_ratio * np.sign(coef[j]), abs=1e-6)
        else:
            assert abs(pull) <= own * l1_ratio + 1e-6


def test_a_bound_that_binds_drops_its_column():
    data = table(200, [-1, 1])
    bounded, without = (
        berkson.fit(
            formula, data, ordered=True, link="probit", penalty=Penalty(0, 0.01, lower=lower)
        )
        for formula, lower in [("y ~ a + b", {"b": 0}), ("y ~ a", {})]
    )
    assert bounded.coef["b"] == 0
    assert_allclose(bounded.coef.drop("b"), without.coef, rtol=1e-6)


def test_two_ordered_classes_are_tuned_as_the_binary_model():
    data = table(200, [0])
    ranked, binary = (berkson.fit("y ~ .", data, ordered=o, penalty="lasso") for o in (True, False))
    assert_allclose(ranked.penalty.tuning.mean, binary.penalty.tuning.mean, rtol=1e-4)
    assert_allclose(ranked.coef[COLUMNS], binary.coef[COLUMNS], atol=1e-6)


@pytest.mark.parametrize("place", ["files", "dask"])
@pytest.mark.parametrize(("cuts", "ordered"), [([0], False), ([-1, 1, 7], True), (None, True)])
def test_streamed_tuning_equals_that_in_memory(tmp_path, place, cuts, ordered):
    data = table(3000, cuts).round(2)
    options = {"link": "probit", "ordered": ordered, "penalty": Penalty(folds=3, grid=(0.1, 0.01))}
    expected = berkson.fit("y ~ .", data, **options)
    if place == "dask":
        found = berkson.fit(
            "y ~ .", pytest.importorskip("dask.dataframe").from_pandas(data, 3), **options
        )
    else:
        data.to_csv(tmp_path / "d.csv", index=False)
        found = berkson.fit("y ~ .", tmp_path / "d.csv", memory="100kB", **options)
    assert_allclose(found.penalty.tuning.mean, expected.penalty.tuning.mean, rtol=1e-6)
    assert_allclose(found.coef, expected.coef, atol=1e-6)


@pytest.mark.parametrize(
    ("n_levels", "n_classes", "remedy"), [(6000, 3, "pool rare"), (3000, 24000, "Round")]
)
def test_an_ordinal_design_that_is_too_large_is_refused(n_levels, n_classes, remedy):
    rows = np.arange(48000)
    data = pd.DataFrame({"y": rows % n_classes, "g": [f"g{i}" for i in rows // 7 % n_levels]})
    with pytest.raises(berkson.InputError, match=remedy):
        berkson.fit("y ~ g", data, ordered=True, penalty="ridge")
