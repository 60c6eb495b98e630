"""`pool` on mixed models: their variances, effects and degrees of freedom."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import berkson

FORMULA = "y ~ x + size + (1 + x | clinic)"


@pytest.fixture(scope="module")
def tables():
    random, clinic = np.random.default_rng(4), np.repeat(range(14), 50)
    x, (level, slope, size) = random.normal(size=700), random.normal(size=(3, 14))[:, clinic]
    y = level + (1 + 0.8 * slope) * x + random.logistic(size=700) > 0
    whole = pd.DataFrame({"y": y, "x": x, "size": size, "clinic": clinic})
    return [whole.assign(x=np.where(clinic % 5, x, x + random.normal(size=700))) for _ in range(3)]


@pytest.fixture(scope="module")
def fits(tables):
    return [berkson.fit(FORMULA, table) for table in tables]


def test_variances_and_effects_follow_rubins_rules(fits):
    pooled = berkson.pool(fits)
    variances = np.mean([fit.variances.variance for fit in fits], axis=0)
    covariance = np.mean([f.variances.corr_Intercept.iloc[1] * f.variances.sd.prod() for f in fits])
    assert_allclose(pooled.variances.variance, variances)
    assert_allclose(pooled.variances.corr_Intercept.iloc[1], covariance / np.sqrt(variances.prod()))
    effects, errors = np.transpose([f.group_effects()[["effect", "se"]] for f in fits], (2, 0, 1))
    total = np.mean(errors**2, axis=0) + 4 / 3 * effects.var(axis=0, ddof=1)
    assert_allclose(pooled.group_effects().effect, effects.mean(axis=0))
    assert_allclose(pooled.group_effects().se, np.sqrt(total))


def test_copies_of_one_fit_keep_its_uncertainty(fits, tables):
    one, pooled = fits[0], berkson.pool([fits[0]] * 3)
    assert_allclose(pooled.variances, one.variances)
    assert_allclose(pooled.se, one.se)
    # Barnard and Rubin's rule takes about 2 of the groups' 12 degrees of freedom.
    widths = [model.conf_int().diff(axis=1).upper for model in (pooled, one)]
    assert (widths[0] / widths[1]).between(1, 1.03).all()
    limits = [model.predict(tables[0], 0.95, groups="average") for model in (pooled, one)]
    widths = [logit(each.upper) - logit(each.lower) for each in limits]
    assert (widths[0] / widths[1]).between(1, 1.03).all()


def test_it_saves_and_has_no_test_of_a_variance(fits, tables, tmp_path):
    pooled = berkson.pool(fits)
    pooled.save(tmp_path / "model.json")
    assert str(berkson.load(tmp_path / "model.json").summary()) == str(pooled.summary())
    assert "Likelihood-ratio" not in str(pooled.summary())
    ordinary = berkson.pool([berkson.fit("y ~ x + size", table) for table in tables])
    with pytest.raises(berkson.InputError, match="Tests of a variance"):
        pooled.compare(ordinary)


def test_other_groups_are_refused(fits, tables):
    renamed = berkson.fit(FORMULA, tables[1].assign(clinic=tables[1].clinic + 100))
    with pytest.raises(berkson.InputError, match="its groups"):
        berkson.pool([fits[0], renamed])
