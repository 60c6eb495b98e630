"""The interval of a random slope's SD, also where its correlation is on the boundary."""

import numpy as np
import pandas as pd
import pytest

import berkson


def clinics(seed, n_groups=10):
    random, group = np.random.default_rng(seed), np.arange(30 * n_groups) % n_groups
    x, draws = random.normal(size=len(group)), random.random(len(group))
    slopes, intercepts = random.normal(size=(2, n_groups))[:, group]
    risks = 1 / (1 + np.exp(-x * (1 + 0.2 * slopes) - intercepts))
    return pd.DataFrame({"g": group, "x": x, "y": (draws < risks).astype(int)})


# The limits are from lme4's profile of the same fits.
@pytest.mark.parametrize(("seed", "profile"), [(0, 0.798), (2, 0.622), (3, 0.607)])
def test_on_the_boundary_the_upper_limit_is_near_the_profile_likelihoods(seed, profile):
    found = berkson.fit("y ~ x + (1 + x | g)", clinics(seed)).variances
    assert found.upper["g", "x"] == pytest.approx(profile, rel=0.2)


def test_the_interval_covers_although_laplaces_estimate_is_too_low():
    random, group, covered = np.random.default_rng(5), np.arange(1000) % 100, []
    for _ in range(150):
        x, (intercepts, slopes) = random.normal(size=1000), random.normal(size=(2, 100))[:, group]
        y = random.logistic(size=1000) < intercepts - 0.3 + 0.5 * x * (1 + slopes)
        found = berkson.fit("y ~ x + (1 + x | g)", {"g": group, "x": x, "y": y}).variances
        covered.append(found.lower["g", "x"] <= 0.5 <= found.upper["g", "x"])
    assert np.mean(covered) >= 0.9


def test_a_limit_that_is_infinite_is_explained():
    model = berkson.fit("y ~ x + (1 + x | g)", clinics(3, n_groups=3))
    assert np.isinf(model.variances.upper["g", "x"])
    assert "An upper limit of inf" in " ".join(model.summary().tables["variances"].notes)


def test_a_pooled_model_has_at_most_the_between_within_df():
    data = clinics(0)
    fits = [berkson.fit("y ~ x + (1 | g)", data.assign(x=np.roll(data.x, k))) for k in (0, 1)]
    assert "t on 9 df" in " ".join(berkson.table(fits[0]).notes)
    assert "t on at most 9 df" in " ".join(berkson.table(berkson.pool(fits)).notes)
